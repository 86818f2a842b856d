//! When services are registered and withdrawn, and what they hold.

use hostler::task::{Phase, RestartOptions, StopOptions};

use super::server::Server;
use super::*;
use crate::support::process::Signal;
use crate::support::wait_until;

#[test]
fn services_are_filled_in_and_follow_an_update_in_place() {
    let (rig, server) = (rig(), Server::new());
    let host = rig.builder().start().unwrap();
    let job = |tag: &str, extra: &str| {
        let of_group = format!(
            "meta {{\n tier = \"front\"\n }}\n service {{\n port = \"dynamic\"\n tags = [{tag:?}, \"${{NOMAD_META_tier}}\", \"${{NOMAD_PORT_dynamic}}\"]\n meta {{\n dc = \"${{node.datacenter}}\"\n }}\n }}\n"
        );
        let own = format!(
            "tags = [{tag:?}, \"${{COLOUR}}\"]\n {}",
            http_check("up", "/hang", "initial_status = \"passing\"")
        );
        let blocks = template("COLOUR=blue", "local/env", "env = true")
            + &service_at("${TASK}-api", server.port, &own);
        service_job("web", &(of_group + &sleeper("work", &(blocks + extra))))
    };
    let alloc = declare(&rig, &host, &job("v1", ""));
    let (of_group, of_task) = (healthy(&host, "web-main"), healthy(&host, "work-api"));
    let info = alloc.info();
    assert_eq!(of_group.id, format!("_nomad-task-{}-group-main-web-main-dynamic", info.id));
    assert_eq!(
        (&*of_group.address, i32::from(of_group.port)),
        ("127.0.0.1", info.ports.iter().find(|port| port.label == "dynamic").unwrap().value)
    );
    assert_eq!(of_group.tags, ["v1", "front", &of_group.port.to_string()]);
    assert_eq!(of_group.meta["dc"], "dc1");
    assert_eq!(of_task.tags, ["v1", "blue"]);
    wait_until("the check's first run", || !server.requests("/hang").is_empty());

    declare(&rig, &host, &job("v2", &service_at("added", server.port, "")));
    copies(&host, "web-main", |all| all[0].tags[0] == "v2");
    let updated = copies(&host, "work-api", |all| all[0].tags[0] == "v2");
    assert_eq!(updated[0].checks, of_task.checks, "the check goes on as it was");
    assert_eq!(healthy(&host, "added").alloc_id, info.id);

    declare(&rig, &host, &job("v3", ""));
    copies(&host, "added", <[_]>::is_empty);
    assert_eq!((alloc.info().tasks[0].restarts, server.requests("/hang").len()), (0, 1));
}

#[test]
fn a_canary_has_its_own_tags_until_it_is_promoted() {
    let rig = rig();
    let _agent = rig.agent();
    let job = |version: u32| {
        let service = service_at(
            "web",
            1,
            "tags = [\"live\"]\n canary_tags = [\"canary\"]\n canary_meta {\n new = \"1\"\n }",
        );
        let task = sleeper("work", &format!("env {{\n V = {version}\n }}\n {service}"));
        service_job("web", &task)
            .replace("max_parallel = 0", "canary = 1\n min_healthy_time = \"10ms\"")
    };
    let tags_become = |expected: &[&str]| {
        wait_for(&format!("the tags {expected:?}"), || {
            let mut all = cli(&rig, "service info -json web").json().as_array()?.clone();
            all.sort_by_key(|copy| copy["Tags"].to_string());
            all.iter().map(|copy| &copy["Tags"][0]).eq(expected).then_some(all)
        })
    };
    rig.write("job.hcl", job(1));
    cli(&rig, "job run job.hcl").ok();
    submit(&rig, "web", &job(2));
    let canary = tags_become(&["canary", "live"]).remove(0);
    assert_eq!(canary["Meta"]["new"], "1");
    wait_until("the promotion", || cli(&rig, "job promote -detach web").code == Some(0));
    wait_until("the old copy to go", || tags_become(&["live"])[0]["AllocID"] == canary["AllocID"]);
}

