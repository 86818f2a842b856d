//! Logs a cluster's task in to Consul with its workload identity, and out when it has finished.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::{HookOutput, Start, TaskHook, check_cancel};
use crate::alloc::backend::{ReadError, Workload};
use crate::alloc::event::EventKind;
use crate::alloc::scope::TaskScope;
use crate::alloc::task_runner::handle;
use crate::alloc::task_runner::interpolate::Map;
use crate::consul::Login;
use crate::plugin::PluginError;
use crate::sys::beneath::Access;
use crate::watch::retry_pause;

/// The name that Nomad's servers give the identity.
const IDENTITY: &str = "consul_default";
const VARIABLES: [&str; 2] = ["CONSUL_TOKEN", "CONSUL_HTTP_TOKEN"];

pub(super) struct ConsulToken;

/// The variables that this hook has given to a run which an earlier host started.
pub(super) fn recovered_environment(scope: &TaskScope) -> Map {
    let has_identity = scope.snapshot().spec().identities.iter().any(|it| it.name == IDENTITY);
    let mut stored = handle::unpack(scope).0.config.env;
    stored.retain(|name, _| has_identity && VARIABLES.contains(&name.as_str()));
    stored
}

impl TaskHook for ConsulToken {
    fn set_up(&mut self, start: &Start<'_>) -> Result<HookOutput, PluginError> {
        let (scope, task, mut output) =
            (start.scope, start.scope.snapshot(), HookOutput::default());
        let has_identity = task.spec().identities.iter().any(|identity| identity.name == IDENTITY);
        let Some(consul) = scope.shared.host.consul.as_ref().filter(|_| has_identity) else {
            return Ok(output);
        };
        let (backend, alloc, name) = (
            scope.shared.backend(&task.alloc).clone(),
            task.alloc.clone(),
            task.spec().name.clone(),
        );
        let login: Login =
            Arc::new(move || match backend.identity(&alloc, Workload::Task(&name), IDENTITY) {
                Ok(signed) => Ok(signed.map(|signed| signed.jwt)),
                Err(ReadError::Refused(why) | ReadError::Unavailable(why)) => Err(why),
            });
        let (mut failures, mut said) = (0_u32, String::new());
        let token = loop {
            let attempt = consul.log_in(&task.assigned().task_id, &login, start.cancel);
            check_cancel(start.cancel)?;
            match attempt {
                Ok(Some(token)) => break token,
                Ok(None) => return Ok(output),
                Err(why) if why == said => {}
                Err(why) => {
                    scope.add_message(&format!("it waits for a Consul token, since {why}"));
                    said = why;
                }
            }
            failures = failures.saturating_add(1);
            start.cancel.wait(retry_pause(failures));
        };
        scope.view().redaction.hide("the Consul token".into(), [&token].into_iter());
        // The directory keeps other users out, and a container's user is not known.
        let file = start.env()?.paths.destination(Path::new("secrets/consul_token"));
        let file = file.ok_or_else(|| PluginError::other("the task has no secrets directory"))?;
        file.open_root()?.write(&file.inside, token.as_bytes(), Access::mode(0o644))?;
        for name in VARIABLES {
            output.variables.defaults.insert(name.into(), token.clone());
        }
        Ok(output)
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
