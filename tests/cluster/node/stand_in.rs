//! Servers that say what a test tells them to, for the faults that real ones show only by chance.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, Cursor, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, unbounded};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Value, json};

use crate::support::{Namespace, wait_for};

pub const TTL: Duration = Duration::from_secs(1);

/// What may be sent on a stream before the node has read any of it.
const WINDOW: usize = 256 << 10;

pub struct Request {
    pub server: usize,
    pub method: String,
    pub arguments: Value,
    pub time: Instant,
}

#[derive(Default)]
pub struct State {
    index: u64,
    allocs: BTreeMap<String, Value>,
    /// What a request that allows a stale answer gets at once.
    pub lagging: Option<Value>,
    /// The servers that take connections and say nothing.
    pub silent: BTreeSet<usize>,
    /// No list is given while this is set.
    pub holds_lists: bool,
    /// No request for allocations is answered unless it names this one.
    pub gives_only: Option<String>,
    pub requests: Vec<Request>,
    sockets: Vec<TcpStream>,
    has_ended: bool,
}

impl State {
    /// Adds an allocation or changes it, as a plan does. What the node reports changes nothing.
    pub fn put(&mut self, mut alloc: Value) {
        self.index += 1;
        alloc["AllocModifyIndex"] = self.index.into();
        self.allocs.insert(alloc["ID"].as_str().unwrap().into(), alloc);
    }

    pub fn stop(&mut self, id: &str, client_status: &str) {
        let mut alloc = self.allocs[id].clone();
        alloc["DesiredStatus"] = "stop".into();
        alloc["ClientStatus"] = client_status.into();
        self.put(alloc);
    }

    pub fn remove(&mut self, id: &str) {
        self.index += 1;
        self.allocs.remove(id);
    }

    pub fn index(&self) -> u64 {
        self.index
    }

    pub fn calls(&self, method: &str) -> Vec<&Request> {
        self.requests.iter().filter(|request| request.method == method).collect()
    }

    /// All that the node has reported of an allocation, in order.
    pub fn reports(&self, id: &str) -> Vec<Value> {
        let batches = self.calls("Node.UpdateAlloc").into_iter();
        let all = batches.flat_map(|request| request.arguments["Alloc"].as_array().unwrap());
        all.filter(|report| report["ID"] == id).cloned().collect()
    }
}

type Shared = Arc<(Mutex<State>, Condvar)>;

pub struct StandIn {
    pub addresses: Vec<String>,
    shared: Shared,
    listeners: Vec<TcpListener>,
}

impl StandIn {
    pub fn start(namespace: &Namespace, count: usize) -> Self {
        let shared =
            Arc::new((Mutex::new(State { index: 10, ..State::default() }), Condvar::new()));
        let listeners = Vec::from_iter((0..count).map(|_| namespace.listen()));
        for (server, listener) in listeners.iter().enumerate() {
            let (listener, shared) = (listener.try_clone().unwrap(), shared.clone());
            thread::spawn(move || {
                while let Ok((socket, _)) = listener.accept() {
                    shared.0.lock().unwrap().sockets.push(socket.try_clone().unwrap());
                    let shared = shared.clone();
                    thread::spawn(move || serve(&shared, server, socket));
                }
            });
        }
        let addresses = listeners.iter().map(|it| it.local_addr().unwrap().to_string()).collect();
        Self { addresses, shared, listeners }
    }

    /// Reads or changes the state.
    pub fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let result = act(&mut self.shared.0.lock().unwrap_or_else(|it| it.into_inner()));
        self.shared.1.notify_all();
        result
    }

    /// Waits until the last report of an allocation passes `test`, and gives it.
    #[track_caller]
    pub fn report_where(&self, id: &str, what: &str, test: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || self.with(|state| state.reports(id).pop()).filter(&test))
    }

    #[track_caller]
    pub fn report_of(&self, id: &str, status: &str) -> Value {
        self.report_where(id, status, |report| report["ClientStatus"] == status)
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.with(|state| {
            state.has_ended = true;
            state.sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        });
        for listener in &self.listeners {
            let _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
        }
    }
}

/// An allocation of a job with one group, `main`, and one task, `work`.
pub fn alloc(number: u32, kind: &str, script: &str) -> Value {
    let task = json!({
        "Name": "work",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", script]},
        "KillTimeout": 25_000_000_000_u64,
        "RestartPolicy": {"Attempts": 1, "Interval": 600_000_000_000_u64, "Delay": 1_000_000, "Mode": "fail"},
    });
    let job = format!("job-{number}");
    json!({
        "ID": id(number),
        "Name": format!("{job}.main[0]"),
        "TaskGroup": "main",
        "DesiredStatus": "run",
        "ClientStatus": "pending",
        "Job": {
            "ID": job, "Name": job, "Namespace": "default", "Type": kind,
            "TaskGroups": [{"Name": "main", "Tasks": [task]}],
        },
    })
}

pub fn with_port(mut alloc: Value, port: u16) -> Value {
    let wanted = json!({"Label": "web", "Value": port});
    alloc["Job"]["TaskGroups"][0]["Networks"] = json!([{"ReservedPorts": [wanted]}]);
    let given = json!({"Label": "web", "Value": port, "HostIP": "127.0.0.1"});
    alloc["AllocatedResources"] = json!({"Shared": {"Ports": [given]}});
    alloc
}

/// Its end is this process's own, since an allocation's id names cgroups.
pub fn id(number: u32) -> String {
    format!("{number:08x}-0000-4000-8000-{:012x}", std::process::id())
}

