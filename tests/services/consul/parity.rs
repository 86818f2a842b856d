//! The same job under real Nomad and under hostler, with the same Consul.

use std::collections::BTreeMap;
use std::fs;

use super::*;
use crate::support::{DEADLINE, Nomad, NomadVersion, Role, poll};

const JOB: &str = include_str!("parity.nomad.hcl");
const KEYS: [(&str, &str); 5] =
    [("name", "shop"), ("empty", ""), ("db/", ""), ("db/host", "h"), ("db/pool/size", "5")];

/// What a runner and Consul hold while the job runs.
struct Seen {
    /// The ids of the allocations, by group.
    allocs: BTreeMap<String, String>,
    services: Vec<Value>,
    checks: Vec<Value>,
    rendered: String,
}

fn only(value: &Value, fields: &str) -> Value {
    fields.split(' ').map(|field| (field, value[field].clone())).collect()
}

/// One line for each fact, with nothing that differs from run to run.
fn lines(seen: &Seen, consul: &Consul<'_>) -> Vec<String> {
    let service = |it: &Value| {
        let tags = it["Tags"].as_array().cloned().unwrap_or_default();
        json!([only(it, "ID ServiceName Namespace Datacenter JobID AllocID Address Port"), tags])
    };
    let check = |it: &Value| {
        let output = it["Output"].as_str().filter(|_| it["Check"] != "closed");
        json!([only(it, "Check Group Task Service Mode Status StatusCode"), output])
    };
    let held = consul.get("/v1/agent/checks");
    let held = held.as_object().unwrap().values().map(|it| {
        let output = it["Output"].as_str().filter(|_| it["Type"] == "ttl");
        json!([only(it, "Name Status ServiceID Type"), output])
    });
    let all = (seen.services.iter().map(service).chain(seen.checks.iter().map(check)))
        .chain(consul.services())
        .chain(held)
        .map(|fact| fact.to_string())
        .chain(seen.rendered.lines().map(String::from));
    let anonymous =
        |line: String| seen.allocs.iter().fold(line, |line, (group, id)| line.replace(id, group));
    let mut all = Vec::from_iter(all.map(anonymous));
    all.sort();
    all
}

/// Each query of the template follows its own changes, so each has a sign of its last answer.
const LAST_ANSWERS: [&str; 9] = [
    "no-port=[] number=[] parity-main=[a b front main-0] work-api=",
    "parity-main 127",
    "\nSERVED 0 []",
    "a:1 b:1",
    "bare=[] consul=[] page=[] site=",
    "critical [",
    "0 passing 2 127",
    "00007__no_none_ SERVED",
    "bare:0 consul:8300 page:SERVED site:",
];

fn is_settled(seen: &Seen, consul: &Consul<'_>, served: &str) -> bool {
    let checks = consul.get("/v1/agent/checks");
    let has = |status: &str| checks.as_object().unwrap().values().any(|it| it["Status"] == status);
    (seen.services.len(), seen.checks.len(), consul.services().len()) == (4, 4, 3)
        && seen.checks.iter().all(|check| check["Status"] != "pending")
        && ["passing", "warning", "critical"].into_iter().all(has)
        && LAST_ANSWERS.iter().all(|part| seen.rendered.contains(&part.replace("SERVED", served)))
}

fn by_group(allocs: &Value) -> BTreeMap<String, String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    allocs
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| (text(&it["TaskGroup"]), text(&it["ID"])))
        .collect()
}

fn values(object: Value) -> Vec<Value> {
    object.as_object().into_iter().flat_map(|all| all.values().cloned()).collect()
}

const NAMES: [&str; 4] = ["parity-main", "no-port", "work-api", "number"];

#[test]
fn the_catalogs_the_checks_and_the_templates_are_nomads() {
    let rig = Rig::new();
    let server = Nomad::builder(NomadVersion::New, Role::Server).spawn();
    let namespace = server.namespace();
    let consul = Consul::start(&rig, namespace, "");
    let (proxy, web) = (Proxy::new(&consul, |_| None), Server::on(namespace.listen(), None));
    for (key, value) in KEYS {
        consul.put(&format!("/v1/kv/app/{key}"), value);
    }
    let job = rig.write("parity.hcl", JOB.replace("SERVED", &web.port.to_string()));
    rig.configure(&format!("{AGENT}\nconsul {{\n address = \"127.0.0.1:{}\"\n }}", proxy.port));
    let probes = "client { options = { \"fingerprint.denylist\" = \"env_aws,env_gce,env_azure,env_digitalocean,vault\" } }";
    server.wait_for("a leader", || server.try_get("/v1/nodes"));
    let client = Nomad::builder(NomadVersion::New, Role::Client).join(&server);
    let client = client.config(rig.path("agent.hcl")).hcl(probes).start();
    server.cli(["job", "run", "-detach", job.to_str().unwrap()]);
    let nomads = client.wait_for("the job to settle", || {
        let allocs = by_group(&server.get("/v1/job/parity/allocations"));
        let file =
            client.data_dir().join(format!("alloc/{}/work/local/out", allocs.get("reader")?));
        let services = NAMES.map(|name| server.get(&format!("/v1/service/{name}"))[0].clone());
        let seen = Seen {
            services: services.into_iter().filter(Value::is_object).collect(),
            checks: values(
                client.try_get(&format!("/v1/client/allocation/{}/checks", allocs.get("main")?))?,
            ),
            rendered: fs::read_to_string(file).ok()?,
            allocs,
        };
        is_settled(&seen, &consul, &web.port.to_string()).then_some(seen)
    });
    let (expected, attributes) = (lines(&nomads, &consul), client.node()["Attributes"].clone());
    client.kill();
    for service in consul.services() {
        consul
            .put(&format!("/v1/agent/service/deregister/{}", service["ID"].as_str().unwrap()), "");
    }

    let _agent = hostler_in(&rig, namespace, &[]);
    cli(&rig, "job run -detach parity.hcl").ok();
    let mut found = Vec::new();
    poll(DEADLINE, || {
        let allocs = by_group(&cli(&rig, "job status -json parity").json()[0]["Allocations"]);
        let file = rig.data_dir().join(format!("alloc/{}/work/local/out", allocs.get("reader")?));
        let services =
            NAMES.map(|name| cli(&rig, &format!("service info -json {name}")).json()[0].clone());
        let seen = Seen {
            services: services.into_iter().filter(Value::is_object).collect(),
            checks: values(
                cli(&rig, &format!("alloc checks -json {}", allocs.get("main")?)).json(),
            ),
            rendered: fs::read_to_string(file).unwrap_or_default(),
            allocs,
        };
        found = lines(&seen, &consul);
        (found == expected).then_some(())
    });
    let lacks = |all: &[String], others: &[String]| {
        Vec::from_iter(all.iter().filter(|it| !others.contains(it)).cloned())
    };
    assert_eq!(lacks(&found, &expected).join("\n"), lacks(&expected, &found).join("\n"));
    // Nomad drops them.
    assert_eq!(consul.wait_for_check("shut", "critical")["Notes"], "nothing listens");

    let own = cli(&rig, "status --json").json()["Attributes"].clone();
    let of_consul = |all: &Value| {
        Vec::from_iter(all.as_object().unwrap().keys().filter(|it| it.contains("consul.")).cloned())
    };
    assert_eq!(of_consul(&own).len(), 7, "{own}");
    for name in of_consul(&own) {
        assert_eq!(own[&name], attributes[&name], "{name}");
    }
    assert!(attributes["consul.grpc"].is_string() && own["consul.grpc"].is_null());
}
