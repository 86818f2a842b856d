//! Services and templates on a real Consul.

mod parity;

use serde_json::{Value, json};

use crate::catalog::server::{Server, certificates};
use crate::catalog::*;
use crate::hosting::assert_contains;
use crate::rig::{Agent, HOSTLER, Rig};
use crate::support::consul::{ACLS, Consul, Proxy, ROOT};
use crate::support::process::{self, Signal};
use crate::support::{Namespace, wait_for, wait_until};

fn rig_with(block: &str) -> Rig {
    let rig = Rig::new();
    rig.configure(&format!("{AGENT}\nconsul {{\n {block}\n }}"));
    rig
}

/// Starts `hostler agent` in the namespace, with those variables.
fn hostler_in(rig: &Rig, namespace: &Namespace, variables: &[(&str, &str)]) -> Agent {
    let mut command = namespace.command(HOSTLER);
    command.args(rig.command(&["agent"]).get_args()).current_dir(rig.root());
    command.envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
    rig.agent_from(command.env("TMPDIR", rig.path("tmp")).envs(variables.iter().copied()))
}

/// Waits until the job's task `work` has an event that holds `text`.
#[track_caller]
fn event(rig: &Rig, job: &str, text: &str) -> String {
    wait_for(&format!("the event {text:?}"), || {
        let alloc = newest(rig, job)?;
        let events = alloc["TaskStates"]["work"]["Events"].as_array()?;
        events
            .iter()
            .filter_map(|it| it["DisplayMessage"].as_str())
            .find(|it| it.contains(text))
            .map(Into::into)
    })
}

fn work(rig: &Rig, job: &str) -> Value {
    newest(rig, job).unwrap()["TaskStates"]["work"].clone()
}

#[test]
fn consuls_verdicts_decide_deployments_and_restarts() {
    let (rig, namespace) = (rig_with(""), Namespace::new());
    let consul = Consul::start(&rig, &namespace, "");
    let server = Server::on(namespace.listen(), None);
    let _agent = hostler_in(&rig, &namespace, &[]);
    let restart = "check_restart {\n limit = 1\n grace = \"GRACE\"\n }";
    let checks = http_check("page", "/switch", restart)
        + &script_check("script", "echo fine; exit $(cat local/code)", "");
    let job = |grace: &str| {
        let blocks = service_at("web", server.port, &checks.replace("GRACE", grace))
            + &template("0", "local/code", "");
        let constraint =
            "constraint {\n attribute = \"${attr.consul.datacenter}\"\n value = \"dc1\"\n }\n";
        service_job("web", &format!("{constraint}{}", sleeper("work", &blocks)))
            .replace("max_parallel = 0", "min_healthy_time = \"10ms\"")
    };
    let local = service_at("local", 1, "provider = \"nomad\"") + &sleeper("work", "");
    submit(&rig, "local", &service_job("local", &local));
    rig.write("job.hcl", job("1h"));
    cli(&rig, "job run job.hcl").ok();
    let states = consul.get("/v1/agent/checks");
    assert!(
        states.as_object().unwrap().values().map(|it| &it["Status"]).eq(["passing"; 2]),
        "{states}"
    );
    assert_eq!(consul.wait_for_check("script", "passing")["Output"], "fine\n");
    consul.wait_for_services(&["web"]);
    assert_eq!(
        cli(&rig, "service list -json").json()[0]["Services"],
        json!([{ "ServiceName": "local", "Tags": [] }])
    );

    let alloc = newest(&rig, "web").unwrap();
    std::fs::write(format!("{}/work/local/code", alloc["Dir"].as_str().unwrap()), "1").unwrap();
    consul.wait_for_check("script", "warning");
    wait_until("the verdict", || cli(&rig, "job status web").ok().contains("warning"));

    // The update in place keeps the check, and its status, in Consul.
    submit(&rig, "web", &job("0s"));
    server.wait_for_more("/switch", 2);
    assert_eq!(work(&rig, "web")["Restarts"], 0);
    server.switch(500);
    event(&rig, "web", "healthcheck: check \"page\" unhealthy");
    cli(&rig, "job stop web").ok();
    assert_eq!((consul.services(), consul.get("/v1/agent/checks")), (vec![], json!({})));
}

