//! The drivers on other hosts: one that is not root, one with no cgroups, and Nomad.
//!
//! To the kernel a user and a mount namespace are a thread's own, and pass to what it starts.

use std::fs;
use std::path::Path;

use hostler::model::{DnsConfig, DriverHealth};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::process::{Gid, Uid};
use rustix::thread::{self, UnshareFlags};
use serde_json::json;

use crate::builtin::{Builtin, shell};
use crate::lifecycle;
use crate::support::{Sandbox, process};

const NOBODY: u32 = 65534;

fn on_a_thread(test: impl FnOnce() + Send) {
    std::thread::scope(|scope| drop(scope.spawn(test)));
}

fn with_own_mounts(test: impl FnOnce() + Send) {
    on_a_thread(|| {
        // SAFETY: the descriptor table stays shared.
        unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS) }.unwrap();
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .unwrap();
        test();
    });
}

#[test]
fn without_root_only_raw_exec_runs() {
    // The build directory may be closed to other users.
    let dir = tempfile::tempdir().unwrap();
    let keeper = dir.path().join("hostler-keeper");
    process::run(
        std::process::Command::new("cp").arg(env!("CARGO_BIN_EXE_hostler-keeper")).arg(&keeper),
    );
    std::os::unix::fs::chown(&dir, Some(NOBODY), None).unwrap();
    on_a_thread(|| {
        thread::set_thread_gid(Gid::from_raw(NOBODY)).unwrap();
        thread::set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
        let mut raw = Builtin::with_keeper("raw_exec", json!({"enabled": true}), Some(keeper));
        lifecycle::run_all(&mut raw);
        let mut task = raw.task(shell("id -un"));
        task.config.user = "nobody".into();
        assert_eq!(raw.output(&mut task), "nobody\n");
        task.config.user = "daemon".into();
        assert!(raw.refusal(&mut task).contains("only root"));
        let mut task = raw.task(shell("true"));
        task.config.dns = Some(DnsConfig::default());
        assert!(raw.refusal(&mut task).contains("run the host as root, or remove dns"));

        let exec = Builtin::exec();
        let report = exec.driver.fingerprint().unwrap();
        assert!(report.health == DriverHealth::Undetected && report.description.contains("root"));
        assert!(exec.refusal(&mut exec.task(shell("true"))).contains("cannot be isolated"));
    });
}

#[test]
fn a_keeper_that_is_no_program_is_not_given_to_a_shell() {
    let sandbox = Sandbox::new();
    let (text, keeper) = (sandbox.write("text", "exit 7\n"), sandbox.path("hostler-keeper"));
    process::run(std::process::Command::new("install").arg(text).arg(&keeper));
    let raw = Builtin::with_keeper("raw_exec", json!({"enabled": true}), Some(keeper));
    let refusal = raw.refusal(&mut raw.task(shell("true")));
    assert!(refusal.contains("hostler-keeper\": Exec format error"), "{refusal}");
    assert!(refusal.contains("use a build for this machine"), "{refusal}");
}

#[test]
fn without_cgroups_exec_says_so_and_runs_nothing() {
    with_own_mounts(|| {
        mount::mount("tmpfs", "/sys/fs/cgroup", "tmpfs", MountFlags::empty(), None).unwrap();
        let (exec, raw) = (Builtin::exec(), Builtin::raw_exec());
        let report = exec.driver.fingerprint().unwrap();
        assert_eq!(report.health, DriverHealth::Unhealthy);
        assert!(report.description.contains("memory controller"), "{}", report.description);
        assert!(exec.refusal(&mut exec.task(shell("true"))).contains("cannot be isolated"));
        assert_eq!(raw.output(&mut raw.task(shell("echo runs"))), "runs\n");
    });
}

#[test]
fn a_cgroup_that_nomad_has_made_is_joined_and_left_in_place() {
    let exec = Builtin::exec();
    let mut task = exec.task(shell("cat /proc/self/cgroup"));
    let is_v1 = Path::new("/sys/fs/cgroup/cpuset/tasks").exists();
    let top = Path::new(if is_v1 { "/sys/fs/cgroup/cpuset" } else { "/sys/fs/cgroup" });
    let given = top.join(&task.config.alloc_id);
    fs::create_dir(&given).unwrap();
    for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|_| is_v1) {
        fs::write(given.join(file), fs::read(top.join(file)).unwrap()).unwrap();
    }
    task.config.resources.linux.cpuset_cgroup = given.display().to_string();
    let seen = exec.output(&mut task);
    fs::remove_dir(&given).unwrap();
    assert!(seen.contains(&format!(":/{}\n", task.config.alloc_id)), "{seen}");
}

#[test]
fn a_root_that_nomad_has_filled_gets_nothing_more() {
    with_own_mounts(|| {
        let exec = Builtin::exec();
        let mut task = exec.task(shell("echo /etc/* /usr/*; [ -w /bin/sh ] || echo read-only"));
        task.config.user = "root".into();
        let root = task.config.task_dir();
        let libraries = process::run(std::process::Command::new("ldd").arg("/bin/sh"));
        for file in libraries
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
            .chain(["/bin/sh", "/etc/passwd"])
        {
            let copy = root.join(Path::new(file).strip_prefix("/").unwrap());
            fs::create_dir_all(copy.parent().unwrap()).unwrap();
            fs::copy(file, copy).unwrap();
        }
        fs::create_dir(root.join("alloc")).unwrap();
        mount::mount_bind(task.config.shared_dir(), root.join("alloc")).unwrap();
        let seen = exec.output(&mut task);
        mount::unmount(root.join("alloc"), UnmountFlags::DETACH).unwrap();
        assert!(seen.starts_with("/etc/passwd /usr/") && !seen.contains("/usr/bin"), "{seen}");
        assert!(seen.ends_with("read-only\n"), "{seen}");
    });
}
