//! The agent's side of each request about tasks and allocations.

use super::call::{POLL_INTERVAL, RequestError, call_with_keepalive};
use super::progress::Progress;
use super::protocol::{AllocName, AllocRequest, Reply, Request, Restart};
use super::watch::Watch;
use super::{deployments, exec, files, find, jobs, restart, volumes};
use crate::Host;
use crate::control::connection::{Connection, ControlError};
use crate::plugin::Cancel;
use crate::task::{HostedAlloc, HostedTask, LogStream, StopOptions, TaskChange, TaskError};
use crate::view::node_identity::NodeIdentityView;

/// Answers one request, on a thread of its own. An error is sent to the client.
///
/// The agent waits for this before it ends, so it returns soon after [`Connection::is_closed`].
pub(in crate::control) fn serve(
    host: &Host,
    request: Request,
    connection: &mut Connection,
    agent_ending: &Cancel,
) -> Result<(), ControlError> {
    // Its reader may be a pager.
    connection.send_timeout = None;
    match answer(host, request, connection, agent_ending) {
        Ok(()) => Ok(()),
        Err(RequestError::Task(TaskError::Invalid(error))) => connection.send(&Reply::Invalid {
            message: error.message().to_owned(),
            help: error.help().map(Into::into),
        }),
        Err(RequestError::Task(error @ (TaskError::Unplaced { .. } | TaskError::Dispense(_)))) => {
            connection.send(&Reply::Unplaced(error.to_string()))
        }
        Err(RequestError::Task(error)) => Err(ControlError::Refused(error.to_string())),
        Err(RequestError::Control(error)) => Err(error),
    }
}

fn answer(
    host: &Host,
    request: Request,
    connection: &mut Connection,
    agent_ending: &Cancel,
) -> Result<(), RequestError> {
    let views =
        |tasks: &[HostedTask]| Reply::Tasks(tasks.iter().map(|it| it.info().into()).collect());
    let reply = match request {
        Request::RunOnce { job } => {
            let (tasks, agent_ending) = (host.tasks(), agent_ending.clone());
            let (watch, _stop) = call_with_keepalive(connection, move || {
                let watch = Watch::run(&tasks, &job)?;
                let allocs = watch.allocations();
                Ok((watch, StopOnDrop { allocs, agent_ending }))
            })?;
            return Ok(watch.send_to(|reply| connection.send(&reply))?);
        }
        Request::Logs { task, stdout, stderr, follow, tail } => {
            let streams =
                [stdout.then_some(LogStream::Stdout), stderr.then_some(LogStream::Stderr)];
            let task = find::task(host, &task)?;
            let watch = Watch::logs(task.clone(), streams.into_iter().flatten(), follow, tail);
            let watch = watch.map_err(|cause| {
                let name = task.info().name;
                RequestError::refused(format!("the logs of task {name:?} cannot be read: {cause}"))
            })?;
            return Ok(watch.send_to(|reply| connection.send(&reply))?);
        }
        Request::Exec { command, tty } => {
            let (task, argv) = find::command(host, command)?;
            return exec::serve(task, argv, tty, connection);
        }
        Request::List => views(&host.tasks().list()),
        Request::Stats { task } => {
            let task = find::task(host, &task)?;
            Reply::Stats(Box::new(call_with_keepalive(connection, move || task.stats())?.into()))
        }
        Request::Signal { task, signal } => {
            let task = find::task(host, &task)?;
            views(&[call_with_keepalive(connection, move || task.signal(&signal).map(|()| task))?])
        }
        Request::Update { task, kill_timeout, cpu, memory, memory_max } => {
            let task = find::task(host, &task)?;
            let change = TaskChange {
                kill_timeout,
                cpu_mhz: cpu,
                memory_mb: memory,
                memory_max_mb: memory_max.and_then(|most| most.try_into().ok()),
                no_memory_limit: memory_max == Some(-1),
            };
            views(&[call_with_keepalive(connection, move || task.update(&change).map(|()| task))?])
        }
        Request::Stop { task, force } => {
            let task = find::task(host, &task)?;
            if force { task.kill() } else { task.stop() }?;
            while task.wait_within(POLL_INTERVAL).is_none() {
                connection.send(&Reply::Waiting)?;
            }
            views(&[task])
        }
        Request::StopRun { allocs, force } => {
            let jobs = host.jobs();
            for alloc in allocs.iter().filter_map(|id| jobs.allocation(id).ok()) {
                if force { alloc.kill() } else { alloc.stop(StopOptions::default()) }?;
            }
            Reply::Done
        }
        Request::Job(request) => jobs::answer(host, request, connection)?,
        Request::Deployment(request) => deployments::answer(&host.jobs(), request, connection)?,
        Request::Alloc(name, request) => answer_for_alloc(host, &name, request, connection)?,
        Request::Volume(request) => volumes::answer(host, request, connection)?,
        #[cfg(feature = "jobs")]
        Request::Services { namespace, name } => {
            let services = host.services().namespace(namespace);
            let copies = name.map_or_else(|| services.list(), |name| services.get(&name));
            Reply::Services(copies.into_iter().map(Into::into).collect())
        }
        Request::Node => Reply::Node(Box::new(NodeIdentityView::of(host))),
    };
    Ok(connection.send(&reply)?)
}

fn answer_for_alloc(
    host: &Host,
    name: &AllocName,
    request: AllocRequest,
    connection: &Connection,
) -> Result<Reply, RequestError> {
    let jobs = host.jobs();
    let alloc = find::alloc(&jobs, name)?;
    match request {
        AllocRequest::Status => {}
        AllocRequest::Stat { path } => return files::stat(&alloc, &path),
        AllocRequest::Read { path, follow, tail } => {
            return files::read(&alloc, &path, follow, tail, connection);
        }
        AllocRequest::Signal { task, signal } => {
            let alloc = alloc.clone();
            call_with_keepalive(connection, move || match task {
                Some(task) => alloc.task(Some(&task))?.signal(&signal),
                None => alloc.signal(&signal),
            })?;
        }
        AllocRequest::Restart { task, all_tasks } => {
            let options = Restart { tasks: Vec::from_iter(task), all_tasks, ..Restart::default() };
            return restart::alloc(&jobs, alloc.info(), &options, connection);
        }
        AllocRequest::Stop { no_shutdown_delay, wait } => {
            let info = alloc.info();
            let mut progress = Progress::of_alloc(&jobs, &alloc, connection);
            alloc.stop(StopOptions { no_shutdown_delay, ..StopOptions::default() })?;
            if wait {
                progress.until(|job| {
                    job.allocations.iter().all(|it| it.id != info.id || it.finished_at.is_some())
                })?;
            }
        }
    }
    Ok(Reply::Alloc(Box::new(alloc.info().into())))
}

/// Stops a one-off run whose client has gone. An agent that is ending leaves it running, as it
/// does every task.
struct StopOnDrop {
    allocs: Vec<HostedAlloc>,
    agent_ending: Cancel,
}

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        if self.agent_ending.is_cancelled() {
            return;
        }
        // An allocation whose tasks have all finished has nothing to stop.
        let is_live =
            |alloc: &&HostedAlloc| alloc.info().tasks.iter().any(|task| !task.phase.is_finished());
        for alloc in self.allocs.iter().filter(is_live) {
            if let Err(error) = alloc.stop(StopOptions::default()) {
                log::warn!("a run whose client has gone cannot be stopped: {error}");
            }
        }
    }
}
