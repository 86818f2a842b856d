//! The host volumes that the servers create, register and delete here, and the node's list of them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::alloc::{Shared, TaskError};
use crate::cluster::member::Member;
use crate::plugin::Cancel;
use crate::rpc::Calls;
use crate::volumes::{Owner, VolumeSpec};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Request {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    namespace: String,
    #[serde(rename = "PluginID")]
    plugin_id: String,
    host_path: String,
    parameters: BTreeMap<String, String>,
}

type Answer = fn(&Member, Request) -> Result<Value, TaskError>;

pub(super) fn add_calls(calls: &mut Calls, member: &Arc<Member>) {
    let all: [(&str, Answer); 3] = [
        ("HostVolume.Create", create),
        ("HostVolume.Register", register),
        ("HostVolume.Delete", delete),
    ];
    for (method, answer) in all {
        let member = member.clone();
        calls.add(method, move |request: Request, _: &Cancel| {
            let result = answer(&member, request);
            // A volume is ready once the servers see it in the node's record.
            member.node_changed();
            result.map_err(|error| error.to_string())
        });
    }
}

/// Those of the agent file and of the servers. One that was created for a local job is not offered.
pub(in crate::cluster) fn describe(shared: &Shared) -> Value {
    let configured = shared.host.client.host_volumes.iter().map(|(name, volume)| {
        let path = volume.path.to_string_lossy();
        (name.clone(), json!({"Name": name, "Path": path, "ReadOnly": volume.read_only}))
    });
    let created = shared.volumes.created();
    let created = created.iter().filter(|it| it.owner != Owner::Host && !it.is_being_deleted);
    let created = created.map(|it| {
        let (name, path) = (&it.spec.name, it.path.to_string_lossy());
        (name.clone(), json!({"Name": name, "Path": path, "ID": it.id}))
    });
    Value::from_iter(created.chain(configured))
}

fn spec(request: &Request) -> VolumeSpec {
    let mut spec = VolumeSpec::new(&request.name);
    if !request.namespace.is_empty() {
        spec.namespace.clone_from(&request.namespace);
    }
    spec
}

fn create(member: &Member, request: Request) -> Result<Value, TaskError> {
    if request.plugin_id != "mkdir" {
        let why = format!("hostler has no host volume plugin {:?}: use mkdir", request.plugin_id);
        return Err(TaskError::Refused(why));
    }
    let mut spec = spec(&request);
    for (key, value) in &request.parameters {
        // -1 leaves the host's own.
        let id = || if value == "-1" { Some(None) } else { value.parse().ok().map(Some) };
        let taken = match key.as_str() {
            "mode" => u32::from_str_radix(value, 8).ok().map(|mode| spec.mode = mode),
            "uid" => id().map(|id| spec.uid = id),
            "gid" => id().map(|id| spec.gid = id),
            _ => None,
        };
        taken.ok_or_else(|| {
            TaskError::Refused(format!(
                "mkdir cannot take the parameter {key:?} = {value:?}: give a mode in octal, or a uid or a gid as a number"
            ))
        })?;
    }
    let volume = member.jobs.0.manager.add_cluster_volume(request.id, spec, None)?;
    let path = volume.path.to_string_lossy();
    Ok(json!({"VolumeName": volume.spec.name, "VolumeID": volume.id, "HostPath": path}))
}

fn register(member: &Member, request: Request) -> Result<Value, TaskError> {
    let (spec, path) = (spec(&request), PathBuf::from(request.host_path));
    member.jobs.0.manager.add_cluster_volume(request.id, spec, Some(path))?;
    Ok(json!({}))
}

/// A volume that the node does not have counts as deleted.
fn delete(member: &Member, request: Request) -> Result<Value, TaskError> {
    let created = member.shared().volumes.created();
    if created.iter().any(|it| it.id == request.id && it.owner != Owner::Host) {
        member.jobs.0.manager.delete_volume(&request.id)?;
    }
    Ok(json!({"VolumeName": request.name, "VolumeID": request.id}))
}
