//! Makes a task's directories in Nomad's layout, and keeps other local users out of them.
//!
//! The allocation's own directory is closed to all but the host. Its access list lets the users of
//! its tasks pass through. `alloc/` is open to whoever gets that far, since the tasks share it. A
//! task's directory is its user's alone, unless it is the root of a chroot. That one is open, for
//! any user that the task becomes, and its access list shuts out the users of the other tasks.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{CWD, Mode};
use rustix::mount::{self, MountFlags};
use rustix::process::{Gid, Uid, geteuid};

use super::dirs::{self, ensure};
use super::{HookOutput, Start, TaskHook, user};
use crate::alloc::event::EventKind;
use crate::alloc::scope::TaskScope;
use crate::alloc::shared::Shared;
use crate::alloc::snapshot::TaskSnapshot;
use crate::alloc::view::AllocEntry;
use crate::model::FsIsolation;
use crate::plugin::PluginError;
use crate::sys::files::pinned;
use crate::sys::isolation::privileges::User;
use crate::sys::isolation::{Doing, acl};
use crate::sys::thread::lock;
use crate::sys::unmount::unmount_all;

pub(super) struct TaskDir;

impl TaskHook for TaskDir {
    fn set_up(
        &mut self,
        Start { scope, capabilities, .. }: &Start<'_>,
    ) -> Result<HookOutput, PluginError> {
        let (task, isolation) = (scope.snapshot(), capabilities.fs_isolation);
        if !task.dir().exists() {
            scope.add_event(EventKind::TaskSetup, "its directories are being made");
        }
        // The user of an image is no user of this machine.
        let user =
            if isolation == FsIsolation::Image { None } else { user::other_than_hosts(&task)? };
        let changing = lock(&scope.alloc.changing_dirs);
        let root = build(scope, isolation, user.as_ref())
            .doing(format_args!("prepare {:?}", task.dir()))?;
        match change_users(&scope.alloc, &root, user.as_ref().map(|user| user.uid), None) {
            // A task in a chroot does not come by way of the host's paths.
            Err(error)
                if error.kind() == io::ErrorKind::Unsupported
                    && isolation == FsIsolation::Chroot => {}
            other => other.doing(format_args!("let the task's user into {:?}", task.alloc.dir))?,
        }
        drop(changing);
        if user.is_some() && isolation == FsIsolation::None {
            open_the_way(scope, &task.alloc.dir);
        }
        Ok(HookOutput::default())
    }

    /// The files stay. A dynamic user loses them, since another task may get its id.
    fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        let task = scope.snapshot();
        unmount_all(&task.dir())?;
        if task.record.dynamic_user.is_none() || !geteuid().is_root() || !task.dir().try_exists()? {
            return Ok(());
        }
        let _changing = lock(&scope.alloc.changing_dirs);
        let root = dirs::open(CWD, &task.alloc.dir)?;
        let own = dirs::open(&root, &task.spec().name)?;
        rustix::fs::fchown(&own, Some(Uid::ROOT), Some(Gid::ROOT))?;
        acl::set(&own, 0o700, &BTreeMap::new())?;
        change_users(&scope.alloc, &root, None, task.record.dynamic_user)
    }
}

/// The mode of a directory that is the task's user's alone. Nomad's is 0710, which is as closed
/// only where the group is a dynamic user's own.
pub(super) fn private_mode(task: &TaskSnapshot) -> u32 {
    if task.record.dynamic_user.is_some() { 0o710 } else { 0o700 }
}

