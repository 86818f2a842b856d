//! Deployments, through the library and through the commands.

use std::fs;

use hostler::Host;
use hostler::task::{
    AllocInfo, Deployment, DeploymentPhase, EventKind, JobPhase, JobStatus, Shortage, TaskError,
};

use crate::hosting::{assert_contains, start};
use crate::rig::*;
use crate::support::process::Signal;
use crate::support::{DEADLINE, wait_for};

const QUICK: &str = "min_healthy_time = \"10ms\"";
const MANUAL: &str = "health_check = \"manual\"";
const RUNS: &str = "exec sleep 1000";
/// Lets no failing task become healthy before its exit is seen.
const PATIENT: &str = "min_healthy_time = \"1m\"";

/// The service `test`. Its task runs `script`, and is never restarted.
fn service(count: u32, update: &[&str], script: &str, more: &str) -> String {
    format!(
        "job \"test\" {{\n group \"main\" {{\n count = {count}\n update {{\n{}\n}}\n restart {{\n attempts = 0\n }}\n {more}\n {}\n }}\n }}\n",
        update.join("\n"),
        task("work", "raw_exec", script, "")
    )
}

/// Another script that runs on.
fn release(number: u32) -> String {
    format!("{RUNS}{number}")
}

struct Jobs {
    host: Host,
    rig: Rig,
}

impl Jobs {
    /// With `job` deployed.
    fn with(job: &str) -> Self {
        let rig = Rig::new();
        let jobs = Self { host: start(rig.builder()), rig };
        jobs.ended(&jobs.run(job), DeploymentPhase::Successful);
        jobs
    }

    /// Gives the deployment's id.
    #[track_caller]
    fn run(&self, job: &str) -> String {
        self.host.jobs().run(&self.rig.load(job)).unwrap().deployment_id.unwrap()
    }

    #[track_caller]
    fn ended(&self, id: &str, phase: DeploymentPhase) -> Deployment {
        let deployment = self.host.jobs().wait_for_deployment(id, 2 * DEADLINE).unwrap();
        assert_eq!(deployment.phase, phase, "{deployment:#?}");
        deployment
    }

    #[track_caller]
    fn until(&self, done: impl Fn(&JobStatus) -> bool) -> JobStatus {
        let status = self.host.jobs().wait("test", 2 * DEADLINE, &done).unwrap();
        assert!(done(&status), "{status:#?}");
        status
    }

    /// The unfinished allocations, oldest first, once they run and have those versions.
    #[track_caller]
    fn running(&self, versions: &[u64]) -> Vec<AllocInfo> {
        let unfinished = |job: &JobStatus| {
            Vec::from_iter(job.allocations.iter().filter(|it| it.finished_at.is_none()).cloned())
        };
        unfinished(&self.until(|job| {
            let allocs = unfinished(job);
            allocs.iter().all(AllocInfo::is_running)
                && allocs.iter().filter_map(|it| it.job_version).eq(versions.iter().copied())
        }))
    }

    #[track_caller]
    fn judge(&self, alloc: &AllocInfo, is_healthy: bool) {
        self.host.jobs().allocation(&alloc.id).unwrap().set_health(is_healthy).unwrap();
    }
}

#[test]
fn max_parallel_copies_are_replaced_at_a_time_and_none_while_it_is_paused() {
    let jobs = Jobs::with(&service(4, &[QUICK], RUNS, ""));
    let id = jobs.run(&service(4, &[MANUAL, "max_parallel = 2"], &release(1), ""));
    let first = jobs.running(&[0, 0, 1, 1]);
    jobs.judge(&first[2], true);
    let second = jobs.running(&[0, 1, 1, 1]);
    jobs.host.jobs().pause_deployment(&id).unwrap();
    second[2..].iter().for_each(|alloc| jobs.judge(alloc, true));
    let paused = jobs.until(|job| job.deployment.as_ref().unwrap().groups[0].healthy == 3);
    assert_eq!(paused.deployment.unwrap().groups[0].progress_by, None);
    // A request is answered only after the comparison that follows it.
    jobs.host.jobs().pause_deployment(&id).unwrap();
    jobs.running(&[0, 1, 1, 1]);
    jobs.host.jobs().resume_deployment(&id).unwrap();
    jobs.judge(&jobs.running(&[1; 4])[3], true);
    let group = jobs.ended(&id, DeploymentPhase::Successful).groups.remove(0);
    assert_eq!((group.desired, group.placed, group.healthy, group.unhealthy), (4, 4, 4, 0));
    assert!(jobs.host.jobs().history("test").unwrap().iter().all(|it| it.is_stable));
    assert_contains(jobs.host.jobs().fail_deployment(&id).unwrap_err(), &["has ended"]);
}

