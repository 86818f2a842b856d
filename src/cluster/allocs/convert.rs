//! Turns the servers' allocation into what the allocation manager takes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;

use super::fetched::{self, Fetched, TaskResources};
use crate::alloc::{AllocSpec, ClusterAlloc, JobHeader, Origin};
use crate::job::{Group, Job, Port};
use crate::model::PortMapping;
use crate::rpc::{Bytes, Message};
use crate::variables::KeyFile;

/// Servers take a payload of 16 KiB.
const MAX_PAYLOAD_BYTES: usize = 1 << 20;

/// What is read of a job apart from its JSON form.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct JobExtras {
    version: u64,
    payload: Bytes,
    task_groups: Vec<Named>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Named {
    name: String,
    tasks: Vec<Named>,
}

/// Converts allocations. Copies of a group come one after another, and share what is read once.
#[derive(Default)]
pub(super) struct Converter {
    last: Option<(Message, String, Arc<JobHeader>, Arc<Group>)>,
}

/// The names of its tasks, as far as they can be read.
pub(super) fn task_names(alloc: &Fetched) -> Vec<String> {
    let job = alloc.job.as_ref().and_then(|job| job.decode::<JobExtras>().ok()).unwrap_or_default();
    let group = job.task_groups.into_iter().find(|group| group.name == alloc.task_group);
    group.into_iter().flat_map(|group| group.tasks).map(|task| task.name).collect()
}

impl Converter {
    /// An error says what hostler lacks, or what the servers have left out.
    pub(super) fn spec(&mut self, alloc: &Fetched, key: &KeyFile) -> Result<AllocSpec, String> {
        if let Some(limit) = &alloc.passed_limit {
            return Err(format!("it is over the limit of {limit}: make its job smaller"));
        }
        let job = alloc.job.as_ref().ok_or("the servers have sent no job")?;
        let extras: JobExtras = job.decode().map_err(|error| error.to_string())?;
        let is_known = |(known, group, ..): &(Message, String, _, _)| {
            known.as_bytes() == job.as_bytes() && *group == alloc.task_group
        };
        let (header, mut group) = match self.last.as_ref().filter(|last| is_known(last)) {
            Some((_, _, header, group)) => (header.clone(), group.clone()),
            None => {
                let mut read = read_job(job, &extras.payload.0, &alloc.task_group)?;
                let group = read.groups.pop().ok_or("its job lacks its group")?;
                let (header, group) = (Arc::new(JobHeader::from(&read)), Arc::new(group));
                self.last =
                    Some((job.clone(), alloc.task_group.clone(), header.clone(), group.clone()));
                (header, group)
            }
        };
        let given = &alloc.allocated_resources.tasks;
        drop_unallowed_memory_max(&mut group, given);
        let per_task = || given.iter().map(|(name, resources)| (name.clone(), resources));
        let seal = |token: &String| key.seal_token(&alloc.id, token).map_err(|it| it.to_string());
        let tokens = alloc.signed_identities.iter().map(|(task, it)| Ok((task.clone(), seal(it)?)));
        let cluster = ClusterAlloc {
            id: alloc.id.clone(),
            create_index: alloc.create_index,
            job_version: extras.version,
            disconnections: alloc.disconnections(),
            ports: ports(&group, &alloc.allocated_resources)?,
            devices: per_task().map(|(name, it)| (name, devices(it))).collect(),
            cores: per_task().map(|(name, it)| (name, it.cpu.reserved_cores.clone())).collect(),
            sealed_tokens: tokens.collect::<Result<_, String>>()?,
            sealed_migrate_token: alloc.migrate_token.as_ref().map(seal).transpose()?,
        };
        let index = alloc.name.rsplit_once('[').and_then(|it| it.1.strip_suffix(']')?.parse().ok());
        let origin = Origin::Cluster(alloc.alloc_modify_index);
        let if_set = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        Ok(AllocSpec {
            previous: if_set(&alloc.previous_allocation),
            deployment_id: if_set(&alloc.deployment_id),
            is_canary: alloc.deployment_status.canary,
            cluster: Some(Arc::new(cluster)),
            ..AllocSpec::new(header, group, index.unwrap_or(0), origin)
        })
    }
}

