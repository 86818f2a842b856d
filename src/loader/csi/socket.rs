//! A connection to whatever listens at a CSI plugin's socket.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::loader::Loader;
use crate::plugin::Cancel;
use crate::sys::socket;
use crate::wire::csi::CsiClient;
use crate::wire::handshake::Address;

pub(super) struct Socket {
    pub(super) client: CsiClient,
    path: PathBuf,
    /// The socket file itself. gRPC connects through this descriptor, so the path may have any
    /// length, and gRPC cannot reconnect to a new socket whose identity has not been read.
    pub(super) file: Arc<File>,
}

impl Socket {
    /// Connects, if something listens at `path`.
    pub(super) fn open(
        loader: &Loader,
        path: &Path,
        timeout: Duration,
        cancel: &Cancel,
    ) -> io::Result<Self> {
        let flags = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(path, flags, rustix::fs::Mode::empty())?);
        let by_descriptor = PathBuf::from(format!("/proc/self/fd/{}", file.as_raw_fd()));
        socket::connect(&by_descriptor)?;
        let connection = loader.connector.connect(&Address::Unix(by_descriptor));
        Ok(Self {
            client: CsiClient { connection, timeout, cancel: cancel.clone() },
            path: path.to_owned(),
            file: file.into(),
        })
    }

    /// Whether another socket has taken its path. Our descriptor keeps the inode's number from reuse.
    pub(super) fn is_replaced(&self) -> bool {
        match (self.path.metadata(), self.file.metadata()) {
            (Ok(now), Ok(ours)) => (now.dev(), now.ino()) != (ours.dev(), ours.ino()),
            _ => false,
        }
    }
}
