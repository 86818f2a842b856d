//! `hostler job`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hostler::control::tasks::{
    BatchSize, JobName, JobRequest, JobView, Reply, Request, Restart, VersionView,
};
use hostler::model::parse_duration;
use serde_json::json;

use super::flags::{JobFlags, Namespace};
use super::{agent, deployment, exec, launch, submit, tables, validate};
use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::show;

/// Declare, inspect, change and stop the agent's jobs, as with Nomad
#[derive(clap::Args)]
#[command(after_help = "\
Flags take one dash or two.

Examples:
  hostler job run web.nomad.hcl
  hostler job status web
  hostler job stop -purge web")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Run(submit::RunArgs),
    Plan(submit::PlanArgs),
    Validate(ValidateArgs),
    Status(StatusArgs),
    Inspect(InspectArgs),
    History(HistoryArgs),
    Deployments(deployment::OfJobArgs),
    Promote(deployment::PromoteJobArgs),
    Revert(submit::RevertArgs),
    Scale(submit::ScaleArgs),
    Restart(RestartArgs),
    Dispatch(launch::DispatchArgs),
    Periodic(launch::PeriodicArgs),
    Action(exec::ActionArgs),
    Stop(StopArgs),
}

pub fn run(Args { command }: Args, common: &Common) -> Outcome {
    match command {
        Command::Run(args) => submit::run(args, common),
        Command::Plan(args) => submit::plan(args, common),
        Command::Validate(ValidateArgs { job, job_flags }) => {
            crate::validate::report_job(validate::with_agent(&job, &job_flags, common), common)
        }
        Command::Status(args) => status(args, common).map(|()| ExitCode::SUCCESS),
        Command::Inspect(args) => inspect(args, common).map(|()| ExitCode::SUCCESS),
        Command::History(args) => history(args, common).map(|()| ExitCode::SUCCESS),
        Command::Deployments(args) => deployment::of_job(args, common),
        Command::Promote(args) => deployment::promote_job(args, common),
        Command::Revert(args) => submit::revert(args, common),
        Command::Scale(args) => submit::scale(args, common),
        Command::Restart(args) => restart(args, common),
        Command::Dispatch(args) => launch::dispatch(args, common),
        Command::Periodic(args) => launch::periodic(args, common),
        Command::Action(args) => exec::action(args, common),
        Command::Stop(args) => stop(&args, common),
    }
}

/// Check a job file, with the agent's drivers if an agent runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler job validate web.nomad.hcl")]
struct ValidateArgs {
    /// A Nomad job file, in HCL or JSON, or - for stdin
    job: PathBuf,
    #[command(flatten)]
    job_flags: JobFlags,
}

/// List the jobs, or print one with its allocations or the jobs that it has launched
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hostler job status\n  hostler job status -json web")]
struct StatusArgs {
    /// A job's id, or the start of it
    job: Option<String>,
    /// Leave out the job's groups and allocations
    #[arg(long)]
    short: bool,
    /// Print whole ids
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    namespace: Namespace,
}

fn status(args: StatusArgs, common: &Common) -> Result<(), Failure> {
    let is_list = args.job.is_none();
    let request = match args.job {
        Some(id) => JobRequest::Status(args.namespace.job(id)),
        None => JobRequest::List { namespace: args.namespace.name() },
    };
    match &agent::jobs(request, common)?[..] {
        jobs if common.json => show::json(&jobs),
        [] => {
            let namespace = args.namespace.name();
            show::note(format_args!(
                "there are no jobs in the namespace {namespace:?}: `hostler job run FILE` declares one"
            ));
            Ok(())
        }
        [job] if !is_list => show::text(&tables::job(job, args.short, args.verbose)),
        jobs => show::text(&tables::jobs(jobs)),
    }
}

/// Print a job as JSON, which `job run` reads
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler job inspect -version 2 web")]
struct InspectArgs {
    /// A job's id, or the start of it
    job: String,
    /// This version [default: the latest]
    #[arg(long, value_name = "NUMBER")]
    version: Option<u64>,
    #[command(flatten)]
    namespace: Namespace,
}

fn inspect(args: InspectArgs, common: &Common) -> Result<(), Failure> {
    let versions = versions(args.namespace.job(args.job), args.version, None, common)?;
    let job = &versions.first().ok_or_else(agent::unexpected)?.job;
    if common.json { show::json(job) } else { show::json(&json!({ "Job": job })) }
}

/// List the versions of a job that are kept
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler job history -p web")]
struct HistoryArgs {
    /// A job's id, or the start of it
    job: String,
    /// Print what each version changed
    #[arg(long, short = 'p', alias = "p")]
    diff: bool,
    /// Print how each version differs from this one
    #[arg(long, value_name = "NUMBER")]
    diff_version: Option<u64>,
    /// Print the whole job of each version
    #[arg(long)]
    full: bool,
    /// Only this version
    #[arg(long, value_name = "NUMBER")]
    version: Option<u64>,
    #[command(flatten)]
    namespace: Namespace,
}

fn history(args: HistoryArgs, common: &Common) -> Result<(), Failure> {
    let versions = versions(args.namespace.job(args.job), args.version, args.diff_version, common)?;
    if common.json {
        return match &versions[..] {
            [only] if args.version.is_some() => show::json(&only.job),
            all => show::json(&all.iter().map(|it| &it.job).collect::<Vec<_>>()),
        };
    }
    for (place, version) in versions.iter().enumerate() {
        let gap = if place == 0 { "" } else { "\n" };
        show::text(&format!("{gap}{}", tables::version(version)))?;
        if args.diff || args.diff_version.is_some() {
            show::text(&tables::changes(&version.changes))?;
        }
        if args.full {
            show::json(&version.job)?;
        }
    }
    Ok(())
}