#[test]
fn tasks_outlast_an_outage_and_only_this_hosts_services_are_removed() {
    let (rig, namespace) = (rig_with("timeout = \"3s\""), Namespace::new());
    let mut consul = Consul::start(&rig, &namespace, "");
    let server = Server::on(namespace.listen(), None);
    let agent = hostler_in(&rig, &namespace, &[]);
    consul.put("/v1/kv/colour", "blue");
    let restart = "initial_status = \"passing\"\n check_restart {\n limit = 1\n grace = \"0s\"\n }";
    let job = |id: &str| {
        let blocks = service_at(id, server.port, &http_check(id, "/200", restart))
            + &template("{{ key `colour` }}", "local/x", "");
        service_job(id, &sleeper("work", &blocks))
    };
    let dirs = ["kept", "stopped"]
        .map(|id| submit(&rig, id, &job(id))["Dir"].as_str().unwrap().to_owned());
    consul.wait_for_services(&["kept", "stopped"]);

    consul.kill();
    assert_contains(event(&rig, "kept", "cannot be reached"), &["Consul at http://127.0.0.1:8500"]);
    submit(&rig, "late", &job("late"));
    event(&rig, "late", "it tries again, since Consul at");
    submit(&rig, "plain", &service_job("plain", &sleeper("work", &service_at("plain", 1, ""))));
    event(&rig, "plain", "service \"plain\" is not registered yet");
    assert_eq!(work(&rig, "late")["State"], "pending");

    consul.launch();
    event(&rig, "late", "Missing: kv.block(colour)");
    consul.wait_for_services(&["kept", "plain", "stopped"]);
    rendered(&dirs[0], "work/local/x", "blue");
    consul.put("/v1/kv/colour", "blue");
    consul.wait_for_services(&["kept", "late", "plain", "stopped"]);

    // A registration that is removed behind the agent's back returns.
    consul.put(
        &format!("/v1/agent/service/deregister/{}", consul.services()[0]["ID"].as_str().unwrap()),
        "",
    );
    consul.wait_for_services(&["kept", "late", "plain", "stopped"]);

    // A Consul that hangs delays a stop only so long. The next agent removes what is left.
    let foreign = json!({ "ID": "_nomad-task-0b6c1f64-6f0a-4c55-9d0e-3f6f6d1a7e11-web-foreign-", "Name": "foreign" });
    consul.put("/v1/agent/service/register", &foreign.to_string());
    let stale = consul.services().pop().unwrap()["ID"].clone();
    process::signal(consul.pid(), Signal::STOP);
    cli(&rig, "job stop stopped").ok();
    agent.end(Signal::KILL);
    process::signal(consul.pid(), Signal::CONT);
    // Consul may yet have read the withdrawal from its socket.
    consul
        .put("/v1/agent/service/register", &json!({ "ID": stale, "Name": "stopped" }).to_string());
    let agent = hostler_in(&rig, &namespace, &[]);
    consul.wait_for_services(&["foreign", "kept", "late", "plain"]);
    assert_eq!(work(&rig, "kept")["Restarts"], 0);
    agent.end(Signal::TERM);
    assert_eq!(consul.services().len(), 4, "the tasks still run");
}

