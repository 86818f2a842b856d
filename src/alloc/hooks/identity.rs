//! Gives a task its workload identities, as variables and files, and renews those that expire.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::paths::{TaskPath, TaskPaths};
use super::{Background, HookOutput, Start, TaskHook, change_mode, check_cancel, user};
use crate::alloc::backend::{ReadError, SignedIdentity, Workload};
use crate::alloc::scope::TaskScope;
use crate::alloc::snapshot::TaskSnapshot;
use crate::alloc::task_runner::handle;
use crate::alloc::task_runner::interpolate::Map;
use crate::job::Identity;
use crate::model::FsIsolation;
use crate::plugin::{Cancel, PluginError};
use crate::sys::beneath::Access;
use crate::sys::isolation::Doing;

/// The pause before the servers are asked again, and the least time between two renewals.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A wait ends by then, since the clock may have been set meanwhile.
const LONGEST_WAIT: Duration = Duration::from_mins(5);
/// No token is longer.
const MAX_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub(super) struct Identities {
    /// What the last start has given the task, by name.
    given: BTreeMap<String, SignedIdentity>,
}

/// Those that the task sees.
fn visible(task: &TaskSnapshot) -> impl Iterator<Item = &Identity> {
    task.spec().identities.iter().filter(|identity| identity.env || identity.file)
}

fn variable(identity: &Identity) -> String {
    match &*identity.name {
        Identity::DEFAULT => "NOMAD_TOKEN".into(),
        name => format!("NOMAD_TOKEN_{name}"),
    }
}

impl TaskHook for Identities {
    fn set_up(&mut self, start: &Start<'_>) -> Result<HookOutput, PluginError> {
        let (Start { scope, cancel, .. }, task) = (start, start.scope.snapshot());
        let mut output = HookOutput::default();
        for identity in visible(&task) {
            let signed = sign(scope, identity, cancel)?;
            if identity.file {
                write(
                    &task,
                    &file(&task, identity, start.capabilities.fs_isolation)?,
                    &signed.jwt,
                )?;
            }
            if identity.env {
                output.variables.rendered.insert(variable(identity), signed.jwt.clone());
            }
            self.given.insert(identity.name.clone(), signed);
        }
        Ok(output)
    }

    fn while_running(&mut self, scope: &TaskScope) -> io::Result<Option<Background>> {
        let (task, scope, given) = (scope.snapshot(), scope.clone(), self.given.clone());
        if visible(&task).all(|identity| identity.ttl.is_none()) {
            return Ok(None);
        }
        let work = move |cancel: &Cancel| match renew(&scope, given, cancel) {
            Err(error) if !cancel.is_cancelled() => change_mode::fail_task(&scope, error.message()),
            _ => {}
        };
        Background::spawn(&format!("identity-{}", task.spec().name), work).map(Some)
    }
}

/// A token that is valid now. It waits out an outage of the servers.
fn sign(
    scope: &TaskScope,
    identity: &Identity,
    cancel: &Cancel,
) -> Result<SignedIdentity, PluginError> {
    let (name, task, mut has_reported) = (&identity.name, &scope.view().name, false);
    loop {
        let record = scope.alloc.record();
        match scope.shared.backend(&record).identity(&record, Workload::Task(task), name) {
            Ok(Some(signed)) => {
                scope.view().redaction.hide(variable(identity), [&signed.jwt].into_iter());
                return Ok(signed);
            }
            Ok(None) => {
                return Err(PluginError::invalid(format!("the servers sign no identity {name:?}")));
            }
            Err(ReadError::Refused(why)) => {
                return Err(PluginError::invalid(format!("identity {name:?}: {why}")));
            }
            Err(ReadError::Unavailable(why)) => {
                if !std::mem::replace(&mut has_reported, true) {
                    scope.add_message(&format!("it waits for its identity {name:?}: {why}"));
                }
                cancel.wait(RETRY_INTERVAL);
                check_cancel(cancel)?;
            }
        }
    }
}

