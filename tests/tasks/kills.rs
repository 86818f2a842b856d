//! SIGKILL to the agent at any moment, while jobs arrive, change and stop.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};
use std::{fs, thread};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use crate::crashes::{lines, tasks};
use crate::rig::*;
use crate::state;
use crate::support::process::{self, Signal};
use crate::support::{Cap, DEADLINE, cgroup, soak_rounds, wait_until};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wish {
    Run,
    Stop,
    Purge,
}

/// What the operator has last asked for one job.
#[derive(Debug)]
struct Wanted {
    id: String,
    is_batch: bool,
    driver: &'static str,
    /// It is in the task's environment, so a new one replaces the allocations.
    revision: u32,
    count: u32,
    wish: Wish,
    /// Whether an agent has accepted the wish. It is sent until one has, and never after that.
    is_accepted: bool,
    /// Whether the wish was seen to have come true.
    is_verified: bool,
}

impl Wanted {
    fn send(&self, rig: &Rig) -> Child {
        let Self { id, driver, revision, count, .. } = self;
        let note = if *driver == "exec" { "" } else { "| tee -a $SANDBOX/runs" };
        let (kind, rest) = match self.is_batch {
            true => ("batch", "sleep 0.$NOMAD_ALLOC_INDEX"),
            false => ("service", "exec sleep 3600"),
        };
        let script = format!("echo $NOMAD_ALLOC_NAME $REVISION {note}; {rest}");
        let more = format!(
            "kill_timeout = \"100ms\"\n env {{\n REVISION = \"{revision}\"\n SANDBOX = {:?}\n }}",
            rig.root()
        );
        let update = if self.is_batch { "" } else { "update {\n min_healthy_time = \"1ms\"\n }" };
        let group = format!(
            "count = {count}\n {update}\n network {{\n port \"web\" {{}}\n }}\n {}",
            task("work", driver, &script, &more)
        );
        let file = format!("{id}.hcl");
        rig.write(
            &file,
            format!("job {id:?} {{\n type = {kind:?}\n group \"main\" {{\n {group}\n }}\n }}"),
        );
        let args: &[&str] = match self.wish {
            Wish::Run => &["job", "run", "-detach", &file],
            Wish::Stop => &["job", "stop", "-detach", id],
            Wish::Purge => &["job", "stop", "-detach", "-purge", id],
        };
        rig.command(args).spawn().unwrap()
    }

    /// What each copy prints, once, when it starts.
    fn greetings(&self) -> impl Iterator<Item = String> {
        let copies = if self.wish == Wish::Run { self.count } else { 0 };
        (0..copies).map(|index| format!("{}.main[{index}] {}", self.id, self.revision))
    }
}

struct Soak<'a> {
    rig: &'a Rig,
    cap: &'a Cap,
    random: TestRng,
    jobs: Vec<Wanted>,
    arrivals: u32,
    /// Each allocation that has been seen, and its port.
    ports: BTreeMap<String, String>,
}

