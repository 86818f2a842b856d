//! The way to Consul's thread and to its queries.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, unbounded};
use serde_json::Value as Json;

use super::client::Client;
use super::queries::{Query, QueryOptions};
use super::registrar::{Command, OnAttributes, Registrar};
use super::registration::Registration;
use super::tokens::{Login, Tokens};
use crate::model::{ClientSettings, ConsulSettings};
use crate::plugin::{Cancel, Canceller};
use crate::services::Observation;
use crate::store::StateStore;
use crate::sys::thread::{Thread, lock};
use crate::template::ConsulResource;
use crate::variables::KeyFile;
use crate::watch::{QueryError, SharedQueries, Subscriber};

const DEFAULT_AUTH_METHOD: &str = "nomad-workloads";
/// How long a host's start waits for the first fingerprint.
const FIRST_FINGERPRINT_WAIT: Duration = Duration::from_secs(1);
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Consul {
    pub(super) settings: ConsulSettings,
    pub(super) client: Arc<Client>,
    tokens: Arc<Tokens>,
    queries: SharedQueries<Json>,
    query_options: QueryOptions,
    commands: Sender<Command>,
    is_enterprise: Arc<AtomicBool>,
    thread: Mutex<Option<(Canceller, Thread)>>,
}

impl Consul {
    /// A Consul that does not answer is no error. `on_attributes` is given each fingerprint.
    pub(crate) fn start(
        settings: &ConsulSettings,
        node: &ClientSettings,
        store: Arc<dyn StateStore>,
        key: Arc<KeyFile>,
        on_attributes: Option<OnAttributes>,
    ) -> Result<Self, String> {
        let client = Arc::new(Client::new(settings)?);
        let tokens = Arc::new(Tokens::load(store.clone(), key).map_err(|it| it.to_string())?);
        let is_enterprise = Arc::new(AtomicBool::new(false));
        let flag = is_enterprise.clone();
        let on_attributes = on_attributes.map(|on_attributes| -> OnAttributes {
            Box::new(move |all: &BTreeMap<String, String>| {
                flag.store(
                    all.get("consul.sku").is_some_and(|sku| sku == "ent"),
                    Ordering::Relaxed,
                );
                on_attributes(all);
            })
        });
        let method = settings.service_auth_method.as_deref().unwrap_or(DEFAULT_AUTH_METHOD).into();
        let (canceller, cancel) = Cancel::new();
        let registrar =
            Registrar::new(client.clone(), tokens.clone(), store, method, on_attributes, cancel);
        let registrar = registrar.map_err(|it| it.to_string())?;
        let ((commands, receiver), (first_pass, fingerprinted)) = (unbounded(), Cancel::new());
        let thread = Thread::spawn("hostler-consul", move || registrar.run(&receiver, first_pass));
        let thread = Mutex::new(Some((canceller, thread.map_err(|it| it.to_string())?)));
        fingerprinted.wait(FIRST_FINGERPRINT_WAIT);
        let (settings, queries) = (settings.clone(), SharedQueries::new(node.consul_retry));
        let query_options = QueryOptions::new(node);
        Ok(Self {
            settings,
            client,
            tokens,
            queries,
            query_options,
            commands,
            is_enterprise,
            thread,
        })
    }

    /// Ends the thread, and leaves the registrations as they are.
    pub(crate) fn close(&self) {
        if let Some((canceller, thread)) = lock(&self.thread).take() {
            drop(canceller);
            thread.join(Instant::now() + JOIN_TIMEOUT);
        }
    }

    fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    /// Replaces all that a workload has registered. The token is cancelled once Consul has been told
    /// of the withdrawals, or could not be.
    pub(crate) fn set_services(&self, workload: &str, services: Vec<Registration>) -> Cancel {
        let (done, token) = Cancel::new();
        self.send(Command::Set(workload.into(), services, done));
        token
    }

    /// Says that the services of the host before have all been set again. Its others are removed.
    pub(crate) fn note_recovered(&self) {
        self.send(Command::Recovered);
    }

    pub(crate) fn report_script(&self, service_id: &str, check_id: &str, result: Observation) {
        self.send(Command::UpdateTtl(service_id.into(), check_id.into(), result));
    }

    /// Only Consul Enterprise has namespaces. With any other, Nomad too ignores one.
    pub(crate) fn check_namespace(&self, of_job: Option<&str>) -> Result<(), String> {
        match of_job.or(self.settings.namespace.as_deref()).filter(|name| *name != "default") {
            Some(name) if self.is_enterprise.load(Ordering::Relaxed) => {
                Err(format!("Consul's namespaces are not supported: remove the namespace {name:?}"))
            }
            _ => Ok(()),
        }
    }

    /// The token of the task with that id, from a login unless it has one that will last.
    pub(crate) fn log_in(
        &self,
        task_id: &str,
        login: &Login,
        cancel: &Cancel,
    ) -> Result<Option<String>, String> {
        let method = self.settings.task_auth_method.as_deref().unwrap_or(DEFAULT_AUTH_METHOD);
        self.tokens.log_in(&self.client, task_id, method, login, cancel)
    }

    /// The time until the task is to log in again, if it has a token that expires.
    pub(crate) fn time_to_next_login(&self, task_id: &str) -> Option<Duration> {
        self.tokens.time_to_replacement(task_id)
    }

    pub(crate) fn log_out(&self, task_id: &str) {
        if self.tokens.release(task_id) {
            self.send(Command::TokenReleased);
        }
    }

    /// The token for a task's templates: its own, or with `may_use_agents` the agent file's.
    pub(crate) fn token_of(&self, task_id: &str, may_use_agents: bool) -> Option<String> {
        self.tokens.get(task_id).or_else(|| self.client.token.clone().filter(|_| may_use_agents))
    }

    /// The latest answer, if there is one yet. Tasks with the same token share a query.
    pub(crate) fn query(
        &self,
        resource: &ConsulResource,
        parameters: &[(&'static str, String)],
        token: Option<String>,
        subscriber: &mut Subscriber,
    ) -> Result<Option<Arc<Json>>, QueryError> {
        let query = Query {
            resource: resource.clone(),
            parameters: parameters.into(),
            token,
            options: self.query_options,
        };
        let (client, key) = (self.client.clone(), query.key());
        self.queries
            .read(&key, subscriber, move |index, cancel| Ok(query.fetch(&client, index, cancel)?))
    }
}
