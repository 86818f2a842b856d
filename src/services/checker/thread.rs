//! The checker's thread: its timers, its connections, and the threads of what blocks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};
use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};

use super::exchange::{Exchange, Reactor};
use super::probe::{Observation, Probe, Schedule};
use crate::model::format_duration;
use crate::plugin::{Cancel, Canceller};
use crate::sys::shortage::is_shortage;
use crate::sys::thread::Thread;

/// The key of the eventfd. Each other key is a check's id.
const WAKE: u64 = u64::MAX;
/// How many timers are served between two looks at the sockets.
const TIMERS_PER_TURN: usize = 64;
/// How many scripts and lookups run at once. The others wait, and their timeouts have yet to begin.
const MAX_THREADS: usize = 128;
/// No wait is longer, so that the time at which one ends can always be computed.
const LONGEST_WAIT: Duration = Duration::from_hours(24 * 365);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

pub(super) enum Command {
    Add(u64, Box<Schedule>),
    Remove(u64),
    Resolved(u64, io::Result<Vec<SocketAddr>>),
    ScriptEnded(u64, Option<Observation>),
    Exit,
}

#[derive(Clone)]
pub(super) struct Mailbox {
    commands: Sender<Command>,
    wake: Arc<OwnedFd>,
}

impl Mailbox {
    pub(super) fn send(&self, command: Command) {
        if self.commands.send(command).is_ok() {
            let _ = rustix::io::write(&self.wake, &1u64.to_ne_bytes());
        }
    }
}

enum Run {
    /// It waits for a script or a lookup.
    Blocking {
        _canceller: Option<Canceller>,
    },
    Network(Box<Exchange>),
}

struct Entry {
    schedule: Box<Schedule>,
    /// When its run times out, or with none when the next begins.
    timer: Instant,
    run: Option<Run>,
    /// A thread that outlasts its run is waited for by the next, so a check never has two.
    has_thread: bool,
}

struct State {
    mailbox: Mailbox,
    reactor: Reactor,
    entries: BTreeMap<u64, Entry>,
    timers: BTreeSet<(Instant, u64)>,
    threads: usize,
    /// The checks that wait for a thread. They have no timer.
    queued: VecDeque<u64>,
}

pub(super) fn spawn() -> io::Result<Mailbox> {
    let (commands, receiver) = unbounded();
    let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (mailbox, reactor) = (Mailbox { commands, wake }, Reactor::new()?);
    let key = epoll::EventData::new_u64(WAKE);
    epoll::add(&reactor.epoll, &mailbox.wake, key, epoll::EventFlags::IN)?;
    let (entries, timers, threads, queued) = Default::default();
    let state = State { mailbox: mailbox.clone(), reactor, entries, timers, threads, queued };
    Thread::spawn("hostler-checks", move || state.run(&receiver))?;
    Ok(mailbox)
}

