//! Keeps one task's logs and exit status, and outlives the host that started it.

fn main() -> std::process::ExitCode {
    #[cfg(feature = "docker")]
    // SAFETY: nothing has started a thread.
    if let Some(code) = unsafe { hostler::builtin::copy_docker_logs() } {
        return code;
    }
    // SAFETY: nothing has started a thread.
    unsafe { hostler::keeper::main() }
}
