//! `hostler alloc`.

use std::collections::BTreeMap;
use std::process::ExitCode;

use hostler::control::tasks::{AllocRequest, AllocView, JobRequest, Reply, Request, TaskName};

use super::flags::{AllocOrJob, Namespace, TailFlags};
use super::output::Printer;
use super::{agent, checks, exec, logs, submit, tables};
use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::show;

/// Act on one of the agent's allocations, as with Nomad
#[derive(clap::Args)]
#[command(after_help = "\
An allocation is one copy of a job's group. `hostler job status JOB` lists their ids.

Examples:
  hostler alloc status 5f3a
  hostler alloc logs -f -job web
  hostler alloc exec -job web sh")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Status(StatusArgs),
    Checks(ChecksArgs),
    Logs(logs::AllocArgs),
    Exec(exec::AllocArgs),
    Fs(FsArgs),
    Signal(SignalArgs),
    Restart(RestartArgs),
    Stop(StopArgs),
}

pub fn run(Args { command }: Args, common: &Common) -> Outcome {
    match command {
        Command::Logs(args) => return logs::of_alloc(args, common),
        Command::Exec(args) => return exec::in_alloc(args, common),
        Command::Restart(RestartArgs { target, all_tasks }) => {
            let request = AllocRequest::Restart { task: target.task(), all_tasks };
            let request = Request::Alloc(target.namespace.alloc(target.alloc), request);
            return submit::finish_start(agent::ask(request, common)?, common);
        }
        Command::Status(args) => status(args, common),
        Command::Checks(ChecksArgs { alloc, namespace }) => {
            let all = agent::alloc(namespace.alloc(alloc), AllocRequest::Status, common)?.checks;
            match common.json {
                true => {
                    show::json(&BTreeMap::from_iter(all.iter().map(|check| (&check.id, check))))
                }
                false => show::text(&checks::details(&all)),
            }
        }
        Command::Fs(args) => files(args, common),
        Command::Signal(SignalArgs { target, signal }) => {
            let request = AllocRequest::Signal { task: target.task(), signal };
            let alloc = agent::alloc(target.namespace.alloc(target.alloc), request, common)?;
            print_result(&alloc, "has been signalled", common)
        }
        Command::Stop(StopArgs { alloc, detach, no_shutdown_delay, namespace }) => {
            let request = AllocRequest::Stop { no_shutdown_delay, wait: !detach };
            let alloc = agent::alloc(namespace.alloc(alloc), request, common)?;
            print_result(&alloc, if detach { "is stopping" } else { "has stopped" }, common)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn print_result(alloc: &AllocView, state: &str, common: &Common) -> Result<(), Failure> {
    match common.json {
        true => show::json(alloc),
        false => show::text(&show::line(format_args!("Allocation {:.8} {state}.", alloc.id))),
    }
}

/// Print an allocation, with its tasks and their events
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler alloc status -stats 5f3a")]
struct StatusArgs {
    /// An allocation's id, or the start of it. With -json alone, all are printed
    #[arg(required_unless_present = "json")]
    alloc: Option<String>,
    /// Print only the last event of each task
    #[arg(long)]
    short: bool,
    /// Print the CPU and memory that each running task is using
    #[arg(long)]
    stats: bool,
    /// Print whole ids
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    namespace: Namespace,
}

fn status(args: StatusArgs, common: &Common) -> Result<(), Failure> {
    let Some(id) = args.alloc else {
        let request = JobRequest::List { namespace: args.namespace.name() };
        let all = agent::jobs(request, common)?.into_iter().flat_map(|job| job.allocations);
        return show::json(&all.collect::<Vec<_>>());
    };
    let alloc = agent::alloc(args.namespace.alloc(id), AllocRequest::Status, common)?;
    if common.json {
        return show::json(&alloc);
    }
    let mut sections = vec![tables::alloc(&alloc, args.verbose)];
    sections.push(tables::checks(std::slice::from_ref(&alloc), args.verbose));
    if args.short {
        sections.push(tables::task_states(&alloc));
    }
    for (name, task) in alloc.task_states.iter().filter(|_| !args.short) {
        sections.push(tables::task_state(name, task, &alloc));
        if args.stats && task.state == "running" {
            match agent::ask(Request::Stats { task: TaskName::Any(task.id.clone()) }, common) {
                Ok(Reply::Stats(stats)) => sections.push(tables::stats(&stats)),
                Ok(_) => return Err(agent::unexpected()),
                // The task may just have ended, and the rest is still worth printing.
                Err(failure) => failure.print(),
            }
        }
        sections.push(tables::task_events(task));
    }
    show::text(&show::sections(sections))
}

/// Print the latest result of each check of an allocation's services
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler alloc checks 5f3a")]
struct ChecksArgs {
    /// An allocation's id, or the start of it
    alloc: String,
    #[command(flatten)]
    namespace: Namespace,
}

/// List a directory of an allocation, or print a file
#[derive(clap::Args)]
#[command(after_help = "\
Secrets, mounted trees and links that lead out of the allocation's directory are refused.

Examples:
  hostler alloc fs 5f3a web/local
  hostler alloc fs -tail -f -job web alloc/data/access.log")]
struct FsArgs {
    #[command(flatten)]
    alloc: AllocOrJob,
    /// A path in the allocation's directory
    #[arg(default_value = "/")]
    path: String,
    /// Describe the file or the directory itself
    #[arg(long)]
    stat: bool,
    /// Print sizes in bytes
    #[arg(long, short = 'H', alias = "H")]
    machine: bool,
    /// Go on until the file is removed, or the allocation has finished
    #[arg(long, short, alias = "f")]
    follow: bool,
    #[command(flatten)]
    tail: TailFlags,
}

fn files(args: FsArgs, common: &Common) -> Result<(), Failure> {
    let request = match args.stat {
        true => AllocRequest::Stat { path: args.path },
        false => {
            AllocRequest::Read { path: args.path, follow: args.follow, tail: args.tail.tail() }
        }
    };
    let mut agent = agent::open(Request::Alloc(args.alloc.name(), request), common)?;
    let mut printer = Printer::new(common.json);
    loop {
        match agent::receive(&mut agent)? {
            Reply::Files(files) => {
                return match &files[..] {
                    [file] if common.json && args.stat => show::json(file),
                    _ if common.json => show::json(&files),
                    _ => show::text(&tables::files(&files, args.machine)),
                };
            }
            Reply::Done => return printer.flush(),
            reply => printer.print(reply)?,
        }
    }
}

#[derive(clap::Args)]
struct AllocAndTask {
    /// An allocation's id, or the start of it
    alloc: String,
    /// Only this task [default: each one that runs]
    #[arg(value_name = "TASK")]
    task_argument: Option<String>,
    /// The task, in place of TASK
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    #[command(flatten)]
    namespace: Namespace,
}

impl AllocAndTask {
    fn task(&self) -> Option<String> {
        self.task.clone().or_else(|| self.task_argument.clone())
    }
}

/// Send a signal to an allocation's tasks
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler alloc signal -s SIGHUP 5f3a web")]
struct SignalArgs {
    #[command(flatten)]
    target: AllocAndTask,
    /// A name such as SIGHUP or hup
    #[arg(long, short, alias = "s", value_name = "NAME", default_value = "SIGKILL")]
    signal: String,
}

/// Restart an allocation's tasks in place, and wait until they run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler alloc restart -all-tasks 5f3a")]
struct RestartArgs {
    #[command(flatten)]
    target: AllocAndTask,
    /// Run finished prestart and poststart tasks again too
    #[arg(long, conflicts_with_all = ["task", "task_argument"])]
    all_tasks: bool,
}

/// Stop an allocation, and wait until it has. A declared job replaces it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler alloc stop 5f3a")]
struct StopArgs {
    /// An allocation's id, or the start of it
    alloc: String,
    /// Do not wait
    #[arg(long)]
    detach: bool,
    /// Skip each shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    #[command(flatten)]
    namespace: Namespace,
}
