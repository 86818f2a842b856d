//! Consul's thread. It makes the agent hold the services that are wanted, and no others of this host's.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, at, select};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::client::{Client, ConsulError};
use super::fingerprint;
use super::registration::{Notice, Registration};
use super::tokens::Tokens;
use crate::http::encode;
use crate::model::CheckStatus;
use crate::plugin::{Cancel, Canceller};
use crate::services::Observation;
use crate::store::{Record, StateStore, StoreError};
use crate::watch::retry_pause;

/// How often the results of checks are read, as in Nomad.
const CHECKS_INTERVAL: Duration = Duration::from_secs(1);
/// How often the agent is fingerprinted, and its services are compared with those that are wanted.
const SURVEY_INTERVAL: Duration = Duration::from_secs(15);

pub(super) type OnAttributes = Box<dyn Fn(&BTreeMap<String, String>) + Send>;

/// Exists from before a service is registered until Consul no longer has it. Its key is the id. Other
/// hosts and Nomad's clients make ids of the same form, so only this tells which are this host's.
#[derive(Serialize, Deserialize)]
struct Registered {}

impl Record for Registered {
    const KIND: &'static str = "consul_service";
}

pub(super) enum Command {
    /// A workload's whole set. The canceller is dropped once withdrawals have been tried.
    Set(String, Vec<Registration>, Canceller),
    /// The result of a script, with the ids of its service and its check.
    UpdateTtl(String, String, Observation),
    /// Every service of the host before has been set again, so the others are stale.
    Recovered,
    TokenReleased,
}

/// A step that Consul has refused.
#[derive(Default)]
struct Retry {
    failures: u32,
    not_before: Option<Instant>,
}

impl Retry {
    fn is_due(&self) -> bool {
        self.not_before.is_none_or(|time| time <= Instant::now())
    }

    fn postpone(&mut self) {
        self.failures = self.failures.saturating_add(1);
        self.not_before = Some(Instant::now() + retry_pause(self.failures));
    }
}

struct WantedService {
    registration: Registration,
    is_in_consul: bool,
    retry: Retry,
    /// What its owner was last told of why it is not registered.
    problem: Option<String>,
    /// The last status of each check, by id.
    statuses: BTreeMap<String, CheckStatus>,
}

impl WantedService {
    fn report(&mut self, why: String) {
        if self.problem.as_ref() != Some(&why) {
            (self.registration.listener)(Notice::Unregistered(self.problem.insert(why)));
        }
    }
}

pub(super) struct Registrar {
    client: Arc<Client>,
    tokens: Arc<Tokens>,
    store: Arc<dyn StateStore>,
    auth_method: String,
    /// There is none if the fingerprinter is turned off.
    on_attributes: Option<OnAttributes>,
    cancel: Cancel,
    workloads: BTreeMap<String, Vec<String>>,
    wanted: BTreeMap<String, WantedService>,
    /// The ids that have a record.
    recorded: BTreeSet<String>,
    /// By check, with the service's id.
    script_results: BTreeMap<String, (String, Observation)>,
    is_recovered: bool,
    waiting: Vec<Canceller>,
    /// For the removal of services and tokens.
    removal: Retry,
    outage: Retry,
    /// Why Consul cannot be reached.
    outage_cause: Option<String>,
    next_survey: Instant,
    next_poll: Instant,
}

/// Passes on a failure that is an outage, and gives any other as a value.
fn unless_outage<T>(result: Result<T, ConsulError>) -> Result<Result<T, ConsulError>, ConsulError> {
    match result {
        Err(failure) if failure.status.is_none() => Err(failure),
        other => Ok(other),
    }
}

