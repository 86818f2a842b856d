//! Which instance has which name, and how callers reach it.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crossbeam_channel::Sender;

use super::DispenseError;
use crate::loader::{CatalogEntry, LaunchDir, Standing};
use crate::model::{
    DeviceGroupStats, PluginCounters, PluginKind, PluginState, PluginStatus, Reservation, Tally,
    TaskEvent, shorten,
};
use crate::plugin::{Cancel, Canceller, Driver, Guard, PluginError};
use crate::sys::process::Process;
use crate::sys::thread::lock;
#[cfg(feature = "csi")]
use crate::{loader::CsiService, model::CsiInfo, model::CsiKind};

/// Takes the events of one task. It runs on the driver's instance thread, so it must not block.
pub type TaskEventHandler = Arc<dyn Fn(&TaskEvent) + Send + Sync>;

/// Returns the handler for an allocation id and a task name, if that task has one.
pub(crate) type TaskEventFactory =
    Arc<dyn Fn(&str, &str) -> Option<TaskEventHandler> + Send + Sync>;

/// The driver allow and deny lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct DriverFilter {
    /// A list that is not empty excludes every other driver.
    pub(crate) allow: Vec<String>,
    pub(crate) deny: Vec<String>,
}

impl DriverFilter {
    fn excludes(&self, (kind, name): (PluginKind, &str)) -> bool {
        let has = |list: &[String]| list.iter().any(|listed| listed == name);
        kind == PluginKind::Driver
            && (has(&self.deny) || !self.allow.is_empty() && !has(&self.allow))
    }
}

type Reserve = dyn Fn(&[String]) -> Result<Reservation, PluginError> + Send + Sync;

type ReadStats = dyn Fn() -> Vec<DeviceGroupStats> + Send + Sync;

/// How a caller on another thread reaches a running plugin.
#[derive(Clone)]
pub(super) struct Service {
    pub(super) calls: Calls,
    pub(super) process: Option<(Arc<Process>, LaunchDir)>,
}

#[derive(Clone)]
pub(super) enum Calls {
    Driver(Arc<dyn Driver>),
    Device(Arc<Reserve>),
    #[cfg(feature = "csi")]
    Csi(CsiService),
}

/// One instance thread, as others see it.
pub(super) struct Member {
    pub(super) entry: Option<CatalogEntry>,
    pub(super) status: PluginStatus,
    pub(super) service: Option<Service>,
    pub(super) stats: Option<Arc<ReadStats>>,
    /// Whether the instance holds its plugin's name. At most one instance holds a name.
    holding: bool,
    /// Tells the instance to call [`Registry::claim`] again.
    recheck: Sender<()>,
    tally: Arc<Mutex<Tally>>,
}

impl Member {
    pub(super) fn new(
        entry: Option<CatalogEntry>,
        status: PluginStatus,
        recheck: Sender<()>,
        tally: Arc<Mutex<Tally>>,
    ) -> Self {
        Self { entry, status, service: None, stats: None, holding: false, recheck, tally }
    }

    fn is(&self, id: (PluginKind, &str)) -> bool {
        // CSI plugins do not compete: a controller and a node plugin may share an id.
        id.0 != PluginKind::Csi && self.entry.as_ref().is_some_and(|entry| entry.id() == id)
    }

    /// Whether the plugin has not reported its type and name yet.
    fn is_unknown(&self) -> bool {
        self.status.kind.is_none() && self.status.state == PluginState::Starting
    }
}

/// The answer to an instance that asks whether it may run.
pub(super) enum Selection {
    Run,
    /// The plugin is selected, but the holder of its name has not stopped yet.
    Wait,
    /// The plugin is not selected, for this reason.
    NotSelected(String),
}

#[derive(Default)]
pub(crate) struct Registry {
    state: Mutex<State>,
    changed: Condvar,
    /// The token of [`next_change`](Self::next_change), while anyone may be waiting on it.
    next_change: Mutex<Option<(Canceller, Cancel)>>,
    /// Asked in turn for the handler of each task event.
    pub(crate) task_events: Mutex<Vec<TaskEventFactory>>,
}

#[derive(Default)]
struct State {
    /// By the serial number of the instance.
    members: BTreeMap<u64, Member>,
    filter: DriverFilter,
}

impl State {
    fn chosen(&self, id: (PluginKind, &str)) -> Option<(u64, &Member)> {
        let same_name = self.members.iter().filter(|(_, member)| member.is(id));
        let best =
            same_name.max_by_key(|(_, member)| member.entry.as_ref().map(CatalogEntry::rank));
        best.map(|(serial, member)| (*serial, member))
    }

    fn notify(&self, affected: impl Fn(&Member) -> bool) {
        for member in self.members.values().filter(|member| affected(member)) {
            let _ = member.recheck.try_send(());
        }
    }