fn text<'a>(task: &'a Value, field: &str) -> &'a str {
    task[field].as_str().unwrap()
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, found: T, expected: T) -> Result<(), String> {
    match found == expected {
        true => Ok(()),
        false => Err(format!("{what}: {found:#?}, and not {expected:#?}")),
    }
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

impl Soak<'_> {
    fn below(&mut self, limit: u32) -> u32 {
        self.random.next_u32() % limit
    }

    /// A new job arrives, or the operator wants something else of one.
    fn change_a_wish(&mut self) {
        let (place, choice) = (self.below(7) as usize, self.below(6));
        let Some(job) = self.jobs.get_mut(place) else {
            self.arrivals += 1;
            let job = Wanted {
                id: format!("job-{}-x", self.arrivals),
                is_batch: choice < 2,
                driver: ["raw_exec", "raw_exec", "exec"][self.below(3) as usize],
                revision: 0,
                count: 1 + self.below(3),
                wish: Wish::Run,
                is_accepted: false,
                is_verified: false,
            };
            return self.jobs.push(job);
        };
        if !job.is_accepted || job.wish == Wish::Purge || job.is_batch && !job.is_verified {
            return;
        }
        (job.is_accepted, job.is_verified) = (false, false);
        match (job.wish, choice) {
            _ if job.is_batch => job.wish = Wish::Purge,
            (Wish::Run, 0) if job.count < 4 => job.count += 1,
            (_, 0..=2) => {
                (job.wish, job.revision, job.count) = (Wish::Run, job.revision + 1, 1 + choice)
            }
            (Wish::Run, 3 | 4) => job.wish = Wish::Stop,
            _ => job.wish = Wish::Purge,
        }
    }

    /// Sends every wish that no agent has accepted, and calls `meanwhile`.
    fn send_wishes(&mut self, meanwhile: impl FnOnce()) {
        let unsent = self.jobs.iter_mut().filter(|job| !job.is_accepted);
        let clients: Vec<_> = unsent.map(|job| (job.send(self.rig), job)).collect();
        meanwhile();
        for (client, job) in clients {
            let ran = Ran::of(client);
            // An agent may have accepted a purge and died before its answer.
            let is_gone = job.wish == Wish::Purge && ran.stderr.contains("no job has the id");
            job.is_accepted = ran.code == Some(0) || is_gone;
        }
    }

    /// The greeting that each process of a task would print, whether or not the agent knows of it.
    fn processes(&self) -> Vec<String> {
        let greeting = |pid| {
            let variables = fs::read_to_string(format!("/proc/{pid}/environ")).ok()?;
            let get = |name| variables.split('\0').find_map(|it| it.strip_prefix(name));
            let is_ours = Path::new(get("SANDBOX=")?) == self.rig.root();
            is_ours.then_some(format!("{} {}", get("NOMAD_ALLOC_NAME=")?, get("REVISION=")?))
        };
        sorted(process::all().into_iter().filter_map(greeting))
    }

    /// Says how the machine differs from the wishes.
    fn compare(&mut self) -> Result<(), String> {
        let (rig, all) = (self.rig, tasks(self.rig));
        let alloc = |task: &Value| text(task, "AllocID").to_owned();
        let port =
            |task: &Value| text(&task["Ports"], "web").rsplit(':').next().unwrap().to_owned();
        self.ports.extend(all.iter().map(|task| (alloc(task), port(task))));
        let is_at_rest = |task: &&Value| {
            ["running", "complete", "stopped"].contains(&text(task, "State"))
                && task["Restarts"] == 0
        };
        same("a task that is not at rest", all.iter().find(|it| !is_at_rest(it)), None)?;
        let is_purged = |task: &&Value| {
            self.jobs.iter().all(|it| task["JobID"] != it.id || it.wish == Wish::Purge)
        };
        same("a task of a purged job", all.iter().find(is_purged), None)?;

        let in_state = |state| all.iter().filter(move |task| task["State"] == state);
        let output = |task: &Value| {
            let log = Path::new(text(task, "Dir")).with_file_name("alloc/logs/work.stdout.0");
            fs::read_to_string(log).unwrap_or_default().trim_end().to_owned()
        };
        let wanted = |is_batch| {
            sorted(
                self.jobs.iter().filter(|job| job.is_batch == is_batch).flat_map(Wanted::greetings),
            )
        };
        same("the complete tasks", sorted(in_state("complete").map(output)), wanted(true))?;
        same("the running tasks", sorted(in_state("running").map(output)), wanted(false))?;
        same("the tasks' processes", self.processes(), wanted(false))?;
        let runs = sorted(lines(rig, "runs"));
        same("a task that ran twice", runs.windows(2).find(|pair| pair[0] == pair[1]), None)?;

        let running = BTreeSet::from_iter(in_state("running").map(alloc));
        same(
            "the number of ports",
            BTreeSet::from_iter(in_state("running").map(port)).len(),
            running.len(),
        )?;
        same("the number of keepers", rig.processes().len() - 1, running.len())?;
        same(
            "the directories",
            state::names_in(rig.path("data/alloc")),
            sorted(all.iter().map(alloc)),
        )?;
        let mounts = rig.mounts().into_iter().map(|point| point.display().to_string());
        let cgroups = self
            .ports
            .keys()
            .flat_map(|id| cgroup::of_allocation(id))
            .map(|it| it.display().to_string());
        let mut held = mounts.chain(cgroups).chain(self.cap.inner());
        let is_leaked = |path: &String| {
            !path.ends_with("/hostler") && !running.iter().any(|id| path.contains(id))
        };
        same("a mount or cgroup of no running task", held.find(is_leaked), None)
    }

    /// Lets the agent work until every wish has come true.
    fn settle(&mut self, kills: u32) {
        let deadline = Instant::now() + DEADLINE;
        loop {
            self.send_wishes(|| ());
            let unaccepted =
                self.jobs.iter().find(|job| !job.is_accepted).map(|job| job.id.clone());
            match same("a wish that is refused", unaccepted, None).and_then(|()| self.compare()) {
                Ok(()) => break,
                Err(why) => assert!(
                    Instant::now() < deadline,
                    "after {kills} kills, {why}\n{:#?}",
                    self.jobs
                ),
            }
            thread::sleep(Duration::from_millis(50));
        }
        self.jobs.retain(|job| job.wish != Wish::Purge);
        self.jobs.iter_mut().for_each(|job| job.is_verified = true);
    }
}

