//! Jobs, allocations, tasks and files as text. All of it is escaped for the terminal.

use std::time::{Duration, UNIX_EPOCH};

use hostler::control::tasks::{
    AllocView, ChangeView, ChildCountsView, DeploymentStateView, DeploymentView, FileView, JobView,
    PlanView, StatsView, TaskStateView, TaskView, UsageView, VersionView, host_and_port,
};

use crate::show::{self, Table};

/// An id's first 8 characters, unless the whole is wanted.
pub fn id(id: &str, whole: bool) -> &str {
    if whole { id } else { &id[..id.floor_char_boundary(8)] }
}

/// A view's time, to the second.
fn time_of(nanoseconds: u64) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_nanos(nanoseconds)).to_string()
}

fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A line `NAME = VALUE` for each value that is not empty.
pub fn fields(fields: &[(&str, &str)]) -> String {
    let width = fields.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let shown = fields.iter().filter(|(_, value)| !value.is_empty());
    shown.map(|(name, value)| show::line(format_args!("{name:width$} = {value}"))).collect()
}

fn job_status(job: &JobView) -> String {
    match (job.stop, &job.failure) {
        (true, _) => format!("{} (stopped)", job.status),
        (false, _) if job.waits_for_device => format!("{} (waiting for a device)", job.status),
        (false, Some(_)) => format!("{} (failing)", job.status),
        (false, None) => job.status.clone(),
    }
}

/// As in Nomad, such as `batch/periodic`.
fn job_type(job: &JobView) -> String {
    let periodic = if job.periodic { "/periodic" } else { "" };
    let parameterized = if job.parameterized_job { "/parameterized" } else { "" };
    format!("{}{periodic}{parameterized}", job.kind)
}

/// When a periodic job is next launched.
pub fn next_launch(job: &JobView) -> String {
    match &job.next_periodic_launch {
        Some(time) => show::seconds(time),
        None if !job.periodic || job.parameterized_job => String::new(),
        None if job.stop => "none: it is stopped".into(),
        None => "none: it is disabled, or its schedule has no time left".into(),
    }
}

pub fn jobs(jobs: &[JobView]) -> String {
    let mut table = Table::new(["ID", "NAMESPACE", "TYPE", "VERSION", "STATUS", "SUBMIT DATE"]);
    for job in jobs {
        let (version, submitted) = (text(job.version), text(job.submit_time.map(time_of)));
        table.row([
            &job.id,
            &job.namespace,
            &job_type(job),
            &version,
            &job_status(job),
            &submitted,
        ]);
    }
    table.render()
}

pub fn job(job: &JobView, short: bool, whole_ids: bool) -> String {
    let head = fields(&[
        ("ID", &job.id),
        ("Name", &job.name),
        ("Namespace", &job.namespace),
        ("Parent ID", &job.parent_id),
        ("Type", &job_type(job)),
        ("Version", &job.version.map_or("none: it is not declared".into(), |it| it.to_string())),
        ("Submit Date", &text(job.submit_time.map(time_of))),
        ("Status", &job_status(job)),
        ("Next Periodic Launch", &next_launch(job)),
        (if job.waits_for_device { "Blocked" } else { "Failure" }, &text(job.failure.as_ref())),
    ]);
    if short {
        return head;
    } else if job.periodic || job.parameterized_job {
        return show::sections([head, children(job), allocations(&job.allocations, whole_ids)]);
    }
    let mut groups = Table::new(["GROUP", "QUEUED", "STARTING", "RUNNING", "FAILED", "COMPLETE"]);
    for (name, it) in &job.summary.summary {
        let [queued, starting, running, failed, complete] =
            [it.queued, it.starting, it.running, it.failed, it.complete].map(|it| it.to_string());
        groups.row([name, &queued, &starting, &running, &failed, &complete]);
    }
    let deployment = job.latest_deployment.iter().map(|latest| {
        let state = format!(
            "{} ({}): {}",
            id(&latest.id, whole_ids),
            latest.status,
            latest.status_description
        );
        fields(&[("Latest Deployment", &state)]) + &deployed_groups(latest)
    });
    show::sections([
        head,
        groups.render(),
        deployment.collect(),
        allocations(&job.allocations, whole_ids),
        checks(&job.allocations, whole_ids),
    ])
}

/// A line for each check of those allocations.
pub fn checks(allocs: &[AllocView], whole_ids: bool) -> String {
    let mut table = Table::new(["ALLOCATION", "SERVICE", "CHECK", "MODE", "STATUS"]);
    for alloc in allocs {
        for it in &alloc.checks {
            table.row([id(&alloc.id, whole_ids), &it.service, &it.check, &it.mode, &it.status]);
        }
    }
    table.render()
}

pub fn deployments(all: &[DeploymentView], whole_ids: bool) -> String {
    let mut table = Table::new(["ID", "JOB ID", "JOB VERSION", "STATUS", "DESCRIPTION"]);
    for it in all {
        let version = it.job_version.to_string();
        table.row([
            id(&it.id, whole_ids),
            &it.job_id,
            &version,
            &it.status,
            &it.status_description,
        ]);
    }
    table.render()
}

