//! What each kind of check makes of each answer, and what many checks cost.

use hostler::task::CheckStatus;

use super::server::{Server, certificates, loopback};
use super::*;
use crate::support::{process, wait_until};

#[test]
fn each_kind_of_check_judges_each_answer() {
    let rig = rig();
    let tls = certificates(&rig);
    let (plain, secure) = (Server::new(), Server::on(loopback(), Some(tls.clone())));
    let (_server, grpc) = grpc::health_server();
    let grpc_tls = grpc::with_tls(tls, grpc);
    let _agent = rig.agent_from(rig.command(&["agent"]).env("SSL_CERT_FILE", rig.path("ca.pem")));

    let https =
        |more: &str| format!("protocol = \"https\"\n port = \"at{}\"\n {more}", secure.port);
    let rpc =
        |port: u16, more: &str| check("NAME", "grpc", &format!("port = \"at{port}\"\n {more}"));
    let http = |path: &str, more: &str| http_check("NAME", path, more);
    let script = |text: &str, more: &str| script_check("NAME", text, more);
    let (soon, wrong_name) = ("timeout = \"1s\"", "tls_server_name = \"other.test\"");
    let post = "method = \"POST\"\n body = \"ping\"\n header {\n Host = [\"web.test\"]\n X-Task = [\"${NOMAD_TASK_NAME}\", \"b\"]\n }";
    let rows = [
        (http("/200?a=b c", post), "success", "nomad: http ok"),
        (http("201", ""), "success", "status 201"),
        (http("/429", ""), "warning", "status 429"),
        (http("/400", ""), "failure", "status 400"),
        (http("/503", "method = \"HEAD\""), "failure", ""),
        (http("/to/to/200", ""), "success", "nomad: http ok"),
        (http("/to/500", ""), "failure", "status 500"),
        (http("/loop", ""), "failure", "more than 10 times"),
        (http("/away", ""), "success", "another host"),
        (http("/hang", soon), "failure", "timed out after 1s"),
        (http("/junk", ""), "failure", "not HTTP"),
        (http("/endless", ""), "failure", "xxx"),
        (
            http("/200", "header {\n X = [\"a\\r\\nInjected: 1\"]\n }"),
            "failure",
            "control character",
        ),
        (http("/200", &https("")), "success", "nomad: http ok"),
        (http("/200", &https("tls_server_name = \"web.test\"")), "success", "nomad: http ok"),
        (http("/200", &https(wrong_name)), "failure", "certificate"),
        (
            http("/500", &https(&format!("{wrong_name}\n tls_skip_verify = true"))),
            "failure",
            "status 500",
        ),
        (check("NAME", "tcp", ""), "success", "nomad: tcp ok"),
        (
            check("NAME", "tcp", "port = \"dynamic\"\n address_mode = \"host\""),
            "failure",
            "refused",
        ),
        (rpc(grpc, ""), "success", "nomad: grpc ok"),
        (rpc(grpc, "grpc_service = \"down\""), "failure", "NOT_SERVING"),
        (rpc(grpc, "grpc_service = \"other\""), "failure", "does not know"),
        (
            rpc(grpc_tls.port, "grpc_use_tls = true\n grpc_service = \"up\""),
            "success",
            "nomad: grpc ok",
        ),
        (
            rpc(grpc_tls.port, &format!("grpc_use_tls = true\n {wrong_name}")),
            "failure",
            "certificate",
        ),
        (rpc(plain.port, ""), "failure", "not HTTP/2"),
        (script("echo in ${NOMAD_TASK_NAME}", ""), "success", "in work"),
        (script("echo low >&2; exit 1", ""), "warning", "low"),
        (script("printf '\\033[2J'; exit 2", ""), "failure", "\x1b[2J"),
        (script("sleep 1000", soon), "failure", ""),
    ];
    let numbered = rows
        .iter()
        .enumerate()
        .map(|(at, row)| row.0.replacen("\"NAME\"", &format!("\"{at}\""), 1));
    let by_name = service_at("named", plain.port, &check("named", "tcp", ""))
        .replace("127.0.0.1", "localhost");
    let services = service_at("web", plain.port, &String::from_iter(numbered)) + &by_name;
    let body = sleeper("work", &services);
    let id = submit(&rig, "web", &service_job("web", &body))["ID"].as_str().unwrap().to_owned();

    let results = wait_for("every check to run", || {
        let all = cli(&rig, &format!("alloc checks -json {id}")).json();
        let all = Vec::from_iter(all.as_object()?.values().cloned());
        (all.len() == rows.len() + 1 && all.iter().all(|it| it["Status"] != "pending"))
            .then_some(all)
    });
    let result = |name: &str| results.iter().find(|it| it["Check"] == name).unwrap();
    for (at, (block, status, output)) in rows.iter().enumerate() {
        let (result, found) =
            (result(&at.to_string()), result(&at.to_string())["Output"].as_str().unwrap());
        assert!(
            result["Status"] == *status && found.contains(output) && found.len() <= 3072,
            "{block}{result}"
        );
    }
    assert_eq!(result("named")["Status"], "success");
    let request = &plain.requests("/200?a=b%20c")[0];
    crate::hosting::assert_contains(
        request,
        &["POST ", "Host: web.test\r\n", "X-Task: work\r\nX-Task: b\r\n", "\r\n\r\nping"],
    );

    let shown = cli(&rig, &format!("alloc checks {id}")).ok();
    assert!(shown.contains("StatusCode = 429") && !shown.contains('\x1b'), "{shown}");
    crate::hosting::assert_contains(
        cli(&rig, "job status web").ok(),
        &["CHECK", "healthiness  failure"],
    );
    crate::hosting::assert_contains(
        cli(&rig, "service info web").ok(),
        &[&format!("127.0.0.1:{}", plain.port), "critical"],
    );
    assert_eq!(cli(&rig, "service list").ok().lines().count(), 3);
    assert_eq!(cli(&rig, "service list -namespace other").ok(), "No service registrations found\n");
}

