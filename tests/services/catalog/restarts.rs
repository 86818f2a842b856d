//! `check_restart`.

use hostler::task::Phase;

use super::server::Server;
use super::*;
use crate::support::wait_until;

const POLICY: &str =
    "restart {\n attempts = 1\n delay = \"10ms\"\n interval = \"1h\"\n mode = \"fail\"\n }\n";

fn restarting(path: &str, more: &str) -> String {
    let grace = if more.contains("grace") { "" } else { "grace = \"0s\"" };
    http_check("alive", path, &format!("check_restart {{\n limit = 3\n {grace}\n {more}\n }}"))
}

#[test]
fn an_unhealthy_task_is_restarted_by_its_policy_until_that_is_used_up() {
    let (rig, server) = (rig(), Server::new());
    let host = rig.builder().start().unwrap();
    let service =
        |name, more: &str| service_at(name, server.port, &(restarting("/switch", "") + more));
    let other = sleeper("other", "");
    let jobs = [
        ("task", sleeper("work", &service("task", "")) + &other, 0),
        ("named", service("named", "task = \"work\"") + &sleeper("work", "") + &other, 0),
        ("group", service("group", "") + &sleeper("work", "") + &other, 1),
    ];
    let jobs = jobs.map(|(id, body, others)| {
        (id, declare(&rig, &host, &service_job(id, &format!("{POLICY}{body}"))), others)
    });
    for (id, alloc, _) in &jobs {
        healthy(&host, id);
        alloc.wait_until_running(DEADLINE).unwrap();
    }
    server.switch(500);
    for (id, alloc, others) in jobs {
        let tasks = alloc.wait_within(DEADLINE).unwrap().tasks;
        assert_eq!((tasks[0].restarts, tasks[1].restarts), (1, others), "{id}");
        assert!(tasks.iter().any(|task| task.phase == Phase::Failed), "{tasks:#?}");
        assert_eq!(
            events(&tasks[0], EventKind::RestartSignaled)[0],
            "healthcheck: check \"alive\" unhealthy"
        );
    }
}

#[test]
fn failures_do_not_count_in_the_grace_period_or_before_the_task_runs() {
    let (rig, server) = (rig(), Server::new());
    let host = rig.builder().start().unwrap();
    let gate = rig.path("gate");
    let prestart = format!("until [ -e {} ]; do sleep 0.05; done", gate.display());
    let body = [
        service_at("early", server.port, &restarting("/switch", "")),
        task("prepare", "raw_exec", &prestart, "lifecycle {\n hook = \"prestart\"\n }"),
        sleeper("graceful", &service_at("a", server.port, &restarting("/500", "grace = \"1h\""))),
        sleeper(
            "lenient",
            &service_at("b", server.port, &restarting("/429", "ignore_warnings = true")),
        ),
    ];
    server.switch(500);
    let alloc = declare(&rig, &host, &service_job("web", &format!("{POLICY}{}", body.concat())));
    server.wait_for_more("/switch", 10);
    server.switch(200);
    healthy(&host, "early");
    rig.write("gate", "");
    for path in ["/500", "/429"] {
        server.wait_for_more(path, 10);
    }
    wait_until("the tasks", || {
        alloc.info().tasks[1..].iter().all(|task| task.phase == Phase::Running)
    });
    for task in alloc.info().tasks {
        assert_eq!(events(&task, EventKind::RestartSignaled), [""; 0], "{}", task.name);
    }
}
