//! The yamux protocol as a state machine: bytes go in, bytes come out, and nothing here waits.
//!
//! This side is the client, so its streams have odd ids.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};

use crate::plugin::{Cancel, Canceller};

/// What each side may send on a stream before the other has read any of it.
const WINDOW: u32 = 256 << 10;
/// Streams that the peer has opened, at one time. Each has a thread. One more is reset.
const MAX_ACCEPTED: usize = 256;
/// Streams that are closed here and not yet by the peer. One more resets the oldest.
const MAX_CLOSING: usize = 1024;
const MAX_DATA_FRAME: usize = 32 << 10;
/// Writers wait while this much is unsent, so that a heartbeat is never far back in the queue.
const SEND_BUFFER: usize = 64 << 10;
/// Only answers to a peer that does not read them can make this much.
const MAX_UNSENT: usize = 1 << 20;

const HEADER: usize = 12;

const DATA: u8 = 0;
const WINDOW_UPDATE: u8 = 1;
const PING: u8 = 2;
const GO_AWAY: u8 = 3;

const SYN: u16 = 1;
const ACK: u16 = 2;
const FIN: u16 = 4;
const RST: u16 = 8;

/// What the user of a stream waits on.
pub(super) struct Signals {
    pub(super) id: u32,
    pub(super) readable: Receiver<()>,
    pub(super) writable: Receiver<()>,
    /// Cancelled when the peer has closed the stream, or the session has ended.
    pub(super) ended: Cancel,
}

/// The stream has ended, and all that it brought has been read.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ended;

struct StreamState {
    received: VecDeque<u8>,
    /// What the peer may still send.
    receive_window: u32,
    send_window: u32,
    readable: Sender<()>,
    writable: Sender<()>,
    /// Dropped when the stream ends.
    open: Option<Canceller>,
}

#[derive(Clone, Copy)]
struct Header {
    kind: u8,
    flags: u16,
    id: u32,
    length: u32,
}

/// One session. After an error from `receive` it must be closed.
#[derive(Default)]
pub(super) struct Mux {
    streams: BTreeMap<u32, StreamState>,
    /// The receive window of each stream that only this side has closed. Its data is dropped.
    /// A reset would make the peer drop the last bytes that it was sent.
    closing: BTreeMap<u32, u32>,
    opened_count: u32,
    accepted_count: usize,
    /// The start of a header.
    partial: Vec<u8>,
    /// The data frame that is being received. Its `length` is what is left of it.
    frame: Option<Header>,
    unsent: Vec<u8>,
    /// Streams whose writers wait for room in `unsent`.
    blocked: Vec<u32>,
    /// Streams that the peer has opened, and that nobody serves yet.
    pub(super) accepted: Vec<Signals>,
    /// Since when the peer owes an answer, to a ping or to a new stream.
    pub(super) asked: Option<Instant>,
    /// Whether a ping has ever been answered.
    pub(super) has_answered: bool,
    /// Why no stream can be opened any more.
    pub(super) closed: Option<String>,
}

impl Mux {
    pub(super) fn open(&mut self) -> Result<Signals, Ended> {
        if self.opened_count == u32::MAX / 2 {
            self.close_own_streams("the connection has used all its stream ids");
        }
        if self.closed.is_some() {
            return Err(Ended);
        }
        let id = 2 * self.opened_count + 1;
        self.opened_count += 1;
        self.asked.get_or_insert_with(Instant::now);
        self.send(WINDOW_UPDATE, SYN, id, 0);
        Ok(self.add_stream(id))
    }

    pub(super) fn ping(&mut self) {
        self.asked.get_or_insert_with(Instant::now);
        self.send(PING, SYN, 0, 0);
    }

    /// Takes all that the stream has received, which may be nothing yet.
    pub(super) fn read(&mut self, id: u32) -> Result<VecDeque<u8>, Ended> {
        let stream = self.streams.get_mut(&id).ok_or(Ended)?;
        let bytes = std::mem::take(&mut stream.received);
        if stream.open.is_none() {
            return if bytes.is_empty() { Err(Ended) } else { Ok(bytes) };
        }
        let credit = WINDOW - stream.receive_window;
        if credit >= WINDOW / 2 {
            stream.receive_window = WINDOW;
            self.send(WINDOW_UPDATE, 0, id, credit);
        }
        Ok(bytes)
    }

