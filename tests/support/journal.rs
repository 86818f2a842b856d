//! What a fixture has seen.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::{Value, from_value};

use super::{msgpack, process};

/// The entries of all launches of one fixture, oldest first, as they were when read.
#[derive(Clone, Debug)]
pub struct Journal {
    /// Each line. `tests/fixtures/README.md` lists their fields.
    pub entries: Vec<Value>,
}

/// One start of the fixture's process.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The process.
    pub pid: u32,
    /// Its [`process::start_time`].
    pub started: u64,
    /// Its arguments, without its name.
    pub args: Vec<String>,
    /// Its environment.
    pub env: BTreeMap<String, String>,
    /// The descriptors that it inherited, and what each is open on.
    pub fds: BTreeMap<u32, String>,
}

/// One call, or the opening of one stream.
#[derive(Clone, Debug)]
pub struct Call {
    /// The process that got it.
    pub pid: u32,
    /// `Service/Method`, such as `BasePlugin/SetConfig`.
    pub name: String,
    /// The request in protobuf's JSON form, where a 64-bit integer is a string.
    pub request: Value,
}

fn pid_in(entry: &Value, key: &str) -> u32 {
    from_value(entry[key].clone()).expect("a pid")
}

/// Whether the entry is about the call `name`: `Method` or `Service/Method`.
fn is_about(entry: &Value, name: &str) -> bool {
    let call = entry["call"].as_str().unwrap_or_default();
    call == name || call.rsplit('/').next() == Some(name)
}

impl Journal {
    pub(super) fn read(state_dir: &Path) -> Self {
        let text = fs::read(state_dir.join("journal")).unwrap_or_default();
        // The last line may be half written, and a kill can cut one short.
        let entries = text
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect();
        Self { entries }
    }

    /// The entries of one kind.
    pub fn events<'a>(&'a self, event: &'a str) -> impl Iterator<Item = &'a Value> {
        self.entries.iter().filter(move |e| e["event"] == event)
    }

    /// Every launch.
    pub fn launches(&self) -> Vec<Launch> {
        self.events("launch")
            .map(|entry| Launch {
                pid: pid_in(entry, "pid"),
                started: from_value(entry["started"].clone()).unwrap(),
                args: from_value(entry["args"].clone()).unwrap(),
                env: from_value(entry["env"].clone()).unwrap(),
                fds: from_value(entry["fds"].clone()).unwrap(),
            })
            .collect()
    }

    /// The launches that still run.
    pub fn running(&self) -> Vec<u32> {
        let launches = self.launches().into_iter();
        launches.filter(Launch::alive).map(|l| l.pid).collect()
    }

    /// Every call of `Method` or `Service/Method`. A bare `Shutdown` matches two services.
    pub fn calls(&self, name: &str) -> Vec<Call> {
        self.events("call")
            .filter(|entry| is_about(entry, name))
            .map(|entry| Call {
                pid: pid_in(entry, "pid"),
                name: from_value(entry["call"].clone()).unwrap(),
                request: entry["request"].clone(),
            })
            .collect()
    }

    /// The `Service/Method` of every call, in order.
    pub fn call_names(&self) -> Vec<&str> {
        let calls = self.events("call");
        calls.filter_map(|entry| entry["call"].as_str()).collect()
    }

    /// How many streams of this method have ended, from either side.
    pub fn closed(&self, name: &str) -> usize {
        self.events("closed").filter(|e| is_about(e, name)).count()
    }

    /// The children that the fixture started.
    pub fn children(&self) -> Vec<u32> {
        self.events("child").map(|e| pid_in(e, "child")).collect()
    }

    /// The pid and start time of every launch and child.
    pub(super) fn processes(&self) -> Vec<(u32, u64)> {
        let launches = self.events("launch").map(|entry| (entry, "pid"));
        launches
            .chain(self.events("child").map(|entry| (entry, "child")))
            .filter_map(|(entry, key)| Some((pid_in(entry, key), entry["started"].as_u64()?)))
            .collect()
    }
}

impl Launch {
    /// Whether this very process still runs.
    pub fn alive(&self) -> bool {
        process::alive_since(self.pid, self.started)
    }
}

impl Call {
    /// The bytes of config that `SetConfig` or `StartTask` carried.
    #[track_caller]
    pub fn msgpack(&self) -> Vec<u8> {
        let of_plugin = self.request["msgpack_config"].as_str();
        let of_task = self.request["task"]["msgpack_driver_config"].as_str();
        base64(of_plugin.or(of_task).expect("this call carries no config"))
    }

    /// That config, decoded: `1` is an integer, `1.0` a float, and no bytes at all are null.
    #[track_caller]
    pub fn config(&self) -> Value {
        msgpack::decode(&self.msgpack())
    }
}

fn base64(text: &str) -> Vec<u8> {
    const DIGITS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    let digits: Vec<usize> = text.chars().filter_map(|c| DIGITS.find(c)).collect();
    let mut bytes = Vec::new();
    for group in digits.chunks(4) {
        let bits = group.iter().fold(0, |bits, digit| bits << 6 | *digit as u32);
        let bits = bits << (6 * (4 - group.len()));
        bytes.extend(&bits.to_be_bytes()[1..group.len()]);
    }
    bytes
}
