//! Starts and ends the allocation manager, and asks its thread for what other threads want.

mod thread;
mod volumes;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded, unbounded};
pub(crate) use thread::Placement;
use thread::{Command, PlacementResult, State};
pub(crate) use volumes::{not_found as volume_not_found, users as volume_users};

use super::alloc_hooks::HookWorker;
use super::command::AllocCommand;
use super::event::EventKind;
use super::hooks::{self, Hooks, dirs};
use super::record::{AllocSpec, Stage, StopRequest};
use super::scope::TaskScope;
use super::shared::{HostParts, Shared};
use super::view::AllocEntry;
use super::{TaskError, load, orphans, resources, workloads};
use crate::job::JobId;
use crate::model::{Node, TaskEvent};
use crate::plugin_manager::TaskEventHandler;
use crate::sys::thread::{Thread, lock};
use crate::volumes::{CreatedVolume, VolumeCatalog, VolumeSpec};

/// The way to the manager's thread.
pub(crate) struct Manager {
    pub(crate) shared: Arc<Shared>,
    commands: Sender<Command>,
    thread: Mutex<Option<Thread>>,
}

impl Manager {
    /// Reads the stored allocations, which do nothing until [`resume`](Self::resume). Each time that
    /// an allocation finishes, `on_finished` is told its job.
    pub(crate) fn start(
        host: HostParts,
        on_finished: Box<dyn Fn(JobId) + Send>,
    ) -> Result<Self, TaskError> {
        let loaded = load::load(&*host.store)?;
        let mut records = loaded.allocs.iter().map(|(record, _)| record);
        let of_cluster = records.find(|it| it.spec.cluster.is_some() && !it.is_finished());
        if let Some(record) = of_cluster.filter(|_| !host.is_in_cluster()) {
            return Err(TaskError::Refused(format!(
                "allocation {:.8} of {:?} belongs to a cluster, and has not ended: start with -client, and drain the node or stop the allocation",
                record.id,
                record.spec.name()
            )));
        }
        let volumes = VolumeCatalog::load(host.client.host_volumes.clone(), &*host.store)?;
        let shared = Shared::new(host, loaded.unreadable, volumes);
        let shared = Arc::new(shared.map_err(TaskError::Thread)?);
        // Another host may have allocations in an `alloc_dir` that is outside the data directory.
        let owns_root =
            shared.host.context.data_dir().is_some_and(|dir| shared.root.starts_with(dir));
        if let Some(known) = loaded.ids.filter(|_| owns_root) {
            orphans::stop_all(&shared, &known);
        }
        #[cfg(feature = "jobs")]
        crate::network::remove_abandoned(&shared.host.client);
        route_driver_events(&shared);
        let (commands, receiver) = unbounded();
        let state = State::new(&shared, commands.clone(), on_finished, loaded.allocs);
        for (id, record) in loaded.hooks {
            shared.alloc(&id).inspect(|alloc| alloc.hooks.set_record(Some(record)));
        }
        hooks::cgroup::share_free_cores(&shared);
        workloads::recover(&shared);
        let thread = Thread::spawn("hostler-allocs", move || state.run(&receiver));
        let thread = thread.inspect_err(|_| shared.writer.close()).map_err(TaskError::Thread)?;
        Ok(Self { shared, commands, thread: Mutex::new(Some(thread)) })
    }

    fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    /// Stores the allocations, and returns while they start.
    pub(crate) fn place(&self, placement: Placement) -> PlacementResult {
        let (reply, placed) = bounded(1);
        self.send(Command::Place(placement, reply));
        placed.recv().unwrap_or(Err(TaskError::HostEnded))
    }

    /// Refuses what [`place`](Self::place) would once the allocations in `freed` have finished.
    /// A device that is absent or unhealthy can be waited for, so its lack is returned instead.
    pub(crate) fn check_room(
        &self,
        specs: Vec<AllocSpec>,
        node: &Node,
        freed: &BTreeSet<String>,
    ) -> Result<Option<TaskError>, TaskError> {
        resources::dry_run(&self.shared, node, specs, freed)
    }

