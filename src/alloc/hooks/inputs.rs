//! The variables, files and answers of servers that a hook has read, and the wait for them to change.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{at, never, select};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{check_cancel, queries, vault};
use crate::alloc::backend::{ReadError, VariableReader};
use crate::alloc::event::EventKind;
use crate::alloc::scope::TaskScope;
use crate::plugin::{Cancel, PluginError};
use crate::sys::files::pinned;
use crate::sys::thread::lock;
use crate::sys::watcher::ready::Watch;
use crate::template::{ConsulResource, Dependency, Request};
use crate::variables::{Identity, Variable, VariableMetadata};
use crate::watch::Subscriber;

/// The pause before a read or a write that has failed is made again.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// The least time between two rounds of reading, however often a task writes to a watched file.
const ROUND_INTERVAL: Duration = Duration::from_millis(100);
/// How many of the things that it waits for an event names.
const MAX_NAMED: usize = 3;

/// What one task reads, in rounds. Each round watches only what it has read itself.
pub(super) struct Inputs {
    scope: TaskScope,
    /// The job's.
    pub(super) namespace: String,
    identity: Identity,
    variables: Box<dyn VariableReader>,
    /// For all that catalogs and servers answer.
    subscriber: Subscriber,
    /// Whether the round has asked a catalog or a server, which can change even if no variable can.
    has_queried: bool,
    /// Set when a service of the task's own allocation is read.
    pub(super) has_read_own_service: bool,
    /// An inotify instance, from the first file on.
    files: Option<Watch>,
    round_began: Instant,
    /// Whether the round has met something whose change nothing will announce.
    must_retry: bool,
    missing: BTreeSet<String>,
    lacks_variable: bool,
    /// Why reads or writes of the round could not be made.
    problems: BTreeSet<String>,
    /// What the task's last event about waiting has said.
    last_reported: Option<String>,
}

impl Inputs {
    pub(super) fn new(scope: &TaskScope) -> Self {
        let task = scope.snapshot();
        let (job, group) = (&task.alloc.spec.job, &task.alloc.spec.group);
        let identity = Identity {
            namespace: job.id.namespace.clone(),
            job: task.alloc.spec.parent_job_id().unwrap_or(&job.id.id).to_owned(),
            group: group.name.clone(),
            task: task.spec().name.clone(),
        };
        Self {
            scope: scope.clone(),
            namespace: job.id.namespace.clone(),
            variables: scope.shared.backend(&task.alloc).variables(identity.clone()),
            identity,
            subscriber: Subscriber::default(),
            has_queried: false,
            has_read_own_service: false,
            files: None,
            round_began: Instant::now(),
            must_retry: false,
            missing: BTreeSet::new(),
            lacks_variable: false,
            problems: BTreeSet::new(),
            last_reported: None,
        }
    }

    pub(super) fn begin_round(&mut self) {
        self.round_began = Instant::now();
        self.variables.forget();
        self.subscriber.begin_round();
        self.has_queried = false;
        self.missing.clear();
        self.lacks_variable = false;
        self.problems.clear();
        self.must_retry = false;
        if let Some(files) = &self.files {
            // One read takes all that matters: more events only wake the next round at once.
            let _ = rustix::io::read(files.fd(), &mut vec![0; 64 << 10][..]);
            let _ = files.ready.try_recv();
            self.must_retry = files.rearm().is_err();
        }
    }

    /// `may_reach_driver` keeps its values out of the task's events, where a driver may quote them.
    pub(super) fn variable(
        &mut self,
        namespace: Option<&str>,
        path: &str,
        may_reach_driver: bool,
    ) -> Result<Option<Variable>, ReadError> {
        let namespace = namespace.unwrap_or(&self.namespace);
        let found = self.variables.get(namespace, path)?;
        if let Some(variable) = found.as_ref().filter(|_| may_reach_driver) {
            self.scope
                .view()
                .redaction
                .hide(format!("{namespace}/{path}"), variable.items.values());
        }
        Ok(found)
    }

    pub(super) fn list(
        &mut self,
        namespace: Option<&str>,
        prefix: &str,
    ) -> Result<Vec<VariableMetadata>, ReadError> {
        self.variables.list(namespace.unwrap_or(&self.namespace), prefix)
    }

