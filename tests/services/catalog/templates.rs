//! Templates that read the local catalog.

use hostler::task::{RestartOptions, StopOptions};

use super::server::Server;
use super::*;
use crate::support::wait_until;

#[test]
fn templates_follow_the_catalog_and_the_health_in_it() {
    let (rig, server) = (rig(), Server::new());
    let host = rig.builder().start().unwrap();
    let text = "{{ range nomadService `db` }}{{ .Address }}:{{ .Port }} {{ .Tags }}{{ end }}|\
        {{ range service `main.db` }}{{ .Status }} {{ .ServiceMeta.role }} {{ .Tags | contains `a` }}{{ end }}|\
        {{ range service `db|critical` }}{{ (index .Checks 0).Output }}{{ end }}|\
        {{ range services }}{{ .Name }}{{ end }} {{ range nomadServices }}{{ .Tags | join `+` }}{{ end }}|\
        {{ len (service `other.db|any`) }}";
    let blocks = template(text, "local/x", "change_mode = \"noop\"");
    let dir = declare(&rig, &host, &service_job("client", &sleeper("work", &blocks))).info().dir;
    let becomes = |text: &str| rendered(&dir, "work/local/x", text);
    becomes("||| |0");

    let more = format!(
        "tags = [\"main\", \"a\"]\n meta {{\n role = \"leader\"\n }}\n {}",
        http_check("up", "/switch", "")
    );
    let db = service_job("db", &sleeper("work", &service_at("db", server.port, &more)));
    let id = declare(&rig, &host, &db).info().job;
    declare(&rig, &host, &db.replacen("update {", "namespace = \"other\"\n update {", 1));
    becomes(&format!("127.0.0.1:{} [a main]|passing leader true||db a+main|0", server.port));
    server.switch(503);
    becomes(&format!("127.0.0.1:{} [a main]||status 503|db a+main|0", server.port));
    host.jobs().stop(&id, StopOptions::default()).unwrap();
    becomes("||| |0");
    assert_eq!(copies(&host, "db", |_| true), []);
    assert!(
        host.services()
            .namespace("other")
            .wait_until("db", DEADLINE, |all| all.len() == 1)
            .is_some()
    );
}

#[test]
fn a_task_that_reads_its_own_service_does_not_restart_without_end() {
    let (rig, server) = (rig(), Server::new());
    let host = rig.builder().start().unwrap();
    let wait = "wait {\n min = \"2s\"\n max = \"1h\"\n }";
    let peers = template("{{ len (nomadService `peer`) }}", "local/peers", wait);
    let blocks = peers + &service_at("peer", server.port, &http_check("up", "/200", ""));
    let alloc = declare(
        &rig,
        &host,
        &service_job(
            "peer",
            &task("work", "raw_exec", "cat local/peers >> local/seen; exec sleep 1000", &blocks),
        ),
    );
    rendered(alloc.info().dir, "work/local/seen", "01");
    alloc.restart(&RestartOptions::default()).unwrap();
    rendered(alloc.info().dir, "work/local/seen", "011");
    wait_until("the restart", || alloc.info().tasks[0].restarts == 2);
}

#[test]
fn a_job_that_needs_consul_is_refused_with_the_fix() {
    let rig = rig();
    let host = rig.builder().start().unwrap();
    let job =
        rig.load(&service_job("web", &sleeper("work", &template("{{ key `a` }}", "local/x", ""))));
    let error = host.jobs().run(&job).unwrap_err().to_string();
    crate::hosting::assert_contains(&error, &["calls key", "add a consul block"]);

    let remote = sleeper("work", &template("{{ service `db@elsewhere` }}", "local/x", ""));
    let alloc = declare(&rig, &host, &service_job("web", &remote));
    let error = alloc.wait_within(DEADLINE).unwrap().tasks.remove(0).error.unwrap();
    crate::hosting::assert_contains(
        &error,
        &["health.service(db@elsewhere|passing)", "add a consul block"],
    );
}
