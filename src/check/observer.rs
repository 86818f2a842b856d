//! Observes every call between the run and its plugin, for the trace and for fields that the model
//! drops.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::Value;

use crate::model::{printable, shorten};
use crate::plugin::{ErrorKind, Plugin};
use crate::sys::thread::lock;
use crate::wire::tap::{CallEvent, Protocol};

const MAX_MISMATCHES: usize = 20;
const MAX_TRACE_LINE: usize = 64 << 10;

pub(super) type Trace = Arc<dyn Fn(&str) + Send + Sync>;

pub(super) struct Observer {
    protocol: Protocol,
    trace: Option<Trace>,
    start: Instant,
    /// By path, each method's last reply or error.
    answers: Mutex<HashMap<&'static str, Result<Vec<u8>, ErrorKind>>>,
    mismatches: Mutex<BTreeSet<String>>,
}

impl Observer {
    pub(super) fn new(trace: Option<Trace>) -> Self {
        let (answers, mismatches) = Default::default();
        Self { protocol: Protocol::load(), trace, start: Instant::now(), answers, mismatches }
    }

    pub(super) fn call(&self, path: &'static str, step: CallEvent<'_>) {
        let method = path.rsplit('.').next().unwrap_or(path);
        // The messages of this stream are traced as output.
        if method.starts_with("GRPCStdio") {
            return;
        }
        match step {
            CallEvent::Reply(bytes) => drop(lock(&self.answers).insert(path, Ok(bytes.into()))),
            CallEvent::Error(error) => drop(lock(&self.answers).insert(path, Err(error.kind()))),
            CallEvent::Request(_) | CallEvent::End => {}
        }
        self.trace_line(|| match step {
            CallEvent::Request(bytes) => {
                format!("> {method} {}", self.protocol.read(path, false, bytes))
            }
            CallEvent::Reply(bytes) => {
                format!("< {method} {}", self.protocol.read(path, true, bytes))
            }
            CallEvent::Error(error) => format!("< {method} error ({:?}): {error}", error.kind()),
            CallEvent::End => format!("< {method} end"),
        });
    }

    pub(super) fn output(&self, line: &str) {
        let mut mismatches = lock(&self.mismatches);
        if let Some((_, mismatch)) = line.split_once(Plugin::MISMATCH)
            && mismatches.len() < MAX_MISMATCHES
        {
            mismatches.insert(shorten(mismatch, 400).into_owned());
        }
        self.trace_line(|| format!("| {line}"));
    }

    /// Adds a line to the trace, if there is one.
    pub(super) fn trace_line(&self, line: impl FnOnce() -> String) {
        if let Some(trace) = &self.trace {
            let time = self.start.elapsed().as_secs_f64();
            trace(&format!("{time:7.3} {}", printable(&shorten(&line(), MAX_TRACE_LINE))));
        }
    }

    pub(super) fn mismatches(&self) -> Vec<String> {
        lock(&self.mismatches).iter().cloned().collect()
    }

    fn answer(&self, method: &str) -> Option<(&'static str, Result<Vec<u8>, ErrorKind>)> {
        let answers = lock(&self.answers);
        let found = answers.iter().find(|(path, _)| path.rsplit('/').next() == Some(method));
        found.map(|(path, answer)| (*path, answer.clone()))
    }

    /// Whether the last answer to `method` was a reply without the field at `pointer`, such as
    /// `/handle/config`.
    pub(super) fn lacks(&self, method: &str, pointer: &str) -> bool {
        let reply = self.reply(method);
        reply.is_object() && reply.pointer(pointer).is_none()
    }

    /// The last answer to `method`, if that was a reply.
    pub(super) fn reply(&self, method: &str) -> Value {
        match self.answer(method) {
            Some((path, Ok(bytes))) => self.protocol.read(path, true, &bytes),
            _ => Value::Null,
        }
    }

    #[cfg(feature = "csi")]
    pub(super) fn is_unimplemented(&self, method: &str) -> bool {
        matches!(self.answer(method), Some((_, Err(ErrorKind::NotSupported))))
    }
}