#[test]
fn an_update_in_place_is_judged_again_and_a_newer_version_cancels_its_deployment() {
    let jobs = Jobs::with(&service(1, &[QUICK], RUNS, ""));
    let before = jobs.running(&[0]).remove(0);
    assert_eq!(before.is_healthy, Some(true));
    let id = jobs.run(&service(1, &[PATIENT], RUNS, ""));
    let after = jobs.running(&[1]).remove(0);
    assert_eq!(
        (&after.id, after.is_healthy, after.deployment_id),
        (&before.id, None, Some(id.clone()))
    );
    let forced = jobs.rig.load(&service(2, &["max_parallel = 0"], &release(2), ""));
    assert_eq!(jobs.host.jobs().run(&forced).unwrap().deployment_id, None);
    assert_contains(jobs.ended(&id, DeploymentPhase::Cancelled).description, &["newer version"]);
    jobs.running(&[2, 2]);
}

#[test]
fn a_failing_version_is_reverted_at_its_progress_deadline_and_the_other_copy_runs_on() {
    let good = service(2, &[QUICK], RUNS, "");
    let jobs = Jobs::with(&good);
    let survivor = jobs.running(&[0, 0]).remove(1);
    let update = [
        "min_healthy_time = \"2s\"",
        "healthy_deadline = \"2100ms\"",
        "progress_deadline = \"3s\"",
        "auto_revert = true",
    ];
    let failed = jobs.ended(&jobs.run(&service(2, &update, "exit 3", "")), DeploymentPhase::Failed);
    assert_contains(&failed.description, &["progress_deadline of 3s", "reverted to version 0"]);
    assert_eq!((failed.reverted_to, failed.groups[0].placed), (Some(0), 1));
    jobs.ended(&jobs.host.jobs().deployments()[0].id, DeploymentPhase::Successful);
    let after = jobs.running(&[2, 2]).remove(0);
    assert_eq!((after.id, after.tasks[0].restarts), (survivor.id, 0));
    assert!(!jobs.host.jobs().run(&jobs.rig.load(&good)).unwrap().changed);
}

#[test]
fn a_copy_is_rescheduled_within_its_deployment_and_not_once_that_has_failed() {
    let jobs = Jobs::with(&service(2, &[QUICK], RUNS, ""));
    let mut job = jobs.rig.load(&service(2, &[PATIENT], "exit 3", ""));
    let mut policy = job.reschedule_policy(&job.groups[0]);
    (policy.attempts, policy.unlimited) = (1, false);
    (policy.delay, policy.interval) = (std::time::Duration::from_secs(5), 60 * DEADLINE);
    policy.max_delay = policy.delay;
    job.groups[0].reschedule = Some(policy);
    let id = jobs.host.jobs().run(&job).unwrap().deployment_id.unwrap();
    // With no attempt left, it does not wait for its deadline.
    let failed = jobs.ended(&id, DeploymentPhase::Failed);
    assert_contains(&failed.description, &["is unhealthy", "exited with code 3"]);
    assert_eq!((failed.groups[0].placed, failed.groups[0].unhealthy), (2, 2));

    // The copy that it has not reached comes back as it was.
    let old = jobs.running(&[0]).remove(0);
    jobs.host.jobs().allocation(&old.id).unwrap().stop(Default::default()).unwrap();
    assert_eq!(jobs.running(&[0])[0].previous, Some(old.id));

    let id = jobs.run(&service(1, &[PATIENT, "progress_deadline = \"0s\""], "exit 4", ""));
    jobs.ended(&id, DeploymentPhase::Failed);
    let last = jobs.until(|job| job.phase == JobPhase::Dead).allocations.pop().unwrap();
    assert!(last.tasks[0].events.iter().any(|event| event.kind == EventKind::AllocUnhealthy));
}

#[test]
fn canaries_run_beside_the_old_copies_until_they_are_promoted_or_failed() {
    let jobs = Jobs::with(&service(2, &[QUICK], RUNS, ""));
    let canary = |number| service(2, &[MANUAL, "canary = 1"], &release(number), "");
    let plan = jobs.host.jobs().plan(&jobs.rig.load(&canary(1))).unwrap().groups.remove(0);
    assert_eq!((plan.replace, plan.canary), (2, 1));
    let id = jobs.run(&canary(1));
    let allocs = jobs.running(&[0, 0, 1]);
    assert!(allocs[2].is_canary && allocs.iter().all(|alloc| alloc.is_current));
    assert_contains(jobs.host.jobs().promote_deployment(&id, &[]).unwrap_err(), &["0 of its 1"]);
    jobs.judge(&allocs[2], false);
    jobs.ended(&id, DeploymentPhase::Failed);
    jobs.running(&[0, 0]);
    assert_contains(jobs.until(|_| true).failure.unwrap(), &["an operator has said so"]);

    let id = jobs.run(&canary(2));
    let canary = jobs.running(&[0, 0, 2]).remove(2);
    jobs.judge(&canary, true);
    jobs.until(|job| job.deployment.as_ref().is_some_and(Deployment::awaits_operator));
    // An old copy that is replaced meanwhile is no more promoted than the others.
    jobs.host.jobs().allocation(&allocs[0].id).unwrap().stop(Default::default()).unwrap();
    jobs.running(&[0, 2, 0]);
    let unknown = jobs.host.jobs().promote_deployment(&id, &["other".into()]);
    assert_contains(unknown.unwrap_err(), &["\"other\"", "\"main\""]);
    jobs.host.jobs().promote_deployment(&id, &[]).unwrap();
    let allocs = jobs.running(&[2, 2]);
    assert_eq!(allocs[0].id, canary.id);
    jobs.judge(&allocs[1], true);
    jobs.ended(&id, DeploymentPhase::Successful);
    jobs.until(|job| {
        job.is_placed && job.allocations.iter().all(|it| !it.is_current || !it.is_canary)
    });

    let blue_green = service(2, &[QUICK, "canary = 2", "auto_promote = true"], &release(3), "");
    assert_eq!(jobs.ended(&jobs.run(&blue_green), DeploymentPhase::Successful).groups[0].placed, 2);
    jobs.running(&[3, 3]);
}