pub fn deployment(deployment: &DeploymentView) -> String {
    let head = fields(&[
        ("ID", &deployment.id),
        ("Job ID", &deployment.job_id),
        ("Job Version", &deployment.job_version.to_string()),
        ("Status", &deployment.status),
        ("Description", &deployment.status_description),
    ]);
    show::sections([head, deployed_groups(deployment)])
}

fn deployed_groups(deployment: &DeploymentView) -> String {
    let mut table = Table::new([
        "GROUP",
        "DESIRED",
        "CANARIES",
        "PROMOTED",
        "PLACED",
        "HEALTHY",
        "UNHEALTHY",
        "AUTO REVERT",
        "PROGRESS DEADLINE",
    ]);
    for (name, it) in &deployment.task_groups {
        table.row([
            name,
            &it.desired_total.to_string(),
            &it.desired_canaries.to_string(),
            &text((it.desired_canaries > 0).then_some(it.promoted)),
            &it.placed_allocs.to_string(),
            &it.healthy_allocs.to_string(),
            &it.unhealthy_allocs.to_string(),
            &it.auto_revert.to_string(),
            &text(it.require_progress_by.as_deref().map(show::seconds)),
        ]);
    }
    table.render()
}

/// A deployment in one line, which is yet to be escaped.
pub fn deployment_progress(deployment: &DeploymentView) -> String {
    let DeploymentView { id, job_version, status, status_description, .. } = deployment;
    let group = |(name, it): (&String, &DeploymentStateView)| {
        let unhealthy =
            (it.unhealthy_allocs > 0).then(|| format!(", {} unhealthy", it.unhealthy_allocs));
        let (placed, healthy, desired) = (it.placed_allocs, it.healthy_allocs, it.desired_total);
        format!("{name}: {placed} placed, {healthy} of {desired} healthy{}", text(unhealthy))
    };
    let groups = Vec::from_iter(deployment.task_groups.iter().map(group)).join("; ");
    format!("deployment {id:.8} of version {job_version} ({groups}) {status}: {status_description}")
}

fn children(job: &JobView) -> String {
    let mut counts = Table::new(["PENDING", "RUNNING", "DEAD"]);
    let ChildCountsView { pending, running, dead } = job.summary.children;
    counts.row([&pending.to_string(), &running.to_string(), &dead.to_string()]);
    let mut table = Table::new(["LAUNCHED JOB", "STATUS", "SUBMIT DATE"]);
    for child in &job.children {
        let status = format!("{}{}", child.status, if child.failed { " (failed)" } else { "" });
        table.row([&child.id, &status, &time_of(child.submit_time)]);
    }
    show::sections([counts.render(), table.render()])
}

pub fn allocations(allocs: &[AllocView], whole_ids: bool) -> String {
    let mut table = Table::new(["ID", "NAME", "VERSION", "DESIRED", "STATUS", "CREATED", "PORTS"]);
    for it in allocs {
        table.row([
            id(&it.id, whole_ids),
            &it.name,
            &text(it.job_version),
            &it.desired_status,
            &it.client_status,
            &time_of(it.create_time),
            &ports(it),
        ]);
    }
    table.render()
}

fn ports(alloc: &AllocView) -> String {
    let ports = alloc.allocated_resources.shared.ports.iter();
    let ports = ports.map(|it| format!("{}={}", it.label, host_and_port(&it.host_ip, it.value)));
    ports.collect::<Vec<_>>().join(",")
}

pub fn alloc(alloc: &AllocView, whole_ids: bool) -> String {
    let network = alloc.network_status.as_ref();
    let status = alloc.deployment_status.as_ref();
    let health =
        status.map(|it| it.healthy.map_or("unset", |is| if is { "healthy" } else { "unhealthy" }));
    fields(&[
        ("ID", &alloc.id),
        ("Name", &alloc.name),
        ("Namespace", &alloc.namespace),
        ("Job ID", &alloc.job_id),
        ("Job Version", &text(alloc.job_version)),
        ("Client Status", &alloc.client_status),
        ("Desired Status", &alloc.desired_status),
        ("Created", &time_of(alloc.create_time)),
        ("Modified", &time_of(alloc.modify_time)),
        ("Deployment ID", id(&alloc.deployment_id, whole_ids)),
        ("Deployment Health", health.unwrap_or_default()),
        ("Canary", if status.is_some_and(|it| it.canary) { "true" } else { "" }),
        ("Previous Alloc ID", id(&alloc.previous_allocation, whole_ids)),
        ("Reschedule At", &text(alloc.reschedule_time.map(time_of))),
        ("Ports", &ports(alloc)),
        ("Address", network.map_or("", |it| &it.address)),
        ("IPv6 Address", network.map_or("", |it| &it.address_ipv6)),
        ("Directory", &alloc.dir),
    ])
}

/// A line for each task of an allocation.
pub fn task_states(alloc: &AllocView) -> String {
    let mut table = Table::new(["TASK", "STATE", "LAST EVENT", "TIME"]);
    for (name, task) in &alloc.task_states {
        let last = task.events.last();
        let time = text(last.map(|event| time_of(event.time)));
        table.row([name, &task.state, last.map_or("", |event| &event.kind), &time]);
    }
    table.render()
}

