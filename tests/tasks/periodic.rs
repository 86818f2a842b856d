//! Periodic jobs: their launches, through restarts and kills, and their times beside Nomad's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hostler::control::tasks::job_spec;
use hostler::store::MemoryStore;
use hostler::task::{JobPhase, JobStatus, Periodic, StopOptions};
use serde_json::{Value, json};

use crate::crashes::lines;
use crate::declared::Jobs;
use crate::hosting::{assert_contains, start};
use crate::rig::*;
use crate::state::{self, FailingStore};
use crate::support::process::Signal;
use crate::support::{Nomad, NomadVersion, Role, wait_for, wait_until};

const EACH_SECOND: &str = "cron = \"* * * * * * *\"";

/// Each launch adds its id to the file `ran`, and then runs `script`.
fn periodic(rig: &Rig, settings: &str, script: &str) -> String {
    let script = format!("echo $NOMAD_JOB_ID >> {:?}; {script}", rig.path("ran"));
    let block = format!("periodic {{\n {settings}\n }}\n group ");
    job("raw_exec", &script, "").replacen("group ", &block, 1)
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// An expression that matches that second, and no other.
fn only_at(second: u64) -> String {
    let time = hostler::model::format_time(SystemTime::UNIX_EPOCH + Duration::from_secs(second));
    let parts = Vec::from_iter(time.split(['-', 'T', ':', '.', 'Z']));
    format!("{} {} {} {} {} * {}", parts[5], parts[4], parts[3], parts[2], parts[1], parts[0])
}

/// The times in the ids of the launches that have run.
fn launch_times(rig: &Rig) -> Vec<u64> {
    let time = |id: &String| id.strip_prefix("test/periodic-").unwrap().parse().unwrap();
    lines(rig, "ran").iter().map(time).collect()
}

fn all_are_dead(status: &JobStatus) -> bool {
    status.children.iter().all(|child| child.phase == JobPhase::Dead)
}

#[test]
fn it_is_launched_at_its_times_through_kills_and_never_twice() {
    let rig = Rig::new();
    let mut agent = rig.agent();
    rig.write("job.hcl", periodic(&rig, EACH_SECOND, "echo $NOMAD_JOB_PARENT_ID"));
    assert_contains(rig.hostler(&["job", "plan", "job.hcl"]).ok(), &["Next Periodic Launch = 2"]);
    assert_contains(rig.hostler(&["job", "run", "job.hcl"]).ok(), &["Next Periodic Launch = 2"]);
    for _ in 0..4 {
        let before = lines(&rig, "ran").len();
        wait_until("a launch", || lines(&rig, "ran").len() > before);
        agent.end(Signal::KILL);
        agent = rig.agent();
    }
    let status = rig.hostler(&["job", "status", "test"]).ok();
    assert_contains(status, &["batch/periodic", "= running", "LAUNCHED JOB", "test/periodic-"]);
    rig.hostler(&["job", "stop", "test"]).ok();
    let children = wait_for("each launch to end", || {
        let job = rig.hostler(&["job", "status", "-json", "test"]).json()[0].take();
        let children = job["Children"].as_array().unwrap().clone();
        (job["Summary"]["Children"]["Dead"] == children.len()).then_some(children)
    });
    let mut ran = lines(&rig, "ran");
    ran.sort();
    assert_eq!(Vec::from_iter(children.iter().rev().map(|it| it["ID"].as_str().unwrap())), ran);
    assert_eq!(rig.hostler(&["alloc", "logs", "-job", &ran[0]]).ok(), "test\n");

    rig.hostler(&["job", "stop", "-purge", "test"]).ok();
    assert_eq!(["job", "alloc", "task_state"].map(|kind| state::count(&rig, kind)), [0; 3]);
}

#[test]
fn a_launch_is_made_once_whichever_write_is_the_hosts_last() {
    for writes in 0..3 {
        let (rig, inner) = (Rig::new(), Arc::new(MemoryStore::default()));
        let store = FailingStore::over(inner.clone());
        let host = start(rig.durable().store(store.clone()));
        let time = now() + 3;
        let job = rig.load(&periodic(&rig, &format!("cron = {:?}", only_at(time)), ""));
        store.allow(1 + writes);
        host.jobs().run(&job).unwrap();
        wait_until("a refused write", || store.has_refused());
        host.detach();
        // A launch that this host made again would have another id.
        wait_until("a later second", || now() > time + 1);
        let jobs = Jobs { host: start(rig.durable().store(inner)), rig };
        let status = jobs.until("launched", |it| it.next_launch.is_none() && all_are_dead(it));
        assert_eq!((status.children.len(), lines(&jobs.rig, "ran").len()), (1, 1), "{writes}");
    }
}

#[test]
fn the_times_that_pass_while_no_host_runs_make_one_launch() {
    let rig = Rig::new();
    let (host, first) = (start(rig.durable()), now() + 4);
    let crons = format!("crons = {:?}", [0, 1, 2].map(|later| only_at(first + later)));
    host.jobs().run(&rig.load(&periodic(&rig, &crons, ""))).unwrap();
    drop(host);
    assert!(now() < first, "the machine is too slow for this test");
    wait_until("those times", || now() > first + 2);
    let jobs = Jobs { host: start(rig.durable()), rig };
    jobs.until("launched", |it| it.next_launch.is_none() && all_are_dead(it));
    assert!(matches!(launch_times(&jobs.rig)[..], [time] if time > first + 2));
}

#[test]
fn prohibit_overlap_holds_through_a_restart_and_gives_way_to_force() {
    let rig = Rig::new();
    let script = format!("until [ -e {:?} ]; do sleep 0.05; done", rig.path("go"));
    let job = periodic(&rig, &format!("{EACH_SECOND}\n prohibit_overlap = true"), &script);
    let host = start(rig.durable());
    host.jobs().run(&rig.load(&job)).unwrap();
    wait_until("a launch", || lines(&rig, "ran").len() == 1);
    drop(host);
    let stopped_at = now();
    wait_until("a missed time", || now() > stopped_at + 1);
    let jobs = Jobs { host: start(rig.durable()), rig };
    let later = Some(SystemTime::now() + Duration::from_secs(3));
    assert_eq!(jobs.until("past two more times", |it| it.next_launch > later).children.len(), 1);

    let forced = [(); 2].map(|()| jobs.host.jobs().force_periodic("test").unwrap());
    assert!(forced.iter().all(|it| it.is_new) && forced[0].id != forced[1].id);
    wait_until("the forced launches", || lines(&jobs.rig, "ran").len() == 3);
    jobs.rig.write("go", "");
    wait_until("the schedule to go on", || lines(&jobs.rig, "ran").len() > 3);
    jobs.stop();
    jobs.until("without a running child", all_are_dead);
}

#[test]
fn a_job_that_is_disabled_or_stopped_is_not_launched_and_makes_up_for_nothing() {
    let jobs = Jobs::new(Rig::new());
    let api = jobs.host.jobs();
    jobs.run(&periodic(&jobs.rig, &format!("{EACH_SECOND}\n enabled = false"), ""));
    assert_contains(api.force_periodic("test").unwrap_err(), &["disabled"]);
    let began = now();
    wait_until("a time to pass", || now() > began + 1);
    let status = api.status("test").unwrap();
    assert_eq!((status.phase, status.next_launch), (JobPhase::Running, None));

    jobs.run(&periodic(&jobs.rig, &format!("cron = {:?}", only_at(began + 1)), ""));
    jobs.stop();
    assert_contains(api.force_periodic("test").unwrap_err(), &["stopped"]);
    let status = api.status("test").unwrap();
    assert!(status.children.is_empty() && status.allocations.is_empty());

    let plain = jobs.rig.load(&job("raw_exec", "true", ""));
    assert_contains(api.run(&plain).unwrap_err(), &["cannot lose a periodic block"]);
    assert_contains(api.plan(&plain).unwrap().refusal.unwrap(), &["purge it first"]);
    let mut options = StopOptions::default();
    options.purge = true;
    api.stop("test", options).unwrap();
    wait_until("the purge", || api.status("test").is_err());
    api.run(&plain).unwrap();
    assert_contains(api.force_periodic("test").unwrap_err(), &["no periodic block"]);
}

#[test]
fn the_commands_force_a_launch_and_name_the_line_of_a_bad_schedule() {
    let rig = Rig::new();
    for (settings, says) in [
        ("enabled = true\n cron = \"61 * * * *\"", "\"61\" is no minute"),
        ("enabled = true\n crons = [\"@daily\", \"0 0 * * * 1\"]", "the last is the year"),
        ("enabled = true\n cron = \"0 22-2 * * *\"", "runs backwards"),
        ("cron = \"@daily\"\n time_zone = \"Mars/Base\"", "no time zone \"Mars/Base\""),
    ] {
        rig.write("job.hcl", periodic(&rig, settings, ""));
        rig.hostler(&["job", "validate", "job.hcl"]).fails(1, &["job.hcl:5:", says]);
    }
    let job = periodic(&rig, "cron = \"0 0 1 1 * 2099\"\n time_zone = \"Asia/Kolkata\"", "");
    rig.run(&job).fails(1, &["periodic block", "job run"]);
    let _agent = rig.agent();
    assert_contains(rig.hostler(&["job", "run", "job.hcl"]).ok(), &["2098-12-31T18:30:00Z"]);
    // The second time, the start of its id fits its child too.
    for _ in 0..2 {
        let said = rig.hostler(&["job", "periodic", "force", "te"]).ok();
        assert_contains(said, &["Launched Job ID = test/periodic-"]);
    }
    wait_until("both launches", || BTreeSet::from_iter(launch_times(&rig)).len() == 2);
}

/// None has a fixed time that daylight saving skips, which Nomad does not launch.
const EXPRESSIONS: &str = "
    @yearly|@annually|@monthly|@weekly|@daily|@hourly|@reboot|@midnight|@every 1h|* * * *|* * * * *
    */15 * * * * *|*/20 * * * * * *|5/15 * * * *|3-59/15 4,14 * * *|0 0 ? * ?|07 03 01 02 *|1,,2 * * * *
    0 0 L * *|0 0 LW * *|0 0 1,L,15W * *|0 0 31 * *|0 0 29 2 *|0 0 30 2 *|0 0 */10 * *|0 0 13 * 5
    0 0 1W 9 * 2040|0 0 1W 4 * 2040|0 0 15W 9 * 2040|0 0 30W 9 * 2040|0 0 LW 3 * 2040|0 0 31W 4 *
    0 0 * * 5L|0 0 * * friL|0 0 * * 5#3|0 0 * * MON#5|0 0 * * 7#1|0 0 * * 5#6|0 0 * * L|0 0 W * *
    0 0 * * 7|0 0 * * Sunday|0 0 * * mon-fri|0 0 * * */2|0 0 * * 8|0 0 * * */7|0 0 13 * *,5
    0 0 * 1 0-7 2040|0 0 * 1 fri-sat,sun 2040|0 0 2 1 */1 2040|0 0 */1 1 3 2040
    0 0 1 JAN,july *|0 0 1 mar-nov/4 *|0 0 1 */5 *|0 0 1 0 *|0 0 1 13 *|0 0 1 janu *|0 0 0 * *
    0 0 1 1 * 2040-2050/3|0 0 1 1 * */7|0 0 1 1 * 2000|0 0 1 1 * 2100|0 0 0 1 1 ?|*/60 * * * *
    */0 * * * *|60 * * * *|0 24 * * *|0 */24 * * *|0 */23 * * *|-1 * * * *|+1 * * * *|?/2 * * * *
    30 2 12 3 * 2040|0 3 11 3 * 2040|30 1 4 11 * 2040|0 2 4 11 * 2040|15 2 8 10 * 2040";

#[test]
fn launch_times_are_nomads() {
    let nomad = Nomad::builder(NomadVersion::New, Role::Server).start();
    let rig = Rig::new();
    let (host, mut job) = (start(rig.builder()), rig.load(&periodic(&rig, EACH_SECOND, "")));
    let mut cases = Vec::new();
    for cron in EXPRESSIONS.split(['|', '\n']).map(str::trim).filter(|it| !it.is_empty()) {
        let zones = ["UTC", "America/New_York", "Australia/Lord_Howe"];
        cases.extend(zones.map(|zone| (vec![cron], zone)));
    }
    cases.extend(
        ["", "Local", "Asia/Kathmandu", "Nowhere", "../UTC"].map(|it| (vec!["@daily"], it)),
    );
    cases.push((vec!["0 0 1 1 * 2000", "0 0 1 1 * 2050", "0 0 1 1 * 2040"], "UTC"));
    let mut differences = Vec::new();
    for (crons, zone) in cases {
        let mut schedule = Periodic::new(crons);
        schedule.time_zone = zone.into();
        job.periodic = Some(schedule);
        let ours = || host.jobs().plan(&job).ok().map(|plan| plan.next_launch);
        let (before, body) = (ours(), json!({ "Job": job_spec(&job) }).to_string());
        let (code, answer) = nomad.http("POST", "/v1/job/test/plan", &body).unwrap();
        let theirs = (code == 200).then(|| {
            let plan: Value = serde_json::from_str(&answer).unwrap();
            let time = plan["NextPeriodicLaunch"].as_str().filter(|it| !it.starts_with("0001"));
            time.map(parse_time)
        });
        if theirs != before && theirs != ours() {
            differences.push(format!("{:?}: {before:?}, and Nomad {theirs:?}", job.periodic));
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

/// Reads a time of RFC 3339 with no fraction.
fn parse_time(text: &str) -> SystemTime {
    let clock = humantime::parse_rfc3339(&format!("{}Z", &text[..19])).unwrap();
    let Some((hours, minutes)) = text[20..].split_once(':') else { return clock };
    let offset = Duration::from_hours(hours.parse().unwrap())
        + Duration::from_mins(minutes.parse().unwrap());
    if text[19..].starts_with('-') { clock + offset } else { clock - offset }
}