#[test]
fn kills_lose_double_and_leak_no_task() {
    let kills = soak_rounds(200);
    let (cap, rig) = (&Cap::new("kills", "2G", 2000), &Rig::new());
    let random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
    let mut soak = Soak { rig, cap, random, jobs: Vec::new(), arrivals: 0, ports: BTreeMap::new() };
    let began = Instant::now();
    let mut agent = rig.agent_from(cap.apply(&mut rig.command(&["agent"])));
    // The moments of the kills follow the machine's speed.
    let mut start_takes = began.elapsed();
    for kill in 1..=kills {
        (0..3).for_each(|_| soak.change_a_wish());
        let delay = start_takes.min(Duration::from_millis(500)) * soak.below(3000) / 1000;
        soak.send_wishes(|| {
            thread::sleep(delay);
            agent.end(Signal::KILL);
        });
        let began = Instant::now();
        // Every third agent is killed while it starts, or while it takes up the work of the last.
        agent = match kill % 3 {
            1 => rig.spawn_agent(cap.apply(&mut rig.command(&["agent"]))),
            _ => rig.agent_from(cap.apply(&mut rig.command(&["agent"]))),
        };
        if kill % 3 == 0 {
            start_takes = (start_takes + began.elapsed()) / 2;
            soak.settle(kill);
        }
    }
    wait_until("the agent", || rig.hostler(&["task", "list"]).code == Some(0));
    soak.settle(kills);
    println!("{} jobs had {} allocations", soak.arrivals, soak.ports.len());
    assert!(soak.ports.len() as u32 > kills / 2);

    soak.jobs.iter_mut().for_each(|job| (job.wish, job.is_accepted) = (Wish::Purge, false));
    soak.settle(kills);
    wait_until("every record to go", || {
        ["job", "alloc", "task_state", "damaged"].iter().all(|kind| state::count(rig, kind) == 0)
    });
    let ports = BTreeSet::from_iter(soak.ports.values());
    let block = |port| format!("port \"p{port}\" {{\n static = {port}\n }}\n");
    let network = format!("network {{\n{}}}\n", ports.into_iter().map(block).collect::<String>());
    rig.write("job.hcl", group(&(network + &task("all-ports", "raw_exec", "true", ""))));
    rig.hostler(&["job", "run", "job.hcl"]).ok();
    rig.task_in("all-ports", "complete");
    agent.end(Signal::TERM);
    assert_eq!(cap.inner(), [""; 0]);
}
