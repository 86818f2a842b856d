//! The Debian package's scripts.

use std::fs;
use std::process::Command;

use crate::support::{Sandbox, process};

#[test]
fn a_purge_removes_the_copies_of_the_state_and_keeps_the_state() {
    let (root, kept) = (Sandbox::new(), ["state.db", "state.db-wal", "variables.key"]);
    let copies = ["damaged-1", "damaged-1-wal", "backup", "backup-partial"];
    let state = root.dir("var/lib/hostler/state");
    for name in copies.map(|it| format!("state.db.{it}")).into_iter().chain(kept.map(Into::into)) {
        fs::write(state.join(name), "secret").unwrap();
    }
    root.script("deb-systemd-helper", "true");
    let mut purge = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/postrm"));
    purge.env("PATH", format!("{}:/usr/bin:/bin", root.plugin_dir().display()));
    process::run(purge.arg("purge").env("DPKG_ROOT", root.root()));
    let mut left = Vec::from_iter(fs::read_dir(state).unwrap().map(|it| it.unwrap().file_name()));
    left.sort();
    assert_eq!(left, kept);
}