#[test]
fn tasks_share_a_blocking_query_which_ends_with_the_last() {
    let (rig, namespace) = (Rig::new(), Namespace::new());
    let consul = Consul::start(&rig, &namespace, "");
    let proxy = Proxy::new(&consul, |_| None);
    rig.configure(&format!("{AGENT}\nconsul {{\n address = \"127.0.0.1:{}\"\n }}", proxy.port));
    let agent = hostler_in(&rig, &namespace, &[]);
    consul.put("/v1/kv/a%20b/%3F", "one");
    let reader = sleeper(
        "work",
        &template(
            "{{ range ls `a b` }}{{ .Key }}={{ .Value }}{{ end }}",
            "local/x",
            "change_mode = \"noop\"",
        ),
    );
    submit(&rig, "web", &service_job("web", &format!("count = 5\n {reader}")));
    let all_hold = |text: &str| {
        let allocs = wait_for("five copies", || {
            cli(&rig, "job status -json web").json()[0]["Allocations"]
                .as_array()
                .filter(|it| it.len() == 5)
                .cloned()
        });
        allocs
            .iter()
            .for_each(|alloc| rendered(alloc["Dir"].as_str().unwrap(), "work/local/x", text));
    };
    all_hold("?=one");
    consul.put("/v1/kv/a%20b/%3F", "two");
    all_hold("?=two");
    let requests = proxy.requests("/v1/kv/");
    assert!(requests.len() <= 3, "{requests:#?}");
    cli(&rig, "job stop web").ok();
    wait_until("the query to end", || {
        !process::threads(agent.pid()).contains(&"hostler-query".into())
    });
}

/// Renders a key through a proxy, on an agent with those keys in its `template` block.
fn render_with(
    rig: &Rig,
    consul: &Consul<'_>,
    namespace: &Namespace,
    keys: &str,
) -> (Agent, Proxy) {
    let proxy = Proxy::new(consul, |_| None);
    rig.configure(&format!(
        "{AGENT}\nconsul {{\n address = \"127.0.0.1:{}\"\n }}\nclient {{\n template {{\n {keys}\n }}\n }}",
        proxy.port
    ));
    let agent = hostler_in(rig, namespace, &[]);
    consul.put("/v1/kv/colour", "blue");
    let reader = sleeper("work", &template("{{ key `colour` }}", "local/x", ""));
    let alloc = submit(rig, "web", &service_job("web", &reader));
    rendered(alloc["Dir"].as_str().unwrap(), "work/local/x", "blue");
    (agent, proxy)
}

#[test]
fn the_agent_file_tunes_queries_and_limits_their_attempts() {
    let (rig, namespace) = (Rig::new(), Namespace::new());
    let mut consul = Consul::start(&rig, &namespace, "");
    let keys = "block_query_wait = \"200ms\"\n max_stale = \"1m\"\n \
                consul_retry {\n attempts = 20\n backoff = \"1ms\"\n max_backoff = \"2ms\"\n }";
    let (_agent, proxy) = render_with(&rig, &consul, &namespace, keys);
    wait_until("a wait's end", || proxy.requests("&wait=200ms&stale=").len() >= 3);
    assert_eq!(proxy.requests("colour?index=0 "), [""; 0]);
    consul.kill();
    event(&rig, "web", "no attempt is left");
    wait_until("the task's end", || work(&rig, "web")["Failed"] == true);
}

#[test]
fn an_answer_older_than_max_stale_is_read_again_from_the_leader() {
    let (rig, namespace) = (Rig::new(), Namespace::new());
    let consul = Consul::start(&rig, &namespace, "");
    let (_agent, proxy) = render_with(&rig, &consul, &namespace, "max_stale = \"1s\"");
    assert_eq!(proxy.requests("colour?index=0 ").len(), 1);
}

