//! The limit on open files: this process's own, and the one that its children get.

use std::io;
use std::os::fd::RawFd;
use std::os::unix::net::UnixDatagram;
use std::sync::OnceLock;

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The soft limit from before it was raised. Like the limit itself, it is the whole process's.
static ORIGINAL: OnceLock<u64> = OnceLock::new();
/// The spare descriptors to require before a new connection. gRPC needs fewer.
const SPARE_FOR_CONNECTION: usize = 8;
/// The descriptors that [`raise_descriptor_limit`] makes room for. Each takes 8 bytes of the kernel's.
const TABLE_SIZE: u64 = 4096;

/// Raises this process's soft limit on open files to its hard limit.
///
/// A host holds several descriptors for each task and plugin, so the usual soft limit of 1024 is
/// soon reached. The tasks and plugins that it starts afterwards get the original limit, since a
/// program that uses `select` breaks above it. The library never calls this by itself.
///
/// Call it before any thread starts. It also enlarges the process's table of descriptors, which
/// with a second thread takes about 10 ms each time that the table doubles.
pub fn raise_descriptor_limit() -> io::Result<()> {
    let raised = raise_limit();
    enlarge_table();
    raised
}

/// The table starts with room for 64. If threads share it, the kernel waits for an RCU grace period
/// whenever it grows, and meanwhile no thread can open a file.
fn enlarge_table() {
    let size = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(TABLE_SIZE);
    let highest = size.saturating_sub(1) as RawFd;
    // After a failure the table grows on demand.
    let _ = UnixDatagram::unbound().map(|any| fcntl_dupfd_cloexec(any, highest));
}

/// Raises the limit, and leaves the table as it is.
pub(crate) fn raise_limit() -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    ORIGINAL.get_or_init(|| current.unwrap_or(u64::MAX));
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// Undoes [`raise_descriptor_limit`] in a child. It neither allocates nor locks.
pub(crate) fn restore_limit() -> io::Result<()> {
    let Some(&original) = ORIGINAL.get() else { return Ok(()) };
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = Some(original.min(maximum.unwrap_or(u64::MAX)));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}

/// Fails if there are too few descriptors for a new gRPC connection, whose own error has no cause.
pub(crate) fn check_spare() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    let copies = (1..SPARE_FOR_CONNECTION).map(|_| socket.try_clone());
    copies.collect::<io::Result<Vec<_>>>().map(drop)
}
