//! `hostler run`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded, never, select, tick, unbounded};
use hostler::HostBuilder;
use hostler::control::tasks::{
    Event, JobRequest, Reply, Request, Settled, Start, TaskState, TaskView, Wait, Watch,
};
use hostler::control::{self, Connection};
use hostler::task::{Job, LifecycleHook, StopOptions, Task, TemplateSource, VolumeKind};
use signal_hook::consts::{SIGINT, SIGQUIT, SIGTERM};

use super::flags::{JobFlags, PreserveFlags};
use super::output::{Printer, exit_code};
use super::{agent, relay, task, validate};
use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::show::{self, Progress};
use crate::signals::{self, Interrupts};

/// After a signal, the output of tasks that have finished is given up when the reader has taken
/// none for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(2);

/// Run a job file's tasks
#[derive(clap::Args)]
#[command(after_help = "\
It prints the tasks' output, and exits with the task's code. Ctrl-C stops the tasks in order, each
by its kill_signal; a second Ctrl-C kills them.

Examples:
  hostler run --config agent.hcl -var greeting=hello greet.nomad.hcl
  hostler run --detach web.nomad.hcl")]
pub struct Args {
    /// A Nomad job file, in HCL or JSON, or - for stdin
    job: PathBuf,
    /// Declare the job to the agent, and return once its tasks have started
    #[arg(long, short)]
    detach: bool,
    #[command(flatten)]
    preserve: PreserveFlags,
    #[command(flatten)]
    job_flags: JobFlags,
}

pub fn run(args: Args, common: &Common) -> Outcome {
    let file = args.job_flags.load(&args.job)?;
    file.warnings.iter().for_each(show::warning);
    let mut tasks = file.job.groups.iter().flat_map(|group| &group.tasks);
    let is_exclusive = tasks.any(|it| !it.resources.devices.is_empty() || it.resources.cores > 0);
    let mut volumes = file.job.groups.iter().flat_map(|group| &group.volumes);
    let is_exclusive = is_exclusive || volumes.any(|volume| volume.kind == VolumeKind::Csi);
    let mut tasks = file.job.groups.iter().flat_map(|group| &group.tasks);
    let reads_variables = tasks.any(may_read_variables);
    if args.detach {
        detach(&file.job, &args, common)
    } else if args.preserve.any() {
        Err(Failure::usage(
            "a foreground run has no earlier version to preserve anything of: add -detach, or remove the flag",
        ))
    } else if (is_exclusive || reads_variables) && agent::open(Request::List, common).is_ok() {
        // Only the agent knows which devices, cores and CSI volumes its tasks have, and when a
        // variable changes.
        through_agent(&file.job, &args.job, common)
    } else {
        let builder = common.settings()?.builder;
        #[cfg(feature = "jobs")]
        let builder = if reads_variables { builder.stateless_with_variables()? } else { builder };
        let clean_up = || remove_abandoned_tasks(&builder);
        // SAFETY: nothing above leaves a thread running.
        unsafe {
            relay::in_child(|| alone(file.job, builder.clone().stateless(), common), clean_up)
        }
    }
}

fn remove_abandoned_tasks(builder: &HostBuilder) {
    match builder.clone().remove_abandoned_tasks() {
        Ok(failures) => failures.iter().for_each(show::warning),
        Err(error) => show::warning(format_args!("the tasks of a killed run stay: {error}")),
    }
}

/// The name of each function that reads a variable begins with `nomadVar`.
fn may_read_variables(task: &Task) -> bool {
    !task.secrets.is_empty()
        || task.templates.iter().any(|template| match &template.source {
            TemplateSource::Data(text) => text.contains("nomadVar"),
            _ => true,
        })
}

