//! Runs a file with `execve`, never through a shell.
//!
//! `std` calls `execvp`, which hands any file that the kernel refuses to `/bin/sh`. A build for
//! another machine then fails with a syntax error, and a text file with an execute bit runs.

use std::ffi::{CString, OsStr, c_char};
use std::io;
use std::os::unix::ffi::OsStrExt;

/// Adds the fix to the error for a file that the kernel refuses. It allocates.
pub(crate) fn explained(error: io::Error) -> io::Error {
    if error.raw_os_error() != Some(libc::ENOEXEC) {
        return error;
    }
    io::Error::other(format!("{error}: use a build for this machine, or begin a script with #!"))
}

/// A program's arguments and environment, in the form that `execve` takes.
pub(crate) struct Exec {
    argv: Strings,
    env: Strings,
}

impl Exec {
    /// The first of `argv` is the file's path.
    pub(crate) fn new(
        argv: impl IntoIterator<Item = impl AsRef<OsStr>>,
        env: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> io::Result<Self> {
        let argv = argv.into_iter().map(|arg| arg.as_ref().as_bytes().to_vec());
        let env = env.into_iter().map(|(name, value)| {
            [name.as_ref().as_bytes(), b"=", value.as_ref().as_bytes()].concat()
        });
        Ok(Self { argv: Strings::new(argv)?, env: Strings::new(env)? })
    }

    /// Executes the program. It returns only on failure, and allocates nothing.
    pub(crate) fn run(&self) -> io::Error {
        let Some(path) = self.argv.owned.first() else { return io::ErrorKind::NotFound.into() };
        // SAFETY: `path` is a C string, and each list is of C strings and ends with a null pointer.
        unsafe {
            libc::execve(path.as_ptr(), self.argv.pointers.as_ptr(), self.env.pointers.as_ptr())
        };
        io::Error::last_os_error()
    }
}

struct Strings {
    owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    fn new(strings: impl Iterator<Item = Vec<u8>>) -> io::Result<Self> {
        let owned = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { owned, pointers })
    }
}
