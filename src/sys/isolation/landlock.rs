//! Confines a child to some files, with Landlock.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags};

// The kernel's `LANDLOCK_ACCESS_FS_*` bits, in the groups that Nomad's agent file names.
pub(crate) const EXECUTE: u64 = 1 << 0;
pub(crate) const WRITE: u64 = 1 << 1 | TRUNCATE;
pub(crate) const READ: u64 = 1 << 2 | 1 << 3;
/// To make, move and remove entries of any kind but device nodes.
pub(crate) const CREATE: u64 = 0b11 << 4 | 0b1111 << 7 | 1 << 12 | REFER;
const REFER: u64 = 1 << 13;
const TRUNCATE: u64 = 1 << 14;
/// What a rule for a file that is no directory may have.
const OF_FILES: u64 = EXECUTE | WRITE | 1 << 2;

/// The files that a child may use. All others are denied.
pub(crate) struct Ruleset {
    fd: OwnedFd,
    /// The rights that this kernel knows.
    handled: u64,
}

#[repr(C, packed)]
struct PathBeneath {
    allowed_access: u64,
    parent_fd: i32,
}

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

impl Ruleset {
    /// Gives nothing where the kernel has no Landlock, which came with Linux 5.13.
    pub(crate) fn new() -> io::Result<Option<Self>> {
        // SAFETY: with the flag 1 the call gives its version, and reads no memory.
        let version =
            unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1) };
        let handled = match version {
            ..=0 => return Ok(None),
            1 => REFER - 1,
            2 => TRUNCATE - 1,
            _ => 2 * TRUNCATE - 1,
        };
        // SAFETY: `handled` is the first field of `landlock_ruleset_attr`, and the size says so.
        let fd = checked(unsafe {
            libc::syscall(libc::SYS_landlock_create_ruleset, &handled, size_of::<u64>(), 0)
        })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Some(Self { fd: unsafe { OwnedFd::from_raw_fd(fd as i32) }, handled }))
    }

    /// Allows `rights` on a file, or on all below a directory.
    pub(crate) fn allow(&self, open: impl AsFd, rights: u64) -> io::Result<()> {
        let is_dir = FileType::from_raw_mode(rustix::fs::fstat(&open)?.st_mode).is_dir();
        let allowed_access = rights & self.handled & if is_dir { u64::MAX } else { OF_FILES };
        if allowed_access == 0 {
            return Ok(());
        }
        let rule = PathBeneath { allowed_access, parent_fd: open.as_fd().as_raw_fd() };
        // SAFETY: `rule` has the layout that the rule type 1 takes, and outlives the call.
        checked(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, self.fd.as_raw_fd(), 1, &rule, 0)
        })
        .map(drop)
    }

    pub(crate) fn allow_path(&self, path: &Path, rights: u64) -> io::Result<()> {
        self.allow(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, rights)
    }

    /// Confines the calling thread and its children for good. It makes only system calls.
    pub(crate) fn restrict_self(&self) -> io::Result<()> {
        rustix::thread::set_no_new_privs(true)?;
        // SAFETY: the call takes no pointer.
        checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.fd.as_raw_fd(), 0) })
            .map(drop)
    }
}
