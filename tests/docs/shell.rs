//! Each page's shell commands, run in order in a [`Scene`] of its own.

use std::path::{Path, PathBuf};
use std::thread;

use crate::pages::{self, Page};
use crate::scene::Scene;
use crate::support::{DEADLINE, poll};

/// The commands that no test can run, less any comment, and why.
const NOT_RUN: &[(&str, &[&str])] = &[
    ("it is what runs the tests", &["scripts/test", "scripts/setup", ". scripts/env"]),
    ("`.ci/run` runs it", &["scripts/run"]),
    (
        "it takes minutes; `.ci/run` runs both benchmarks once, at a tiny size",
        &[
            "scripts/bench",
            "scripts/bench --bench suite -- health-changes",
            "scripts/bench --bench suite -- --save /tmp/before",
            "scripts/bench --bench suite -- health-changes --against /tmp/before",
            "scripts/bench --bench parts",
        ],
    ),
    (
        "it takes minutes; `.ci/package` installs a debug build",
        &["cargo install --locked --path ."],
    ),
    (
        "`scripts/release-check` installs both in a virtual machine",
        &[
            "sudo apt-get install ./hostler_0.2.0_amd64.deb",
            "sudo tar -xzf hostler-0.2.0-x86_64-linux.tar.gz --strip-components 1 --no-overwrite-dir -C /usr/local",
            "sudo systemctl enable --now hostler",
        ],
    ),
    (
        "it compiles gRPC",
        &["CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \\"],
    ),
    (
        "it builds the library again; `tests/sdk/examples.rs` does that, and runs the result",
        &[
            "cargo build --no-default-features --example serial-ports",
            "cargo build --no-default-features --example timer-driver",
        ],
    ),
    ("the scene has built it", &["cargo build --example serial-box"]),
    (
        "it changes the machine",
        &[
            "sudo apt-get install cmake g++ make pkg-config",
            "sudo apt-get install cmake make g++-aarch64-linux-gnu",
            "rustup target add aarch64-unknown-linux-gnu",
        ],
    ),
    (
        "it needs a real rkt",
        &["HOSTLER_TEST_RKT=/path/to/rkt unshare --mount --net cargo test --test drivers rkt::"],
    ),
];
/// How each command that keeps running begins, and what it prints when it is ready.
const DAEMONS: [(&str, &str); 3] = [
    ("hostler agent ", "the agent is ready"),
    ("NOMAD_PLUGIN_MAGIC_COOKIE=", "|grpc"),
    ("target/debug/examples/serial-box ", "job: "),
];
/// The commands that act on a daemon, and what the daemon then prints.
const EFFECTS: [(&str, &str); 2] =
    [("touch ttyUSB0", "reading /"), ("rm ttyUSB0", "Device removed")];
/// What stands in the manual for the line that a plugin has just printed.
const HANDSHAKE: &str = "1|2|unix|/tmp/plugin123|grpc";

/// The page's commands with their places, each with its continuation lines or its here-document.
fn commands(page: &Page) -> Vec<(&str, String)> {
    let mut commands = Vec::new();
    for block in page.blocks.iter().filter(|block| block.language == "sh") {
        let mut lines = block.text.split_inclusive('\n');
        while let Some(first) = lines.next() {
            let end =
                first.split_once(" <<").map(|(_, mark)| format!("\n{}", mark.replace('\'', "")));
            let mut command = first.to_owned();
            while command.ends_with("\\\n") || end.as_ref().is_some_and(|it| !command.ends_with(it))
            {
                command += lines.next().expect("the rest of a command");
            }
            commands.push((&*block.place, command));
        }
    }
    commands
}

fn first_line(command: &str) -> &str {
    command.split(['\n', '#']).next().unwrap_or_default().trim()
}

fn excused() -> impl Iterator<Item = &'static str> {
    NOT_RUN.iter().flat_map(|(_, commands)| commands.iter().copied())
}

fn follow(page: &Page) {
    let mut commands = commands(page);
    commands.retain(|(_, command)| excused().all(|it| it != first_line(command)));
    if commands.is_empty() {
        return;
    }
    let mut scene = Scene::new(&String::from_iter(commands.iter().map(|(_, it)| it.as_str())));
    let (mut handshake, mut daemon_log) = (String::new(), PathBuf::new());
    for (place, command) in commands {
        let line_with = |sign: &str, log: &Path| {
            let printed = || std::fs::read_to_string(log).unwrap();
            let line = || printed().lines().find(|line| line.contains(sign)).map(String::from);
            let found = poll(DEADLINE, line);
            found.unwrap_or_else(|| panic!("{place}: no {sign:?} after {command}{}", printed()))
        };
        if let Some((_, sign)) = DAEMONS.iter().find(|(start, _)| command.starts_with(start)) {
            daemon_log = scene.spawn(&command);
            handshake = line_with(sign, &daemon_log);
            if command.starts_with("hostler agent -client") {
                scene.wait_for_node();
            }
            continue;
        }
        let ran = scene.run(&command.replace(HANDSHAKE, &handshake));
        assert_eq!(ran.code, Some(0), "{place}: {command}{}{}", ran.stdout, ran.stderr);
        assert!(!ran.stderr.contains("warning:"), "{place}: {command}{}", ran.stderr);
        if let Some((_, sign)) = EFFECTS.iter().find(|(it, _)| *it == first_line(&command)) {
            line_with(sign, &daemon_log);
        }
    }
}

#[test]
fn each_pages_commands_succeed_with_no_warning() {
    let pages = pages::all();
    thread::scope(|scope| pages.iter().for_each(|page| drop(scope.spawn(|| follow(page)))));
}

#[test]
fn each_excuse_is_needed_and_none_is_for_hostler() {
    let pages = pages::all();
    let all: Vec<_> = pages.iter().flat_map(commands).collect();
    for excused in excused() {
        assert!(all.iter().any(|(_, command)| first_line(command) == excused), "{excused}");
        assert!(!excused.contains("hostler "), "{excused}");
    }
}

#[test]
fn each_effect_is_of_a_command_in_the_manual() {
    let pages = pages::all();
    let all: Vec<_> = pages.iter().flat_map(commands).collect();
    for (cause, _) in EFFECTS {
        assert!(all.iter().any(|(_, command)| first_line(command) == cause), "{cause}");
    }
}