fn detach(job: &Job, args: &Args, common: &Common) -> Outcome {
    let progress = Progress::new("handing the job to the agent");
    let request = JobRequest::Submit { change: args.preserve.run(job, None), wait: Wait::Started };
    let mut agent = agent::open(Request::Job(request), common)?;
    let submitted = agent::answer(&mut agent);
    drop(progress);
    match submitted.map_err(|failure| validate::locate(failure, job, &args.job, common))? {
        Reply::Submitted(submitted) if submitted.changed => {}
        Reply::Submitted(_) => show::note(format_args!(
            "job {:?} is unchanged, so nothing new starts: `hostler job restart` runs it again",
            job.id
        )),
        _ => return Err(agent::unexpected()),
    }
    let Settled { start, tasks, .. } = loop {
        match agent::receive(&mut agent)? {
            Reply::Waiting | Reply::Event(Event { is_routine: true, .. }) => {}
            Reply::Event(Event { task, message, .. }) => {
                show::note(format_args!("{task}: {message}"))
            }
            Reply::Settled(settled) => break *settled,
            _ => return Err(agent::unexpected()),
        }
    };
    task::print_list(&tasks, common)?;
    let cannot_start = |task: &TaskView| match task.lifecycle.map(|it| it.hook) {
        None => task.started_at.is_none() && task.state != TaskState::Pending,
        Some(LifecycleHook::Prestart) => task.state == TaskState::Failed,
        Some(_) => task.started_at.is_none() && task.state == TaskState::Failed,
    };
    match start {
        Start::Unplaced(why) | Start::Waiting(why) => Err(Failure::Unplaced(why)),
        Start::Undeployed(why) => Err(Failure::failed(why)),
        _ if tasks.iter().any(cannot_start) => Ok(ExitCode::FAILURE),
        _ => Ok(ExitCode::SUCCESS),
    }
}

fn through_agent(job: &Job, path: &Path, common: &Common) -> Outcome {
    let data_dir = common.settings()?.data_dir()?;
    let progress = Progress::new("handing the job to the agent");
    let mut agent = agent::open(Request::RunOnce { job: job.clone().into() }, common)?;
    let tasks = agent::tasks(&mut agent);
    drop(progress);
    let tasks = tasks.map_err(|failure| validate::locate(failure, job, path, common))?;
    let signals = catch()?;
    let allocs: BTreeSet<_> = tasks.iter().map(|task| task.alloc_id.clone()).collect();
    let mut printer = Printer::new(common.json);
    printer.set_tasks(tasks);
    let stop = |force| {
        let request = Request::StopRun { allocs: allocs.iter().cloned().collect(), force };
        // If the agent has gone, the printer says so.
        let _ = Connection::open(&data_dir, &control::Request::Task(request));
    };
    let have_finished = || {
        let all = agent::open(Request::List, common).and_then(|mut it| agent::tasks(&mut it));
        all.unwrap_or_default()
            .iter()
            .all(|it| it.finished_at.is_some() || !allocs.contains(&it.alloc_id))
    };
    let print = move |printer: &mut Printer| printer.follow(&mut agent);
    print_until_finished(printer, print, &signals, stop, have_finished, common)
}

/// Runs the job on a host of its own, which leaves nothing behind.
fn alone(job: Job, builder: HostBuilder, common: &Common) -> Outcome {
    // They may hold the job's ports.
    remove_abandoned_tasks(&builder);
    let signals = catch()?;
    let progress = Progress::new("starting the plugins");
    let host = builder.start()?;
    if !log::log_enabled!(log::Level::Warn) {
        host.catalog().warnings.iter().for_each(show::warning);
    }
    let all = host.tasks();
    let watch = signals.during(move || Watch::run(&all, &job))?;
    drop(progress);
    let watch = watch.inspect_err(|_| {
        for failed in host.catalog().failed {
            let cause = failed.last_error.unwrap_or_default();
            show::warning(format_args!("plugin {:?} failed: {cause}", failed.name));
        }
    })?;
    let (tasks, allocs) = (watch.tasks().to_vec(), watch.allocations());
    let print = move |printer: &mut Printer| watch.send_to(|reply| printer.print(reply));
    let stop = |force| {
        for alloc in &allocs {
            // The host stops whatever is left when it ends.
            let _ = if force { alloc.kill() } else { alloc.stop(StopOptions::default()) };
        }
    };
    let have_finished = || tasks.iter().all(|task| task.info().phase.is_finished());
    print_until_finished(Printer::new(common.json), print, &signals, stop, have_finished, common)
}

