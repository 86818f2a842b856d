//! Linux, for tasks: starting one in isolation, limiting it, measuring it and ending all of it.

pub(crate) mod acl;
pub(crate) mod bind;
pub(crate) mod cgroup;
#[cfg(feature = "jobs")]
pub(crate) mod landlock;
pub(crate) mod launch;
pub(crate) mod message;
pub(crate) mod mounts;
pub(crate) mod privileges;
mod resolver;
pub(crate) mod root;
pub(crate) mod signal;
pub(crate) mod system;
pub(crate) mod transient;
pub(crate) mod tree;

use std::fmt::Display;
use std::io;

/// Adds the attempted action to the error of a system call.
pub(crate) trait Doing<T> {
    /// `what` completes "cannot ...".
    fn doing(self, what: impl Display) -> io::Result<T>;
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {what}: {source}")]
struct FailedAction {
    what: String,
    source: io::Error,
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, what: impl Display) -> io::Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            io::Error::new(cause.kind(), FailedAction { what: what.to_string(), source: cause })
        })
    }
}

/// Forks, and returns the child's pid in the parent.
///
/// # Safety
///
/// The process must have only one thread.
pub(crate) unsafe fn fork() -> io::Result<Option<rustix::process::Pid>> {
    // SAFETY: with one thread, the child inherits no lock that is held.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()).doing("fork"),
        pid => Ok(rustix::process::Pid::from_raw(pid)),
    }
}
