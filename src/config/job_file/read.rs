//! Turns a job's tree into a [`Job`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use super::blocks::{at_most_one, flag, unique};
use super::keys::{self, Ignored, Keys};
use super::{
    JobFile, artifact, constraints, launches, network, reschedule, secret, service, template,
    tokens, update, volume,
};
use crate::config::csi;
use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::job::api_json::{LIMITS_RAW_EXEC, PARENT_ID};
use crate::job::{
    Action, Affinity, DeviceRequest, EphemeralDisk, Group, Job, JobKind, Lifecycle, LifecycleHook,
    LogPolicy, ResourceRequest, RestartMode, RestartPolicy, Secret, Task, TaskCsiPlugin, Vault,
    check,
};
use crate::model::check_name;
use crate::schema::tree::{Entry, Node};
use crate::schema::value::Value;

/// The most copies of one group.
const MAX_COPIES: i64 = 10_000;
const ANY: i64 = i32::MAX as i64;

/// Who has written a job.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    User,
    /// A cluster's server. It has checked the names of the job and its group, and knows the parent.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    Server,
}

pub(super) fn job_file(root: &Node, author: Author) -> Parsed<JobFile> {
    let top = Section { name: "", node: root };
    top.only(&["job", "locals", "variable", "variables"])?;
    let (label, block) = match top.labelled("job")?[..] {
        [only] => only,
        [] => {
            return Err(root
                .place
                .error("there is no job in this file")
                .with_help("write `job \"NAME\" { ... }`"));
        }
        [_, (second, _), ..] => {
            return Err(second
                .place
                .error("this is a second job")
                .with_help("give each job a file of its own"));
        }
    };
    let mut reader = Reader { author, ignored: BTreeSet::new() };
    let job = reader.job(label, block)?;
    let ignored = Vec::from_iter(reader.ignored).join(", ");
    let warning =
        format!("job {:?}: ignoring what only a Nomad cluster can do: {ignored}", job.name);
    Ok(JobFile { job, warnings: Vec::from_iter((!ignored.is_empty()).then_some(warning)) })
}

struct Reader {
    author: Author,
    ignored: Ignored,
}

/// What a group or a task takes from the blocks around it.
#[derive(Clone, Copy)]
struct Outer<'a> {
    kind: JobKind,
    /// The job's own block.
    job: Section<'a>,
    vault: Option<&'a Vault>,
    restart: RestartPolicy,
    /// The job's `reschedule`.
    reschedule: Option<Section<'a>>,
    secrets: &'a [Secret],
    /// The names of the group's volumes.
    volumes: &'a BTreeSet<&'a str>,
}