/// Opens an allocation's directory, and makes it first if need be.
pub(in crate::alloc) fn alloc_root(shared: &Shared, dir: &Path) -> io::Result<OwnedFd> {
    shared.claim_root()?;
    let (parent, id) = dir.parent().zip(dir.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    ensure(&dirs::make_passage(parent)?, id, 0o700, None)
}

/// Makes what is missing of the shared directory and of the task's own. Returns the allocation's.
fn build(scope: &TaskScope, isolation: FsIsolation, user: Option<&User>) -> io::Result<OwnedFd> {
    let task = scope.snapshot();
    let (name, root) = (&task.spec().name, alloc_root(&scope.shared, &task.alloc.dir)?);
    let nobody = if geteuid().is_root() { User::find("nobody")? } else { None };
    let shared = ensure(&root, "alloc", 0o777, nobody.as_ref())?;
    for name in ["logs", "data", "tmp"] {
        ensure(&shared, name, 0o777, nobody.as_ref())?;
    }
    let owner = user.or(nobody.as_ref());
    let own = match isolation {
        FsIsolation::Chroot => ensure(&root, name, 0o777, owner)?,
        _ => ensure(&root, name, 0o700, user)?,
    };
    if task.record.dynamic_user.is_some() {
        // A task that runs again after it had finished has another id.
        rustix::fs::fchown(&own, user.and_then(|user| user.ids().0), None)?;
    }
    ensure(&own, "local", 0o777, owner)?;
    ensure(&own, "tmp", 0o1777, owner)?;
    let is_unveiled = isolation == FsIsolation::Unveil && user.is_some();
    let mode = if is_unveiled { private_mode(&task) } else { 0o777 };
    for name in ["secrets", "private"] {
        let dir = ensure(&own, name, mode, owner)?;
        if let Some(User { uid, gid, .. }) = owner
            && rustix::fs::fstat(&dir)?.st_dev == rustix::fs::fstat(&own)?.st_dev
        {
            let options = CString::new(format!("size=1m,mode={mode:o},uid={uid},gid={gid}"))?;
            let flags = MountFlags::NOEXEC | MountFlags::NOSUID | MountFlags::NODEV;
            match mount::mount("tmpfs", pinned(&dir), "tmpfs", flags, &*options) {
                // Root in a container may not mount. The directory is then on disk, as for any user.
                Err(rustix::io::Errno::PERM | rustix::io::Errno::ACCESS) => {
                    if name == "secrets" && task.is_first_run() {
                        let text = "its secrets directory is on disk, since this host may not mount a tmpfs";
                        scope.alloc.add_warning(scope.index, text);
                    }
                }
                other => {
                    other.doing(format_args!("keep {name} in memory"))?;
                    scope.change(|record| record.finished_steps.retain(|_, in_memory| !*in_memory));
                }
            }
        }
    }
    Ok(root)
}

/// Closes an allocation that was stored while its directory was open to all. Its tasks may be
/// running, so each user that they name stays in.
pub(in crate::alloc) fn close_if_open(alloc: &AllocEntry) -> io::Result<()> {
    let path = &alloc.record().dir;
    if !fs::metadata(path).is_ok_and(|found| found.mode() & 0o007 != 0) {
        return Ok(());
    }
    let (root, mut passing) = (dirs::open(CWD, path)?, BTreeMap::new());
    for task in (0..alloc.tasks.len()).map(|index| alloc.snapshot(index)) {
        if task.dir().exists()
            && let Some(user) = user::other_than_hosts(&task)?
        {
            rustix::fs::fchown(dirs::open(&root, &task.spec().name)?, user.ids().0, None)?;
            passing.insert(user.uid, acl::PASS);
        }
    }
    apply(alloc, &root, &passing).doing(format_args!("close {path:?}"))
}

fn change_users(
    alloc: &AllocEntry,
    root: &OwnedFd,
    added: Option<u32>,
    removed: Option<u32>,
) -> io::Result<()> {
    let mut passing = acl::users(root)?;
    passing.retain(|uid, _| Some(*uid) != removed);
    passing.extend(added.map(|uid| (uid, acl::PASS)));
    apply(alloc, root, &passing)
}

/// Lets `passing` into the allocation's directory, once they are shut out of what is not theirs.
fn apply(alloc: &AllocEntry, root: &OwnedFd, passing: &BTreeMap<u32, u16>) -> io::Result<()> {
    for task in alloc.tasks.iter().filter(|_| !passing.is_empty()) {
        let dir = match dirs::open(root, &task.name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            other => other?,
        };
        let found = rustix::fs::fstat(&dir)?;
        if Mode::from_raw_mode(found.st_mode).contains(Mode::XOTH) {
            let others = passing.keys().filter(|&&uid| uid != found.st_uid);
            acl::set(&dir, found.st_mode as u16 & 0o777, &others.map(|&uid| (uid, 0)).collect())?;
        }
    }
    acl::set(root, 0o700, passing)
}

/// Lets other users pass through the data directory on their way to `dir`. What is private there
/// has directories of its own. An event names a directory above `dir` that still keeps them out.
pub(super) fn open_the_way(scope: &TaskScope, dir: &Path) {
    let mode = |dir: &Path| fs::metadata(dir).map_or(0o777, |found| found.mode());
    let data_dir = scope.shared.host.context.data_dir();
    if let Some(dir) = data_dir.filter(|data| dir.starts_with(data) && mode(data) & 0o001 == 0) {
        log::info!("other users may now pass through {dir:?}, since a task runs as one");
        let _ = fs::set_permissions(dir, Permissions::from_mode(mode(dir) | 0o011));
    }
    if let Some(closed) = dir.ancestors().skip(1).find(|dir| mode(dir) & 0o011 == 0)
        && scope.snapshot().is_first_run()
    {
        scope.add_message(&format!(
            "its user cannot pass through {closed:?} to its directory: chmod o+x that, or move the data directory"
        ));
    }
}
