//! Gives a task its Vault token, tells it of each new one, and has them revoked when it has finished.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{after, select};
use serde_json::Value as Json;

use super::{Background, HookOutput, Start, TaskHook, change_mode, check_cancel};
use crate::alloc::backend::{ReadError, Workload};
use crate::alloc::event::EventKind;
use crate::alloc::scope::TaskScope;
use crate::alloc::shared::Shared;
use crate::alloc::task_runner::interpolate::Map;
use crate::alloc::{Shortage, TaskError};
use crate::job;
use crate::plugin::{Cancel, PluginError};
use crate::sys::beneath::{Access, Beneath};
use crate::sys::isolation::Doing;
use crate::template::VaultQuery;
use crate::vault::{Failure, Grant, Session, TokenRequest, Vault};
use crate::watch::Subscriber;

/// How long a start waits for a Vault that is slow, before it says so.
const SLOW_REPORT_DELAY: Duration = Duration::from_secs(2);
/// The pause before a new token is written again.
const RETRY_PAUSE: Duration = Duration::from_secs(2);
const NEW_TOKEN: &str = "it has a new Vault token";

pub(super) struct VaultToken;

impl TaskHook for VaultToken {
    fn set_up(
        &mut self,
        Start { scope, cancel, .. }: &Start<'_>,
    ) -> Result<HookOutput, PluginError> {
        let (task, mut output) = (scope.snapshot(), HookOutput::default());
        let Some(wanted) = &task.spec().vault else { return Ok(output) };
        let vault = configured(&scope.shared, wanted).map_err(refused)?;
        let session = vault.open(&id(scope), request(scope, wanted))?;
        session.refresh();
        let token = wait_for_token(scope, &session, cancel)?;
        deliver(scope, wanted, &token)?;
        session.note_given(&token);
        output.variables.defaults = environment(wanted, &session, token);
        Ok(output)
    }

    fn while_running(&mut self, scope: &TaskScope) -> io::Result<Option<Background>> {
        let (task, scope) = (scope.snapshot(), scope.clone());
        let Some(wanted) = task.spec().vault.clone() else { return Ok(None) };
        let session = match configured(&scope.shared, &wanted) {
            Ok(vault) => vault.open(&id(&scope), request(&scope, &wanted))?,
            Err(why) => {
                scope.add_event(EventKind::HookFailed, &format!("its token is not renewed: {why}"));
                return Ok(None);
            }
        };
        let work = move |cancel: &Cancel| match follow(&scope, &wanted, &session, cancel) {
            Err(error) if !cancel.is_cancelled() => change_mode::fail_task(&scope, error.message()),
            _ => {}
        };
        Background::spawn(&format!("vault-{}", task.spec().name), work).map(Some)
    }

    /// It does not wait for Vault, so that an outage keeps no port or device reserved.
    fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        match scope.shared.host.vault.as_ref().filter(|_| scope.snapshot().spec().vault.is_some()) {
            Some(vault) => vault.release(&id(scope)).map_err(io::Error::other),
            None => Ok(()),
        }
    }

    fn failure_kind(&self) -> EventKind {
        EventKind::HookFailed
    }
}

fn id(scope: &TaskScope) -> String {
    format!("{}/{}", scope.alloc.id, scope.view().name)
}

fn refused(why: impl std::fmt::Display) -> PluginError {
    PluginError::invalid(format!("vault: {why}"))
}

fn configured<'a>(shared: &'a Shared, wanted: &job::Vault) -> Result<&'a Vault, String> {
    if wanted.cluster != "default" {
        return Err(format!(
            "only the Vault \"default\" is supported: remove the cluster {:?}",
            wanted.cluster
        ));
    }
    let missing = "this node has no Vault: give the agent file a vault block with enabled = true";
    shared.host.vault.as_deref().ok_or_else(|| missing.into())
}

/// Refuses a task of a local job, if this node would not give it the token that it asks for.
pub(in crate::alloc) fn check_node(shared: &Shared, task: &job::Task) -> Result<(), TaskError> {
    let Some(wanted) = &task.vault else { return Ok(()) };
    configured(shared, wanted)
        .and_then(|vault| vault.check_child(wanted.role.as_deref(), &wanted.policies))
        .map_err(|why| Shortage::Constraint.because(format!("task {:?}: vault: {why}", task.name)))
}

/// A cluster's tasks log in. They never get a child of the agent's token.
fn request(scope: &TaskScope, wanted: &job::Vault) -> TokenRequest {
    let alloc = scope.alloc.record();
    let grant = match alloc.spec.cluster.is_some() {
        true => {
            let scope = scope.clone();
            Grant::Identity(Box::new(move || sign_identity(&scope)))
        }
        false => {
            let meta = [
                ("AllocationID", &alloc.id),
                ("Namespace", &alloc.spec.job.id.namespace),
                ("JobID", &alloc.spec.job.id.id),
                ("TaskGroup", &alloc.spec.group.name),
                ("Task", &scope.view().name),
            ];
            let meta = meta.map(|(key, value)| (key, value.clone())).into();
            Grant::Agent { policies: wanted.policies.clone(), meta }
        }
    };
    let (role, namespace) = (wanted.role.clone(), wanted.namespace.clone());
    TokenRequest { grant, role, namespace, may_expire: wanted.allow_token_expiration }
}

fn sign_identity(scope: &TaskScope) -> Result<String, Failure> {
    let (alloc, task) = (scope.alloc.record(), Workload::Task(&scope.view().name));
    match scope.shared.backend(&alloc).identity(&alloc, task, "vault_default") {
        Ok(Some(signed)) => Ok(signed.jwt),
        Ok(None) => Err(Failure::refusal(
            "the task has no identity \"vault_default\": add one, or give the servers' vault block a default_identity",
        )),
        Err(ReadError::Refused(why)) => Err(Failure::refusal(why)),
        Err(ReadError::Unavailable(why)) => Err(Failure::outage(why)),
    }
}