    /// A server's latest answer. A first answer is waited for briefly, so that it costs no event.
    pub(super) fn query(
        &mut self,
        request: &Request,
    ) -> Result<Option<Arc<serde_json::Value>>, ReadError> {
        let (scope, task) = (&self.scope, &self.identity);
        let own = lock(&scope.alloc.services).names.clone();
        self.has_queried = true;
        self.has_read_own_service |= match request {
            Request::NomadServices(Some(name))
            | Request::Consul(ConsulResource::Service(name), _) => own.contains(name),
            Request::NomadServices(None)
            | Request::Consul(ConsulResource::Services | ConsulResource::Node(_), _) => {
                !own.is_empty()
            }
            _ => false,
        };
        self.subscriber.read_soon(|subscriber| match request {
            Request::NomadServices(name) => {
                queries::nomad_services(scope, task, name.as_deref(), subscriber)
            }
            Request::Consul(resource, parameters) => {
                queries::consul(scope, task, resource, parameters, subscriber)
            }
            Request::Vault(query, label) => vault::read(scope, query, label.as_deref(), subscriber),
        })
    }

    /// Ends the next wait at once.
    pub(super) fn ask_for_another_round(&self) {
        self.subscriber.wake();
    }

    /// Watches a file for a change, a replacement or its removal. Call it before reading the file.
    pub(super) fn watch_file(&mut self, file: &File) {
        let mut add = || {
            let files = match &mut self.files {
                Some(files) => files,
                none => {
                    let instance = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
                    none.insert(self.scope.shared.host.context.readiness.readable(instance)?)
                }
            };
            let events = WatchFlags::MODIFY | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF;
            io::Result::Ok(inotify::add_watch(files.fd(), pinned(file), events)?)
        };
        self.must_retry |= add().is_err();
    }

    pub(super) fn note_missing(&mut self, mut missing: Dependency) {
        match &mut missing {
            Dependency::File(_) => self.must_retry = true,
            Dependency::Query(_) => {}
            Dependency::Variable { namespace, .. } | Dependency::VariableList { namespace, .. } => {
                namespace.get_or_insert_with(|| self.namespace.clone());
                self.lacks_variable = true;
            }
        }
        self.missing.insert(missing.to_string());
    }

    /// Notes a fault that may pass, so that the round is repeated.
    pub(super) fn note_problem(&mut self, why: String) {
        self.must_retry = true;
        self.problems.insert(why);
    }

    /// What the round waits for.
    fn describe(&self) -> Option<String> {
        if let Some(why) = self.problems.first() {
            return Some(format!("it tries again, since {why}"));
        }
        let mut named = Vec::from_iter(self.missing.iter().take(MAX_NAMED).cloned());
        if self.missing.len() > MAX_NAMED {
            named.push(format!("and {} more", self.missing.len() - MAX_NAMED));
        }
        (!named.is_empty()).then(|| format!("Missing: {}", named.join(", ")))
    }

    /// Adds an event if the round waits for something else than the one before it.
    pub(super) fn report(&mut self) {
        let text = self.describe();
        if let Some(new) = text.as_ref().filter(|_| text != self.last_reported) {
            self.scope.add_event(EventKind::Template, new);
        }
        self.last_reported = text;
    }

    /// Waits after a round that has not given the task all that it needs to start.
    pub(super) fn wait_for_missing(&mut self, cancel: &Cancel) -> Result<(), PluginError> {
        check_cancel(cancel)?;
        let is_hopeless =
            !self.variables.can_change() && (self.lacks_variable || !self.has_queried);
        if let Some(text) = self.describe().filter(|_| is_hopeless) {
            return Err(PluginError::invalid(match self.problems.pop_first() {
                Some(why) => why,
                None => format!(
                    "{text}; with no agent, nothing can be put while it waits: run `hostler var put` first"
                ),
            }));
        }
        self.report();
        self.wait(cancel, None);
        check_cancel(cancel)
    }

    /// Returns true when it is time for another round, and false at `deadline` or a cancellation.
    pub(super) fn wait(&self, cancel: &Cancel, deadline: Option<Instant>) -> bool {
        let retry = self.must_retry.then(|| self.round_began + RETRY_INTERVAL);
        let files = self.files.as_ref().map_or_else(never, |files| files.ready.clone());
        select! {
            recv(self.variables.changed()) -> _ => {}
            recv(self.subscriber.woken) -> _ => {}
            recv(files) -> _ => {}
            recv(retry.map_or_else(never, at)) -> _ => {}
            recv(deadline.map_or_else(never, at)) -> _ => return false,
            recv(cancel.channel()) -> _ => return false,
        }
        !cancel.wait(ROUND_INTERVAL.saturating_sub(self.round_began.elapsed()))
    }
}
