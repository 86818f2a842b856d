//! Builds the guest's disk, and boots it.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use hostler::model::TaskConfig;
use hostler::plugin::{Driver, TaskHandle};
use serde_json::{Value, json};

use crate::hosted::Hosted;
use crate::lifecycle::{Promises, Subject, Task};
use crate::support::{Sandbox, peers, process};

// The commands of a guest's script. The rest of it is printed.
pub const HALT: &str = "\0";
pub const EXIT_3: &str = "\x01\x01";
pub const AWAIT_BUTTON: &str = "\x02";
pub const POWER_OFF: &str = "\x03";
pub const SLEEP_A_SECOND: &str = "\x04\x12";

static CODE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    sandbox.write("guest.s", include_str!("guest.s"));
    for line in [
        "as --32 -o guest.o guest.s",
        "ld -m elf_i386 -Ttext=0x7c00 --oformat=binary -o guest guest.o",
    ] {
        let (program, args) = line.split_once(' ').unwrap();
        process::run(
            Command::new(peers::program(program)).args(args.split(' ')).current_dir(sandbox.root()),
        );
    }
    fs::read(sandbox.path("guest")).unwrap()
});

/// Writes a disk whose guest follows `script`.
pub fn write_disk(path: &Path, script: &str) {
    let mut disk = [&CODE, script.as_bytes()].concat();
    assert!(disk.len() < 510, "the script does not fit the boot sector");
    disk.resize(510, 0);
    disk.extend([0x55, 0xaa]);
    // The BIOS boots no disk that is less than a cylinder.
    disk.resize(1 << 20, 0);
    fs::write(path, disk).unwrap();
}

/// A `config` block for the disk `local/guest.img`, with the keys of `more`.
pub fn block(more: Value) -> Value {
    let args = ["-nic", "none", "-vga", "none", "-device", "isa-debug-exit"];
    let mut block = json!({"image_path": "local/guest.img", "args": args});
    block.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    block
}

pub struct Qemu(pub Hosted);

impl Qemu {
    pub fn new() -> Self {
        Self::with(json!({}))
    }

    pub fn with(config: Value) -> Self {
        peers::program("qemu-system-x86_64");
        Self(Hosted::new("qemu", config))
    }

    /// A task whose guest prints `ready` and then follows `script`.
    pub fn task(&self, script: &str, more: Value) -> Task {
        let task = self.0.task(&block(more));
        write_disk(&task.config.task_dir().join("local/guest.img"), &format!("ready\n{script}"));
        task
    }

    pub fn boot(&self, task: &mut Task) -> Arc<dyn TaskHandle> {
        let handle = task.start(&self.0.driver).unwrap();
        task.expect_stdout("ready");
        handle
    }
}

impl Subject for Qemu {
    fn driver(&mut self) -> Arc<dyn Driver> {
        self.0.driver.clone()
    }

    fn restart(&mut self) -> Arc<dyn Driver> {
        self.0.restart()
    }

    /// The guest has no shell. It prints what the script's first `echo` would, and then stays up
    /// if the script has a loop.
    fn script(&mut self, script: &str, task: &mut TaskConfig) -> Value {
        let echo =
            script.split("; ").find(|command| command.starts_with("echo ")).unwrap_or("true");
        let text = process::run(Command::new("sh").args(["-c", echo]));
        let end = if script.contains("until ") { HALT } else { POWER_OFF };
        write_disk(&task.task_dir().join("local/guest.img"), &format!("{text}{end}"));
        block(json!({}))
    }

    fn promises(&self) -> Promises {
        Promises { is_the_task: false, ..Promises::default() }
    }
}
