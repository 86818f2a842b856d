//! Whether a driver can apply a device's reservation.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;

use crate::model::{DeviceNode, Reservation};

/// What is wrong, and its fix.
type ProblemAndFix = (String, &'static str);

pub(super) fn check(
    Reservation { env, mounts, devices }: &Reservation,
) -> Result<(), ProblemAndFix> {
    for (name, value) in env {
        // A host replaces any other character, so the task would look for the name in vain.
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '.'));
        if !is_plain || !name.starts_with(|c: char| !c.is_ascii_digit()) {
            let fix = "name a variable with letters, digits and \"_\", and no digit first";
            return Err((format!("a variable has the name {name:?}"), fix));
        } else if value.contains('\0') {
            return Err((format!("the variable {name} holds a NUL byte"), "leave that byte out"));
        }
    }
    for mount in mounts {
        check_paths("a mount", &mount.host_path, &mount.task_path)?;
    }
    for DeviceNode { host_path, task_path, permissions } in devices {
        // Docker takes a directory for the nodes in it.
        let is_node = |it: fs::FileType| it.is_char_device() || it.is_block_device() || it.is_dir();
        let found = check_paths("a device node", host_path, task_path)?;
        if found.is_some_and(|found| !is_node(found.file_type())) {
            return Err((format!("{host_path:?} is no device node"), "give it as a mount"));
        } else if !DeviceNode::are_permissions(permissions) {
            let seen = format!("{host_path:?} has the permissions {permissions:?}");
            return Err((seen, "use one or more of r, w and m"));
        }
    }
    Ok(())
}

/// Gives the host's file, unless this user may not look at it.
fn check_paths(
    what: &str,
    host_path: &str,
    task_path: &str,
) -> Result<Option<Metadata>, ProblemAndFix> {
    for (side, path) in [("host", host_path), ("task", task_path)] {
        if !path.starts_with('/') || path.contains('\0') {
            return Err((format!("{what} has the {side} path {path:?}"), "give an absolute path"));
        }
    }
    match fs::metadata(host_path) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Err((
                format!("the host path {host_path:?} does not exist"),
                "name only files that exist, and report a device that lacks one as unhealthy",
            ))
        }
        found => Ok(found.ok()),
    }
}