/// Waits out an outage of Vault, and says why it waits.
fn wait_for_token(
    scope: &TaskScope,
    session: &Session,
    cancel: &Cancel,
) -> Result<String, PluginError> {
    let (mut subscriber, mut last_reported, slow) =
        (Subscriber::default(), String::new(), after(SLOW_REPORT_DELAY));
    let mut report = |why: String| {
        if why != last_reported {
            scope.add_message(&format!("it waits for a Vault token: {why}"));
            last_reported = why;
        }
    };
    loop {
        let found = session.token(&mut subscriber);
        match &found {
            Ok(Some(token)) => return Ok(token.clone()),
            Ok(None) => {}
            Err(failure) if failure.is_refusal() => {
                return Err(refused(format!("it gets no token: {failure}")));
            }
            Err(failure) => report(failure.to_string()),
        }
        select! {
            recv(subscriber.woken) -> _ => {}
            recv(slow) -> _ => if found.is_ok() {
                report("Vault has not answered yet".into());
            },
            recv(cancel.channel()) -> _ => check_cancel(cancel)?,
        }
    }
}

fn hide(scope: &TaskScope, token: &str) {
    scope.view().redaction.hide("VAULT_TOKEN".into(), [&token.to_owned()].into_iter());
}

/// As in Nomad, the file is for whoever can enter the task's directory.
fn deliver(scope: &TaskScope, wanted: &job::Vault, token: &str) -> io::Result<()> {
    hide(scope, token);
    if wanted.disable_file {
        return Ok(());
    }
    let dir = Beneath::open(&scope.snapshot().dir()).and_then(|dir| dir.child("secrets"));
    dir.and_then(|dir| dir.write("vault_token".as_ref(), token.as_bytes(), Access::mode(0o644)))
        .doing("write secrets/vault_token")
        .map(drop)
}

fn environment(wanted: &job::Vault, session: &Session, token: String) -> Map {
    let all = [("VAULT_TOKEN", Some(token)), ("VAULT_NAMESPACE", session.namespace())];
    let set = all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    set.filter(|_| wanted.env).collect()
}

fn session(scope: &TaskScope) -> Option<Arc<Session>> {
    scope.shared.host.vault.as_ref()?.session(&id(scope))
}

/// The variables that this hook has given to a run which an earlier host started.
pub(super) fn recovered_environment(scope: &TaskScope) -> Map {
    let found = || {
        let (task, session) = (scope.snapshot(), session(scope)?);
        Some(environment(task.spec().vault.as_ref()?, &session, session.given()?))
    };
    found().unwrap_or_default()
}

/// Gives the running task each new token, until it is to restart or has ended.
fn follow(
    scope: &TaskScope,
    wanted: &job::Vault,
    session: &Session,
    cancel: &Cancel,
) -> Result<(), PluginError> {
    let (mut subscriber, mut has_reported) = (Subscriber::default(), false);
    session.given().inspect(|token| hide(scope, token));
    loop {
        let mut retry = crossbeam_channel::never();
        let problem = match session.token(&mut subscriber) {
            Ok(Some(token)) if session.given().is_none() => match deliver(scope, wanted, &token) {
                Ok(()) if !change_mode::apply(scope, &wanted.change_mode, NEW_TOKEN, cancel)? => {
                    return Ok(());
                }
                Ok(()) => {
                    session.note_given(&token);
                    None
                }
                Err(error) => {
                    retry = after(RETRY_PAUSE);
                    Some(error.to_string())
                }
            },
            Ok(_) => None,
            Err(failure) => Some(failure.to_string()),
        };
        if let Some(why) = problem.as_ref().filter(|_| !has_reported) {
            scope.add_message(&format!("it runs on, and waits for a new Vault token: {why}"));
        }
        has_reported = problem.is_some();
        select! {
            recv(subscriber.woken) -> _ => {}
            recv(retry) -> _ => {}
            recv(cancel.channel()) -> _ => return Ok(()),
        }
    }
}

/// Answers a query of the task's, and keeps the values out of its events.
pub(super) fn read(
    scope: &TaskScope,
    query: &VaultQuery,
    label: Option<&str>,
    subscriber: &mut Subscriber,
) -> Result<Option<Arc<Json>>, ReadError> {
    if scope.snapshot().spec().vault.is_none() {
        return Err(ReadError::Refused(
            "the task has no Vault token: give it a vault block".into(),
        ));
    }
    let session =
        session(scope).ok_or_else(|| ReadError::Unavailable("this node has no Vault".into()))?;
    let found = session.read(query, label, subscriber)?;
    if let Some(answer) = &found {
        let mut values = Vec::new();
        let data = &answer["data"];
        // KV 2 has its items one level down, beside times and versions that are no secret.
        let is_kv2 = data["metadata"].is_object() && data["data"].is_object();
        texts(if is_kv2 { &data["data"] } else { data }, &mut values);
        texts(&answer["auth"]["client_token"], &mut values);
        scope.view().redaction.hide(format!("vault {query:?}"), values.into_iter());
    }
    Ok(found)
}

fn texts<'a>(json: &'a Json, found: &mut Vec<&'a String>) {
    match json {
        Json::String(text) => found.push(text),
        Json::Array(items) => items.iter().for_each(|item| texts(item, found)),
        Json::Object(fields) => fields.values().for_each(|value| texts(value, found)),
        _ => {}
    }
}
