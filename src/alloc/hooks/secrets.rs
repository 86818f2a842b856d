//! Reads the variables and secrets of a task's `secret` blocks at each start, and waits for them.

use super::inputs::Inputs;
use super::{HookOutput, Start, TaskHook};
use crate::alloc::backend::ReadError;
use crate::alloc::event::EventKind;
use crate::alloc::scope::TaskScope;
use crate::alloc::task_runner::interpolate::Map;
use crate::job::{Secret, SecretProvider};
use crate::plugin::{Cancel, PluginError};
use crate::template::{Dependency, Request, VaultOperation, VaultQuery};

pub(super) struct Secrets;

impl TaskHook for Secrets {
    fn set_up(&mut self, start: &Start<'_>) -> Result<HookOutput, PluginError> {
        let mut output = HookOutput::default();
        output.variables.secrets = read(start.scope, start.cancel)?;
        Ok(output)
    }

    fn failure_kind(&self) -> EventKind {
        EventKind::HookFailed
    }
}

/// Each item of each secret, as `secret.NAME.KEY`.
pub(super) fn read(scope: &TaskScope, cancel: &Cancel) -> Result<Map, PluginError> {
    let task = scope.snapshot();
    if task.spec().secrets.is_empty() {
        return Ok(Map::new());
    }
    let mut inputs = Inputs::new(scope);
    loop {
        inputs.begin_round();
        let (mut values, mut found) = (Map::new(), 0);
        for secret @ Secret { name, path, .. } in &task.spec().secrets {
            match items(&mut inputs, secret) {
                Ok(Some(items)) => {
                    found += 1;
                    let named = |(key, value)| (format!("secret.{name}.{key}"), value);
                    values.extend(items.into_iter().map(named));
                }
                Ok(None) => {}
                Err(ReadError::Unavailable(why)) => inputs.note_problem(why),
                Err(ReadError::Refused(why)) => {
                    return Err(PluginError::invalid(format!(
                        "secret {name:?} at {path:?}: {why}"
                    )));
                }
            }
        }
        if found == task.spec().secrets.len() {
            return Ok(values);
        }
        inputs.wait_for_missing(cancel)?;
    }
}

/// With none, `inputs` has been told what is missing.
fn items(inputs: &mut Inputs, secret: &Secret) -> Result<Option<Map>, ReadError> {
    let Secret { path, namespace, .. } = secret;
    let pointer = match secret.provider {
        SecretProvider::VaultKv1 => "/data",
        SecretProvider::VaultKv2 => "/data/data",
        SecretProvider::Nomad => {
            let found = inputs.variable(namespace.as_deref(), path, true)?;
            if found.is_none() {
                let (namespace, path) = (namespace.clone(), path.clone());
                inputs.note_missing(Dependency::Variable { namespace, path });
            }
            return Ok(found.map(|variable| variable.items));
        }
    };
    let query = VaultQuery { path: path.trim_matches('/').into(), operation: VaultOperation::Read };
    let label = format!("vault.read({})", query.path);
    let Some(answer) = inputs.query(&Request::Vault(query, Some(label.clone())))? else {
        inputs.note_missing(Dependency::Query(label));
        return Ok(None);
    };
    let items = answer.pointer(pointer).and_then(|items| items.as_object()).ok_or_else(|| {
        ReadError::Refused(
            "it has no items there: set the engine in its config to \"kv_v1\" or \"kv_v2\"".into(),
        )
    })?;
    let text =
        |value: &serde_json::Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    Ok(Some(items.iter().map(|(key, value)| (key.clone(), text(value))).collect()))
}
