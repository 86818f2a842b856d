//! The part of `hostler volume` that is about CSI volumes.

use hostler::config::VolumeDefinition;
use hostler::control::tasks::{
    ALL_NAMESPACES, CsiVolumeRequest, CsiVolumeView, Reply, Request, VolumeRequest,
};

use super::{agent, tables};
use crate::common::Common;
use crate::failure::Failure;
use crate::show::{self, Table};

fn ask(request: CsiVolumeRequest, common: &Common) -> Result<Vec<CsiVolumeView>, Failure> {
    match agent::ask(Request::Volume(VolumeRequest::Csi(request)), common)? {
        Reply::CsiVolumes(volumes) => Ok(volumes),
        _ => Err(agent::unexpected()),
    }
}

/// Makes a change, and prints the volume or the line that `done` makes of it.
fn change(
    request: CsiVolumeRequest,
    common: &Common,
    done: fn(&CsiVolumeView) -> String,
) -> Result<(), Failure> {
    let volume = ask(request, common)?.pop().ok_or_else(agent::unexpected)?;
    if common.json { show::json(&volume) } else { show::text(&show::line(done(&volume))) }
}

/// Creates a volume, or with `exists` registers it. `namespace` is for a file that names none.
pub fn submit(
    volume: VolumeDefinition,
    namespace: Option<String>,
    exists: bool,
    common: &Common,
) -> Result<(), Failure> {
    let VolumeDefinition::Csi(mut spec) = volume else {
        return Err(Failure::usage(
            "a host volume cannot be registered: use `volume create`, or add a host_volume block to the agent file",
        ));
    };
    spec.namespace = namespace.unwrap_or(spec.namespace);
    match exists {
        true => change(CsiVolumeRequest::Register(spec.into()), common, |it| {
            format!("Volume {:?} registered", it.id)
        }),
        false => change(CsiVolumeRequest::Create(spec.into()), common, |it| {
            format!("Created external volume {} with ID {}", it.external_id, it.id)
        }),
    }
}

pub fn deregister(
    namespace: String,
    id: String,
    force: bool,
    common: &Common,
) -> Result<(), Failure> {
    change(CsiVolumeRequest::Deregister { namespace, id, force }, common, |it| {
        format!("Successfully deregistered volume {:?}!", it.id)
    })
}

pub fn delete(
    namespace: String,
    id: String,
    secrets: &[String],
    common: &Common,
) -> Result<(), Failure> {
    let pair = |text: &String| Some(text.split_once('=')?).map(|it| (it.0.into(), it.1.into()));
    let secrets = secrets.iter().map(pair).collect::<Option<_>>();
    let secrets = secrets.ok_or_else(|| Failure::usage("-secret has no `=`: give KEY=VALUE"))?;
    change(CsiVolumeRequest::Delete { namespace, id, secrets }, common, |it| {
        format!("Successfully deleted volume {:?}!", it.id)
    })
}

/// Some of the agent's CSI volumes.
pub struct Found(Vec<CsiVolumeView>);

impl Found {
    /// Those whose id is `prefix`, or else begins with it. An empty `plugin_id` is any.
    pub fn ask(
        namespace: &str,
        prefix: &str,
        plugin_id: &str,
        common: &Common,
    ) -> Result<Self, Failure> {
        let mut volumes = ask(CsiVolumeRequest::List, common)?;
        volumes.retain(|it| {
            [ALL_NAMESPACES, &it.namespace].contains(&namespace)
                && it.id.starts_with(prefix)
                && it.plugin_id.starts_with(plugin_id)
        });
        if volumes.iter().any(|it| it.id == prefix) {
            volumes.retain(|it| it.id == prefix);
        }
        Ok(Self(volumes))
    }

    pub fn ids(&self) -> Vec<&str> {
        self.0.iter().map(|it| it.id.as_str()).collect()
    }

    pub fn json(&self) -> Vec<serde_json::Value> {
        self.0.iter().map(|it| serde_json::json!(it)).collect()
    }

    pub fn table(&self) -> String {
        let mut table =
            Table::new(["ID", "NAME", "NAMESPACE", "PLUGIN ID", "SCHEDULABLE", "ACCESS MODE"]);
        for it in &self.0 {
            let schedulable = &it.schedulable.to_string();
            let mode = or_none(&it.access_mode);
            table.row([&it.id, &it.name, &it.namespace, &it.plugin_id, schedulable, mode]);
        }
        table.render()
    }

    /// All about each volume.
    pub fn details(&self, short: bool, whole_ids: bool) -> String {
        let of = |volume: &CsiVolumeView| {
            let mut capabilities = Table::new(["ACCESS MODE", "ATTACHMENT MODE"]);
            for it in &volume.requested_capabilities {
                capabilities.row([&it.access_mode.to_string(), &it.attachment_mode.to_string()]);
            }
            let allocations = tables::allocations(&volume.allocations, whole_ids);
            [fields(volume), capabilities.render(), allocations].into_iter().take(if short {
                1
            } else {
                3
            })
        };
        show::sections(self.0.iter().flat_map(of))
    }
}

fn or_none(text: &str) -> &str {
    if text.is_empty() { "<none>" } else { text }
}

fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    let count = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{} {unit}", count.trim_end_matches(".0"))
}

fn fields(volume: &CsiVolumeView) -> String {
    let options = &volume.mount_options;
    let options = [("fs_type", options.fs_type.clone()), ("flags", options.mount_flags.concat())];
    let options = options.iter().filter(|it| !it.1.is_empty());
    let options = Vec::from_iter(options.map(|(key, value)| format!("{key}: {value}")));
    let topologies = volume.topologies.iter().map(|topology| {
        let segments = topology.segments.iter().map(|(key, value)| format!("{key}={value}"));
        Vec::from_iter(segments).join(", ")
    });
    tables::fields(&[
        ("ID", &volume.id),
        ("Name", &volume.name),
        ("Namespace", &volume.namespace),
        ("External ID", &volume.external_id),
        ("Plugin ID", &volume.plugin_id),
        ("Provider", &volume.provider),
        ("Version", &volume.provider_version),
        ("Capacity", &size(volume.capacity)),
        ("Schedulable", &volume.schedulable.to_string()),
        ("Controllers Healthy", &volume.controllers_healthy.to_string()),
        ("Controllers Expected", &volume.controllers_expected.to_string()),
        ("Nodes Healthy", &volume.nodes_healthy.to_string()),
        ("Nodes Expected", &volume.nodes_expected.to_string()),
        ("Access Mode", or_none(&volume.access_mode)),
        ("Attachment Mode", or_none(&volume.attachment_mode)),
        ("Mount Options", or_none(&options.join(" "))),
        ("Topologies", &Vec::from_iter(topologies).join("; ")),
    ])
}