/// Gives the running task each new token, until it is to restart or has ended.
fn renew(
    scope: &TaskScope,
    mut given: BTreeMap<String, SignedIdentity>,
    cancel: &Cancel,
) -> Result<(), PluginError> {
    let Some(live) = change_mode::wait_for_run(scope, cancel) else { return Ok(()) };
    let isolation = live.capabilities.fs_isolation;
    drop(live);
    let mut has_warned = false;
    loop {
        let (task, mut pause) = (scope.snapshot(), LONGEST_WAIT);
        for identity in visible(&task).filter(|identity| identity.ttl.is_some()) {
            let path = identity.file.then(|| file(&task, identity, isolation)).transpose()?;
            // After a restart of the host, only the task has the token that it was given.
            let known = given.entry(identity.name.clone()).or_insert_with(|| {
                let in_env = || recovered_environment(scope).remove(&variable(identity));
                SignedIdentity::of(path.as_ref().and_then(read).or_else(in_env).unwrap_or_default())
            });
            if let Some(left) = time_to_renewal(known) {
                pause = pause.min(left);
                continue;
            }
            let renewed = sign(scope, identity, cancel).and_then(|signed| {
                path.iter().try_for_each(|path| write(&task, path, &signed.jwt)).map(|()| signed)
            });
            match renewed {
                Ok(signed) if signed.jwt == known.jwt => continue,
                Ok(signed) => *known = signed,
                Err(error) => {
                    if !cancel.is_cancelled() && !std::mem::replace(&mut has_warned, true) {
                        scope.alloc.add_warning(scope.index, error.message());
                    }
                    pause = pause.min(10 * RETRY_INTERVAL);
                    continue;
                }
            }
            has_warned = false;
            pause = pause.min(time_to_renewal(known).unwrap_or_default());
            let why = format!("its identity {:?} has been renewed", identity.name);
            if !change_mode::apply(scope, &identity.change_mode, &why, cancel)? {
                return Ok(());
            }
        }
        if cancel.wait(pause.max(RETRY_INTERVAL)) {
            return Ok(());
        }
    }
}

fn time_to_renewal(token: &SignedIdentity) -> Option<Duration> {
    token.renew_at?.duration_since(SystemTime::now()).ok()
}

/// The variables that this hook has given to a run which an earlier host started.
pub(super) fn recovered_environment(scope: &TaskScope) -> Map {
    let (task, mut stored) = (scope.snapshot(), handle::unpack(scope).0.config.env);
    let names = visible(&task).filter(|identity| identity.env).map(variable);
    names.filter_map(|name| stored.remove_entry(&name)).collect()
}

fn file(
    task: &TaskSnapshot,
    identity: &Identity,
    isolation: FsIsolation,
) -> Result<TaskPath, PluginError> {
    let path = match (&identity.filepath, &*identity.name) {
        (Some(path), _) => path.clone(),
        (None, Identity::DEFAULT) => "secrets/nomad_token".into(),
        (None, name) => format!("secrets/nomad_{name}.jwt"),
    };
    TaskPaths::new(task, isolation).destination(Path::new(&path)).ok_or_else(|| {
        PluginError::invalid(format!(
            "identity {:?}: {path:?} is outside the task's directory: put it in secrets/",
            identity.name
        ))
    })
}

fn read(path: &TaskPath) -> Option<String> {
    let file = path.open_root().and_then(|root| root.open_file(&path.inside)).ok()?;
    io::read_to_string(file.take(MAX_BYTES)).ok()
}

/// As in Nomad, the file of a task with no `user` is for whoever can enter its directory.
fn write(task: &TaskSnapshot, path: &TaskPath, jwt: &str) -> Result<(), PluginError> {
    let write = || {
        let (uid, gid) = user::other_than_hosts(task)?.map(|user| (user.uid, user.gid)).unzip();
        let (root, dir) = (path.open_root()?, path.inside.parent().unwrap_or(Path::new("")));
        root.make_dirs(dir, Access::mode(0o755))?;
        let mode = if uid.is_some() { 0o600 } else { 0o644 };
        root.write(&path.inside, jwt.as_bytes(), Access { mode, uid, gid }).map(drop)
    };
    Ok(write().doing(format_args!("write an identity to {:?}", path.on_host()))?)
}
