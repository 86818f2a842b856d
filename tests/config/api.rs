//! Jobs in the JSON of Nomad's API.

use serde_json::{Value, json};

use crate::jobs::{job, load};
use crate::nomad;

/// A request to register a job, with `patch` set at the JSON pointer `at`.
fn request(at: &str, patch: Value) -> String {
    let group = json!({"Name": "g", "Tasks": [{"Name": "t", "Driver": "exec"}]});
    let mut request = json!({"Job": {"ID": "j", "Stop": false, "TaskGroups": [group]}});
    let fields = patch.as_object().unwrap().clone();
    request.pointer_mut(at).unwrap().as_object_mut().unwrap().extend(fields);
    request.to_string()
}

#[test]
fn no_field_that_changes_behaviour_is_dropped() {
    let (group, task) = ("/Job/TaskGroups/0", "/Job/TaskGroups/0/Tasks/0");
    for (at, patch, words) in [
        ("/Job", json!({"Stop": true}), "\"Stop\" is set"),
        ("/Job", json!({"ParameterizedJob": {}}), "parameterized: a service job"),
        ("/Job", json!({"Periodic": {}}), "periodic: a service job"),
        (task, json!({"Services": [{"Connect": {"Native": true}}]}), "`connect`"),
        (group, json!({"RestartPolicy": {"Interval": 0}}), "5s at least"),
        ("", json!({"EnforceIndex": true}), "\"EnforceIndex\" is not supported"),
        ("", json!({"Namespce": "a"}), "did you mean \"Namespace\"?"),
    ] {
        let error = load(&request(at, patch)).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[test]
fn the_requests_namespace_holds_for_a_job_that_names_none() {
    let outer = request("", json!({"Namespace": "ops", "EnforceIndex": false, "Region": "eu"}));
    assert_eq!(load(&outer).unwrap().job.namespace, "ops");
    let both = outer.replace("\"ID\"", "\"Namespace\": \"own\", \"ID\"");
    assert_eq!(load(&both).unwrap().job.namespace, "own");
}

#[test]
fn a_dynamic_port_stays_dynamic_whatever_its_value() {
    let port = |label| json!([{"Label": label, "Value": 8080}]);
    let network = json!({"Networks": [{"DynamicPorts": port("a"), "ReservedPorts": port("b")}]});
    let job = load(&request("/Job/TaskGroups/0", network)).unwrap().job;
    let fixed: Vec<_> = job.groups[0].ports.iter().map(|port| port.fixed).collect();
    assert_eq!(fixed, [None, Some(8080)]);
}

#[test]
fn resources_read_the_same_from_nomads_output() {
    let resources = "resources {\ncores = 1\nmemory_max = -1\ndevice \"gpu\" {\n\
                     affinity {\nattribute = \"${device.model}\"\nvalue = \"a\"\nweight = -30\n}\n}\n}";
    let text = job("", resources);
    assert_eq!(load(&nomad::output(&text)).unwrap().job, load(&text).unwrap().job);
}
