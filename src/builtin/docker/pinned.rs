//! Keeps a task from redirecting another's bind between its check and the engine's mount.
//!
//! A source below `alloc/` can be replaced by any task of the group. So it is opened through no link,
//! and mounted where only the host can write. The engine binds that mount.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{self, MountPropagationFlags, UnmountFlags};
use serde_json::Value;

use crate::builtin::runtime::TaskDirs;
use crate::model::TaskConfig;
use crate::plugin::PluginError;
use crate::sys::beneath::{Access, Beneath};
use crate::sys::files::{pinned, private_dir};
use crate::sys::isolation::Doing;

/// The directory of one task's mount points.
fn dir_of(task: &TaskConfig) -> io::Result<PathBuf> {
    Ok(fs::canonicalize(&task.alloc_dir)?.join(".docker").join(format!("binds-{}", task.name)))
}

/// Replaces each such source in `host`, the `HostConfig` of a request. Only root can mount, and a
/// bind with a propagation needs its real source.
pub(super) fn pin_sources(task: &TaskConfig, host: &mut Value) -> Result<(), PluginError> {
    if !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    unpin_sources(task)?;
    let (dirs, mut count) = (TaskDirs::of(task)?, 0);
    let mut pin = |source: &str, modes: &str, may_be_missing: bool| {
        let path = Path::new(source);
        let is_private = !modes.contains("shared") && !modes.contains("slave");
        match path.strip_prefix(&dirs.shared) {
            Ok(inside) if is_private && path != dirs.shared && !path.starts_with(&dirs.logs) => {
                count += 1;
                let point = dir_of(task)?.join(count.to_string());
                mount_source(&dirs.shared, inside, &point, may_be_missing)
                    .doing(format_args!("mount {source:?}"))?;
                Ok::<_, io::Error>(point.to_string_lossy().into_owned())
            }
            _ => Ok(source.to_owned()),
        }
    };
    for bind in host.get_mut("Binds").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some((source, rest)) = bind.as_str().and_then(|it| it.split_once(':')) else {
            continue;
        };
        let modes = rest.split_once(':').map_or("", |(_, modes)| modes);
        *bind = format!("{}:{rest}", pin(source, modes, true)?).into();
    }
    for mount in host.get_mut("Mounts").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(source) = mount["Source"].as_str().filter(|_| mount["Type"] == "bind") {
            let modes = mount["BindOptions"]["Propagation"].as_str().unwrap_or_default();
            mount["Source"] = pin(source, modes, false)?.into();
        }
    }
    Ok(())
}

/// The engine makes the missing source of a `volumes` entry as a directory, so this does too.
fn mount_source(
    shared: &Path,
    inside: &Path,
    point: &Path,
    may_be_missing: bool,
) -> io::Result<()> {
    let shared = Beneath::open(shared)?;
    // Its links were resolved at its check. It may lie in a tree that another task has mounted.
    let (flags, rules) = (OFlags::PATH | OFlags::CLOEXEC, ResolveFlags::NO_SYMLINKS);
    let open = || rustix::fs::openat2(&shared, inside, flags, Mode::empty(), rules);
    let source = File::from(match open() {
        Err(Errno::NOENT) if may_be_missing => {
            shared.make_dirs(inside, Access::mode(0o755))?;
            open()?
        }
        found => found?,
    });
    let parents = Vec::from_iter(point.ancestors().skip(1).take(2));
    parents.into_iter().rev().try_for_each(private_dir)?;
    match source.metadata()?.is_dir() {
        true => fs::create_dir(point)?,
        false => drop(File::create(point)?),
    }
    mount::mount_bind_recursive(pinned(&source), point)?;
    // Otherwise its unmounting would reach what is mounted below the source.
    Ok(mount::mount_change(point, MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

/// Removes what [`pin_sources`] has made, if anything.
pub(super) fn unpin_sources(task: &TaskConfig) -> io::Result<()> {
    let points = match dir_of(task).and_then(fs::read_dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        listed => listed?,
    };
    for point in points {
        let point = point?.path();
        // If it stays mounted, its removal fails.
        let _ = mount::unmount(&point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
        let removed = if point.is_dir() { fs::remove_dir(&point) } else { fs::remove_file(&point) };
        removed.doing(format_args!("remove the mount point {point:?}"))?;
    }
    Ok(())
}