impl Reader {
    /// The one `key { }`, with its keys checked.
    fn single<'a>(
        &mut self,
        parent: Section<'a>,
        key: &'a str,
        keys: &Keys,
    ) -> Parsed<Option<Section<'a>>> {
        let block = at_most_one(parent, key)?;
        block.map(|block| keys.check(block, &mut self.ignored).map(|()| block)).transpose()
    }

    fn job(&mut self, label: &Entry, block: Section<'_>) -> Parsed<Job> {
        keys::JOB.check(block, &mut self.ignored)?;
        let kind =
            match block.one_of("type", &["service", "batch", "system", "sysbatch"])?.as_deref() {
                Some("batch") => JobKind::Batch,
                Some("system") => JobKind::System,
                Some("sysbatch") => JobKind::SysBatch,
                _ => JobKind::Service,
            };
        let mut job = Job::new(&label.key, kind, []);
        for (key, field) in
            [("id", &mut job.id), ("name", &mut job.name), ("namespace", &mut job.namespace)]
        {
            if let Some(text) = block.text(key)? {
                *field = text;
            }
        }
        job.parent_id = block.text(PARENT_ID)?;
        if self.author == Author::User {
            // Nomad ignores the parent of a job that is submitted, so a renamed copy has none.
            job.parent_id.take_if(|parent| !check::is_launched_by(&job.id, parent));
            check::names(&job).map_err(|problem| label.place.error(problem))?;
        }
        job.periodic = launches::periodic(block, kind)?;
        job.parameterized = launches::parameterized(block, kind)?;
        job.payload = launches::payload(block)?;
        job.meta = variables(block, "meta")?;
        job.constraints = constraints::on_node(block)?;
        let vault = tokens::vault(block)?;
        let outer = Outer {
            kind,
            job: block,
            vault: vault.as_ref(),
            restart: RestartPolicy::default_for(kind),
            reschedule: self.single(block, "reschedule", &keys::RESCHEDULE)?,
            secrets: &secret::all(block, &[])?,
            volumes: &BTreeSet::new(),
        };
        let mut names = BTreeSet::new();
        // A task outside any group is a group of its own.
        for (label, task) in block.labelled("task")? {
            let name = unique(&mut names, "group", label)?;
            let mut group = Group::new(name, [self.task(label, task, outer)?]);
            group.reschedule = reschedule::merge(outer.reschedule.as_slice(), kind)?;
            group.update = update::strategy(&[block], kind)?;
            group.migrate = update::migrate(&[block], kind)?;
            service::add_all(&mut group, Some(0), task, &job.name)?;
            job.groups.push(group);
        }
        for (label, block) in block.labelled("group")? {
            let name = match self.author {
                Author::User => unique(&mut names, "group", label)?,
                Author::Server => &label.key,
            };
            let mut group = self.group(name, block, outer)?;
            service::add_all(&mut group, None, block, &job.name)?;
            for (index, (_, task)) in block.labelled("task")?.into_iter().enumerate() {
                service::add_all(&mut group, Some(index), task, &job.name)?;
            }
            job.groups.push(group);
        }
        if job.groups.is_empty() {
            return Err(label
                .place
                .error("the job has no group")
                .with_help("add `group \"NAME\" { task \"NAME\" { ... } }`"));
        }
        Ok(job)
    }

    fn group(&mut self, name: &str, block: Section<'_>, outer: Outer<'_>) -> Parsed<Group> {
        let kind = outer.kind;
        keys::GROUP.check(block, &mut self.ignored)?;
        let mut group = Group::new(name, []);
        group.count = count(block)?;
        check::count(group.count, kind).map_err(|problem| block.error("count", problem))?;
        group.constraints = constraints::on_node(block)?;
        group.shutdown_delay = block.duration("shutdown_delay")?.unwrap_or_default();
        let own = self.single(block, "reschedule", &keys::RESCHEDULE)?;
        group.reschedule =
            reschedule::merge(&Vec::from_iter(outer.reschedule.into_iter().chain(own)), kind)?;
        if let Some(disk) = self.single(block, "ephemeral_disk", &keys::EPHEMERAL_DISK)? {
            group.ephemeral_disk =
                EphemeralDisk { sticky: flag(disk, "sticky")?, migrate: flag(disk, "migrate")? };
        }
        group.meta = variables(block, "meta")?;
        group.restart = self.restart(block, outer.restart)?;
        (group.network, group.ports) = network::of_group(block)?;
        group.update = update::strategy(&[outer.job, block], kind)?;
        group.migrate = update::migrate(&[outer.job, block], kind)?;
        group.disconnect = update::disconnect(block)?;
        group.consul = service::consul(block)?;
        group.volumes = volume::all(block, &group, kind)?;
        let vault = tokens::vault(block)?;
        let outer = Outer {
            vault: vault.as_ref().or(outer.vault),
            restart: group.restart.unwrap_or(outer.restart),
            secrets: &secret::all(block, outer.secrets)?,
            volumes: &group.volumes.iter().map(|volume| volume.name.as_str()).collect(),
            ..outer
        };
        let mut names = BTreeSet::new();
        for (label, task_block) in block.labelled("task")? {
            unique(&mut names, "task", label)?;
            let task = self.task(label, task_block, outer)?;
            if task.leader && group.tasks.iter().any(|other| other.leader) {
                return Err(task_block.error("leader", "a group can have one leader only"));
            }
            group.tasks.push(task);
        }
        if group.tasks.is_empty() {
            return Err(block
                .node
                .place
                .error(format!("group {name:?} has no task"))
                .with_help("add `task \"NAME\" { ... }`"));
        }
        check::ports(&group).map_err(|problem| block.node.place.error(problem))?;
        Ok(group)
    }

    /// `inherited`, with what `parent`'s own block sets.
    fn restart(
        &mut self,
        parent: Section<'_>,
        inherited: RestartPolicy,
    ) -> Parsed<Option<RestartPolicy>> {
        let Some(block) = self.single(parent, "restart", &keys::RESTART)? else {
            return Ok(None);
        };
        let mut policy = inherited;
        policy.attempts = block.number("attempts", 0, ANY)?.unwrap_or(policy.attempts);
        policy.interval = block.duration("interval")?.unwrap_or(policy.interval);
        policy.delay = block.duration("delay")?.unwrap_or(policy.delay);
        if let Some(mode) = block.one_of("mode", &["fail", "delay"])? {
            policy.mode = if mode == "fail" { RestartMode::Fail } else { RestartMode::Delay };
        }
        policy.render_templates =
            block.get("render_templates", Value::to_bool)?.unwrap_or(policy.render_templates);
        if policy.interval < Duration::from_secs(5) {
            return Err(block.error("interval", "expected 5s at least"));
        }
        Ok(Some(policy))
    }

    fn task(&mut self, label: &Entry, block: Section<'_>, outer: Outer<'_>) -> Parsed<Task> {
        keys::TASK.check(block, &mut self.ignored)?;
        if label.key == "alloc" {
            return Err(label
                .place
                .error("task \"alloc\": that is the name of the group's shared directory")
                .with_help("rename the task"));
        }
        let driver = block
            .text("driver")?
            .ok_or_else(|| block.missing("driver").with_help("name one, such as \"raw_exec\""))?;
        at_most_one(block, "config")?;
        let mut task = Task::new(&label.key, driver, block.config()?);
        task.user = block.text("user")?;
        task.env = variables(block, "env")?;
        task.meta = variables(block, "meta")?;
        task.leader = flag(block, "leader")?;
        task.lifecycle =
            self.single(block, "lifecycle", &keys::LIFECYCLE)?.map(lifecycle).transpose()?;
        task.constraints = constraints::on_node(block)?;
        task.actions = self.actions(block)?;
        task.shutdown_delay = block.duration("shutdown_delay")?.unwrap_or_default();
        task.kill_timeout = block.duration("kill_timeout")?.unwrap_or(task.kill_timeout);
        task.kill_signal = block.text("kill_signal")?.map(|signal| signal.to_uppercase());
        task.restart = self.restart(block, outer.restart)?;
        if let Some(resources) = self.single(block, "resources", &keys::RESOURCES)? {
            task.resources = self.resources(resources)?;
        }
        task.logs =
            self.single(block, "logs", &keys::LOGS)?.map(logs).transpose()?.unwrap_or_default();
        task.csi_plugin =
            self.single(block, "csi_plugin", &keys::CSI_PLUGIN)?.map(csi_plugin).transpose()?;
        task.artifacts = artifact::all(block)?;
        task.templates = template::all(block)?;
        task.secrets = secret::all(block, outer.secrets)?;
        task.vault = tokens::vault(block)?.or_else(|| outer.vault.cloned());
        check::vault_secrets(&task).map_err(|problem| label.place.error(problem))?;
        task.consul = service::consul(block)?;
        task.identities = tokens::identities(block)?;
        task.volume_mounts = volume::mounts(block, outer.volumes)?;
        task.dispatch_payload = launches::dispatch_payload(block)?;
        Ok(task)
    }

    fn actions(&mut self, task: Section<'_>) -> Parsed<Vec<Action>> {
        let (mut actions, mut names) = (Vec::new(), BTreeSet::new());
        for (label, block) in task.labelled("action")? {
            keys::ACTION.check(block, &mut self.ignored)?;
            let mut action = Action::new(&label.key, block.text("command")?.unwrap_or_default());
            action.args = block.texts("args")?.unwrap_or_default();
            check::action(&action).map_err(|problem| label.place.error(problem))?;
            if !names.insert(&label.key) {
                let problem = format!("action {:?}: the name is used twice", label.key);
                return Err(label.place.error(problem).with_help("rename it"));
            }
            actions.push(action);
        }
        Ok(actions)
    }

    fn resources(&mut self, block: Section<'_>) -> Parsed<ResourceRequest> {
        let mut resources = ResourceRequest::default();
        let (cpu, memory) = (block.number("cpu", 0, ANY)?, block.number("memory", 10, ANY)?);
        resources.cores = block.number("cores", 0, 65535)?.unwrap_or(0);
        match (cpu, resources.cores) {
            (Some(0), 0) => return Err(block.error("cpu", "expected 1 at least")),
            (Some(mhz), 0) => resources.cpu_mhz = mhz,
            (Some(1..), _) => {
                let error = block.error("cores", "a task can ask for `cpu` or `cores`, not both");
                return Err(error.with_help("remove one"));
            }
            _ => {}
        }
        resources.memory_mb = memory.unwrap_or(resources.memory_mb);
        let memory_max = block.number::<i64>("memory_max", -1, ANY)?.unwrap_or(0);
        resources.memory_max_mb = u32::try_from(memory_max).ok().filter(|max| *max > 0);
        resources.no_memory_limit = memory_max == -1;
        resources.limits_raw_exec = block
            .get(LIMITS_RAW_EXEC, Value::to_bool)?
            .unwrap_or(memory.is_some() || memory_max != 0);
        if resources.memory_max_mb.is_some_and(|max| max < resources.memory_mb) {
            return Err(block.error(
                "memory_max",
                format!("expected at least `memory`, which is {}", resources.memory_mb),
            ));
        }
        resources.network = network::of_task(block)?;
        for (label, device) in block.labelled("device")? {
            keys::DEVICE.check(device, &mut self.ignored)?;
            if label.key.splitn(3, '/').any(str::is_empty) {
                return Err(label.place.error(format!(
                    "device {:?}: expected TYPE, VENDOR/TYPE or VENDOR/TYPE/NAME",
                    label.key
                )));
            }
            let mut request =
                DeviceRequest::new(&label.key, device.number("count", 1, ANY)?.unwrap_or(1));
            for block in device.blocks("constraint")? {
                keys::DEVICE_CONSTRAINT.check(block, &mut self.ignored)?;
                request.constraints.push(constraints::on_device(block)?);
            }
            for block in device.blocks("affinity")? {
                keys::AFFINITY.check(block, &mut self.ignored)?;
                let weight = block.number("weight", -100, 100)?.unwrap_or(50);
                if weight == 0 {
                    return Err(block
                        .error("weight", "0 has no effect")
                        .with_help("remove the block"));
                }
                request.affinities.push(Affinity::new(constraints::on_device(block)?, weight));
            }
            resources.devices.push(request);
        }
        Ok(resources)
    }
}

