//! Templates, artifacts, volumes, secrets and launches, as a job file has them.

use std::fs;
use std::time::Duration;

use hostler::task::*;
use serde_json::{Value, json};

use crate::jobs::{fixture, job, load};
use crate::nomad;

fn text() -> String {
    fs::read_to_string(fixture("inputs.nomad.hcl")).unwrap()
}

#[test]
fn every_key_is_read() {
    let job = load(&text()).unwrap().job;
    let mut periodic = Periodic::new(["0 3 * * *", "@weekly"]);
    periodic.time_zone = "Europe/Berlin".into();
    periodic.prohibit_overlap = true;
    assert_eq!(job.periodic, Some(periodic));
    assert_eq!(job.parameterized.as_ref().unwrap().payload, PayloadPolicy::Required);
    let (group, task) = (&job.groups[0], &job.groups[0].tasks[0]);
    assert!(group.restart.unwrap().render_templates && !task.restart.unwrap().render_templates);
    assert_eq!(group.volumes[0].access_mode, Some(VolumeAccessMode::SingleNodeReaderOnly));
    assert_eq!(task.volume_mounts[0].propagation_mode, MountPropagation::HostToTask);
    assert_eq!(task.env["PASSWORD"], "${secret.db.password}");
    assert_eq!(task.secrets[0].namespace.as_deref(), Some("ops"));
    assert_eq!(task.secrets[1], Secret::new("of_job", "nomad/jobs"));
    assert_eq!(task.artifacts[0], Artifact::new("https://example.com/${attr.cpu.arch}/app.tgz"));
    let mut signalled =
        Template::new(TemplateSource::File("local/app.tpl".into()), "local/app.conf");
    signalled.change_mode = ChangeMode::Signal("SIGUSR1".into());
    signalled.perms = 0o600;
    signalled.uid = Some(0);
    signalled.gid = Some(12);
    signalled.left_delimiter = "[[".into();
    signalled.right_delimiter = "]]".into();
    signalled.error_on_missing_key = true;
    signalled.once = true;
    signalled.splay = Duration::ZERO;
    signalled.wait = Some(TemplateWait::new(Duration::ZERO, Duration::from_mins(1)));
    assert_eq!(task.templates[1], signalled);
}

#[test]
fn nomad_reads_the_same_job_and_accepts_what_is_written() {
    let job = load(&text()).unwrap().job;
    let printed = nomad::output(&text());
    assert_eq!(load(&printed).unwrap().job, job);
    let written = format!("{{\"Job\": {}}}", job.to_api_json());
    assert_eq!(load(&written).unwrap().job, job);
    assert_eq!(nomad::validate(&["-json"], &written), Ok(()));

    // Each field that Nomad prints for these blocks is written, with the same value.
    let [ours, nomads] = [written, printed].map(|it| serde_json::from_str::<Value>(&it).unwrap());
    let in_task =
        "Artifacts/1 Templates/1/Wait Templates/2/ChangeScript VolumeMounts/0 DispatchPayload";
    let in_task = in_task.split(' ').map(|path| format!("TaskGroups/0/Tasks/0/{path}"));
    let others = ["Periodic", "ParameterizedJob", "TaskGroups/0/Volumes/data"].map(String::from);
    for path in in_task.chain(others).map(|path| format!("/Job/{path}")) {
        let fields = nomads.pointer(&path).unwrap().as_object().unwrap();
        for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
            assert_eq!(ours.pointer(&path).unwrap()[key], *value, "{path}/{key}");
        }
    }
}

#[test]
fn the_json_syntax_has_the_same_blocks() {
    let task = json!({
        "driver": "exec",
        "secret": {"s": {"provider": "nomad", "path": "p", "config": {"namespace": "n"}}},
        "artifact": [{"source": "https://example.com/a", "options": {"archive": false}}],
        "template": {"data": "${meta[\"a\"]}", "destination": "d", "wait": {"min": "1s", "max": "2s"}},
        "volume_mount": {"volume": "v", "destination": "/v"},
    });
    let group = json!({"volume": {"v": {"type": "host", "source": "s"}}, "task": {"t": task}});
    let native = job(
        "volume \"v\" {\ntype = \"host\"\nsource = \"s\"\n}",
        "secret \"s\" {\nprovider = \"nomad\"\npath = \"p\"\nconfig { namespace = \"n\" }\n}\n\
         artifact {\nsource = \"https://example.com/a\"\noptions { archive = false }\n}\n\
         template {\ndata = \"${meta[\"a\"]}\"\ndestination = \"d\"\nwait {\nmin = \"1s\"\nmax = \"2s\"\n}\n}\n\
         volume_mount {\nvolume = \"v\"\ndestination = \"/v\"\n}",
    );
    let json = json!({"job": {"j": {"group": {"g": group}}}}).to_string();
    assert_eq!(load(&json).unwrap().job, load(&native).unwrap().job);
}

/// Nomad 1.11.3 drops the group's secret here, and doubles the task's. Its manual has this order.
#[test]
fn a_task_has_its_groups_secrets_after_its_own() {
    let secret = |name| format!("secret \"{name}\" {{\nprovider = \"nomad\"\npath = \"p\"\n}}");
    let job = load(&job(&secret("outer"), &secret("own"))).unwrap().job;
    assert_eq!(
        job.groups[0].tasks[0].secrets,
        [Secret::new("own", "p"), Secret::new("outer", "p")]
    );
}

#[test]
fn a_file_is_downloaded_under_its_own_name_by_default() {
    let text = job("", "artifact {\nsource = \"https://example.com/a/b.txt\"\nmode = \"file\"\n}");
    assert_eq!(load(&text).unwrap().job.groups[0].tasks[0].artifacts[0].destination, "local/b.txt");
}

#[test]
fn a_dispatched_job_is_read_back_with_its_parent_and_payload() {
    let mut job = load(&job("", "")).unwrap().job;
    job.parent_id = Some("j".into());
    job.id = "j/dispatch-1-a".into();
    job.payload = vec![0, 255, b'\n'];
    assert_eq!(load(&job.to_api_json()).unwrap().job, job);
    let renamed = job.to_api_json().replace("j/dispatch-1-a", "copy");
    assert_eq!(load(&renamed).unwrap().job.parent_id, None);
}

#[test]
fn an_error_in_a_template_names_its_line_there_and_in_the_job_file() {
    for (data, line, words) in [
        ("<<-E\n  a\n  {{ envv \"A\" }}\n  b\n  E", 10, ["line 2: ", "\"envv\""]),
        ("<<E\n${\"a\\nb\"}\n{{ end }}\nE", 8, ["line 3: ", "end"]),
        ("\"a\\n{{ if }}\"", 8, ["line 2: ", "expected a value"]),
        ("\"{{ caLeaf \\\"a\\\" }}\"", 8, ["line 1: ", "\"caLeaf\" is not supported"]),
        (
            "\"{{ [[ nope ]]\"\nleft_delimiter = \"[[\"\nright_delimiter = \"]]\"",
            8,
            ["line 1: ", "\"nope\""],
        ),
    ] {
        let text = job("", &format!("template {{\ndestination = \"local/a\"\ndata = {data}\n}}"));
        let error = load(&text).unwrap_err();
        assert!(error.message().starts_with("template \"local/a\": "), "{error}");
        assert!(words.iter().all(|words| error.message().contains(words)), "{error}");
        assert_eq!(error.line(), Some(line), "{error}");
    }
}