/// The job with that group alone, since another may need what this node lacks.
fn read_job(job: &Message, payload: &[u8], group: &str) -> Result<Job, String> {
    let mut json: Value = job.decode().map_err(|error| error.to_string())?;
    let fields = json.as_object_mut().ok_or("the servers have sent no job")?;
    fields.insert("Payload".into(), STANDARD.encode(decompress(payload)?).into());
    crate::config::job_from_server(&json, group).map_err(|error| error.to_string())
}

fn decompress(payload: &[u8]) -> Result<Vec<u8>, String> {
    let unreadable = |cause| format!("its payload cannot be read: {cause}");
    match snap::raw::decompress_len(payload).map_err(unreadable)? {
        0 => Ok(Vec::new()),
        1..=MAX_PAYLOAD_BYTES => {
            snap::raw::Decoder::new().decompress_vec(payload).map_err(unreadable)
        }
        _ => Err(format!("its payload is over the limit of {MAX_PAYLOAD_BYTES} bytes")),
    }
}

/// Servers grant a `memory_max` only where memory oversubscription is on.
fn drop_unallowed_memory_max(group: &mut Arc<Group>, given: &BTreeMap<String, TaskResources>) {
    for index in 0..group.tasks.len() {
        let task = &group.tasks[index];
        let is_granted = given.get(&task.name).is_some_and(|it| it.memory.max_mb != 0);
        if task.resources.memory_max() != 0 && !is_granted {
            let resources = &mut Arc::make_mut(group).tasks[index].resources;
            resources.memory_max_mb = None;
            resources.no_memory_limit = false;
        }
    }
}

fn devices(given: &TaskResources) -> BTreeMap<String, Vec<String>> {
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for fetched::Devices { vendor, kind, name, ids } in &given.devices {
        by_group.entry(format!("{vendor}/{kind}/{name}")).or_default().extend(ids.clone());
    }
    by_group
}

/// In the order of [`Group::all_ports`].
fn ports(group: &Group, given: &fetched::Resources) -> Result<Vec<PortMapping>, String> {
    let mapping = |wanted: &Port, found: Option<(&fetched::Port, &String)>| {
        let found = found.filter(|(_, address)| address.parse::<IpAddr>().is_ok());
        let (port, address) = found.ok_or_else(|| {
            format!("the servers have given it no address for the port {:?}", wanted.label)
        })?;
        let (label, host_ip, value) = (wanted.label.clone(), address.clone(), port.value.into());
        // -1 asks for the host's port.
        Ok(PortMapping { label, value, to: if port.to < 0 { value } else { port.to }, host_ip })
    };
    let by_label: BTreeMap<_, _> = given.shared.ports.iter().map(|it| (&it.label, it)).collect();
    let shared = group.ports.iter().map(|wanted| {
        mapping(wanted, by_label.get(&wanted.label).map(|&port| (port, &port.host_ip)))
    });
    let of_tasks = group.tasks.iter().flat_map(|task| {
        task.resources.ports().iter().map(move |wanted| {
            let networks = given.tasks.get(&task.name).into_iter().flat_map(|it| &it.networks);
            let mut ports = networks.flat_map(|network| {
                let both = network.reserved_ports.iter().chain(&network.dynamic_ports);
                both.map(move |port| (port, &network.ip))
            });
            mapping(wanted, ports.find(|(port, _)| port.label == wanted.label))
        })
    });
    shared.chain(of_tasks).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_payload_has_at_most_a_mebibyte() {
        let read =
            |bytes| decompress(&snap::raw::Encoder::new().compress_vec(&vec![7; bytes]).unwrap());
        assert_eq!(read(1 << 20).unwrap().len(), 1 << 20);
        assert!(read((1 << 20) + 1).unwrap_err().contains("limit of 1048576 bytes"));
    }
}
