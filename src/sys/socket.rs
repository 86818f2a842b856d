//! Who listens at a unix socket.

use std::io;
use std::path::Path;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

/// The pid of the process that listens at `path`. It never blocks.
pub(crate) fn listener(path: &Path) -> io::Result<u32> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(net::sockopt::socket_peercred(&socket)?.pid.as_raw_pid().unsigned_abs())
}
