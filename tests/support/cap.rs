//! A limit on the memory and the processes of a load test.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{cgroup, process};

/// Cgroups that limit some commands, and all that those start. Drop it after they have ended.
pub struct Cap(Vec<PathBuf>);

impl Cap {
    /// `memory` is as the kernel reads it, such as `2G`. A thread counts as a process.
    pub fn new(name: &str, memory: &str, processes: u32) -> Self {
        let file = if cgroup::is_v2() { "memory.max" } else { "memory.limit_in_bytes" };
        let limits = [("memory", file, memory), ("pids", "pids.max", &processes.to_string())];
        let make = |(controller, file, limit)| {
            // On v2 a cgroup with processes can have none below it.
            let own = std::process::id();
            let parent =
                if cgroup::is_v2() { cgroup::top(controller) } else { cgroup::of(own, controller) };
            let dir = parent.join(format!("test-{name}-{own}"));
            fs::create_dir_all(&dir).and_then(|()| fs::write(dir.join(file), limit)).unwrap();
            dir
        };
        Self(limits.map(make).into())
    }

    /// Makes the command start under the cap.
    pub fn apply<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let open = |dir: &PathBuf| File::create(dir.join("cgroup.procs")).unwrap();
        let files = Vec::from_iter(self.0.iter().map(open));
        // To the kernel, 0 means the process that writes it.
        let join = move || files.iter().try_for_each(|mut file| file.write_all(b"0"));
        // SAFETY: `join` only writes to open files, which is safe between fork and exec.
        unsafe { command.pre_exec(join) }
    }

    /// The cgroups below, innermost first.
    pub fn inner(&self) -> Vec<String> {
        let below = ["-mindepth", "1", "-depth", "-type", "d"];
        let found = process::run(Command::new("find").args(&self.0).args(below));
        found.lines().map(Into::into).collect()
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        for dir in self.inner().iter().map(Path::new).chain(self.0.iter().map(|it| &**it)) {
            let _ = fs::remove_dir(dir);
        }
    }
}
