//! A task's environment, and the node's properties that `${...}` can name.

use std::collections::BTreeMap;

use super::record::TaskRecord;
use crate::model::{FsIsolation, Gather, Identity, Node, TaskNetwork};
use crate::schema::Variables;

/// What a task does not inherit: Nomad's list of tokens, and what systemd meant for the host.
const WITHHELD: [&str; 15] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "CONSUL_HTTP_TOKEN",
    "CONSUL_TOKEN",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "LISTEN_FDNAMES",
    "LISTEN_FDS",
    "LISTEN_PID",
    "NOMAD_LICENSE",
    "NOMAD_TOKEN",
    "NOTIFY_SOCKET",
    "VAULT_TOKEN",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
];
/// In names that begin so, a character that a shell cannot have becomes `_`.
const CLEANED: [&str; 5] =
    ["NOMAD_ADDR_", "NOMAD_IP_", "NOMAD_PORT_", "NOMAD_HOST_PORT_", "NOMAD_META_"];

pub(super) type Map = BTreeMap<String, String>;

/// The node's properties, by the names that a job uses.
pub(super) fn properties(node: &Node, identity: &Identity, id: &str) -> Map {
    let attributes = node.attributes();
    let name = identity.name.as_ref().or(attributes.get("unique.hostname"));
    let own = [
        ("node.unique.id", id),
        ("node.unique.name", name.map_or("", String::as_str)),
        ("node.datacenter", identity.datacenter.as_deref().unwrap_or("dc1")),
        ("node.region", identity.region.as_deref().unwrap_or("global")),
        ("node.class", identity.class.as_deref().unwrap_or_default()),
        ("node.pool", "default"),
    ];
    let own = own.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let meta = identity.meta.iter().map(|(name, value)| (format!("meta.{name}"), value.clone()));
    let attributes = attributes.into_iter().map(|(name, value)| (format!("attr.{name}"), value));
    attributes.chain(meta).chain(own).gather()
}

/// What a task's environment is made from.
pub(super) struct Sources<'a> {
    pub(super) record: &'a TaskRecord,
    pub(super) isolation: FsIsolation,
    pub(super) node: Map,
    pub(super) network: Option<&'a TaskNetwork>,
    pub(super) defaults: &'a Map,
    /// From its devices' reservations.
    pub(super) devices: &'a Map,
}

impl Sources<'_> {
    /// Later layers win, and can name earlier ones: `NOMAD_*`, `meta`, the task's `env`, and its
    /// devices'. The host's own variables fill the gaps.
    pub(super) fn build(self) -> Variables {
        let mut all = Variables { env: self.standard(), node: self.node };
        let task = &self.record.task;
        let upper = task.meta.iter().map(|(name, value)| (name.to_uppercase(), value));
        let meta = upper.chain(task.meta.iter().map(|(name, value)| (name.clone(), value)));
        let meta =
            meta.map(|(name, value)| (all.interpolate(&format!("NOMAD_META_{name}")), value));
        let meta: Vec<_> = meta.map(|(name, value)| (name, all.interpolate(value))).collect();
        all.env.extend(meta);
        if self.isolation != FsIsolation::Image {
            let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
                Some((name.into_string().ok()?, value.into_string().ok()?))
            };
            for (name, value) in std::env::vars_os().filter_map(text) {
                if !WITHHELD.contains(&name.as_str()) {
                    all.env.entry(name).or_insert(value);
                }
            }
        }
        for layer in [self.defaults, &task.env, self.devices] {
            let filled = layer.iter().map(|(name, value)| (name.clone(), all.interpolate(value)));
            let filled: Vec<_> = filled.collect();
            all.env.extend(filled);
        }
        all.env = all.env.into_iter().map(|(name, value)| (cleaned(name), value)).gather();
        all
    }

    fn standard(&self) -> Map {
        let TaskRecord { alloc, task, .. } = self.record;
        let mut env = Map::new();
        let mut set = |name: &str, value: &dyn ToString| {
            env.insert(format!("NOMAD_{name}"), value.to_string());
        };
        let (shared, own) = match self.isolation {
            FsIsolation::Chroot | FsIsolation::Image => ("/".into(), "/".into()),
            _ => (alloc.dir.clone(), self.record.dir()),
        };
        set("ALLOC_DIR", &shared.join("alloc").display());
        set("TASK_DIR", &own.join("local").display());
        set("SECRETS_DIR", &own.join("secrets").display());
        set("ALLOC_ID", &alloc.id);
        set("SHORT_ALLOC_ID", &alloc.id.get(..8).unwrap_or_default());
        set("ALLOC_NAME", &format!("{}.{}[{}]", alloc.job_id, alloc.group, alloc.index));
        set("ALLOC_INDEX", &alloc.index);
        set("TASK_NAME", &task.name);
        set("GROUP_NAME", &alloc.group);
        set("JOB_ID", &alloc.job_id);
        set("JOB_NAME", &alloc.job_name);
        set("NAMESPACE", &alloc.namespace);
        set("DC", &self.node["node.datacenter"]);
        set("REGION", &self.node["node.region"]);
        set("CPU_LIMIT", &task.resources.cpu_mhz);
        set("MEMORY_LIMIT", &task.resources.memory_mb);
        if let Some(most) = task.resources.memory_max_mb {
            set("MEMORY_MAX_LIMIT", &most);
        }
        for port in &alloc.ports {
            let mapped = self.network.and_then(|network| network.port_map.get(&port.label));
            let inside = mapped.copied().or(Some(port.to)).filter(|&to| to > 0);
            let (inside, address) =
                (inside.unwrap_or(port.value), format!("{}:{}", port.host_ip, port.value));
            for (name, value) in [
                ("ADDR", &address as &dyn ToString),
                ("HOST_ADDR", &address),
                ("IP", &port.host_ip),
                ("HOST_IP", &port.host_ip),
                ("PORT", &inside),
                ("ALLOC_PORT", &inside),
                ("HOST_PORT", &port.value),
            ] {
                set(&format!("{name}_{}", port.label), value);
            }
        }
        env
    }
}

fn cleaned(name: String) -> String {
    if !CLEANED.iter().any(|prefix| name.starts_with(prefix)) {
        return name;
    }
    let plain = |byte: u8| if byte.is_ascii_alphanumeric() || byte == b'.' { byte } else { b'_' };
    name.bytes().map(|byte| char::from(plain(byte))).collect()
}