/// Speaks as much yamux as small requests need.
fn serve(shared: &Shared, server: usize, mut socket: TcpStream) -> io::Result<()> {
    let writer = Arc::new(Mutex::new(socket.try_clone()?));
    let mut streams = BTreeMap::<u32, Vec<u8>>::new();
    let mut credits = BTreeMap::<u32, Sender<usize>>::new();
    socket.read_exact(&mut [0])?;
    loop {
        let mut header = [0; 12];
        socket.read_exact(&mut header)?;
        let number = |at: usize| u32::from_be_bytes(header[at..at + 4].try_into().unwrap());
        let (kind, is_syn, stream, length) = (header[1], header[3] & 1 != 0, number(4), number(8));
        let mut body = vec![0; if kind == 0 { length as usize } else { 0 }];
        socket.read_exact(&mut body)?;
        if shared.0.lock().unwrap().silent.contains(&server) {
            continue;
        }
        match (kind, is_syn) {
            (2, true) => send(&writer, 2, 2, 0, length, &[])?,
            (_, true) => send(&writer, 1, 2, stream, 0, &[])?,
            // The node has closed the stream.
            (1, _) if header[3] & 4 != 0 => _ = credits.remove(&stream),
            (1, _) => _ = credits.get(&stream).map(|it| it.send(length as usize)),
            _ => {}
        }
        if body.is_empty() {
            continue;
        }
        streams.entry(stream).or_default().extend(body);
        let mut request = Cursor::new(&streams[&stream][1..]);
        let mut next = || rmp_serde::from_read(&mut request).ok().map(|Lossy(value)| value);
        let Some((head, arguments)) = next().zip(next()) else { continue };
        streams.remove(&stream);
        let (credit, granted) = unbounded();
        credits.insert(stream, credit);
        let (shared, writer) = (shared.clone(), writer.clone());
        thread::spawn(move || {
            let method = head["ServiceMethod"].as_str().unwrap();
            let Some(reply) = answer(&shared, server, method, &arguments) else { return };
            let bytes = [&head, &reply].map(|value| rmp_serde::to_vec(value).unwrap()).concat();
            let mut rest = &bytes[..];
            for window in [WINDOW].into_iter().chain(granted) {
                let (part, later) = rest.split_at(window.min(rest.len()));
                if send(&writer, 0, 0, stream, part.len() as u32, part).is_err() || later.is_empty()
                {
                    return;
                }
                rest = later;
            }
        });
    }
}

fn send(
    socket: &Mutex<TcpStream>,
    kind: u8,
    flags: u8,
    stream: u32,
    length: u32,
    body: &[u8],
) -> io::Result<()> {
    let frame = [&[0, kind, 0, flags][..], &stream.to_be_bytes(), &length.to_be_bytes(), body];
    socket.lock().unwrap().write_all(&frame.concat())
}

fn answer(shared: &Shared, server: usize, method: &str, arguments: &Value) -> Option<Value> {
    let mut state = shared.0.lock().unwrap();
    let (name, time) = (method.to_owned(), Instant::now());
    state.requests.push(Request { server, method: name, arguments: arguments.clone(), time });
    let wait = |state, is_due: &dyn Fn(&State) -> bool| -> Option<MutexGuard<'_, State>> {
        let waits = |it: &mut State| !it.has_ended && (!is_due(it) || it.silent.contains(&server));
        Some(shared.1.wait_while(state, waits).ok()?).filter(|state| !state.has_ended)
    };
    Some(match method {
        "Node.Register" | "Node.UpdateStatus" => json!({"HeartbeatTTL": TTL.as_nanos() as u64}),
        "Node.GetClientAllocs" => {
            let lags =
                |state: &State| state.lagging.clone().filter(|_| arguments["AllowStale"] == true);
            let is_newer = |state: &State| Some(state.index) > arguments["MinQueryIndex"].as_u64();
            let state = wait(state, &|it| !it.holds_lists && (lags(it).is_some() || is_newer(it)))?;
            let allocs = state.allocs.iter().map(|(id, it)| (id, it["AllocModifyIndex"].clone()));
            lags(&state)
                .unwrap_or(json!({"Index": state.index, "Allocs": Value::from_iter(allocs)}))
        }
        "Alloc.GetAllocs" => {
            let ids = arguments["AllocIDs"].as_array().unwrap();
            let is_given =
                |it: &State| it.gives_only.as_ref().is_none_or(|id| ids.contains(&json!(id)));
            let state = wait(state, &is_given)?;
            let allocs = ids.iter().filter_map(|id| state.allocs.get(id.as_str()?).cloned());
            json!({"Allocs": Value::from_iter(allocs)})
        }
        _ => json!({}),
    })
}

/// A value whose strings of bytes, such as times, are null.
struct Lossy(Value);

impl<'de> Deserialize<'de> for Lossy {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Lossy(Value::Null)).map(Self)
    }
}

macro_rules! scalars {
    ($($name:ident: $type:ty),*) => {$(
        fn $name<E>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Lossy {
    type Value = Value;

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("msgpack")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(self.0)
    }

    fn visit_bytes<E>(self, _: &[u8]) -> Result<Value, E> {
        Ok(self.0)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .map(|it| it.map(|Lossy(it)| it))
            .collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry::<String, Lossy>().transpose());
        entries.map(|entry| entry.map(|(key, Lossy(value))| (key, value))).collect()
    }
}
