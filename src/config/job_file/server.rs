//! Turns the job that a Nomad server sends to a node into one in the JSON of the API.

use serde_json::{Map, Value};

use crate::schema::ConfigError;

/// What the servers have acted on already, in a job, a group or a task.
const SERVER_ONLY_KEYS: [&str; 11] = [
    "Affinities",
    "Constraints",
    "ConsulToken",
    "Multiregion",
    "Periodic",
    "ReschedulePolicy",
    "Scaling",
    "ScalingPolicies",
    "Spreads",
    "Stop",
    "VaultToken",
];

/// The job with only the group `name`, so that a group which hostler cannot run fails no other.
pub(super) fn as_api_json(job: &Value, name: &str) -> Result<Value, ConfigError> {
    let mut groups = job["TaskGroups"].as_array().into_iter().flatten();
    let found = groups
        .find(|group| group["Name"] == name)
        .ok_or_else(|| ConfigError::new(format!("the server's job has no group {name:?}")))?;
    let mut group = for_node(found, "Tasks");
    let tasks = found["Tasks"].as_array().into_iter().flatten();
    group["Tasks"] = tasks.map(|task| for_node(task, "")).collect();
    // This is one allocation, however many the group has.
    group["Count"] = 1.into();
    let mut job = for_node(job, "TaskGroups");
    job["TaskGroups"] = vec![group].into();
    Ok(job)
}

/// The fields of `block` that a node reads, less its `children`.
fn for_node(block: &Value, children: &str) -> Value {
    let fields = block.as_object().into_iter().flatten();
    let kept =
        fields.filter(|(key, _)| *key != children && !SERVER_ONLY_KEYS.contains(&key.as_str()));
    Map::from_iter(kept.map(|(key, value)| (key.clone(), value.clone()))).into()
}
