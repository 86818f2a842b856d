//! A database on a CSI volume, and two web servers that find it through a template: deployed,
//! updated, rolled back and frozen. The same job files run under hostler and under Nomad.

mod site;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;
use site::{Nomads, Ours, Site, list, text};

use crate::support::process::{self, Signal};
use crate::support::{DEADLINE, cgroup, peers, poll, wait_until};

/// The web servers' `shutdown_delay`. For that long a server outlives its place in the catalog.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(150);

struct Shop<'a> {
    site: &'a dyn Site,
    /// The id of the database's first allocation.
    row: String,
    /// The release of the web servers that is stable.
    release: u32,
    /// How many allocations they should have had.
    placed: usize,
}

/// What a stream of requests has met.
#[derive(Debug, Default)]
struct Traffic {
    answers: Vec<String>,
    failures: Vec<String>,
    /// How often the catalog had no healthy address.
    outages: u32,
}

fn get_row(site: &dyn Site, port: u16) -> io::Result<String> {
    let (mut socket, mut reply) = (site.network().connect(port)?, String::new());
    socket.set_read_timeout(Some(DEADLINE))?;
    socket.write_all(b"GET /cgi-bin/row HTTP/1.0\r\n\r\n")?;
    socket.read_to_string(&mut reply)?;
    match reply.split_once("\r\n\r\n") {
        Some((head, body)) if head.contains(" 200 ") => Ok(body.trim_end().to_owned()),
        _ => Err(io::Error::other(reply)),
    }
}

/// Asks each healthy address, again and again. Like any client, it keeps an address for a while.
fn send_requests(site: &dyn Site, is_over: &AtomicBool) -> Traffic {
    let (mut traffic, mut known) = (Traffic::default(), BTreeMap::new());
    while !is_over.load(Ordering::SeqCst) {
        let (asked_at, ports) = (Instant::now(), site.healthy_ports());
        traffic.outages += u32::from(ports.as_ref().is_some_and(Vec::is_empty));
        known.extend(ports.into_iter().flatten().map(|port| (port, asked_at)));
        known.retain(|_, listed_at| listed_at.elapsed() < SHUTDOWN_DELAY / 2);
        for (&port, listed_at) in &known {
            let answer = get_row(site, port);
            match answer {
                // A stalled machine has made the test itself too slow for the address to hold.
                _ if listed_at.elapsed() >= SHUTDOWN_DELAY => {}
                Ok(answer) => traffic.answers.push(answer),
                Err(error) => traffic.failures.push(format!("port {port}: {error}")),
            }
        }
        thread::sleep(PAUSE);
    }
    traffic
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

impl<'a> Shop<'a> {
    fn open(site: &'a dyn Site) -> Self {
        let mut shop = Self { site, row: String::new(), release: 1, placed: 2 };
        shop.run("db", &[]);
        shop.expect_deployments("db", &["successful"]);
        shop.row = text(&site.allocations("db")[0], "ID").to_owned();
        shop.run("web", &["release=1"]);
        shop.expect_deployments("web", &["successful"]);
        shop.expect_both_to_serve();
        shop
    }

    fn run(&self, job: &str, variables: &[&str]) {
        let file = peers::repository(&format!("tests/services/shop/{job}.nomad.hcl"));
        let mut args = vec!["job", "run", "-detach"];
        args.extend(variables.iter().flat_map(|variable| ["-var", variable]));
        args.push(file.to_str().unwrap());
        self.site.cli(&args).ok();
    }

    #[track_caller]
    fn until<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        let found = poll(2 * DEADLINE, || {
            self.site.disturb();
            probe().or_else(|| {
                thread::sleep(PAUSE);
                None
            })
        });
        let status = |job| self.site.cli(&["job", "status", job]).stdout;
        found.unwrap_or_else(|| panic!("waited for {what}\n{}{}", status("db"), status("web")))
    }

    /// Waits until the deployment of the job's latest version has ended. `expected` is how the
    /// last few have, oldest first.
    #[track_caller]
    fn expect_deployments(&self, job: &str, expected: &[&str]) {
        let ended = self.until(&format!("the deployment of {job}"), || {
            let mut all = list(self.site.cli(&["job", "deployments", "-json", job]).json());
            all.sort_by_key(|deployment| deployment["JobVersion"].as_u64());
            let last = all.last().filter(|last| last["Status"] != "running")?;
            let version = &self.site.cli(&["job", "inspect", job]).json()["Job"]["Version"];
            (last["JobVersion"] == *version)
                .then(|| all.split_off(all.len().saturating_sub(expected.len())))
        });
        assert_eq!(
            Vec::from_iter(ended.iter().map(|it| text(it, "Status"))),
            expected,
            "{ended:#?}"
        );
    }

    fn answer(&self, release: u32) -> String {
        format!("{release} {}", self.row)
    }

    #[track_caller]
    fn expect_both_to_serve(&self) {
        self.until("both web servers to serve the row", || {
            let answers =
                self.site.healthy_ports()?.into_iter().map(|it| get_row(self.site, it).ok());
            answers.eq([(); 2].map(|()| Some(self.answer(self.release)))).then_some(())
        });
        assert_eq!(self.site.allocations("web").len(), self.placed);
    }

    fn running(&self, job: &str) -> Vec<Value> {
        let mut allocs = self.site.allocations(job);
        allocs.retain(|alloc| alloc["ClientStatus"] == "running");
        allocs
    }

    /// The process id of each start of a web server's task.
    fn starts(&self, alloc: &Value) -> Vec<u32> {
        let file = self.site.alloc_dir(text(alloc, "ID")).join("web/local/starts");
        fs::read_to_string(file).unwrap().lines().map(|pid| pid.parse().unwrap()).collect()
    }

    /// A good release and then a broken one, under a stream of requests. Returns the outages.
    fn update_and_roll_back(&mut self) -> u32 {
        let (site, is_over) = (self.site, AtomicBool::new(false));
        let expected = BTreeSet::from([self.answer(self.release), self.answer(self.release + 1)]);
        let traffic = thread::scope(|scope| {
            let stream = scope.spawn(|| send_requests(site, &is_over));
            let ends_the_stream = SetOnDrop(&is_over);
            self.release += 1;
            self.placed += 2;
            self.run("web", &[&format!("release={}", self.release)]);
            self.expect_deployments("web", &["successful", "successful"]);
            self.expect_both_to_serve();

            // Only one copy gets the broken release, and is then replaced again.
            self.placed += 2;
            self.run("web", &["release=broken", "broken=true"]);
            self.expect_deployments("web", &["successful", "failed", "successful"]);
            self.expect_both_to_serve();
            drop(ends_the_stream);
            stream.join().unwrap()
        });
        println!("{} requests, {} outages", traffic.answers.len(), traffic.outages);
        assert_eq!(traffic.failures, [""; 0]);
        assert!(traffic.answers.len() >= 20, "{traffic:?}");
        assert_eq!(BTreeSet::from_iter(traffic.answers), expected);
        traffic.outages
    }

    fn freeze_a_copy(&self) {
        let alloc = self.running("web").remove(0);
        let before = self.starts(&alloc);
        let frozen = *before.last().unwrap();
        assert!(process::signal(frozen, Signal::STOP));
        self.until("the restart", || (self.starts(&alloc).len() > before.len()).then_some(()));
        assert!(!process::alive(frozen));
        self.expect_both_to_serve();
    }

    /// The new database has the old one's row, at another address.
    fn replace_the_database(&self) {
        self.run("db", &[&format!("revision={}", self.release)]);
        self.expect_deployments("db", &["successful", "successful"]);
        assert_ne!(text(&self.running("db")[0], "ID"), self.row);
        self.expect_both_to_serve();
    }

    fn go_through_everything(&mut self) -> u32 {
        let outages = self.update_and_roll_back();
        self.freeze_a_copy();
        self.replace_the_database();
        outages
    }
}

