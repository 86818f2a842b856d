//! `hostler job run`, `plan`, `revert` and `scale`: the commands that make a version of a job.

use std::path::PathBuf;
use std::process::ExitCode;

use hostler::control::tasks::{
    JobChange, JobRequest, PlanView, Reply, Request, Settled, Start, Wait, job_spec,
};
use serde_json::json;

use super::flags::{JobFlags, Namespace, PreserveFlags};
use super::{agent, tables, validate};
use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::show::{self, Progress};

/// Declare a job to the agent, or change it, and wait until it has started
#[derive(clap::Args)]
#[command(after_help = "\
For a job with an update block or a check, it waits until the deployment has ended.
The same job again changes nothing. Ctrl-C ends the wait, and the job goes on.

Exit codes: 0 it has started; 2 the node cannot take it, or it waits for a device; 1 anything else

Examples:
  hostler job run web.nomad.hcl
  hostler job run -detach -var tag=1.2 web.nomad.hcl")]
pub struct RunArgs {
    /// A Nomad job file, in HCL or JSON, or - for stdin
    job: PathBuf,
    /// Return once the agent has stored the job
    #[arg(long)]
    detach: bool,
    /// Run it only if its modify index is still the one that `job plan` printed; 0 for a new job
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    /// Print the job as JSON, and do not run it
    #[arg(long)]
    output: bool,
    #[command(flatten)]
    preserve: PreserveFlags,
    #[command(flatten)]
    job_flags: JobFlags,
}

pub fn run(args: RunArgs, common: &Common) -> Outcome {
    let file = args.job_flags.load(&args.job)?;
    file.warnings.iter().for_each(show::warning);
    if args.output {
        show::json(&json!({ "Job": job_spec(&file.job) }))?;
        return Ok(ExitCode::SUCCESS);
    }
    submit(args.preserve.run(&file.job, args.check_index), args.detach, common)
        .map_err(|failure| validate::locate(failure, &file.job, &args.job, common))
}

/// Run an earlier version of a job again, as a new version
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler job revert web 3")]
pub struct RevertArgs {
    /// A job's id, or the start of it
    job: String,
    /// One of the versions in `hostler job history`
    version: u64,
    /// Return once the agent has stored the job
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    namespace: Namespace,
}

pub fn revert(args: RevertArgs, common: &Common) -> Outcome {
    let change = JobChange::Revert { job: args.namespace.job(args.job), version: args.version };
    submit(change, args.detach, common)
}

/// Change how many copies of a group run
#[derive(clap::Args)]
#[command(override_usage = "hostler job scale [OPTIONS] <JOB> [GROUP] <COUNT>")]
#[command(after_help = "Examples:\n  hostler job scale web 3\n  hostler job scale web front 0")]
pub struct ScaleArgs {
    /// A job's id, or the start of it
    job: String,
    /// The group; a job with only one needs no name
    group: String,
    /// The number of copies
    count: Option<String>,
    /// Return once the agent has stored the job
    #[arg(long)]
    detach: bool,
    /// Scale it only if this is its modify index; 0 checks nothing
    #[arg(long, value_name = "INDEX")]
    check_index: Option<u64>,
    #[command(flatten)]
    namespace: Namespace,
}

pub fn scale(args: ScaleArgs, common: &Common) -> Outcome {
    let (group, count) = match args.count {
        Some(count) => (Some(args.group), count),
        None => (None, args.group),
    };
    let count = count.parse().map_err(|_| {
        Failure::usage(format!("{count:?} is not a count: end the command with a number of copies"))
    })?;
    let check_index = args.check_index.filter(|&index| index > 0);
    let change = JobChange::Scale { job: args.namespace.job(args.job), group, count, check_index };
    submit(change, args.detach, common)
}

fn submit(change: JobChange, detach: bool, common: &Common) -> Outcome {
    let wait = if detach { Wait::No } else { Wait::Running };
    let progress = Progress::new("handing the job to the agent");
    let mut agent = agent::open(Request::Job(JobRequest::Submit { change, wait }), common)?;
    let Reply::Submitted(submitted) = agent::answer(&mut agent)? else {
        return Err(agent::unexpected());
    };
    drop(progress);
    let state = if submitted.changed { "is now at" } else { "is unchanged, at" };
    let summary = format!("{:?} {state} version {}", submitted.id, submitted.version);
    if !detach {
        show::note(format_args!("job {summary}"));
        return finish_start(agent::answer(&mut agent)?, common);
    } else if common.json {
        show::json(&submitted)?;
    } else {
        show::text(&format!("Job {summary}.\n"))?;
    }
    if let Some(why) = &submitted.blocked {
        show::note(format_args!("job {:?} is blocked: {why}", submitted.id));
    }
    Ok(ExitCode::SUCCESS)
}

