//! The agent's data directory, and who can reach the agent.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::rig::{NO_BUILTINS, Rig, plugin};
use crate::support::Spec;
use crate::support::process::{self, Signal};

/// `path` and all under it, each with its size and the time of its last change.
fn snapshot(path: &Path) -> BTreeMap<PathBuf, (u64, i64, i64)> {
    let file = fs::symlink_metadata(path).unwrap();
    let entries = fs::read_dir(path).into_iter().flatten();
    let below = entries.flat_map(|entry| snapshot(&entry.unwrap().path()));
    below.chain([(path.to_owned(), (file.len(), file.ctime(), file.ctime_nsec()))]).collect()
}

#[test]
fn a_second_agent_is_told_who_has_the_directory_and_harms_nothing() {
    let rig = Rig::new();
    let driver = rig.install(Spec::driver("box"));
    let first = rig.agent();
    rig.run("agent").exits(1).says(&[&format!("in use by process {}", first.pid())]);
    assert_eq!(plugin(&rig.status(), "box")["Pid"], driver.pid());
    assert_eq!(driver.journal().launches().len(), 1);
}

#[test]
fn a_dead_agents_socket_is_no_agent() {
    let rig = Rig::new();
    rig.agent().end(Signal::KILL);
    assert!(rig.path("data/state/agent.sock").exists());
    rig.run("status").exits(1).says(&["no agent runs"]);
}

#[test]
fn state_logs_and_sockets_are_the_owners_alone() {
    let rig = Rig::new();
    rig.install(Spec::driver("box"));
    let _agent = rig.agent();
    let mode = |path| fs::metadata(rig.data_dir().join(path)).unwrap().mode() & 0o777;
    assert_eq!(
        ["state", "run", "state/agent.sock", "state/state.db"].map(mode),
        [0o700, 0o700, 0o600, 0o600]
    );
    let ran = rig.start(&mut rig.as_nobody("status --data-dir data")).wait();
    ran.exits(1).says(&["only its owner"]);
}

#[test]
fn the_agent_opens_no_port() {
    let rig = Rig::new();
    rig.install(Spec::driver("box"));
    let agent = rig.agent();
    let held: Vec<_> = process::fds(agent.pid()).into_values().collect();
    let count = |table: &str, column| {
        let text =
            fs::read_to_string(format!("/proc/{}/net/{table}", agent.pid())).unwrap_or_default();
        let inodes = text.lines().filter_map(|line| line.split_whitespace().nth(column));
        inodes.filter(|inode| held.contains(&format!("socket:[{inode}]").into())).count()
    };
    assert!(count("unix", 6) >= 2, "the control socket and the plugin's");
    assert_eq!(["tcp", "tcp6", "udp", "udp6"].map(|table| count(table, 9)), [0; 4]);
}

#[test]
fn an_idle_agent_writes_nothing() {
    let rig = Rig::new();
    rig.example(&["a"]);
    let fixtures = [Spec::driver("box"), Spec::device("gpu")].map(|spec| rig.install(spec));
    let _agent = rig.agent();
    let before = snapshot(&rig.data_dir());
    rig.status();
    for fixture in fixtures {
        // The slowest thing that the host does by itself.
        fixture.wait_for_call("Health/Check", 1);
    }
    assert_eq!(snapshot(&rig.data_dir()), before);
}

#[test]
fn a_long_data_directory_works() {
    let rig = Rig::new();
    let driver = rig.install(Spec::driver("box"));
    let flag = format!("--data-dir {}", vec!["d".repeat(200); 2].join("/"));
    let start = || rig.spawn(&format!("agent {flag}")).ready();
    start().end(Signal::KILL);
    let (pid, agent) = (driver.pid(), start());
    let ran = rig.run(&format!("status {flag}"));
    agent.end(Signal::TERM).exits(0);
    ran.exits(0).has_row(&format!("box driver running {pid} 0"));
}

#[test]
fn clearing_the_temporary_directory_loses_nothing() {
    let rig = Rig::new();
    let driver = rig.install(Spec::driver("box"));
    let agent = rig.agent();
    let pid = driver.pid();
    fs::remove_dir_all(rig.path("tmp")).unwrap();
    rig.status();
    agent.end(Signal::USR2).exits(0);
    let _agent = rig.agent();
    assert_eq!(plugin(&rig.status(), "box")["Pid"], pid);
}

#[test]
fn a_user_who_is_not_root_has_a_default_data_directory() {
    let rig = Rig::new();
    rig.write("agent.hcl", NO_BUILTINS);
    for (variable, dir) in
        [("UNRELATED", "home/.local/state/hostler"), ("XDG_STATE_HOME", "home/x/hostler")]
    {
        let start = |args| rig.start(rig.as_nobody(args).env(variable, rig.path("home/x")));
        let _agent = start("agent --config agent.hcl").ready();
        assert!(rig.path(dir).join("state/agent.sock").exists());
        start("status").wait().exits(0).has_row("kernel.name linux");
    }
}
