//! A task's `config` block, with Nomad's keys and defaults.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};

use super::settings::{Period, block, flag, number, text, texts};
use crate::schema::{Spec, Type};

/// Nomad's way to take both `key = { .. }` and repeated `key { .. }` blocks.
fn maps(of: Type) -> Spec {
    Spec::attr(Type::list(Type::map(of)))
}

fn merged<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<BTreeMap<String, T>, D::Error> {
    Ok(Vec::<BTreeMap<String, T>>::deserialize(from)?.into_iter().flatten().collect())
}

fn mounts() -> Spec {
    let driver = block([("name", text()), ("options", maps(Type::String))]);
    let volume =
        block([("no_copy", flag()), ("labels", maps(Type::String)), ("driver_config", driver)]);
    Spec::block_list(Spec::object([
        ("type", text().default("volume")),
        ("target", text()),
        ("source", text()),
        ("readonly", flag()),
        ("bind_options", block([("propagation", text())])),
        ("tmpfs_options", block([("size", number()), ("mode", number())])),
        ("volume_options", volume),
    ]))
}

pub(super) fn schema() -> Spec {
    let auth = ["username", "password", "email", "server_address"].map(|key| (key, text()));
    let device = ["host_path", "container_path", "cgroup_permissions"].map(|key| (key, text()));
    Spec::object([
        ("image", text().required()),
        ("advertise_ipv6_address", flag()),
        ("args", texts()),
        ("auth", block(auth)),
        ("auth_soft_fail", flag()),
        ("cap_add", texts()),
        ("cap_drop", texts()),
        ("cgroupns", text()),
        ("command", text()),
        ("container_exists_attempts", number()),
        ("cpu_cfs_period", number().default(100_000)),
        ("cpu_hard_limit", flag()),
        ("cpuset_cpus", text()),
        ("devices", Spec::block_list(Spec::object(device))),
        ("dns_options", texts()),
        ("dns_search_domains", texts()),
        ("dns_servers", texts()),
        ("entrypoint", texts()),
        ("extra_hosts", texts()),
        ("force_pull", flag()),
        ("group_add", texts()),
        ("healthchecks", block([("disable", flag())])),
        ("hostname", text()),
        ("image_pull_timeout", text()),
        ("init", flag()),
        ("interactive", flag()),
        ("ipc_mode", text()),
        ("ipv4_address", text()),
        ("ipv6_address", text()),
        ("isolation", text()),
        ("labels", maps(Type::String)),
        ("load", text()),
        ("logging", block([("type", text()), ("driver", text()), ("config", maps(Type::String))])),
        ("mac_address", text()),
        ("memory_hard_limit", number()),
        ("mount", mounts()),
        ("mounts", mounts()),
        ("network_aliases", texts()),
        ("network_mode", text()),
        ("oom_score_adj", number()),
        ("pid_mode", text()),
        ("pids_limit", number()),
        ("port_map", maps(Type::Number)),
        ("ports", texts()),
        ("privileged", flag()),
        ("readonly_rootfs", flag()),
        ("runtime", text()),
        ("security_opt", texts()),
        ("shm_size", number()),
        ("storage_opt", Spec::block_attrs(Type::String)),
        ("sysctl", maps(Type::String)),
        ("tty", flag()),
        ("ulimit", maps(Type::String)),
        ("userns_mode", text()),
        ("uts_mode", text()),
        ("volume_driver", text()),
        ("volumes", texts()),
        ("work_dir", text()),
    ])
}

/// The schema supplies the defaults.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Options {
    pub image: String,
    pub advertise_ipv6_address: bool,
    pub args: Vec<String>,
    pub auth: RegistryLogin,
    pub auth_soft_fail: bool,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    pub cgroupns: String,
    pub command: String,
    /// Zero leaves it to the plugin's config.
    pub container_exists_attempts: i64,
    pub cpu_cfs_period: i64,
    pub cpu_hard_limit: bool,
    pub cpuset_cpus: String,
    pub devices: Vec<Device>,
    pub dns_options: Vec<String>,
    pub dns_search_domains: Vec<String>,
    pub dns_servers: Vec<String>,
    /// An empty list clears the image's.
    pub entrypoint: Option<Vec<String>>,
    pub extra_hosts: Vec<String>,
    pub force_pull: bool,
    pub group_add: Vec<String>,
    pub healthchecks: Healthchecks,
    pub hostname: String,
    /// `None` leaves it to the plugin's config.
    pub image_pull_timeout: Option<Period>,
    pub init: bool,
    pub interactive: bool,
    pub ipc_mode: String,
    pub ipv4_address: String,
    pub ipv6_address: String,
    pub isolation: String,
    #[serde(deserialize_with = "merged")]
    pub labels: BTreeMap<String, String>,
    pub load: String,
    pub logging: Logging,
    pub mac_address: String,
    pub memory_hard_limit: i64,
    pub mount: Vec<Mount>,
    pub mounts: Vec<Mount>,
    pub network_aliases: Vec<String>,
    pub network_mode: String,
    /// Zero leaves it to the plugin's config.
    pub oom_score_adj: i64,
    pub pid_mode: String,
    pub pids_limit: i64,
    #[serde(deserialize_with = "merged")]
    pub port_map: BTreeMap<String, i32>,
    pub ports: Vec<String>,
    pub privileged: bool,
    pub readonly_rootfs: bool,
    pub runtime: String,
    pub security_opt: Vec<String>,
    pub shm_size: i64,
    pub storage_opt: BTreeMap<String, String>,
    #[serde(deserialize_with = "merged")]
    pub sysctl: BTreeMap<String, String>,
    pub tty: bool,
    #[serde(deserialize_with = "merged")]
    pub ulimit: BTreeMap<String, String>,
    pub userns_mode: String,
    pub uts_mode: String,
    pub volume_driver: String,
    pub volumes: Vec<String>,
    pub work_dir: String,
}

/// It is not `Debug`, so that no log can have the password.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RegistryLogin {
    pub username: String,
    pub password: String,
    pub email: String,
    pub server_address: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Device {
    pub host_path: String,
    pub container_path: String,
    pub cgroup_permissions: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Healthchecks {
    pub disable: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Logging {
    pub r#type: String,
    /// The older name of `type`.
    pub driver: String,
    #[serde(deserialize_with = "merged")]
    pub config: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Mount {
    pub r#type: String,
    pub target: String,
    pub source: String,
    pub readonly: bool,
    pub bind_options: BindOptions,
    pub tmpfs_options: TmpfsOptions,
    pub volume_options: VolumeOptions,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct BindOptions {
    pub propagation: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct TmpfsOptions {
    pub size: i64,
    pub mode: i64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct VolumeOptions {
    pub no_copy: bool,
    #[serde(deserialize_with = "merged")]
    pub labels: BTreeMap<String, String>,
    pub driver_config: VolumeDriver,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct VolumeDriver {
    pub name: String,
    #[serde(deserialize_with = "merged")]
    pub options: BTreeMap<String, String>,
}
