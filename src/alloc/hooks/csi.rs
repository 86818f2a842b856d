//! A task that is a storage plugin: its socket's directory, and its place in the node.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

#[cfg(all(feature = "csi", feature = "jobs"))]
use super::volumes_dir;
use super::{HookOutput, POLL_INTERVAL, Start, TaskHook, dirs, user};
use crate::alloc::scope::TaskScope;
use crate::alloc::snapshot::TaskSnapshot;
use crate::job::TaskCsiPlugin;
use crate::model::{CsiKind, FsIsolation, Node, TaskMount, format_duration};
use crate::plugin::{Cancel, Canceller, PluginError};
use crate::sys::files;
use crate::sys::thread::Thread;

const SOCKET: &str = "csi.sock";
/// The directory that the task is given, inside one that is the host's.
const INNER: &str = "s";
const STAGE: &str = "stage";
/// What a socket's address holds.
const LONGEST_PATH: usize = 107;

pub(super) struct CsiSocket;

impl TaskHook for CsiSocket {
    /// Makes the directory, which only the task can reach, with no socket of an earlier run in it.
    fn set_up(
        &mut self,
        Start { scope, capabilities, .. }: &Start<'_>,
    ) -> Result<HookOutput, PluginError> {
        let task = scope.snapshot();
        if task.spec().csi_plugin.is_some() {
            let home = home(&task);
            dirs::remove(&home)?;
            if is_mounted(capabilities.fs_isolation) {
                files::private_dir(&home)?;
                let home = dirs::open(rustix::fs::CWD, &home)?;
                dirs::ensure(&home, INNER, 0o777, None)?;
                dirs::ensure(&home, STAGE, 0o777, None)?;
            } else {
                let user = user::other_than_hosts(&task)?;
                dirs::ensure(&dirs::make_passage(&home)?, INNER, 0o700, user.as_ref())?;
            }
        }
        let output = output(&task, capabilities.fs_isolation);
        #[cfg(all(feature = "csi", feature = "jobs"))]
        let output = volumes_dir::add(scope, output, capabilities.fs_isolation)?;
        Ok(output)
    }

    fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        let task = scope.snapshot();
        #[cfg(all(feature = "csi", feature = "jobs"))]
        volumes_dir::remove(scope)?;
        task.spec().csi_plugin.as_ref().map_or(Ok(()), |_| dirs::remove(&home(&task)))
    }
}

/// Beside the allocations, or where the socket's path is short enough.
fn home(task: &TaskSnapshot) -> PathBuf {
    let id = &task.assigned().task_id;
    let beside = task.alloc.dir.with_file_name(format!("csi-{id:.13}"));
    match beside.join(INNER).join(SOCKET).as_os_str().len() {
        ..=LONGEST_PATH => beside,
        _ => format!("/tmp/hostler-csi-{id}").into(),
    }
}

fn is_mounted(isolation: FsIsolation) -> bool {
    matches!(isolation, FsIsolation::Chroot | FsIsolation::Image)
}

/// `CSI_ENDPOINT`, and what a task that cannot see the host's files is given, as in Nomad: its
/// socket's directory, one in which to stage volumes, and the host's devices.
pub(in crate::alloc) fn output(task: &TaskSnapshot, isolation: FsIsolation) -> HookOutput {
    let mut output = HookOutput::default();
    let Some(plugin) = &task.spec().csi_plugin else { return output };
    let (home, mut socket_dir) = (home(task), PathBuf::from(&plugin.mount_dir));
    if is_mounted(isolation) {
        let mount = |(host_path, task_path): (PathBuf, &str)| TaskMount {
            host_path: host_path.display().to_string(),
            task_path: task_path.into(),
            ..TaskMount::default()
        };
        let mounts = [
            (home.join(INNER), &*plugin.mount_dir),
            (home.join(STAGE), &plugin.stage_publish_base_dir),
            ("/dev".into(), "/dev"),
        ];
        output.mounts.extend(mounts.map(mount));
    } else {
        socket_dir = home.join(INNER);
    }
    let endpoint = format!("unix://{}", socket_dir.join(SOCKET).display());
    output.variables.defaults.insert("CSI_ENDPOINT".into(), endpoint);
    output
}

/// Keeps a run's plugin in the node, until it is dropped.
pub(in crate::alloc) struct CsiRegistration(Option<(Canceller, Thread, std::time::Duration)>);

impl CsiRegistration {
    pub(in crate::alloc) fn start(scope: &TaskScope) -> Self {
        let Some(plugin) = scope.snapshot().spec().csi_plugin.clone() else { return Self(None) };
        let ((canceller, cancel), own) = (Cancel::new(), scope.clone());
        let thread = Thread::spawn("task-csi", move || keep_registered(&own, &plugin, &cancel));
        let thread = thread.inspect_err(|cause| {
            scope.add_message(&format!("its CSI plugin is not registered: {cause}"))
        });
        Self(thread.ok().map(|thread| (canceller, thread, scope.shared.host.timing.call)))
    }
}

impl Drop for CsiRegistration {
    fn drop(&mut self) {
        if let Some((canceller, thread, timeout)) = self.0.take() {
            drop(canceller);
            thread.join(Instant::now() + timeout);
        }
    }
}

/// A second copy of a plugin waits until the first has left the node. A run whose plugin is then
/// not healthy by its `health_timeout` is ended, and its restart policy applies.
fn keep_registered(scope: &TaskScope, plugin: &TaskCsiPlugin, cancel: &Cancel) {
    let (host, task) = (&scope.shared.host, scope.snapshot());
    let (socket, mut has_reported) = (home(&task).join(INNER).join(SOCKET), false);
    // Only a task that has files of its own is given that directory.
    let volumes_dir =
        home(&task).join(STAGE).exists().then(|| Path::new(&plugin.stage_publish_base_dir));
    let withdraw = loop {
        let registry_change = host.registry.next_change();
        match (host.register_csi)(plugin, &socket, volumes_dir, &task.alloc.id) {
            Ok(withdraw) => break withdraw,
            Err(why) if !std::mem::replace(&mut has_reported, true) => {
                scope.add_message(&format!("its CSI plugin is not registered yet: {why}"));
            }
            Err(_) => {}
        }
        crossbeam_channel::select! {
            recv(registry_change.channel()) -> _ => {}
            recv(cancel.channel()) -> _ => return,
        }
    };
    let began = Instant::now();
    while !is_healthy(&scope.shared.node(), plugin) && !cancel.wait(POLL_INTERVAL) {
        if began.elapsed() > plugin.health_timeout
            && let Some(live) = scope.view().live()
        {
            let timeout = format_duration(plugin.health_timeout);
            scope.add_message(&format!(
                "its CSI plugin is not healthy after {timeout}, so it is ended"
            ));
            let _ = live.handle.kill(None, task.kill_timeout(&host.client), cancel);
            break;
        }
    }
    cancel.wait(std::time::Duration::MAX);
    withdraw();
}

fn is_healthy(node: &Node, plugin: &TaskCsiPlugin) -> bool {
    let records = match plugin.kind {
        CsiKind::Controller => node.csi_controller_plugins(),
        _ => node.csi_node_plugins(),
    };
    records.get(plugin.id.as_str()).is_some_and(|record| record.healthy)
}