#[test]
fn the_shop_runs_under_nomad() {
    let site = Nomads::start();
    Shop::open(&site).go_through_everything();
}

#[test]
fn an_update_and_a_rollback_always_leave_a_healthy_address() {
    let site = Ours::start(false);
    assert_eq!(Shop::open(&site).update_and_roll_back(), 0);
}

#[test]
fn fifty_kills_of_the_agent_lose_double_and_leak_nothing() {
    let site = Ours::start(true);
    let (mut shop, mut databases) = (Shop::open(&site), 1);
    while site.kills() < 50 {
        shop.go_through_everything();
        databases += 1;
    }
    println!("{} kills", site.kills());
    assert_eq!(site.allocations("db").len(), databases);
    for alloc in site.allocations("web") {
        let starts = shop.starts(&alloc);
        assert_eq!(alloc["TaskStates"]["web"]["Restarts"], starts.len() - 1, "{alloc:#}");
        let alive = starts.into_iter().filter(|pid| site.network().processes().contains(pid));
        assert_eq!(alive.count(), usize::from(alloc["ClientStatus"] == "running"), "{alloc:#}");
    }
    let row = fs::read_to_string(site.disks.dir("db").join("row")).unwrap();
    assert_eq!(row.trim_end(), shop.row);

    let allocs = [site.allocations("web"), site.allocations("db")].concat();
    site.cli(&["job", "stop", "-purge", "-no-shutdown-delay", "web", "db"]).ok();
    site.disks.assert_released();
    assert_eq!(site.cli(&["service", "list", "-json"]).json(), serde_json::json!([]));
    assert_eq!(fs::read_dir(site.rig.path("data/alloc")).unwrap().count(), 0);
    assert!(site.rig.mounts().is_empty(), "{:?}", site.rig.mounts());
    assert!(allocs.iter().all(|alloc| cgroup::of_allocation(text(alloc, "ID")).is_empty()));
    wait_until("every task and keeper to end", || {
        let is_of_a_task = |pid: &u32| {
            let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
            name.contains("busybox") || name.contains("keeper")
        };
        !site.network().processes().iter().any(is_of_a_task)
    });
    let store = rusqlite::Connection::open(site.rig.path("data/state/state.db")).unwrap();
    let query =
        "SELECT count(*) FROM records WHERE kind IN ('job', 'task_state') OR kind LIKE 'alloc%'";
    assert_eq!(store.query_row(query, [], |row| row.get(0)), Ok(0));
}