#[test]
fn a_status_changes_only_after_its_threshold() {
    let (rig, server) = (rig(), Server::new());
    let host = rig.builder().start().unwrap();
    let slow = "failures_before_warning = 2\n failures_before_critical = 1000000\n success_before_passing = 1000000";
    let checks = http_check("prompt", "/switch", "") + &http_check("slow", "/switch?slow", slow);
    declare(
        &rig,
        &host,
        &service_job("web", &sleeper("work", &service_at("web", server.port, &checks))),
    );
    let statuses_become = |expected: [CheckStatus; 2]| {
        copies(&host, "web", |all| {
            all.iter().flat_map(|it| &it.checks).map(|it| it.status).eq(expected)
        });
    };
    statuses_become([CheckStatus::Passing; 2]);
    server.switch(500);
    statuses_become([CheckStatus::Critical, CheckStatus::Warning]);
    server.switch(200);
    server.wait_for_more("/switch?slow", 3);
    statuses_become([CheckStatus::Passing, CheckStatus::Warning]);
}

#[test]
fn a_deployment_waits_for_the_checks_that_count() {
    let (rig, server) = (rig(), Server::new());
    let _agent = rig.agent();
    let job = |checks: &str| {
        let update = "max_parallel = 1\n min_healthy_time = \"10ms\"\n healthy_deadline = \"DEADLINE\"\n progress_deadline = \"0s\"";
        service_job("web", &sleeper("work", &service_at("web", server.port, checks)))
            .replace("max_parallel = 0", update)
    };
    let lenient = http_check("a", "/500", "on_update = \"ignore\"")
        + &http_check("b", "/429", "on_update = \"ignore_warnings\"");
    rig.write("job.hcl", job(&lenient).replace("DEADLINE", "50s"));
    cli(&rig, "job run job.hcl").ok();
    rig.write("job.hcl", job(&http_check("strict", "/429", "")).replace("DEADLINE", "2s"));
    let failed = cli(&rig, "job run job.hcl");
    assert!(failed.code != Some(0) && failed.stderr.contains("check \"strict\" is "), "{failed:?}");
}

#[test]
fn a_thousand_checks_that_hang_need_one_thread_and_delay_no_other() {
    let (rig, server) = (rig(), Server::new());
    let agent = rig.agent();
    let count =
        |name: &str| process::threads(agent.pid()).iter().filter(|it| it.starts_with(name)).count();
    assert_eq!(count("hostler-check"), 0);
    // It accepts nothing, so each check waits in its connect or for its answer.
    let frozen = loopback();
    let hanging =
        String::from_iter((0..1000).map(|at| http_check(&at.to_string(), "/", "timeout = \"1h\"")));
    let services = service_at("frozen", frozen.local_addr().unwrap().port(), &hanging)
        + &service_at(
            "web",
            server.port,
            &(http_check("web", "/200", "") + &script_check("script", "sleep 1000", "")),
        );
    submit(&rig, "web", &service_job("web", &sleeper("work", &services)));
    wait_until("each check to have a socket", || process::fds(agent.pid()).len() > 1000);
    server.wait_for_more("/200", 2);
    assert_eq!((count("hostler-checks"), count("hostler-check")), (1, 2));
    cli(&rig, "job stop web").ok();
    wait_until("the threads to end", || {
        count("hostler-check") == 0 && process::fds(agent.pid()).len() < 200
    });
}

#[test]
fn scripts_beyond_the_limit_wait_for_a_thread() {
    const LIMIT: usize = 128;
    let rig = rig();
    let agent = rig.agent();
    let gate = std::fs::File::create(rig.path("gate")).unwrap();
    gate.lock().unwrap();
    let script = format!("echo >> local/runs; exec flock -s {:?} true", rig.path("gate"));
    let slow = |at: usize| script_check(&at.to_string(), &script, "timeout = \"1h\"");
    let checks = String::from_iter((0..LIMIT + 10).map(slow))
        + &script_check("last", "true", "timeout = \"5s\"");
    let service = service_at("web", 1, &checks.replace("interval = \"1s\"", "interval = \"1h\""));
    let alloc = submit(&rig, "web", &service_job("web", &sleeper("work", &service)));
    let runs = std::path::Path::new(alloc["Dir"].as_str().unwrap()).join("work/local/runs");
    wait_until("the first scripts", || std::fs::read(&runs).is_ok_and(|it| it.len() >= LIMIT));
    let threads = process::threads(agent.pid());
    assert_eq!(threads.iter().filter(|name| *name == "hostler-check").count(), LIMIT);

    gate.unlock().unwrap();
    let line = format!("alloc checks -json {}", alloc["ID"].as_str().unwrap());
    wait_until("every check to pass", || {
        cli(&rig, &line).ok().matches("\"success\"").count() == LIMIT + 11
    });
    cli(&rig, "job stop web").ok();
}