impl State {
    fn run(mut self, commands: &Receiver<Command>) {
        let mut events = Vec::with_capacity(256);
        loop {
            let next = self.timers.first().map(|(time, _)| *time);
            let left = next.map(|time| time.saturating_duration_since(Instant::now()));
            // A longer wait would need a call that Linux 5.10 lacks.
            let left = left.and_then(|it| Timespec::try_from(it.min(Duration::from_hours(1))).ok());
            events.clear();
            let _ = epoll::wait(&self.reactor.epoll, spare_capacity(&mut events), left.as_ref());
            for key in events.iter().map(|event: &epoll::Event| event.data.u64()) {
                match key {
                    WAKE => _ = rustix::io::read(&self.mailbox.wake, &mut [0; 8]),
                    id => self.advance(id),
                }
            }
            for command in commands.try_iter() {
                match command {
                    Command::Exit => return,
                    other => self.handle(other),
                }
            }
            while self.threads < MAX_THREADS
                && let Some(id) = self.queued.pop_front()
            {
                self.begin(id);
            }
            for _ in 0..TIMERS_PER_TURN {
                match self.timers.first() {
                    Some(&(time, id)) if time <= Instant::now() => self.on_timer(id),
                    _ => break,
                }
            }
        }
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Add(id, schedule) => {
                let timer = Instant::now();
                self.entries.insert(id, Entry { schedule, timer, run: None, has_thread: false });
                self.timers.insert((timer, id));
            }
            Command::Remove(id) => {
                if let Some(entry) = self.entries.remove(&id) {
                    self.timers.remove(&(entry.timer, id));
                }
            }
            Command::Resolved(id, found) if self.note_thread_end(id) => match found {
                Ok(addresses) => self.connect(id, addresses),
                Err(cause) => self.fail(id, "its address cannot be resolved", &cause),
            },
            Command::ScriptEnded(id, observation) if self.note_thread_end(id) => {
                self.finish(id, observation);
            }
            Command::Resolved(..) | Command::ScriptEnded(..) | Command::Exit => {}
        }
    }

    /// Returns whether a run waits for what the thread has found.
    fn note_thread_end(&mut self, id: u64) -> bool {
        self.threads -= 1;
        self.entries.get_mut(&id).is_some_and(|entry| {
            entry.has_thread = false;
            matches!(entry.run, Some(Run::Blocking { .. }))
        })
    }

    fn set_timer(&mut self, id: u64, after: impl FnOnce(&Schedule) -> Duration) {
        if let Some(entry) = self.entries.get_mut(&id) {
            self.timers.remove(&(entry.timer, id));
            entry.timer = Instant::now() + after(&entry.schedule).min(LONGEST_WAIT);
            self.timers.insert((entry.timer, id));
        }
    }

    fn on_timer(&mut self, id: u64) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let partial = match &mut entry.run {
            None => return self.begin(id),
            Some(Run::Network(exchange)) => exchange.result_so_far(),
            Some(Run::Blocking { .. }) => None,
        };
        let timeout = format_duration(entry.schedule.timeout);
        let timed_out = || Observation::failure(format!("it has timed out after {timeout}"));
        self.finish(id, Some(partial.unwrap_or_else(timed_out)));
    }

    fn begin(&mut self, id: u64) {
        self.set_timer(id, |schedule| schedule.timeout);
        let Some(entry) = self.entries.get_mut(&id) else { return };
        if entry.has_thread {
            entry.run = Some(Run::Blocking { _canceller: None });
            return;
        }
        let (canceller, cancel) = Cancel::new();
        let work: Box<dyn FnOnce() -> Command + Send> = match &entry.schedule.probe {
            Probe::Script(script) => {
                let script = script.clone();
                Box::new(move || Command::ScriptEnded(id, script(&cancel)))
            }
            Probe::Network(target) => {
                let (host, port) = (target.host().to_owned(), target.endpoint.port);
                if let Ok(ip) = host.parse::<IpAddr>() {
                    return self.connect(id, vec![SocketAddr::new(ip, port)]);
                }
                let look_up = move || (host, port).to_socket_addrs().map(Vec::from_iter);
                Box::new(move || Command::Resolved(id, look_up()))
            }
        };
        if self.threads >= MAX_THREADS {
            self.timers.remove(&(entry.timer, id));
            return self.queued.push_back(id);
        }
        let mailbox = self.mailbox.clone();
        entry.has_thread = Thread::spawn("hostler-check", move || mailbox.send(work())).is_ok();
        self.threads += usize::from(entry.has_thread);
        match entry.has_thread {
            true => entry.run = Some(Run::Blocking { _canceller: Some(canceller) }),
            false => self.finish(id, None),
        }
    }

    fn connect(&mut self, id: u64, addresses: Vec<SocketAddr>) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let Probe::Network(target) = &entry.schedule.probe else { return };
        match Exchange::begin(&mut self.reactor, id, target.clone(), addresses) {
            Ok(exchange) => entry.run = Some(Run::Network(Box::new(exchange))),
            Err(cause) => self.fail_exchange(id, &cause),
        }
    }

    fn advance(&mut self, id: u64) {
        let Some(Entry { run: Some(Run::Network(exchange)), .. }) = self.entries.get_mut(&id)
        else {
            return;
        };
        match exchange.advance(&mut self.reactor) {
            Ok(None) => {}
            Ok(observation) => self.finish(id, observation),
            Err(cause) => self.fail_exchange(id, &cause),
        }
    }

    fn fail_exchange(&mut self, id: u64, cause: &io::Error) {
        if let Some(Probe::Network(target)) = self.entries.get(&id).map(|it| &it.schedule.probe) {
            self.fail(id, &target.endpoint.to_string(), cause);
        }
    }

    /// The host's own lack of descriptors or memory says nothing of the service.
    fn fail(&mut self, id: u64, what: &str, cause: &io::Error) {
        let failure = Observation::failure(format!("{what}: {cause}"));
        self.finish(id, (!is_shortage(cause)).then_some(failure));
    }

    fn finish(&mut self, id: u64, observation: Option<Observation>) {
        self.set_timer(id, |schedule| schedule.interval.max(SHORTEST_INTERVAL));
        if let Some(entry) = self.entries.get_mut(&id) {
            entry.run = None;
            if let Some(observation) = observation {
                (entry.schedule.report)(observation);
            }
        }
    }
}