pub fn task_state(name: &str, task: &TaskStateView, alloc: &AllocView) -> String {
    let resources = alloc.allocated_resources.tasks.get(name);
    let failed = if task.failed { ", and has failed" } else { "" };
    show::line(format_args!("Task {name:?} is {}{failed}", task.state))
        + &fields(&[
            ("Driver", &task.driver),
            ("CPU", &text(resources.map(|it| format!("{} MHz", it.cpu.cpu_shares)))),
            ("Memory", &text(resources.map(|it| format!("{} MiB", it.memory.memory_mb)))),
            ("Started At", &text(task.started_at.as_deref().map(show::seconds))),
            ("Finished At", &text(task.finished_at.as_deref().map(show::seconds))),
            ("Restarts", &task.restarts.to_string()),
            ("Exit Code", &text(task.exit.exit_code)),
            ("Error", &text(task.exit.error.as_ref())),
        ])
}

/// Newest first, as in Nomad.
pub fn task_events(task: &TaskStateView) -> String {
    let mut table = Table::new(["TIME", "TYPE", "DESCRIPTION"]);
    for event in task.events.iter().rev() {
        table.row([&time_of(event.time), &event.kind, &event.display_message]);
    }
    table.render()
}

pub fn version(version: &VersionView) -> String {
    fields(&[
        ("Version", &version.version.to_string()),
        ("Submit Date", &time_of(version.submit_time)),
        ("Stable", if version.stable { "true" } else { "" }),
        ("Stopped", if version.stop { "true" } else { "" }),
    ])
}

pub fn changes(changes: &[ChangeView]) -> String {
    let line = |ChangeView { name, old, new }: &ChangeView| match (old, new) {
        (Some(old), Some(new)) => show::line(format_args!("+/- {name}: {old} => {new}")),
        (Some(old), None) => show::line(format_args!("-   {name}: {old}")),
        (None, new) => show::line(format_args!("+   {name}: {}", text(new.as_ref()))),
    };
    changes.iter().map(line).collect()
}

pub fn planned_updates(plan: &PlanView) -> String {
    let mut table =
        Table::new(["GROUP", "CREATE", "STOP", "REPLACE", "UPDATE IN PLACE", "KEEP", "CANARY"]);
    for (name, it) in &plan.annotations.groups {
        let [create, stop, replace, update, keep, canary] =
            [it.place, it.stop, it.destructive_update, it.in_place_update, it.ignore, it.canary]
                .map(|count| count.to_string());
        table.row([name, &create, &stop, &replace, &update, &keep, &canary]);
    }
    table.render()
}

pub fn files(files: &[FileView], in_bytes: bool) -> String {
    let mut table = Table::new(["MODE", "SIZE", "MODIFIED", "NAME"]);
    for file in files {
        let size = match in_bytes {
            true => file.size.to_string(),
            false => indicatif::HumanBytes(file.size).to_string().replace(' ', ""),
        };
        let slash = if file.is_dir && !file.name.ends_with('/') { "/" } else { "" };
        table.row([
            &file.file_mode,
            &size,
            &show::seconds(&file.mod_time),
            &format!("{}{slash}", file.name),
        ]);
    }
    table.render()
}

pub fn tasks(tasks: &[TaskView]) -> String {
    let mut table = Table::new([
        "ID",
        "NAME",
        "JOB",
        "DRIVER",
        "STATE",
        "RESTARTS",
        "EXIT",
        "PORTS",
        "LAST EVENT",
    ]);
    for task in tasks {
        let ports: Vec<_> = task.ports.iter().map(|(label, at)| format!("{label}={at}")).collect();
        table.row([
            id(&task.id, false),
            &task.name,
            &task.job,
            &task.driver,
            &task.state.to_string(),
            &task.restarts.to_string(),
            &text(task.exit.exit_code),
            &ports.join(","),
            task.events.last().map_or("", |event| &event.message),
        ]);
    }
    table.render()
}

pub fn stats(stats: &StatsView) -> String {
    let mut table = Table::new(["PID", "CPU", "MHZ", "RSS", "MEMORY", "PEAK"]);
    let mut row = |name: &str, UsageView { cpu_stats: cpu, memory_stats: memory }: &UsageView| {
        let mib = |bytes: Option<u64>| {
            bytes.map(|it| format!("{:.1}MiB", it as f64 / f64::from(1 << 20))).unwrap_or_default()
        };
        table.row([
            name,
            &cpu.percent.map(|percent| format!("{percent:.1}%")).unwrap_or_default(),
            &cpu.total_ticks.map(|mhz| format!("{mhz:.0}")).unwrap_or_default(),
            &mib(memory.rss),
            &mib(memory.usage),
            &mib(memory.max_usage),
        ]);
    };
    row("all", &stats.resource_usage);
    stats.pids.iter().for_each(|(pid, usage)| row(pid, usage));
    table.render()
}