    /// Runs `change` on the manager's thread, and so while nothing is being placed.
    fn between_placements<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Shared) -> Result<T, TaskError> + Send + 'static,
    ) -> Result<T, TaskError> {
        let (reply, done) = bounded(1);
        self.send(Command::Run(Box::new(move |shared| drop(reply.send(change(shared))))));
        done.recv().unwrap_or(Err(TaskError::HostEnded))
    }

    pub(crate) fn create_volume(&self, spec: VolumeSpec) -> Result<CreatedVolume, TaskError> {
        self.between_placements(|shared| volumes::create(shared, spec))
    }

    /// Creates a cluster's volume, or with a `path` registers that.
    #[cfg(feature = "cluster")]
    pub(crate) fn add_cluster_volume(
        &self,
        id: String,
        spec: VolumeSpec,
        path: Option<std::path::PathBuf>,
    ) -> Result<CreatedVolume, TaskError> {
        self.between_placements(|shared| volumes::add_for_cluster(shared, id, spec, path))
    }

    pub(crate) fn delete_volume(&self, id: &str) -> Result<(), TaskError> {
        let id = id.to_owned();
        let volume = self.between_placements(move |shared| volumes::begin_deletion(shared, &id))?;
        volumes::remove_files(&volume)?;
        self.between_placements(move |shared| volumes::finish_deletion(shared, &volume.id))
    }

    /// The allocations of a declared job or a cluster are kept from garbage collection until this is called for them.
    pub(crate) fn unpin(&self, ids: Vec<String>) {
        self.send(Command::Unpin(ids));
    }

    /// Removes a job's finished allocations, and says whether it has none left.
    pub(crate) fn purge(&self, job: &JobId) -> bool {
        let (reply, is_gone) = bounded(1);
        self.send(Command::Purge(job.clone(), reply));
        is_gone.recv().unwrap_or(false)
    }

    /// Removes those of these allocations that have finished, and says whether none is left.
    pub(crate) fn remove(&self, ids: Vec<String>) -> bool {
        let (reply, are_gone) = bounded(1);
        self.send(Command::Remove(BTreeSet::from_iter(ids), reply));
        are_gone.recv().unwrap_or(false)
    }

    /// Goes on with the stored allocations, once their sources have said which are to stop.
    pub(crate) fn resume(&self) {
        self.send(Command::Resume);
    }

    /// Says whether every runner has ended within `timeout` of that command.
    fn drain(&self, command: fn() -> AllocCommand, timeout: Duration) -> bool {
        let (reply, drained) = bounded(1);
        self.send(Command::Drain(command, reply));
        drained.recv_timeout(timeout).is_ok()
    }

    /// Stops every task in order, because the machine is going down. Those that outlast `timeout`
    /// are killed. They all run again under the next host.
    pub(crate) fn stop_for_shutdown(&self, timeout: Duration) {
        if !self.drain(|| AllocCommand::Shutdown { skip_delay: false }, timeout) {
            for alloc in self.shared.allocs() {
                for task in alloc.tasks.iter() {
                    // A running task whose turn to stop has not come is killed when it does.
                    let is_running = task.record().stage == Stage::Running;
                    task.inbox.change(|it| it.force |= is_running || it.halt.is_some());
                }
            }
            let grace = self.shared.host.timing.stop_grace;
            self.drain(|| AllocCommand::Shutdown { skip_delay: true }, grace);
        }
    }

    /// Ends the threads. Tasks that no other host could find are stopped and removed first.
    pub(crate) fn end(&self) {
        let Some(thread) = lock(&self.thread).take() else { return };
        let (shared, timing) = (&self.shared, &self.shared.host.timing);
        if !shared.host.durable {
            let graceful = self.longest_stop().saturating_add(timing.stop_grace);
            let _ = self.drain(|| AllocCommand::Stop(StopRequest::default(), None), graceful)
                || self.drain(
                    || AllocCommand::Stop(StopRequest { force: true, skip_delay: true }, None),
                    timing.call,
                );
        }
        // A start that is under way gets a little time, which spares the next host a search for it.
        let has_drained = self.drain(|| AllocCommand::Detach, timing.stop_grace);
        shared.set_ended();
        shared.writer.close();
        if !has_drained {
            for alloc in shared.allocs() {
                alloc.tasks.iter().for_each(|task| task.inbox.change(|it| it.abort = true));
            }
            if !self.drain(|| AllocCommand::Detach, timing.stop_grace) {
                log::warn!("the driver of a task has not returned from a call");
            }
        }
        self.send(Command::Exit);
        thread.join(Instant::now() + timing.stop_grace);
        if !shared.host.durable {
            self.remove_everything();
        }
        workloads::stop_checks(shared);
        shared.log_errors.stop();
    }

    /// How long an orderly stop of the slowest allocation may take.
    fn longest_stop(&self) -> Duration {
        let of = |alloc: &Arc<AllocEntry>| {
            let tasks = (0..alloc.tasks.len()).map(|index| alloc.snapshot(index));
            let own = tasks.map(|it| {
                it.kill_timeout(&self.shared.host.client).saturating_add(it.spec().shutdown_delay)
            });
            // The leader, the other tasks and the sidecars take turns.
            let turns =
                own.max().unwrap_or_default().saturating_mul(alloc.tasks.len().min(3) as u32);
            turns.saturating_add(alloc.record().spec.group.shutdown_delay)
        };
        self.shared.allocs().iter().map(of).max().unwrap_or_default()
    }

    fn remove_everything(&self) {
        for alloc in self.shared.allocs() {
            for index in
                (0..alloc.tasks.len()).filter(|&it| alloc.tasks[it].record().outcome().is_none())
            {
                let scope = TaskScope { shared: self.shared.clone(), alloc: alloc.clone(), index };
                if let Err(error) = Hooks::new().tear_down(&scope) {
                    log::warn!("task {:?} could not be cleaned up: {error}", scope.view().name);
                }
            }
            HookWorker::tear_down_now(&self.shared, &alloc);
        }
        if let Err(error) = dirs::remove(&self.shared.root) {
            log::warn!("{error}");
        }
    }
}

/// Makes each event of a driver's an event of its task.
fn route_driver_events(shared: &Arc<Shared>) {
    let weak = Arc::downgrade(shared);
    lock(&shared.host.registry.task_events).push(Arc::new(move |alloc_id, name| {
        let alloc = weak.upgrade()?.alloc(alloc_id)?;
        let index = alloc.tasks.iter().position(|task| task.name == name)?;
        let add = move |event: &TaskEvent| {
            // Docker names the image in an annotation.
            let details =
                event.annotations.iter().filter(|(_, value)| !event.message.contains(*value));
            let text = details
                .take(8)
                .fold(event.message.clone(), |text, (key, value)| format!("{text} {key}={value}"));
            alloc.add_event(index, EventKind::Driver, &text);
        };
        Some(Arc::new(add) as TaskEventHandler)
    }));
}