    /// Queues as much of `bytes` as there is room for, which may be nothing yet.
    pub(super) fn write(&mut self, id: u32, bytes: &[u8]) -> Result<usize, Ended> {
        let stream = self.streams.get_mut(&id).filter(|it| it.open.is_some()).ok_or(Ended)?;
        if self.unsent.len() >= SEND_BUFFER {
            if !self.blocked.contains(&id) {
                self.blocked.push(id);
            }
            return Ok(0);
        }
        let count = bytes.len().min(MAX_DATA_FRAME).min(stream.send_window as usize);
        if count > 0 {
            stream.send_window -= count as u32;
            self.send(DATA, 0, id, count as u32);
            self.unsent.extend(&bytes[..count]);
        }
        Ok(count)
    }

    /// Closes this side of a stream, and forgets it.
    pub(super) fn close_stream(&mut self, id: u32) {
        let Some(stream) = self.streams.remove(&id) else { return };
        self.accepted_count -= usize::from(is_peers(id));
        self.send(WINDOW_UPDATE, FIN, id, 0);
        if stream.open.is_some() {
            // A peer that is blocked in a write would never see the close.
            if stream.receive_window < WINDOW / 2 {
                self.send(WINDOW_UPDATE, 0, id, WINDOW - stream.receive_window);
                self.closing.insert(id, WINDOW);
            } else {
                self.closing.insert(id, stream.receive_window);
            }
        }
        if self.closing.len() > MAX_CLOSING
            && let Some((oldest, _)) = self.closing.pop_first()
        {
            self.send(WINDOW_UPDATE, RST, oldest, 0);
        }
    }

    /// Ends the streams that this side has opened, and opens no more. The peer's go on.
    pub(super) fn close_own_streams(&mut self, why: &str) {
        self.closed.get_or_insert_with(|| why.to_owned());
        for (_, stream) in self.streams.iter_mut().filter(|(id, _)| !is_peers(**id)) {
            stream.open = None;
        }
    }