/// `env` or `meta`, both of which end up in an environment.
fn variables<'a>(block: Section<'a>, key: &'a str) -> Parsed<BTreeMap<String, String>> {
    let map = block.map(key)?;
    match map
        .iter()
        .find(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
    {
        Some((name, _)) => Err(block
            .error(key, format!("{name:?} cannot be in an environment"))
            .with_help("a name has no `=`, and neither it nor its value has a NUL")),
        None => Ok(map),
    }
}

/// As in Nomad, a group with no `count` starts at the `min` of its `scaling`.
fn count(group: Section<'_>) -> Parsed<u32> {
    let count = match (group.number("count", 0, MAX_COPIES)?, at_most_one(group, "scaling")?) {
        (None, Some(scaling)) => scaling.number("min", 0, MAX_COPIES)?,
        (count, _) => count,
    };
    Ok(count.unwrap_or(1))
}

fn lifecycle(block: Section<'_>) -> Parsed<Lifecycle> {
    let hook = match block.one_of("hook", &["prestart", "poststart", "poststop"])?.as_deref() {
        None => return Err(block.missing("hook")),
        Some("prestart") => LifecycleHook::Prestart,
        Some("poststart") => LifecycleHook::Poststart,
        Some(_) => LifecycleHook::Poststop,
    };
    let lifecycle = Lifecycle::new(hook, flag(block, "sidecar")?);
    check::lifecycle(lifecycle).map_err(|problem| block.error("sidecar", problem))?;
    Ok(lifecycle)
}