    /// Releases the instance's name, and notifies the other instances that have that name.
    fn release(&mut self, serial: u64) {
        let Some(member) = self.members.get_mut(&serial).filter(|member| member.holding) else {
            return;
        };
        member.holding = false;
        if let Some(entry) = member.entry.clone() {
            self.notify(|other| other.is(entry.id()));
        }
    }
}

impl Registry {
    /// A token that is cancelled when a plugin next starts, stops or changes.
    pub(crate) fn next_change(&self) -> Cancel {
        lock(&self.next_change).get_or_insert_with(Cancel::new).1.clone()
    }

    /// Wakes those who wait for a change.
    pub(crate) fn notify(&self) {
        self.changed.notify_all();
        lock(&self.next_change).take();
    }

    pub(super) fn join(&self, serial: u64, member: Member) {
        lock(&self.state).members.insert(serial, member);
    }

    pub(super) fn leave(&self, serial: u64) {
        let mut state = lock(&self.state);
        let left = state.members.remove(&serial);
        if let Some(entry) = left.as_ref().and_then(|member| member.entry.as_ref()) {
            state.notify(|other| other.is(entry.id()));
        }
        drop(state);
        self.notify();
    }

    /// Changes what others see of an instance.
    pub(super) fn update(&self, serial: u64, change: impl FnOnce(&mut Member)) {
        if let Some(member) = lock(&self.state).members.get_mut(&serial) {
            change(member);
        }
        self.notify();
    }

    pub(super) fn set_filter(&self, filter: DriverFilter) {
        let mut state = lock(&self.state);
        if std::mem::replace(&mut state.filter, filter) != state.filter {
            state.notify(|_| true);
            self.notify();
        }
    }

    /// Decides whether the instance may run as `entry`. With [`Selection::Run`] it holds that name.
    pub(super) fn claim(&self, serial: u64, entry: &CatalogEntry) -> Selection {
        let mut state = lock(&self.state);
        if state.members.get(&serial).is_some_and(|member| member.entry.as_ref() != Some(entry)) {
            state.release(serial);
            state.members.entry(serial).and_modify(|member| member.entry = Some(entry.clone()));
            self.notify();
        }
        if state.filter.excludes(entry.id()) {
            return Selection::NotSelected("the driver allow and deny lists exclude it".into());
        }
        if let Some((chosen, Member { entry: Some(winner), .. })) = state.chosen(entry.id())
            && chosen != serial
        {
            return Selection::NotSelected(format!(
                "{} is used in place of {}",
                winner.origin(),
                entry.origin()
            ));
        }
        if state
            .members
            .iter()
            .any(|(other, member)| *other != serial && member.holding && member.is(entry.id()))
        {
            state.notify(|member| member.holding && member.is(entry.id()));
            return Selection::Wait;
        }
        state.members.entry(serial).and_modify(|member| member.holding = true);
        Selection::Run
    }

    /// Releases the name of an instance that has stopped its plugin.
    pub(super) fn release(&self, serial: u64) {
        lock(&self.state).release(serial);
    }

    pub(super) fn has_failed(&self, serial: u64) -> bool {
        lock(&self.state)
            .members
            .get(&serial)
            .is_some_and(|member| member.status.state == PluginState::Failed)
    }

    /// Returns the catalog entries of the probed plugins, and the statuses of the failed ones.
    pub(crate) fn catalog(&self) -> (Vec<CatalogEntry>, Vec<PluginStatus>) {
        let state = lock(&self.state);
        let (mut plugins, mut failed) = (Vec::new(), Vec::new());
        for (serial, member) in &state.members {
            let standing = match &member.entry {
                Some(entry)
                    if state.chosen(entry.id()).is_some_and(|(chosen, _)| chosen != *serial) =>
                {
                    Standing::Shadowed
                }
                Some(entry) if state.filter.excludes(entry.id()) => Standing::Denied,
                _ => Standing::Chosen,
            };
            plugins.extend(member.entry.clone().map(|entry| CatalogEntry { standing, ..entry }));
            if standing == Standing::Chosen
                && matches!(member.status.state, PluginState::Restarting | PluginState::Failed)
            {
                failed.push(member.status.clone());
            }
        }
        plugins.sort_by(|a, b| (a.id(), &a.path).cmp(&(b.id(), &b.path)));
        (plugins, failed)
    }

    /// Passes an event to each handler of its task. A handler's panic affects neither the other
    /// handlers nor the driver.
    pub(crate) fn task_event(&self, event: &TaskEvent) {
        let factories = lock(&self.task_events).clone();
        for factory in factories {
            let handle = || Ok(factory(&event.alloc_id, &event.task_name).map(|it| it(event)));
            if Guard::new().call(handle).is_err() {
                let task = shorten(&event.task_name, 200);
                log::error!("the handler of an event of task {task:?} has panicked");
            }
        }
    }

