//! Keeps one task's logs and exit status, and outlives the host that started it.

fn main() -> std::process::ExitCode {
    // SAFETY: nothing has started a thread.
    unsafe { hostler::keeper::main() }
}