#[test]
fn a_service_is_withdrawn_and_the_delay_passes_before_the_signal() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    let is_delayed = |alloc: &HostedAlloc| {
        wait_until("the delay", || {
            !events(&alloc.info().tasks[0], EventKind::WaitingForShutdownDelay).is_empty()
        });
    };
    let mut hurry = StopOptions::default();
    hurry.no_shutdown_delay = true;
    for cause in ["stop", "restart", "template", "group-stop", "group-restart"] {
        let path = format!("nomad/jobs/{cause}");
        host.variables().put(&path, [("a", "1")], None).unwrap();
        let delayed = format!("shutdown_delay = \"1h\"\n {}", service_at(cause, 1, ""));
        let value = template(&format!("{{{{ (nomadVar {path:?}).a }}}}"), "local/a", "");
        let is_groups = cause.starts_with("group");
        let body = if is_groups {
            delayed + &sleeper("work", "")
        } else {
            sleeper("work", &(delayed + &value))
        };
        let alloc = declare(&rig, &host, &service_job(cause, &body));
        healthy(&host, cause);
        alloc.wait_until_running(DEADLINE).unwrap();
        match cause {
            "template" => drop(host.variables().put(&path, [("a", "2")], None).unwrap()),
            "restart" | "group-restart" => alloc.restart(&RestartOptions::default()).unwrap(),
            _ => host.jobs().stop(&alloc.info().job, StopOptions::default()).unwrap(),
        }
        copies(&host, cause, <[_]>::is_empty);
        if !is_groups {
            is_delayed(&alloc);
        }
        assert!(events(&alloc.info().tasks[0], EventKind::Terminated).is_empty(), "{cause}");
        host.jobs().stop(&alloc.info().job, hurry).unwrap();
        alloc.stop(hurry).unwrap();
        alloc.wait_within(DEADLINE).unwrap();
    }
    assert_eq!(host.services().list(), []);
}

#[test]
fn services_come_back_after_a_restart_and_go_at_a_later_stop() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    let body = service_at("of-group", 1, "") + &sleeper("work", &service_at("of-task", 1, ""));
    let alloc = declare(&rig, &host, &service_job("web", &body));
    for (round, all_tasks) in [(1, false), (2, true)] {
        healthy(&host, "of-task");
        let mut options = RestartOptions::default();
        options.all_tasks = all_tasks;
        alloc.restart(&options).unwrap();
        wait_until("the restart", || {
            events(&alloc.info().tasks[0], EventKind::Started).len() > round
        });
        healthy(&host, "of-group");
    }
    healthy(&host, "of-task");
    host.jobs().stop(&alloc.info().job, StopOptions::default()).unwrap();
    alloc.wait_within(DEADLINE).unwrap();
    assert_eq!(host.services().list(), []);
}

#[test]
fn a_service_with_no_address_fails_its_task_and_says_why() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    let service = |mode: &str| {
        format!("service {{\n name = \"web\"\n port = \"80\"\n address_mode = {mode:?}\n }}\n")
    };
    let no_restart = "restart {\n attempts = 0\n }\n";
    for (id, body, why) in [
        ("task", sleeper("work", &service("driver")), "needs a driver that reports a network"),
        ("group", service("alloc") + &sleeper("work", ""), "needs a bridge or a CNI network"),
    ] {
        let alloc = declare(&rig, &host, &service_job(id, &format!("{no_restart}{body}")));
        let task = alloc.wait_within(DEADLINE).unwrap().tasks.remove(0);
        assert_eq!(task.phase, Phase::Failed);
        crate::hosting::assert_contains(task.error.unwrap(), &["service \"web\"", why]);
    }
    assert_eq!(host.services().list(), []);
}

#[test]
fn a_new_agent_has_the_catalog_before_any_template_reads_it() {
    let (rig, server) = (rig(), Server::new());
    let mut agent = rig.agent();
    let services = |name| service_at(name, server.port, &http_check("up", "/switch", ""));
    submit(
        &rig,
        "db",
        &service_job("db", &(services("of-group") + &sleeper("db", &services("of-task")))),
    );
    let text = "{{ len (service `of-group`) }} {{ len (service `of-task`) }} {{ len (nomadService `of-task`) }}";
    let client = submit(
        &rig,
        "client",
        &service_job("client", &sleeper("client", &template(text, "local/x", ""))),
    );
    let dir = client["Dir"].as_str().unwrap();
    rendered(dir, "client/local/x", "1 1 1");
    server.wait_for_more("/switch", 2);
    let restarts = || rig.task_in("client", "running")["Restarts"].clone();
    let before = restarts();
    for _ in 0..3 {
        agent.end(Signal::KILL);
        agent = rig.agent();
        assert_eq!(cli(&rig, "service list").ok().lines().count(), 3);
        server.wait_for_more("/switch", 2);
    }
    server.wait_for_more("/switch", 2);
    assert_eq!(restarts(), before);

    // A stop that the agent did not live to finish leaves nothing for the next to register.
    cli(&rig, "job stop -detach db").ok();
    agent.end(Signal::KILL);
    let _agent = rig.agent();
    rendered(dir, "client/local/x", "0 0 0");
}
