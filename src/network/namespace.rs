//! Network namespaces that outlive their processes, as mounts where `ip netns` finds them.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{self, MountPropagationFlags};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::sys::isolation::Doing;
use crate::sys::unmount::detach;

const DIR: &str = "/var/run/netns";

pub(crate) fn path(alloc_id: &str) -> PathBuf {
    Path::new(DIR).join(alloc_id)
}

/// Whether it is certain that `path` is no namespace. After an unmount it is an empty file.
pub(crate) fn is_gone(path: &Path) -> bool {
    match rustix::fs::statfs(path) {
        Ok(found) => found.f_type as u64 != libc::NSFS_MAGIC as u64,
        Err(cause) => cause == Errno::NOENT,
    }
}

/// Makes an allocation's namespace, with its loopback interface up, unless it is there.
pub(crate) fn create(alloc_id: &str) -> io::Result<PathBuf> {
    let path = path(alloc_id);
    if !is_gone(&path) {
        return Ok(path);
    }
    share_dir().doing(format_args!("prepare {DIR}"))?;
    File::create(&path).doing(format_args!("make {path:?}"))?;
    let make = || {
        // SAFETY: only unsharing the descriptor table is unsafe.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.doing("make a network namespace")?;
        raise_loopback().doing("bring up the loopback interface")?;
        mount::mount_bind("/proc/thread-self/ns/net", &path).doing(format_args!("mount {path:?}"))
    };
    // Only this thread enters the namespace, and it ends there.
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("hostler-netns".into());
        thread.spawn_scoped(scope, make)?.join().unwrap_or(Err(io::ErrorKind::Other.into()))
    })?;
    Ok(path)
}

/// Makes the directory a shared mount. Otherwise `ip netns` would do so later, and thereby cover the
/// mounts in it, which could then not be removed.
fn share_dir() -> io::Result<()> {
    fs::create_dir_all(DIR)?;
    let dir = File::open(DIR)?;
    dir.lock()?;
    let share =
        || mount::mount_change(DIR, MountPropagationFlags::SHARED | MountPropagationFlags::REC);
    match share() {
        Err(Errno::INVAL) => Ok(mount::mount_bind_recursive(DIR, DIR).and_then(|()| share())?),
        other => Ok(other?),
    }
}

fn raise_loopback() -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    // SAFETY: all zeros is a valid `ifreq`, and the call only reads it.
    let result = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub(crate) fn remove(alloc_id: &str) -> io::Result<()> {
    let path = path(alloc_id);
    if !path.try_exists()? {
        return Ok(());
    }
    detach(&path)?;
    fs::remove_file(&path).doing(format_args!("remove {path:?}"))
}

/// Whether a process is in the namespace at `path`.
pub(super) fn has_processes(path: &Path) -> io::Result<bool> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let Some(own) = identity(path) else { return Ok(false) };
    let mut entries = fs::read_dir("/proc")?.flatten();
    Ok(entries.any(|entry| identity(&entry.path().join("ns/net")) == Some(own)))
}