impl Registrar {
    pub(super) fn new(
        client: Arc<Client>,
        tokens: Arc<Tokens>,
        store: Arc<dyn StateStore>,
        auth_method: String,
        on_attributes: Option<OnAttributes>,
        cancel: Cancel,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            recorded: store.list(Registered::KIND)?.into_iter().map(|(id, _)| id).collect(),
            client,
            tokens,
            store,
            auth_method,
            on_attributes,
            cancel,
            workloads: BTreeMap::new(),
            wanted: BTreeMap::new(),
            script_results: BTreeMap::new(),
            is_recovered: false,
            waiting: Vec::new(),
            removal: Retry::default(),
            outage: Retry::default(),
            outage_cause: None,
            next_survey: Instant::now(),
            next_poll: Instant::now(),
        })
    }

    /// `first_pass` is dropped once the first fingerprint has been tried.
    pub(super) fn run(mut self, commands: &Receiver<Command>, first_pass: Canceller) {
        let (cancel, mut first_pass) = (self.cancel.clone(), Some(first_pass));
        loop {
            commands.try_iter().for_each(|command| self.handle(command));
            if self.outage.is_due() {
                let result = self.pass(commands);
                self.note_outage(result.err().filter(|_| !cancel.is_cancelled()));
            }
            if let Some(why) = &self.outage_cause {
                let unregistered = self.wanted.values_mut().filter(|it| !it.is_in_consul);
                unregistered.for_each(|wanted| wanted.report(why.clone()));
            }
            self.waiting.clear();
            drop(first_pass.take());
            select! {
                recv(commands) -> command => match command {
                    Ok(command) => self.handle(command),
                    Err(_) => return,
                },
                recv(at(self.next_pass())) -> _ => {}
                recv(cancel.channel()) -> _ => return,
            }
        }
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Set(workload, registrations, done) => {
                let ids = self.workloads.remove(&workload).unwrap_or_default();
                let mut old =
                    BTreeMap::from_iter(ids.iter().filter_map(|id| self.wanted.remove_entry(id)));
                for registration in registrations {
                    let (id, earlier) = (registration.id.clone(), old.remove(&registration.id));
                    let is_same = |it: &WantedService| {
                        it.is_in_consul && it.registration.body == registration.body
                    };
                    let is_in_consul = earlier.as_ref().is_some_and(is_same);
                    let mut statuses = earlier.map(|it| it.statuses).unwrap_or_default();
                    statuses.retain(|id, _| registration.check_ids.contains(id));
                    self.workloads.entry(workload.clone()).or_default().push(id.clone());
                    let (retry, problem) = Default::default();
                    self.wanted.insert(
                        id,
                        WantedService { registration, is_in_consul, retry, problem, statuses },
                    );
                }
                // Consul may be back, and the workload is about to stop.
                if !old.is_empty() {
                    self.removal.not_before = None;
                    self.outage.not_before = None;
                }
                self.waiting.push(done);
            }
            Command::UpdateTtl(service, check, observation) => {
                self.script_results.retain(|_, (service, _)| self.wanted.contains_key(service));
                self.script_results.insert(check, (service, observation));
            }
            Command::Recovered => self.is_recovered = true,
            Command::TokenReleased => {}
        }
    }

    fn has_checks(&self) -> bool {
        self.wanted.values().any(|it| !it.registration.check_ids.is_empty())
    }

    fn next_pass(&self) -> Instant {
        let unregistered = self.wanted.values().filter(|it| !it.is_in_consul);
        let retries = unregistered.map(|it| it.retry.not_before.unwrap_or_else(Instant::now));
        let others = [self.removal.not_before, self.has_checks().then_some(self.next_poll)];
        let next = retries.chain(others.into_iter().flatten()).fold(self.next_survey, Instant::min);
        self.outage.not_before.unwrap_or(next)
    }

    fn note_outage(&mut self, failure: Option<ConsulError>) {
        match (&failure, &self.outage_cause) {
            (Some(failure), None) => {
                log::warn!("{failure}; tasks keep running, and it is tried again")
            }
            (None, Some(_)) => log::info!("Consul answers again"),
            _ => {}
        }
        if failure.is_some() {
            self.outage.postpone();
            // It may come back with nothing.
            self.next_survey = Instant::now();
        } else {
            self.outage = Retry::default();
        }
        self.outage_cause = failure.map(String::from);
    }

    /// Withdrawals come first, since a task waits for them before it stops.
    fn pass(&mut self, commands: &Receiver<Command>) -> Result<(), ConsulError> {
        if self.is_recovered && self.removal.is_due() {
            match unless_outage(self.remove_unwanted())? {
                Ok(()) => self.removal = Retry::default(),
                Err(failure) => {
                    if self.removal.failures == 0 {
                        log::warn!("a service or a token stays in Consul for now: {failure}");
                    }
                    self.removal.postpone();
                }
            }
        }
        self.waiting.clear();
        if self.next_survey <= Instant::now() {
            self.survey()?;
            self.replace_tokens();
        }
        let is_due = |(_, it): &(&String, &WantedService)| !it.is_in_consul && it.retry.is_due();
        for id in Vec::from_iter(self.wanted.iter().filter(is_due).map(|(id, _)| id.clone())) {
            self.register(&id)?;
            if !commands.is_empty() {
                break;
            }
        }
        self.send_script_results()?;
        if self.has_checks() && self.next_poll <= Instant::now() {
            self.next_poll = Instant::now() + CHECKS_INTERVAL;
            if let Ok(checks) = unless_outage(self.client.get("/v1/agent/checks", &self.cancel))? {
                self.take_verdicts(&checks);
            }
        }
        Ok(())
    }

    fn remove_unwanted(&mut self) -> Result<(), ConsulError> {
        let (client, cancel, mut refusal) = (&*self.client, &self.cancel, Ok(()));
        for id in Vec::from_iter(
            self.recorded.iter().filter(|id| !self.wanted.contains_key(*id)).cloned(),
        ) {
            let target = format!("/v1/agent/service/deregister/{}", encode(&id));
            let sent = client.send("PUT", &target, client.token.as_deref(), None, cancel);
            // Versions of Consul differ in how they say that they have no such service.
            let lookup = || client.get(&format!("/v1/agent/service/{}", encode(&id)), cancel);
            if let Err(failure) = unless_outage(sent)?
                && !lookup().is_err_and(|it| it.status == Some(404))
            {
                refusal = Err(failure);
                continue;
            }
            self.tokens.release(&id);
            self.recorded.remove(&id);
            // A record that stays makes the next host repeat the removal.
            let _ = Registered::remove(&*self.store, &id);
        }
        self.tokens.log_out(client, cancel).and(refusal)
    }

    fn survey(&mut self) -> Result<(), ConsulError> {
        self.next_survey = Instant::now() + SURVEY_INTERVAL;
        if let Some(on_attributes) = &self.on_attributes {
            match unless_outage(self.client.get("/v1/agent/self", &self.cancel))? {
                Ok(agent) => on_attributes(&fingerprint::attributes(&agent)),
                Err(failure) => log::warn!("the node has no attributes of Consul: {failure}"),
            }
        }
        if !self.wanted.is_empty()
            && let Ok(held) = unless_outage(self.client.get("/v1/agent/services", &self.cancel))?
        {
            for (id, wanted) in &mut self.wanted {
                wanted.is_in_consul &= !wanted.registration.differs_from(&held[id]);
            }
        }
        Ok(())
    }

    /// Consul's agent keeps a service in the catalog with the token of its registration, so a service
    /// is registered again before that expires. The shortest life of a token is a minute.
    fn replace_tokens(&mut self) {
        let Self { client, tokens, auth_method, cancel, .. } = self;
        let began = Instant::now();
        let is_due = |id: &str| tokens.time_to_replacement(id).is_some_and(|left| left.is_zero());
        for (id, wanted) in &mut self.wanted {
            let Some(login) = wanted.registration.login.as_ref().filter(|_| is_due(id)) else {
                continue;
            };
            // If it has expired and the login fails, the registration tries again, and says why.
            let old = tokens.get(id);
            wanted.is_in_consul &= tokens.log_in(client, id, auth_method, login, cancel) == Ok(old);
            // In an outage, each login holds up this thread until its timeout.
            if began.elapsed() > SURVEY_INTERVAL / 5 {
                break;
            }
        }
    }

    fn register(&mut self, id: &str) -> Result<(), ConsulError> {
        let Self { client, tokens, cancel, .. } = self;
        let Some(wanted) = self.wanted.get_mut(id) else { return Ok(()) };
        // This also spaces out the repairs of a service whose checks the agent's token cannot see.
        wanted.retry.postpone();
        if !self.recorded.contains(id) {
            if let Err(error) = (Registered {}).save(&*self.store, id) {
                wanted.report(error.to_string());
                return Ok(());
            }
            self.recorded.insert(id.into());
        }
        let log_in = |login| tokens.log_in(client, id, &self.auth_method, login, cancel);
        let token = match wanted.registration.login.as_ref().map_or(Ok(None), log_in) {
            Ok(own) => own.or_else(|| client.token.clone()),
            Err(why) => {
                wanted.report(why);
                return Ok(());
            }
        };
        // A Consul that has lost a healthy service would take it back as critical.
        let mut body = wanted.registration.body.clone();
        for (index, check_id) in wanted.registration.check_ids.iter().enumerate() {
            if let Some(status) = wanted.statuses.get(check_id) {
                body["Checks"][index]["Status"] = status.consul_name().into();
            }
        }
        let target = "/v1/agent/service/register?replace-existing-checks=true";
        match unless_outage(client.send("PUT", target, token.as_deref(), Some(&body), cancel))? {
            Ok(_) => {
                wanted.is_in_consul = true;
                wanted.problem = None;
            }
            Err(failure) => {
                // The token may have expired, or may lack a role that a new login would have.
                if failure.status == Some(403) {
                    tokens.release(id);
                }
                wanted.report(failure.into());
            }
        }
        Ok(())
    }

    /// A result that Consul refuses is dropped, since the next run brings another.
    fn send_script_results(&mut self) -> Result<(), ConsulError> {
        let is_ready = |(_, (service, _)): &(&String, &(String, Observation))| {
            self.wanted.get(service).is_some_and(|it| it.is_in_consul)
        };
        for check in
            Vec::from_iter(self.script_results.iter().filter(is_ready).map(|it| it.0.clone()))
        {
            let (service, observation) = &self.script_results[&check];
            let token = self.tokens.get(service).or_else(|| self.client.token.clone());
            let body =
                json!({ "Status": observation.status.consul_name(), "Output": observation.output });
            let target = format!("/v1/agent/check/update/{}", encode(&check));
            let sent =
                self.client.send("PUT", &target, token.as_deref(), Some(&body), &self.cancel);
            if let Err(failure) = unless_outage(sent)? {
                log::debug!("the result of a script check is dropped: {failure}");
            }
            self.script_results.remove(&check);
        }
        Ok(())
    }

    fn take_verdicts(&mut self, checks: &Json) {
        for wanted in self.wanted.values_mut().filter(|it| it.is_in_consul) {
            for (index, id) in wanted.registration.check_ids.iter().enumerate() {
                let status = match checks[id]["Status"].as_str() {
                    Some("passing") => CheckStatus::Passing,
                    Some("warning") => CheckStatus::Warning,
                    Some(_) => CheckStatus::Critical,
                    None => {
                        wanted.is_in_consul = false;
                        continue;
                    }
                };
                wanted.statuses.insert(id.clone(), status);
                let output = checks[id]["Output"].as_str().unwrap_or_default();
                (wanted.registration.listener)(Notice::Check(
                    index,
                    Observation::new(status, output),
                ));
            }
            if wanted.is_in_consul {
                wanted.retry = Retry::default();
            }
        }
    }
}