/// The signals that stop the tasks, which would otherwise outlive this process.
fn catch() -> Result<Interrupts, Failure> {
    let (sender, receiver) = unbounded();
    signals::catch(&signals::with_hangup(&[SIGINT, SIGTERM, SIGQUIT]), move |signal| {
        let _ = sender.send(signal);
    })?;
    Ok(Interrupts(receiver))
}

/// Prints until the tasks have finished, and passes signals on meanwhile. The printing has a
/// thread of its own, since stdout may be stuck.
fn print_until_finished(
    mut printer: Printer,
    print: impl FnOnce(&mut Printer) -> Result<(), Failure> + Send + 'static,
    Interrupts(signals): &Interrupts,
    stop: impl Fn(bool),
    have_finished: impl Fn() -> bool,
    common: &Common,
) -> Outcome {
    let (sender, printed): (_, Receiver<_>) = bounded(1);
    let progress = printer.progress.clone();
    signals::spawn("output", move || drop(sender.send(print(&mut printer).map(|()| printer))))?;
    let (mut caught, mut stall_check, mut last_progress) = (Vec::new(), never(), 0);
    let printer = loop {
        select! {
            recv(printed) -> printer => {
                let printer = printer.unwrap_or_else(|_| Err(Failure::failed("hostler has panicked")));
                break printer.inspect_err(|_| stop(false))?;
            }
            recv(signals) -> signal => {
                caught.push(signal.unwrap_or(SIGTERM));
                if caught.len() > 2 {
                    return Err(Failure::Interrupted(caught[0]));
                }
                stop(caught.len() > 1);
                if caught.len() == 1 {
                    print_unless_stalled(|| show::note("stopping; press Ctrl-C again to kill"));
                    last_progress = progress.load(Ordering::Relaxed);
                    stall_check = tick(STALL_TIMEOUT);
                }
            }
            recv(stall_check) -> _ => {
                let now = progress.load(Ordering::Relaxed);
                if std::mem::replace(&mut last_progress, now) == now && have_finished() {
                    print_unless_stalled(|| {
                        show::error("the last of the output is lost, since nothing is reading it");
                    });
                    return Err(Failure::Interrupted(caught[0]));
                }
            }
        }
    };
    if common.json {
        show::json_line(&serde_json::json!({ "Tasks": printer.tasks }))?;
    }
    match (jobs_code(&printer.tasks), caught.first()) {
        (Some(0), _) if printer.has_lost_output => Ok(ExitCode::FAILURE),
        (Some(code), _) => Ok(exit_code(code)),
        (None, Some(&signal)) => Err(Failure::Interrupted(signal)),
        (None, None) => Ok(ExitCode::FAILURE),
    }
}

/// Writes a message, but does not wait long for it: stderr may go to the reader that has stalled.
fn print_unless_stalled(print: fn()) {
    let (printing, printed) = bounded::<()>(0);
    let _ = signals::spawn("message", move || {
        print();
        drop(printing);
    });
    let _ = printed.recv_timeout(STALL_TIMEOUT / 4);
}

/// The code of the task that failed first, or else the first that is not 0 of those that were not
/// just stopped by their leader or by the end of the main tasks. `None` is a task that has no code.
fn jobs_code(tasks: &[TaskView]) -> Option<i32> {
    let failed =
        tasks.iter().filter(|it| it.state == TaskState::Failed && it.exit.exit_code != Some(0));
    if let Some(first) = failed.min_by_key(|task| &task.finished_at) {
        return first.exit.exit_code;
    }
    let ends_group = |task: &&TaskView| task.leader || task.state == TaskState::Failed;
    let led: BTreeSet<_> = tasks.iter().filter(ends_group).map(|task| &task.alloc_id).collect();
    let counted = tasks.iter().filter(|task| ends_group(task) || !led.contains(&task.alloc_id));
    let was_stopped_helper = |task: &&TaskView| {
        task.lifecycle.is_some_and(|it| it.sidecar || task.state == TaskState::Stopped)
    };
    let counted = counted.filter(|task| !was_stopped_helper(task));
    counted.map(|task| task.exit.exit_code).find(|&code| code != Some(0)).unwrap_or(Some(0))
}