/// Prints the job at the end of a wait for its start, and fails if it has not started.
pub fn finish_start(reply: Reply, common: &Common) -> Outcome {
    let Reply::Settled(settled) = reply else { return Err(agent::unexpected()) };
    let Settled { start, job, .. } = *settled;
    let printed = match common.json {
        true => show::json(&job),
        false if job.parameterized_job => show::text(&show::line(format_args!(
            "It runs when it is dispatched: hostler job dispatch {}",
            job.id
        ))),
        false if job.periodic => {
            show::text(&tables::fields(&[("Next Periodic Launch", &tables::next_launch(&job))]))
        }
        false => show::text(&tables::allocations(&job.allocations, false)),
    };
    let starts_later = |why| {
        let id = &job.id;
        Failure::Unplaced(format!(
            "job {id:?} is declared, and starts by itself when it can: {why}"
        ))
    };
    match start {
        Start::Started => printed.map(|()| ExitCode::SUCCESS),
        Start::Waiting(why) => Err(starts_later(why)),
        Start::Unplaced(why) if job.waits_for_device => Err(starts_later(why)),
        Start::Unplaced(why) => Err(Failure::Unplaced(format!(
            "job {:?} cannot be placed now, and the agent tries again: {why}",
            job.id
        ))),
        Start::Undeployed(why) => Err(Failure::failed(format!("job {:?}: {why}", job.id))),
        Start::Failed(why) => Err(Failure::failed(format!(
            "job {:?} has not started: {why}; see `hostler alloc status` and `hostler alloc logs`",
            job.id
        ))),
    }
}

/// Print what `job run` would change
#[derive(clap::Args)]
#[command(after_help = "\
Exit codes: 0 no allocation would be created or stopped; 1 some would, or the node cannot take
the job; 255 an error

Example:
  hostler job plan web.nomad.hcl")]
pub struct PlanArgs {
    /// A Nomad job file, in HCL or JSON, or - for stdin
    job: PathBuf,
    /// With =false, the fields that differ are not printed
    #[arg(long, default_value = "true")]
    diff: bool,
    /// Print the fields of a new job too
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    job_flags: JobFlags,
}

pub fn plan(args: PlanArgs, common: &Common) -> Outcome {
    let file = args.job_flags.load(&args.job)?;
    file.warnings.iter().for_each(show::warning);
    let reply = agent::ask(Request::Job(JobRequest::Plan(file.job.clone().into())), common)
        .map_err(|failure| validate::locate(failure, &file.job, &args.job, common))?;
    let Reply::Plan(mut plan) = reply else { return Err(agent::unexpected()) };
    if !args.diff || plan.job_modify_index == 0 && !args.verbose && !common.json {
        plan.diff.fields.clear();
    }
    let printed = match common.json {
        true => show::json(&plan),
        false => show::text(&plan_text(&plan, &file.job.id, &args.job.to_string_lossy())),
    };
    let mut groups = plan.annotations.groups.values();
    let moves_allocs = groups.any(|it| it.place > 0 || it.stop > 0 || it.destructive_update > 0);
    match printed {
        // The exit code is the answer, even if nobody reads the rest.
        Ok(()) | Err(Failure::ClosedPipe) => {
            Ok(u8::from(moves_allocs || plan.refusal.is_some()).into())
        }
        Err(failure) => Err(failure),
    }
}

fn plan_text(plan: &PlanView, id: &str, path: &str) -> String {
    let index = plan.job_modify_index;
    let state = match (index, plan.changed) {
        (0, _) => "is new",
        (_, true) => "would change",
        (_, false) => "is unchanged",
    };
    let last = match &plan.refusal {
        Some(why) => show::line(format_args!("This node cannot take the job: {why}")),
        None => show::line(format_args!(
            "To run it only if it has not changed since: hostler job run -check-index {index} {path}"
        )),
    };
    show::sections([
        format!("Job {id:?} {state}.\n") + &tables::changes(&plan.diff.fields),
        tables::planned_updates(plan),
        plan.waits_for_device
            .iter()
            .map(|why| show::line(format_args!("It would wait for a device: {why}")))
            .collect(),
        tables::fields(&[(
            "Next Periodic Launch",
            &plan.next_periodic_launch.as_deref().map(show::seconds).unwrap_or_default(),
        )]),
        format!("Job Modify Index: {index}\n{last}"),
    ])
}