/// The job's versions, newest first, or only the one that is `wanted`.
fn versions(
    job: JobName,
    wanted: Option<u64>,
    base: Option<u64>,
    common: &Common,
) -> Result<Vec<VersionView>, Failure> {
    let id = job.id.clone();
    let reply = agent::ask(Request::Job(JobRequest::History { job, base }), common)?;
    let Reply::Versions(mut versions) = reply else { return Err(agent::unexpected()) };
    if let Some(wanted) = wanted {
        versions.retain(|it| it.version == wanted);
        if versions.is_empty() {
            return Err(Failure::failed(format!(
                "job {id:?} has no version {wanted}: `hostler job history` lists those that are kept"
            )));
        }
    }
    Ok(versions)
}

/// Restart a job's tasks, one allocation at a time, and wait until they run
#[derive(clap::Args)]
#[command(after_help = "\
An allocation that has finished is replaced. Ctrl-C leaves the later batches as they are.

Examples:
  hostler job restart web
  hostler job restart -batch-size 50% -task proxy web")]
struct RestartArgs {
    /// A job's id, or the start of it
    job: String,
    /// Only this group; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    /// Only this task; may be repeated
    #[arg(long = "task", value_name = "NAME")]
    tasks: Vec<String>,
    /// Run finished prestart and poststart tasks again too
    #[arg(long, conflicts_with = "tasks")]
    all_tasks: bool,
    /// Replace the allocations with new ones
    #[arg(long, conflicts_with = "tasks")]
    reschedule: bool,
    /// Skip each shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// How many allocations restart at one time
    #[arg(long, value_name = "N|N%", default_value = "1", value_parser = batch_size)]
    batch_size: BatchSize,
    /// The pause between batches
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_duration)]
    batch_wait: Duration,
    /// What a batch that fails leads to. hostler asks no questions
    #[arg(long, value_name = "ACTION", value_parser = ["fail"])]
    on_error: Option<String>,
    #[command(flatten)]
    namespace: Namespace,
}

fn batch_size(text: &str) -> Result<BatchSize, &'static str> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok().filter(|&number| number > 0);
    let kind = if text.ends_with('%') { BatchSize::Percent } else { BatchSize::Count };
    number.map(kind).ok_or("write a number above 0, such as 2 or 50%")
}

fn restart(args: RestartArgs, common: &Common) -> Outcome {
    let RestartArgs { groups, tasks, all_tasks, reschedule, no_shutdown_delay, .. } = args;
    let RestartArgs { batch_size, batch_wait, .. } = args;
    let restart =
        Restart { groups, tasks, all_tasks, reschedule, no_shutdown_delay, batch_size, batch_wait };
    let request = JobRequest::Restart { job: args.namespace.job(args.job), restart };
    submit::finish_start(agent::ask(Request::Job(request), common)?, common)
}

/// Stop jobs, and wait until their tasks have ended
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hostler job stop web\n  hostler job stop -purge web cache")]
struct StopArgs {
    /// Each job's id, or the start of it
    #[arg(required = true, value_name = "JOB")]
    jobs: Vec<String>,
    /// Also remove the job, its history, its allocations and their files
    #[arg(long)]
    purge: bool,
    /// Do not wait
    #[arg(long)]
    detach: bool,
    /// Skip each shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// Do not ask before stopping a job that was named by the start of its id
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    namespace: Namespace,
}

/// A job that cannot be stopped is reported, and the others go on.
fn stop(args: &StopArgs, common: &Common) -> Outcome {
    let (mut code, mut stopped) = (ExitCode::SUCCESS, Vec::new());
    for name in &args.jobs {
        match stop_one(name, args, common) {
            Ok(job) => stopped.extend(job),
            Err(failure) => {
                failure.print();
                code = ExitCode::FAILURE;
            }
        }
    }
    let state = match (args.detach, args.purge) {
        (true, _) => "is stopping",
        (false, true) => "has been purged",
        (false, false) => "has stopped",
    };
    let lines = stopped.iter().map(|job| format!("Job {:?} {state}.\n", job.id));
    match if common.json { show::json(&stopped) } else { show::text(&lines.collect::<String>()) } {
        Ok(()) | Err(Failure::ClosedPipe) => Ok(code),
        Err(failure) => Err(failure),
    }
}

/// Gives the job, unless the user has declined.
fn stop_one(name: &str, args: &StopArgs, common: &Common) -> Result<Option<JobView>, Failure> {
    let found = agent::jobs(JobRequest::Status(args.namespace.job(name.into())), common)?.pop();
    let mut found = found.ok_or_else(agent::unexpected)?;
    if found.id != name && !args.yes && !confirm(&found.id)? {
        return Ok(None);
    }
    let job = JobName { namespace: found.namespace.clone(), id: found.id.clone() };
    let &StopArgs { purge, no_shutdown_delay, detach, .. } = args;
    let request = JobRequest::Stop { job, purge, no_shutdown_delay, wait: !detach };
    Ok(agent::jobs(request, common)?.pop().or_else(|| {
        found.status = "dead".into();
        found.stop = true;
        found.failure = None;
        found.summary.summary.clear();
        found.allocations.clear();
        Some(found)
    }))
}

fn confirm(id: &str) -> Result<bool, Failure> {
    show::note(format_args!("stop the job {id:?}? [y/N]"));
    match std::io::stdin().lines().next() {
        Some(Ok(answer)) => Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes")),
        _ => Err(Failure::usage(format!(
            "job {id:?} goes on, since nobody answered: give its whole id, or -yes"
        ))),
    }
}