    pub(crate) fn counters(&self) -> Vec<PluginCounters> {
        let of = |it: &Member| (it.status.name.clone(), it.status.kind, it.tally.clone());
        let mut members: Vec<_> = lock(&self.state).members.values().map(of).collect();
        members.sort_by(|a, b| (&a.0, a.1).cmp(&(&b.0, b.1)));
        // A tally stays locked during a burst of reports, so the registry's lock is released first.
        members
            .into_iter()
            .map(|(name, kind, tally)| PluginCounters {
                name,
                kind,
                ..lock(&tally).counters.clone()
            })
            .collect()
    }

    /// The running driver of that name. It waits for at most `timeout` for a start or a restart.
    pub(crate) fn driver(
        &self,
        name: &str,
        timeout: Duration,
    ) -> Result<Arc<dyn Driver>, DispenseError> {
        let not_found = || {
            let chosen =
                self.catalog().0.into_iter().filter(|it| {
                    (it.info.kind, it.standing) == (PluginKind::Driver, Standing::Chosen)
                });
            DispenseError::DriverNotFound {
                name: name.to_owned(),
                known: chosen.map(|entry| entry.info.name).collect(),
            }
        };
        match self.service((PluginKind::Driver, name), timeout)? {
            Some(Service { calls: Calls::Driver(driver), process }) => {
                if let Some((_, dir)) = process {
                    dir.expect_tasks();
                }
                Ok(driver)
            }
            _ => Err(not_found()),
        }
    }

    /// Reserves devices through the device plugin of that name, on the caller's thread.
    pub(crate) fn reserve(
        &self,
        plugin: &str,
        ids: &[String],
        timeout: Duration,
    ) -> Result<Reservation, DispenseError> {
        let service = self.service((PluginKind::Device, plugin), timeout)?;
        let plugin = plugin.to_owned();
        match service {
            Some(Service { calls: Calls::Device(reserve), .. }) => {
                reserve(ids).map_err(|source| DispenseError::Plugin { plugin, source })
            }
            _ => Err(DispenseError::NotRunning { plugin, reason: "it has been removed".into() }),
        }
    }

    /// The connected CSI plugin that has this id and this service, with that service's record.
    #[cfg(feature = "csi")]
    pub(crate) fn csi(&self, id: &str, kind: CsiKind) -> Option<(CsiService, CsiInfo)> {
        lock(&self.state).members.values().find_map(|member| {
            match &member.service.as_ref()?.calls {
                Calls::Csi(service) if service.id == id => {
                    let record = service.records.iter().find(|record| record.kind() == kind)?;
                    Some((service.clone(), record.clone()))
                }
                _ => None,
            }
        })
    }

    fn service(
        &self,
        id: (PluginKind, &str),
        timeout: Duration,
    ) -> Result<Option<Service>, DispenseError> {
        // A caller may notice the plugin's exit before the instance thread does.
        let live_service = |member: &Member| {
            member
                .service
                .clone()
                .filter(|it| !it.process.as_ref().is_some_and(|(process, _)| process.has_exited()))
        };
        let state = self.wait(timeout, |state| match state.chosen(id) {
            Some(_) if state.filter.excludes(id) => true,
            Some((_, member)) => {
                live_service(member).is_some()
                    || matches!(member.status.state, PluginState::Failed | PluginState::Disabled)
            }
            None => !state.members.values().any(Member::is_unknown),
        });
        let Some((_, member)) = state.chosen(id) else { return Ok(None) };
        if state.filter.excludes(id) {
            return Err(DispenseError::DriverDenied { name: id.1.to_owned() });
        }
        let PluginStatus { state, last_error, .. } = &member.status;
        let reason = || last_error.clone().unwrap_or_else(|| format!("it is {state}"));
        live_service(member)
            .map(Some)
            .ok_or_else(|| DispenseError::NotRunning { plugin: id.1.to_owned(), reason: reason() })
    }

    /// The latest statistics, after waiting for at most `timeout` for the first of each of `plugins`.
    pub(crate) fn stats(&self, plugins: &[&str], timeout: Duration) -> Vec<DeviceGroupStats> {
        let lacks_stats = |member: &Member| {
            member.service.is_some()
                && member.stats.is_none()
                && plugins.iter().any(|name| member.is((PluginKind::Device, name)))
        };
        let state = self.wait(timeout, |state| !state.members.values().any(lacks_stats));
        let latest: Vec<_> =
            state.members.values().filter_map(|member| member.stats.clone()).collect();
        drop(state);
        let mut groups = Vec::from_iter(latest.iter().flat_map(|read| read()));
        groups.sort_by_cached_key(DeviceGroupStats::id);
        groups
    }

    fn wait(&self, timeout: Duration, done: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited =
            self.changed.wait_timeout_while(lock(&self.state), timeout, |state| !done(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