#[test]
fn tls_and_the_token_come_from_the_block_or_the_variables() {
    let (rig, namespace) = (Rig::new(), Namespace::new());
    certificates(&rig);
    let [ca, cert, key] =
        ["ca.pem", "tls.pem", "tls.key"].map(|name| rig.path(name).display().to_string());
    let files = format!("ca_file = {ca:?}\ncert_file = {cert:?}\nkey_file = {key:?}");
    let socket = format!("unix://{}", rig.path("consul.sock").display());
    let listeners = format!(
        "ports {{ https = 8501 }}\naddresses {{ http = \"127.0.0.1 {socket}\" }}\nverify_incoming_https = true"
    );
    let consul = Consul::start(&rig, &namespace, &format!("{ACLS}\n{files}\n{listeners}"));
    consul.put("/v1/kv/colour", "blue");
    // The files of the variables are as Windows saves them, and the bundle is joined from two.
    let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let resaved = |path: &str| windows(std::fs::read_to_string(path).unwrap());
    let utf16 = |text: String| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let [token_file, ca, cert, key] = [
        ("token", windows(format!("{ROOT}\n")).into_bytes()),
        ("bundle.pem", (resaved(&cert) + &resaved(&ca)).into_bytes()),
        ("utf16.pem", utf16(resaved(&cert))),
        ("marked.key", resaved(&key).into_bytes()),
    ]
    .map(|(name, bytes)| rig.write(name, bytes).display().to_string());
    let variables = [
        ("CONSUL_HTTP_ADDR", "https://127.0.0.1:8501"),
        ("CONSUL_HTTP_TOKEN_FILE", &token_file),
        ("CONSUL_HTTP_AUTH", "user:password"),
        ("CONSUL_CACERT", &ca),
        ("CONSUL_CLIENT_CERT", &cert),
        ("CONSUL_CLIENT_KEY", &key),
        ("CONSUL_TLS_SERVER_NAME", "web.test"),
    ];
    const WRONG: &str = "11111111-2222-3333-4444-555555555555";
    let https = "address = \"127.0.0.1:8501\"\n ssl = true";
    let cases: [(String, &[_], _); 5] = [
        (format!("{https}\n {files}\n token = {ROOT:?}"), &[], None),
        (String::new(), &variables, None),
        (format!("address = {socket:?}"), &[("CONSUL_HTTP_TOKEN", ROOT)], None),
        (format!("token = {WRONG:?}"), &variables, Some("has answered 403")),
        (format!("{https}\n token = {ROOT:?}"), &[], Some("certificate")),
    ];
    for (number, (block, variables, refusal)) in cases.into_iter().enumerate() {
        rig.configure(&format!("{AGENT}\nconsul {{\n {block}\n }}"));
        let (agent, id) = (hostler_in(&rig, &namespace, variables), format!("job{number}"));
        let blocks = service_at(&id, 1, "") + &template("{{ key `colour` }}", "local/x", "");
        let script = "echo auth=$CONSUL_HTTP_AUTH > local/auth; exec sleep 1000";
        let alloc = submit(
            &rig,
            &id,
            &service_job(&id, &crate::rig::task("work", "raw_exec", script, &blocks)),
        );
        match refusal {
            Some(why) => drop(event(&rig, &id, why)),
            None => {
                rendered(alloc["Dir"].as_str().unwrap(), "work/local/x", "blue");
                rendered(alloc["Dir"].as_str().unwrap(), "work/local/auth", "auth=\n");
                consul.wait_for_services(&[&id]);
            }
        }
        let status = cli(&rig, &format!("job stop -json {id}")).ok();
        let said = status + &std::fs::read_to_string(rig.path("agent.log")).unwrap();
        assert!(!said.contains(ROOT) && !said.contains(WRONG), "{said}");
        consul.wait_for_services(&[]);
        agent.end(Signal::TERM);
    }
}

#[test]
fn a_bad_block_is_refused_with_its_cause() {
    for (block, why) in [
        ("adress = \"127.0.0.1:1\"", "did you mean \"address\""),
        ("address = \"ftp://127.0.0.1:1\"", "its scheme is none of"),
        (
            "address = \"127.0.0.1:1\"\n ssl = true\n ca_file = \"agent.hcl\"",
            "holds no certificate",
        ),
        ("address = \"127.0.0.1:1\"\n ssl = true\n cert_file = \"agent.hcl\"", "give both"),
        ("address = \"127.0.0.1:1\"\n ssl = true\n ca_file = \"/dev/zero\"", "over 4 MiB"),
    ] {
        cli(&rig_with(block), "agent").fails(2, &["consul", why]);
    }
}
