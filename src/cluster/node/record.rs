//! The node as its servers keep it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde_json::{Value, json};

use crate::alloc::{Held, Shared, node_properties, reservable_cores};
use crate::cluster::member::Member;
use crate::cluster::storage::host_volumes;
use crate::model::{Attribute, ClientSettings, Core, CsiInfo, DeviceGroup, IdSet, Node, TlsConfig};
use crate::rpc::{Bytes, GoTime};
use crate::sys::machine;
use crate::sys::thread::lock;
use crate::view::csi_records;

/// The release of Nomad whose client the node stands in for. Servers place jobs by it.
const NOMAD_VERSION: &str = "1.11.3";
/// Nomad's guess for a link whose speed it cannot read, in Mbit/s.
const NETWORK_SPEED: u32 = 1000;

/// Where other nodes reach this one.
pub(in crate::cluster) struct Listener {
    pub(in crate::cluster) address: String,
    /// A reload replaces it.
    pub(in crate::cluster) tls: Arc<Mutex<TlsConfig>>,
}

/// Times and strings of bytes have no JSON form, so the parts that hold them are structs.
#[derive(PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct NodeRecord {
    #[serde(flatten)]
    plain: Value,
    drivers: BTreeMap<String, Driver>,
    node_resources: Resources,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Driver {
    attributes: BTreeMap<String, String>,
    detected: bool,
    healthy: bool,
    health_description: String,
    update_time: GoTime,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Resources {
    #[serde(flatten)]
    plain: Value,
    processors: Processors,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Processors {
    topology: Topology,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Topology {
    nodes: Bytes,
    distances: Vec<Bytes>,
    cores: Vec<Value>,
    override_total_compute: u64,
}

impl NodeRecord {
    pub(super) fn new(member: &Member, node: &Node, listener: &Listener) -> Self {
        let (shared, held) = (member.shared(), Held::locally(member.shared()));
        let (settings, topology) = (&shared.host.client, shared.host.context.topology());
        publish_attributes(member, listener, &held);
        let properties = node_properties(shared, node);
        let own = |name: &str| &properties[&format!("node.{name}")];
        let prefixed = |prefix: &str| -> BTreeMap<_, _> {
            properties
                .iter()
                .filter_map(|(key, it)| Some((key.strip_prefix(prefix)?, it)))
                .collect()
        };
        let attributes = prefixed("attr.");
        let disk_bytes = attributes.get("unique.storage.bytestotal").and_then(|it| it.parse().ok());
        let (mhz, memory_mb, disk_mb) = (
            topology.total_mhz(),
            machine::memory_bytes(settings) >> 20,
            disk_bytes.unwrap_or(0_u64) >> 20,
        );

        let reserved_mhz = mhz.saturating_sub(settings.usable_mhz(topology)) + held.mhz;
        let reserved_memory_mb = settings.reserved_memory_mb.unwrap_or(0) + held.memory_mb;
        let reserved_disk_mb = settings.reserved_disk_mb.unwrap_or(0);
        let configured_ports = settings.reserved_ports.iter().flat_map(IdSet::iter);
        let ports =
            IdSet::from_iter(configured_ports.chain(held.ports.iter().map(|&it| it as u32)));
        let mut free_cores = BTreeSet::from_iter(reservable_cores(shared));
        free_cores.retain(|core| !held.cores.contains(core));

        let plain = json!({
            "ID": member.node_id(),
            "SecretID": member.secret(),
            "Name": own("unique.name"),
            "Datacenter": own("datacenter"),
            "NodeClass": own("class"),
            "NodePool": own("pool"),
            "Status": "initializing",
            "HTTPAddr": listener.address,
            "TLSEnabled": lock(&listener.tls).http,
            "CgroupParent": settings.cgroup_parent,
            // Zero is no limit, so a node that is full of its own jobs still takes one.
            "NodeMaxAllocs": settings.max_allocs.map(|most| most.saturating_sub(held.allocs).max(1)),
            "GCVolumesOnNodeGC": member.settings.file.gc_volumes_on_node_gc,
            "Attributes": attributes,
            "Meta": prefixed("meta."),
            "HostNetworks": host_networks(settings),
            "HostVolumes": host_volumes(shared),
            "CSIControllerPlugins": csi_plugins(node.csi_controller_plugins()),
            "CSINodePlugins": csi_plugins(node.csi_node_plugins()),
            "ReservedResources": {
                "Cpu": {"CpuShares": reserved_mhz},
                "Memory": {"MemoryMB": reserved_memory_mb},
                "Disk": {"DiskMB": reserved_disk_mb},
                "Networks": {"ReservedHostPorts": ports.to_string()},
            },
            // The command of Nomad 1.6 reads these two.
            "Resources": {"CPU": mhz, "MemoryMB": memory_mb, "DiskMB": disk_mb},
            "Reserved": {"CPU": reserved_mhz, "MemoryMB": reserved_memory_mb, "DiskMB": reserved_disk_mb},
        });
        let (networks, node_networks) = networks(member);
        let resources = json!({
            "Cpu": {"CpuShares": mhz, "TotalCpuCores": topology.cores.len(), "ReservableCpuCores": free_cores},
            "Memory": {"MemoryMB": memory_mb},
            "Disk": {"DiskMB": disk_mb},
            "Devices": Value::from_iter(node.devices().into_iter().map(|it| devices(it, &held))),
            "Networks": networks,
            "NodeNetworks": node_networks,
            "MinDynamicPort": settings.dynamic_ports().start(),
            "MaxDynamicPort": settings.dynamic_ports().end(),
        });
        let processors = Processors { topology: Topology::new(shared, &free_cores) };
        Self {
            plain,
            drivers: drivers(node),
            node_resources: Resources { plain: resources, processors },
        }
    }
}

/// The attributes that only a cluster's node has. Its tasks can name them too.
fn publish_attributes(member: &Member, listener: &Listener, held: &Held) {
    let has_discovery = member.settings.file.service_discovery.unwrap_or(true);
    let attributes = [
        ("hostler.version", env!("CARGO_PKG_VERSION").to_owned()),
        ("nomad.version", NOMAD_VERSION.to_owned()),
        ("nomad.service_discovery", has_discovery.to_string()),
        ("plugins.host_volume.mkdir.version", "0.0.1".to_owned()),
        ("plugins.secrets.nomad.version", "1.0.0".to_owned()),
        ("unique.advertise.address", listener.address.clone()),
    ];
    let named = attributes.map(|(name, value)| (format!("attr.{name}"), Some(value)));
    // Servers judge devices once for all nodes with the same attributes, and do not try a job that
    // lacked one again until those change.
    let mut counts = BTreeMap::<_, usize>::new();
    held.devices.iter().for_each(|(group, _)| *counts.entry(group).or_default() += 1);
    let counts = Vec::from_iter(counts.iter().map(|(group, count)| format!("{group}={count}")));
    let devices = (!counts.is_empty()).then(|| counts.join(","));
    let mut properties = lock(&member.link.properties);
    properties.extend(named);
    properties.insert("attr.hostler.held_devices".into(), devices);
}

fn drivers(node: &Node) -> BTreeMap<String, Driver> {
    let driver = |(name, info): (&str, &crate::model::DriverInfo)| {
        let driver = Driver {
            attributes: info.attributes.clone(),
            detected: info.detected,
            healthy: info.healthy,
            health_description: info.health_description.clone(),
            update_time: info.update_time.into(),
        };
        (name.to_owned(), driver)
    };
    node.drivers().into_iter().map(driver).collect()
}

impl Topology {
    fn new(shared: &Shared, free_cores: &BTreeSet<u32>) -> Self {
        let topology = shared.host.context.topology();
        let bytes = |numbers: &[u32]| Bytes(numbers.iter().map(|&it| it.min(255) as u8).collect());
        let core = |core: &Core| {
            json!({
                "ID": core.id,
                "NodeID": core.node.min(255),
                "SocketID": core.socket.min(255),
                // A performance core.
                "Grade": true,
                "Disable": !free_cores.contains(&core.id),
                "BaseSpeed": core.mhz,
                "MaxSpeed": core.mhz,
            })
        };
        Self {
            nodes: bytes(&topology.nodes),
            distances: topology.distances.chunks(topology.nodes.len().max(1)).map(bytes).collect(),
            cores: topology.cores.iter().map(core).collect(),
            override_total_compute: topology.total_mhz(),
        }
    }
}

/// Servers have no way to reserve a device, and give out none that is unhealthy.
fn devices(group: &DeviceGroup, held: &Held) -> Value {
    let id = group.id();
    let instances = group.devices.iter().map(|device| {
        let is_held = held.devices.contains(&(id.clone(), device.id.clone()));
        let description = match is_held {
            true => "in use by a job that was run on the node itself",
            false => &device.health_description,
        };
        json!({
            "ID": device.id,
            "Healthy": device.healthy && !is_held,
            "HealthDescription": description,
            "Locality": device.pci_bus_id.as_ref().map(|id| json!({"PciBusID": id})),
        })
    });
    let attribute = |attribute: &Attribute| match attribute {
        Attribute::Bool(flag) => json!({"Bool": flag}),
        Attribute::Int(number, unit) => json!({"Int": number, "Unit": unit.map(|it| it.as_str())}),
        Attribute::Float(number, unit) if number.is_finite() => {
            json!({"Float": number, "Unit": unit.map(|it| it.as_str())})
        }
        other => json!({"String": other.to_string()}),
    };
    json!({
        "Vendor": group.vendor,
        "Type": group.kind,
        "Name": group.name,
        "Instances": Value::from_iter(instances),
        "Attributes": Value::from_iter(group.attributes.iter().map(|(name, it)| (name, attribute(it)))),
    })
}

/// The older list, by which a task's own `network` is placed, and the newer one.
fn networks(member: &Member) -> (Vec<Value>, Vec<Value>) {
    let speed = member.settings.file.network_speed.unwrap_or(NETWORK_SPEED);
    let found = crate::network::node_networks(&member.shared().host.client).unwrap_or_else(|why| {
        log::warn!("the node has no network to offer: {why}");
        Vec::new()
    });
    let (mut older, mut newer) = (Vec::new(), Vec::new());
    for network in found {
        if network.mode != "host" {
            older.push(json!({"Mode": network.mode}));
        }
        for ip in network.addresses.iter().filter(|it| it.alias == "default").map(|it| it.ip) {
            older.push(json!({
                "Mode": network.mode,
                "Device": network.device,
                "IP": ip.to_string(),
                "CIDR": format!("{ip}/{}", if ip.is_ipv4() { 32 } else { 128 }),
                "MBits": speed,
            }));
        }
        let addresses = network.addresses.iter().map(|address| {
            json!({
                "Family": if address.ip.is_ipv4() { "ipv4" } else { "ipv6" },
                "Alias": address.alias,
                "Address": address.ip.to_string(),
                "ReservedPorts": address.reserved_ports,
            })
        });
        newer.push(json!({
            "Mode": network.mode,
            "Device": network.device,
            "Speed": speed,
            "Addresses": Value::from_iter(addresses),
        }));
    }
    (older, newer)
}

fn host_networks(settings: &ClientSettings) -> Value {
    Value::from_iter(settings.host_networks.iter().map(|(name, network)| {
        let blocks = Vec::from_iter(network.blocks.iter().map(ToString::to_string));
        let block = json!({
            "Name": name,
            "CIDR": blocks.join(","),
            "Interface": network.interface,
            "ReservedPorts": network.reserved_ports.to_string(),
        });
        (name, block)
    }))
}

/// The time of each is left out, since the servers do not read its JSON form.
fn csi_plugins(plugins: BTreeMap<&str, &CsiInfo>) -> Value {
    Value::from_iter(csi_records(plugins).into_iter().map(|(id, record)| {
        let mut record = json!(record);
        record["UpdateTime"] = Value::Null;
        // A server cannot show a plugin whose allocation's id is no UUID, though it need not exist.
        if record["AllocID"] == "" {
            record["AllocID"] = "00000000-0000-0000-0000-000000000000".into();
        }
        (id, record)
    }))
}
