//! Runs a file as the kernel would, and never through a shell.
//!
//! `std` ends in `execvp`, which hands any file that the kernel refuses to `/bin/sh`. A build for
//! another machine then fails with a syntax error, and a text file with an execute bit runs.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr, c_char};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// What to do about `ENOEXEC`.
pub(crate) const NOT_A_PROGRAM: &str = "use a build for this machine, or begin a script with #!";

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

    /// Becomes the program. It returns only to say why not, and allocates nothing.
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

// SAFETY: the pointers lead only into the heap blocks of `owned`, which is never changed.
unsafe impl Send for Strings {}
// SAFETY: as above.
unsafe impl Sync for Strings {}

impl Strings {
    fn new(strings: impl Iterator<Item = Vec<u8>>) -> io::Result<Self> {
        let owned = strings.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
        Ok(Self { owned, pointers })
    }
}

/// Makes `command` run its file with no shell to fall back on. Call it last: it fixes the arguments
/// and the environment, and no later `pre_exec` runs.
///
/// The program must be a path. `env_clear` is not seen, since `std` does not tell of it.
pub(crate) fn without_shell(command: &mut Command) -> io::Result<&mut Command> {
    let mut env: BTreeMap<_, _> = std::env::vars_os().collect();
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => env.insert(name.to_owned(), value.to_owned()),
            None => env.remove(name),
        };
    }
    let exec = Exec::new(std::iter::once(command.get_program()).chain(command.get_args()), env)?;
    // SAFETY: between fork and exec the closure makes one system call: no allocation, no lock.
    Ok(unsafe { command.pre_exec(move || Err(exec.run())) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_and_changes_to_the_environment_arrive() {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"echo "$0|$1|$ADDED|${HOME-none}|$PATH""#, "a b", ""]);
        command.env("ADDED", "x=y").env_remove("HOME");
        let inherited = std::env::var("PATH").unwrap();
        let output = without_shell(&mut command).unwrap().output().unwrap();
        assert_eq!(output.stdout, format!("a b||x=y|none|{inherited}\n").as_bytes());
    }

    #[test]
    fn a_nul_is_refused() {
        let refusal = without_shell(Command::new("/bin/true").env("A", "\0")).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::InvalidInput);
    }
}
