//! Ends the command at a panic in any thread.
//!
//! A release build has no code for unwinding, and this makes every other build act the same. An agent
//! that ends so leaves its tasks and its state as SIGKILL would, for the next agent to take over.

use std::io::{self, Write};

/// Rust's usual exit code after a panic.
const EXIT_CODE: i32 = 101;

pub fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let report = panic.to_string();
        let _ = writeln!(io::stderr(), "Error: hostler has a bug. Please report it: {report:?}");
        // An abort could write a core file, with every secret in it. `exit` would run gRPC's
        // destructors under its live threads.
        // SAFETY: the call takes no pointer.
        unsafe { libc::_exit(EXIT_CODE) }
    }));
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::{env, thread};

    /// The test runs itself again, to panic in a process of its own.
    #[test]
    fn a_panic_in_another_thread_ends_the_process_and_names_its_place() {
        const IS_CHILD: &str = "HOSTLER_TEST_PANICS";
        if env::var_os(IS_CHILD).is_some() {
            super::exit_on_panic();
            let _ = thread::spawn(|| panic!("on \x1b[2Jpurpose")).join();
            return;
        }
        let mut child = Command::new(env::current_exe().unwrap());
        let ran = child.arg(thread::current().name().unwrap()).env(IS_CHILD, "1").output().unwrap();
        let said = String::from_utf8(ran.stderr).unwrap();
        assert_eq!(ran.status.code(), Some(101), "{said}");
        assert!(said.contains(file!()) && said.contains(r"on \u{1b}[2Jpurpose"), "{said}");
    }
}