fn logs(block: Section<'_>) -> Parsed<LogPolicy> {
    let mut logs = LogPolicy::default();
    logs.max_files = block.number("max_files", 1, ANY)?.unwrap_or(logs.max_files);
    logs.max_file_size_mb = block.number("max_file_size", 1, ANY)?.unwrap_or(logs.max_file_size_mb);
    logs.disabled =
        flag(block, "disabled")? || block.get("enabled", Value::to_bool)? == Some(false);
    Ok(logs)
}

fn csi_plugin(block: Section<'_>) -> Parsed<TaskCsiPlugin> {
    let id = block.text("id")?.ok_or_else(|| block.missing("id"))?;
    check_name(&id).map_err(|problem| block.error("id", problem))?;
    let kind = block.one_of("type", csi::TYPES)?;
    let kind = kind.as_deref().and_then(crate::model::CsiKind::from_name);
    let mut plugin = TaskCsiPlugin::new(id, kind.ok_or_else(|| block.missing("type"))?);
    for (key, dir) in [
        ("mount_dir", &mut plugin.mount_dir),
        ("stage_publish_base_dir", &mut plugin.stage_publish_base_dir),
    ] {
        *dir = block.text(key)?.unwrap_or(dir.clone());
        if !dir.starts_with('/') || dir.split('/').any(|part| part == "..") {
            return Err(block.error(key, "expected an absolute path with no `..` in it"));
        }
    }
    if Path::new(&plugin.stage_publish_base_dir).starts_with(&plugin.mount_dir) {
        return Err(block.error("stage_publish_base_dir", "expected a path outside `mount_dir`"));
    }
    plugin.health_timeout = block
        .duration("health_timeout")?
        .filter(|timeout| !timeout.is_zero())
        .unwrap_or(plugin.health_timeout);
    Ok(plugin)
}