    pub(super) fn close(&mut self, why: &str) {
        self.closed.get_or_insert_with(|| why.to_owned());
        for stream in self.streams.values_mut() {
            stream.open = None;
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.streams.is_empty() && self.unsent.is_empty()
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Takes the bytes that are to be sent next.
    pub(super) fn take_unsent(&mut self) -> Vec<u8> {
        for id in self.blocked.drain(..) {
            if let Some(stream) = self.streams.get(&id) {
                let _ = stream.writable.try_send(());
            }
        }
        std::mem::take(&mut self.unsent)
    }

    /// Takes in bytes from the peer, cut anywhere.
    pub(super) fn receive(&mut self, mut bytes: &[u8]) -> Result<(), String> {
        self.asked = None;
        while !bytes.is_empty() {
            let wanted = self.frame.map_or(HEADER - self.partial.len(), |it| it.length as usize);
            let (part, rest) = bytes.split_at(wanted.min(bytes.len()));
            bytes = rest;
            if let Some(frame) = self.frame.take() {
                self.receive_data(frame, part);
                continue;
            }
            self.partial.extend(part);
            if let Ok(header) = <[u8; HEADER]>::try_from(&self.partial[..]) {
                self.partial.clear();
                self.receive_header(parse(header)?)?;
            }
            if self.unsent.len() > MAX_UNSENT {
                return Err("the server does not read the answers that it asks for".into());
            }
        }
        Ok(())
    }

    fn receive_header(&mut self, header: Header) -> Result<(), String> {
        let Header { kind, flags, id, length } = header;
        if matches!(kind, DATA | WINDOW_UPDATE) && flags & SYN != 0 {
            self.accept(id)?;
        }
        match kind {
            PING if flags & SYN != 0 => self.send(PING, ACK, 0, length),
            PING => self.has_answered = true,
            GO_AWAY => return Err("the server has closed the connection".into()),
            WINDOW_UPDATE => {
                if let Some(stream) = self.streams.get_mut(&id) {
                    stream.send_window = stream.send_window.saturating_add(length);
                    let _ = stream.writable.try_send(());
                }
                self.end_frame(header);
            }
            DATA => {
                let window = self.streams.get(&id).map(|stream| stream.receive_window);
                let window = window.or(self.closing.get(&id).copied()).unwrap_or(WINDOW);
                if length > window {
                    return Err(format!("the server sends {length} bytes where {window} may come"));
                }
                self.receive_data(header, &[]);
            }
            _ => return Err(format!("the server sends a frame of the unknown type {kind}")),
        }
        Ok(())
    }

    /// `part` is within the window, which has only grown since the header was checked. A stream
    /// that has been opened since then has a whole window.
    fn receive_data(&mut self, mut frame: Header, part: &[u8]) {
        let count = part.len() as u32;
        if let Some(stream) = self.streams.get_mut(&frame.id) {
            stream.receive_window -= count;
            if stream.open.is_some() && count > 0 {
                stream.received.extend(part);
                let _ = stream.readable.try_send(());
            }
        } else if let Some(window) = self.closing.get_mut(&frame.id) {
            *window -= count;
            if *window < WINDOW / 2 {
                let credit = WINDOW - std::mem::replace(window, WINDOW);
                self.send(WINDOW_UPDATE, 0, frame.id, credit);
            }
        }
        frame.length -= count;
        if frame.length == 0 { self.end_frame(frame) } else { self.frame = Some(frame) }
    }

    /// A frame's flags count after its data. Nomad never half-closes, so `FIN` ends both directions.
    fn end_frame(&mut self, frame: Header) {
        if frame.flags & (FIN | RST) != 0 {
            self.closing.remove(&frame.id);
            if let Some(stream) = self.streams.get_mut(&frame.id) {
                stream.open = None;
            }
        }
    }

    fn accept(&mut self, id: u32) -> Result<(), String> {
        let is_known = self.streams.contains_key(&id) || self.closing.contains_key(&id);
        if id == 0 || !is_peers(id) || is_known {
            return Err(format!("the server opens the stream {id}, which is not its to open"));
        }
        if self.accepted_count == MAX_ACCEPTED {
            self.send(WINDOW_UPDATE, RST, id, 0);
            return Ok(());
        }
        self.accepted_count += 1;
        self.send(WINDOW_UPDATE, ACK, id, 0);
        let signals = self.add_stream(id);
        self.accepted.push(signals);
        Ok(())
    }

    fn add_stream(&mut self, id: u32) -> Signals {
        let (readable, on_readable) = bounded(1);
        let (writable, on_writable) = bounded(1);
        let (open, ended) = Cancel::new();
        let stream = StreamState {
            received: VecDeque::new(),
            receive_window: WINDOW,
            send_window: WINDOW,
            readable,
            writable,
            open: Some(open),
        };
        self.streams.insert(id, stream);
        Signals { id, readable: on_readable, writable: on_writable, ended }
    }

    fn send(&mut self, kind: u8, flags: u16, id: u32, length: u32) {
        self.unsent.extend([0, kind]);
        self.unsent.extend(flags.to_be_bytes());
        self.unsent.extend(id.to_be_bytes());
        self.unsent.extend(length.to_be_bytes());
    }
}

fn is_peers(id: u32) -> bool {
    id.is_multiple_of(2)
}

fn parse(header: [u8; HEADER]) -> Result<Header, String> {
    let word = |at: usize| u32::from_be_bytes([0, 1, 2, 3].map(|byte| header[at + byte]));
    if header[0] != 0 {
        return Err("the peer does not speak Nomad's RPC: check its port, and tls.rpc".into());
    }
    Ok(Header { kind: header[1], flags: word(0) as u16, id: word(4), length: word(8) })
}
