//! The limit: a loop that reads the same streams with grpcio, and throws each message away.
//!
//! It counts on gRPC's polling thread, so no message is copied or handed to another thread, and
//! it has a minimal filter stack.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::task::{Poll, ready};

use futures_core::Stream;
use grpcio::{CallOption, ChannelBuilder, Client, Environment, Marshaller, Method, MethodType};

use crate::hosts::{Counts, Order, line, now_in_nanos, obey};

pub const ROLE: &str = "--be-bare";

const COOKIE: &str = "e4327c2e01eabfd75a8a67adb114fb34a757d57eee7728d857a8cec6e91a7255";

#[derive(Default)]
struct Counter {
    state: Mutex<State>,
    reached: Condvar,
}

#[derive(Default)]
struct State {
    messages: u64,
    awaited: u64,
    times: Option<Vec<u64>>,
}

impl Counter {
    fn count(&self) {
        let mut state = self.state.lock().unwrap();
        state.messages += 1;
        state.times.iter_mut().for_each(|times| times.push(now_in_nanos()));
        if state.messages == state.awaited {
            self.reached.notify_one();
        }
    }

    /// Waits for the first report and this many more.
    fn wait(&self, reports: u64) {
        let mut state = self.state.lock().unwrap();
        state.awaited = 1 + reports;
        drop(self.reached.wait_while(state, |state| state.messages < state.awaited).unwrap());
    }
}

pub fn main(sandbox: &Path) {
    // As the agent does, so that neither waits for its table of descriptors to grow.
    hostler::raise_descriptor_limit().unwrap();
    let environment = Arc::new(Environment::new(1));
    let paths = (0..).map(|number| sandbox.join(format!("plugins/p{number}")));
    let launched: Vec<_> = paths.take_while(|path| path.exists()).map(launch).collect();
    let streams = launched.into_iter().map(|(path, plugin)| read(&path, plugin, &environment));
    let (_plugins, counters): (Vec<_>, Vec<_>) = streams.unzip();
    counters.iter().for_each(|counter| counter.wait(0));
    obey(|order| match order {
        Order::Await { reports, .. } => {
            counters.iter().for_each(|counter| counter.wait(reports));
            let reports = counters.iter().map(|it| it.state.lock().unwrap().messages).sum();
            line(Counts { reports, ..Counts::default() })
        }
        Order::Watch { seq } => {
            counters[0].state.lock().unwrap().times = Some(Vec::new());
            println!("null");
            counters[0].wait(seq);
            line(counters[0].state.lock().unwrap().times.take())
        }
        _ => panic!("the bare loop has no node and no tasks"),
    });
}

fn launch(path: PathBuf) -> (PathBuf, Child) {
    let mut command = Command::new(&path);
    command.env("NOMAD_PLUGIN_MAGIC_COOKIE", COOKIE).env("TMPDIR", path.parent().unwrap());
    (path, command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap())
}

/// Counts a plugin's fingerprints from now on.
fn read(
    path: &Path,
    mut plugin: Child,
    environment: &Arc<Environment>,
) -> ((Child, Client), Arc<Counter>) {
    let mut handshake = String::new();
    BufReader::new(plugin.stdout.as_mut().unwrap()).read_line(&mut handshake).unwrap();
    let channel = ChannelBuilder::new(environment.clone())
        .default_authority("localhost")
        .raw_cfg_int(c"grpc.minimal_stack".into(), 1)
        .raw_cfg_int(c"grpc.enable_channelz".into(), 0)
        .enable_retry(false)
        .connect(&format!("unix:{}", handshake.split('|').nth(3).unwrap()));

    let settings = std::fs::read_to_string(path.with_added_extension("json")).unwrap();
    let name = if settings.contains(r#""type":"driver""#) {
        "/hashicorp.nomad.plugins.drivers.proto.Driver/Fingerprint"
    } else {
        "/hashicorp.nomad.plugins.device.DevicePlugin/Fingerprint"
    };
    let nothing = || Marshaller::<()> { ser: |(), _| Ok(()), de: |_| Ok(()) };
    let ty = MethodType::ServerStreaming;
    let method = Method { ty, name, req_mar: nothing(), resp_mar: nothing() };
    let client = Client::new(channel);
    let mut stream = client.server_streaming(&method, &(), CallOption::default()).unwrap();
    let counter = Arc::<Counter>::default();
    let shared = counter.clone();
    client.spawn(std::future::poll_fn(move |context| {
        while let Some(message) = ready!(Pin::new(&mut stream).poll_next(context)) {
            message.unwrap();
            shared.count();
        }
        Poll::Ready(())
    }));
    ((plugin, client), counter)
}
