//! What differs between two versions of a job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Constraint, Job, api_json};

/// One field that differs between two versions of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FieldChange {
    /// Where it is, in the names of Nomad's API: `TaskGroups[web].Tasks[serve].Env[PORT]`.
    pub path: String,
    /// Its earlier value, if it was set.
    pub old: Option<String>,
    /// Its new value, if it is set.
    pub new: Option<String>,
}

/// Each field's value by its path.
type Fields = BTreeMap<String, String>;

/// The fields that hold the user's own lists and maps.
const DATA: &str = "Args Audience CanaryMeta CanaryTags Config Env GetterHeaders GetterOptions \
    Header Meta MetaOptional MetaRequired MountFlags Options Policies Searches Servers Specs \
    TaggedAddresses Tags";
/// The fields that hold nanoseconds.
const DURATIONS: &str = "Delay Grace HealthTimeout HealthyDeadline Interval KillTimeout LostAfter \
    Max MaxDelay Min MinHealthyTime ProgressDeadline ShutdownDelay Splay Stagger StopOnClientAfter \
    TTL Timeout";

/// The changed fields, in the order of their paths. With no `old`, that is every field.
pub(crate) fn fields(old: Option<&Job>, new: &Job) -> Vec<FieldChange> {
    let (old, new) = (old.map(flatten).unwrap_or_default(), flatten(new));
    let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let change = |path: &String| FieldChange {
        path: path.clone(),
        old: old.get(path).cloned(),
        new: new.get(path).cloned(),
    };
    paths.into_iter().map(change).filter(|change| change.old != change.new).collect()
}

fn flatten(job: &Job) -> Fields {
    let mut fields = Fields::new();
    add_block(&mut fields, "", &api_json::job(job));
    fields
}

/// Adds an object whose keys are the API's. `prefix` is empty, or ends with a dot.
fn add_block(fields: &mut Fields, prefix: &str, block: &Value) {
    for (key, value) in block.as_object().into_iter().flatten() {
        let path = format!("{prefix}{key}");
        let is_in = |names: &str| names.split_whitespace().any(|name| name == key);
        match (key.as_str(), value) {
            (_, Value::Null) | ("SizeMB", _) => {}
            (_, Value::Object(map)) if map.is_empty() => {}
            (_, Value::Array(items)) if items.is_empty() => {}
            _ if is_in(DATA) => add_data(fields, path, value),
            _ if is_in(DURATIONS) => {
                let duration = Duration::from_nanos(value.as_u64().unwrap_or_default());
                fields.insert(path, format!("{duration:?}"));
            }
            ("Constraints", Value::Array(items)) => {
                for (index, item) in items.iter().enumerate() {
                    let side = |key| item[key].as_str().unwrap_or_default();
                    let whole = Constraint::new(side("LTarget"), side("Operand"), side("RTarget"));
                    fields.insert(format!("{path}[{index}]"), whole.to_string());
                }
            }
            (_, Value::Array(items)) => {
                let mut labels = BTreeSet::new();
                for (index, item) in items.iter().enumerate() {
                    // Two devices may have one name.
                    let name = item["Name"].as_str().filter(|_| key != "Devices");
                    let label = name.or(item["Label"].as_str()).or(item["DestPath"].as_str());
                    // So may two services, and two checks. The later ones go by their index.
                    let label = label.filter(|label| labels.insert(*label));
                    let label = label.map_or(index.to_string(), Into::into);
                    add_block(fields, &format!("{path}[{label}]."), item);
                }
            }
            ("Volumes", Value::Object(volumes)) => {
                for (name, volume) in volumes {
                    add_block(fields, &format!("{path}[{name}]."), volume);
                }
            }
            (_, Value::Object(_)) => add_block(fields, &format!("{path}."), value),
            _ => add_data(fields, path, value),
        }
    }
}

/// Adds a value whose keys are the user's.
fn add_data(fields: &mut Fields, path: String, value: &Value) {
    match value {
        Value::Object(map) if !map.is_empty() => {
            for (key, value) in map {
                add_data(fields, format!("{path}[{key}]"), value);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                add_data(fields, format!("{path}[{index}]"), item);
            }
        }
        _ => {
            fields.insert(path, value.as_str().map_or_else(|| value.to_string(), Into::into));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::job::{Group, JobKind, Task};
    use crate::schema::Config;

    fn task(name: &str, args: &[&str]) -> Task {
        Task::new(name, "exec", Config::from_value(&json!({"args": args})).unwrap())
    }

    #[test]
    fn a_path_names_its_group_and_task_wherever_they_stand() {
        let group = Group::new("web", [task("a", &["1"]), task("b", &["1", "2"])]);
        let old = Job::new("j", JobKind::Service, [group]);
        let mut new = old.clone();
        new.groups[0].count = 3;
        new.groups[0].tasks = vec![task("b", &["9"]), task("a", &["1"])];
        new.groups[0].tasks[0].env.insert("Delay".into(), "7".into());
        new.groups[0].tasks[1].kill_timeout = Duration::from_secs(30);
        new.constraints.push(Constraint::new("${meta.rack}", "=", "r1"));
        let changes = fields(Some(&old), &new);
        let changes = changes.iter().map(|it| (&*it.path, it.old.as_deref(), it.new.as_deref()));
        assert_eq!(
            Vec::from_iter(changes),
            [
                ("Constraints[0]", None, Some("${meta.rack} = r1")),
                ("TaskGroups[web].Count", Some("1"), Some("3")),
                ("TaskGroups[web].Tasks[a].KillTimeout", Some("5s"), Some("30s")),
                ("TaskGroups[web].Tasks[b].Config[args][0]", Some("1"), Some("9")),
                ("TaskGroups[web].Tasks[b].Config[args][1]", Some("2"), None),
                ("TaskGroups[web].Tasks[b].Env[Delay]", None, Some("7")),
            ]
        );
        assert_eq!(fields(Some(&old), &old), []);
        let added = fields(None, &old);
        assert!(added.iter().any(|it| it.path == "TaskGroups[web].Tasks[b].Driver"));
        assert!(added.iter().all(|it| it.old.is_none()));
    }
}