#[test]
fn a_canary_that_needs_the_old_copys_port_is_refused_but_a_system_jobs_takes_its_place() {
    let port = "network {\n port \"p\" {\n static = 15318\n }\n }";
    let version = |number| service(1, &[QUICK, "canary = 1"], &release(number), port);
    let jobs = Jobs::with(&version(0));
    let refusal = jobs.host.jobs().run(&jobs.rig.load(&version(1))).unwrap_err();
    assert!(matches!(refusal, TaskError::Unplaced { lacks: Shortage::Port, .. }), "{refusal}");
    assert_contains(refusal, &["canary = 0", "15318"]);

    let id = jobs.run(&version(1).replacen("group", "type = \"system\"\n group", 1));
    jobs.until(|job| job.deployment.as_ref().is_some_and(Deployment::awaits_operator));
    let canary = jobs.running(&[1]).remove(0);
    jobs.host.jobs().promote_deployment(&id, &[]).unwrap();
    jobs.ended(&id, DeploymentPhase::Successful);
    assert!(canary.is_canary && jobs.running(&[1])[0].id == canary.id);
}

#[test]
fn job_run_follows_its_deployment_which_outlasts_the_agent() {
    let rig = Rig::new();
    let mut agent = rig.agent();
    let cli = |line: &str| rig.hostler(&Vec::from_iter(line.split(' ')));
    let run = |flags: &str, update: &[&str], script: &str| {
        rig.write("job.hcl", service(2, update, script, ""));
        cli(&format!("job run {flags}job.hcl"))
    };
    let first = run("", &[QUICK], RUNS);
    assert_contains(&first.stderr, &["2 of 2 healthy) successful"]);
    first.ok();
    let hasty = [PATIENT, "progress_deadline = \"0s\"", "auto_revert = true"];
    run("", &hasty, "exit 3").fails(
        1,
        &[
            "Alloc Unhealthy",
            "of version 1 has failed",
            "reverted to version 0",
            "version 2 (main: 2 placed, 2 of 2",
        ],
    );

    let submitted = run("-detach -json ", &[QUICK, "canary = 1"], &release(3)).json();
    let id = &submitted["DeploymentID"].as_str().unwrap()[..8];
    let state = || cli(&format!("deployment status -json {id}")).json();
    wait_for("the canary", || (state()["TaskGroups"]["main"]["HealthyAllocs"] == 1).then_some(()));
    agent.end(Signal::KILL);
    agent = rig.agent();
    assert_contains(cli("job status test").ok(), &["Latest Deployment", id, "manual promotion"]);
    cli("job promote -detach test").ok();
    agent.end(Signal::KILL);
    let _agent = rig.agent();
    assert_contains(cli(&format!("deployment status -monitor {id}")).ok(), &["= successful"]);
    let listed = cli("deployment list -json").json();
    let listed = listed.as_array().unwrap().iter().map(|it| it["Status"].as_str().unwrap());
    assert_eq!(Vec::from_iter(listed), ["successful", "successful", "failed", "successful"]);
    assert_eq!(cli("job history -json test").json()[0]["Stable"], true);
    // Two at first, the bad one and its replacement, the canary, and the other copy.
    assert_eq!(fs::read_dir(rig.path("data/alloc")).unwrap().count(), 6);

    let submitted = run("-detach -json ", &[PATIENT, "auto_revert = true"], &release(4)).json();
    let id = submitted["DeploymentID"].as_str().unwrap();
    assert_eq!(cli(&format!("deployment fail -json {id}")).json()["RevertedJobVersion"], 3);
    assert_eq!(cli("job deployments -latest -json test").json()["Status"], "successful");
    cli(&format!("deployment status -monitor {id}")).fails(1, &["an operator asked for it"]);
    cli(&format!("deployment status -namespace other {id}")).fails(1, &["\"default\""]);
    cli("deployment promote nothing").fails(1, &["no deployment has the id"]);
}
