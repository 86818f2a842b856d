//! Logs a cluster's task in to Consul with its workload identity, again before its token expires, and
//! out when it has finished.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{Background, HookOutput, Start, TaskHook, change_mode, check_cancel};
use crate::alloc::backend::Workload;
use crate::alloc::event::EventKind;
use crate::alloc::scope::TaskScope;
use crate::alloc::task_runner::handle;
use crate::alloc::task_runner::interpolate::Map;
use crate::consul::{Consul, Login};
use crate::job::{ChangeMode, Identity};
use crate::plugin::{Cancel, PluginError};
use crate::sys::beneath::{Access, Beneath};
use crate::sys::isolation::Doing;
use crate::watch::retry_pause;

const VARIABLES: [&str; 2] = ["CONSUL_TOKEN", "CONSUL_HTTP_TOKEN"];
/// The least time between two logins of a running task.
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// A wait ends by then, since the clock may have been set meanwhile.
const LONGEST_WAIT: Duration = Duration::from_mins(5);

pub(super) struct ConsulToken;

/// The variables that this hook has given to a run which an earlier host started.
pub(super) fn recovered_environment(scope: &TaskScope) -> Map {
    let has_identity = scope.snapshot().spec().consul_identity().is_some();
    let mut stored = handle::unpack(scope).0.config.env;
    stored.retain(|name, _| has_identity && VARIABLES.contains(&name.as_str()));
    stored
}

/// The task's token. It waits out an outage, and says why it waits.
fn log_in(
    scope: &TaskScope,
    consul: &Consul,
    cancel: &Cancel,
) -> Result<Option<String>, PluginError> {
    let task = scope.snapshot();
    let (backend, alloc, name) =
        (scope.shared.backend(&task.alloc).clone(), task.alloc.clone(), task.spec().name.clone());
    let login: Login =
        Arc::new(move || backend.login_token(&alloc, Workload::Task(&name), Identity::CONSUL));
    let (mut failures, mut last_reported) = (0_u32, String::new());
    loop {
        let attempt = consul.log_in(&task.assigned().task_id, &login, cancel);
        check_cancel(cancel)?;
        match attempt {
            Ok(token) => return Ok(token),
            Err(why) if why == last_reported => {}
            Err(why) => {
                scope.add_message(&format!("it waits for a Consul token, since {why}"));
                last_reported = why;
            }
        }
        failures = failures.saturating_add(1);
        cancel.wait(retry_pause(failures));
    }
}

/// The directory keeps other users out, and a container's user is not known.
fn deliver(scope: &TaskScope, token: &String) -> io::Result<()> {
    scope.view().redaction.hide("the Consul token".into(), [token].into_iter());
    let dir = Beneath::open(&scope.snapshot().dir()).and_then(|dir| dir.child("secrets"));
    dir.and_then(|dir| dir.write("consul_token".as_ref(), token.as_bytes(), Access::mode(0o644)))
        .doing("write secrets/consul_token")
        .map(drop)
}

/// Gives the running task each new token, until it is to restart or has ended.
fn follow(
    scope: &TaskScope,
    consul: &Consul,
    mode: &ChangeMode,
    cancel: &Cancel,
) -> Result<(), PluginError> {
    let task_id = scope.snapshot().assigned().task_id.clone();
    let mut given = consul.token_of(&task_id, false);
    // An earlier host may have ended between a login and its delivery.
    let mut is_delivered = false;
    let mut failures = 0_u32;
    while let Some(token) = log_in(scope, consul, cancel)? {
        let is_new = given.as_ref() != Some(&token);
        if is_new || !is_delivered {
            let written = deliver(scope, &token);
            is_delivered = written.is_ok();
            if let Some(error) = written.err().filter(|_| failures == 0) {
                scope.alloc.add_warning(scope.index, &error.to_string());
            }
        }
        if is_new && is_delivered {
            given = Some(token);
            if !change_mode::apply(scope, mode, "it has a new Consul token", cancel)? {
                break;
            }
        }
        let left = consul.time_to_next_login(&task_id).unwrap_or(LONGEST_WAIT);
        failures = if left.is_zero() || !is_delivered { failures.saturating_add(1) } else { 0 };
        let pause = if failures > 0 { retry_pause(failures) } else { left };
        if cancel.wait(pause.clamp(SHORTEST_WAIT, LONGEST_WAIT)) {
            break;
        }
    }
    Ok(())
}

impl TaskHook for ConsulToken {
    fn set_up(
        &mut self,
        Start { scope, cancel, .. }: &Start<'_>,
    ) -> Result<HookOutput, PluginError> {
        let mut output = HookOutput::default();
        if let Some(consul) = &scope.shared.host.consul
            && scope.snapshot().spec().consul_identity().is_some()
            && let Some(token) = log_in(scope, consul, cancel)?
        {
            deliver(scope, &token)?;
            output.variables.defaults.extend(VARIABLES.map(|name| (name.into(), token.clone())));
        }
        Ok(output)
    }

    fn while_running(&mut self, scope: &TaskScope) -> io::Result<Option<Background>> {
        let (task, scope) = (scope.snapshot(), scope.clone());
        let expires = |it: &Arc<Consul>| it.time_to_next_login(&task.assigned().task_id).is_some();
        let consul = scope.shared.host.consul.clone().filter(expires);
        let Some((consul, identity)) = consul.zip(task.spec().consul_identity()) else {
            return Ok(None);
        };
        let mode = identity.change_mode.clone();
        let work = move |cancel: &Cancel| match follow(&scope, &consul, &mode, cancel) {
            Err(error) if !cancel.is_cancelled() => change_mode::fail_task(&scope, error.message()),
            _ => {}
        };
        Background::spawn(&format!("consul-{}", task.spec().name), work).map(Some)
    }

    fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        if let Some(consul) = &scope.shared.host.consul {
            consul.log_out(&scope.snapshot().assigned().task_id);
        }
        Ok(())
    }

    fn failure_kind(&self) -> EventKind {
        EventKind::HookFailed
    }
}
