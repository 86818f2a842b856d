//! The operator's settings for the node and its tasks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use super::{Cidr, IdSet, RetrySettings, Topology};

/// Declares the struct and its merge from one list, so that no field can be left out of the merge.
macro_rules! settings {
    (
        replaced { $($(#[$doc:meta])* $field:ident: $type:ty,)* }
        by_key { $($(#[$map_doc:meta])* $map:ident: $key:ty => $value:ty,)* }
    ) => {
        /// The settings of agent files that describe the node or restrict its tasks.
        #[derive(Clone, Debug, Default)]
        pub(crate) struct ClientSettings {
            $($(#[$doc])* pub(crate) $field: Option<$type>,)*
            $($(#[$map_doc])* pub(crate) $map: BTreeMap<$key, $value>,)*
        }

        impl ClientSettings {
            /// Takes what `later` sets. Maps merge by key.
            pub(crate) fn merge(&mut self, later: Self) {
                $(self.$field = later.$field.or(self.$field.take());)*
                $(self.$map.extend(later.$map);)*
            }
        }
    };
}

settings! {
    replaced {
        name: String,
        datacenter: String,
        region: String,
        class: String,
        pool: String,
        /// If it is false, the node's id is the machine's.
        no_host_uuid: bool,
        total_mhz: u64,
        memory_total_mb: u64,
        disk_total_mb: u64,
        fingerprint_allowlist: Vec<String>,
        fingerprint_denylist: Vec<String>,

        /// An interface's name, or a go-sockaddr template that gives one.
        network_interface: String,
        prefers_ipv6: bool,
        disallow_link_local: bool,
        min_dynamic_port: u16,
        max_dynamic_port: u16,
        reserved_ports: IdSet,

        /// Directories, with colons between them.
        cni_path: String,
        cni_config_dir: PathBuf,
        bridge_name: String,
        bridge_subnet: Cidr,
        bridge_subnet_ipv6: Cidr,
        bridge_hairpin: bool,
        /// Whether ports are mapped on every address, on a node with no `host_network`.
        binds_wildcard: bool,

        reserved_mhz: u64,
        reserved_memory_mb: u64,
        reserved_disk_mb: u64,
        reserved_cores: IdSet,
        reservable_cores: IdSet,
        max_allocs: usize,
        /// How many finished allocations are kept.
        gc_max_allocs: usize,

        max_kill_timeout: Duration,
        disable_remote_exec: bool,
        env_denylist: Vec<String>,
        user_denylist: Vec<String>,
        user_checked_drivers: Vec<String>,
        /// -1 turns dynamic users off.
        dynamic_user_min: i64,
        dynamic_user_max: i64,

        alloc_dir: PathBuf,
        alloc_mounts_dir: PathBuf,
        cgroup_parent: String,
        host_volumes_dir: PathBuf,

        /// Of these limits, zero is none.
        artifact_http_timeout: Duration,
        artifact_http_max_size: u64,
        artifact_git_timeout: Duration,
        artifact_max_unpacked_size: u64,
        artifact_max_unpacked_files: u64,
        artifact_disable_inspection: bool,
        artifact_disable_isolation: bool,
        artifact_extra_paths: Vec<(PathBuf, String)>,
        artifact_inherited_env: Vec<String>,

        function_denylist: Vec<String>,
        disable_file_sandbox: bool,
        /// The `wait` of a template that has none.
        template_wait_min: Duration,
        template_wait_max: Duration,
        /// The bounds on a template's own `wait`.
        template_bound_min: Duration,
        template_bound_max: Duration,
        /// How long a server holds a template's query.
        block_query_wait: Duration,
        /// How far behind its leader the Consul server that answers a template may be.
        max_stale: Duration,
        consul_retry: RetrySettings,
        nomad_retry: RetrySettings,
        vault_retry: RetrySettings,
        variables_key_file: PathBuf,

        consul: super::consul::ConsulSettings,
        /// Whether a template with no token of its own reads Consul with the agent file's.
        use_client_consul_token: bool,
        vault: super::vault::VaultSettings,
    }
    by_key {
        meta: String => String,
        /// Each host path, and where a chroot has it.
        chroot_env: PathBuf => PathBuf,
        host_networks: String => HostNetwork,
        host_volumes: String => StaticVolume,
        /// Patterns of a namespace, a job, a group and a task, and of the paths that they may read.
        variable_grants: [String; 4] => Vec<String>,
    }
}

/// A `host_volume` block.
#[derive(Clone, Debug)]
pub(crate) struct StaticVolume {
    pub(crate) path: PathBuf,
    pub(crate) read_only: bool,
}

/// A `host_network` block. An address belongs to it if it meets both conditions.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostNetwork {
    /// An empty list matches any address.
    pub(crate) blocks: Vec<Cidr>,
    pub(crate) interface: Option<String>,
    pub(crate) reserved_ports: IdSet,
}

impl ClientSettings {
    /// Nomad's default lies below the kernel's range for outgoing connections.
    pub(crate) fn dynamic_ports(&self) -> RangeInclusive<u16> {
        self.min_dynamic_port.unwrap_or(20_000)..=self.max_dynamic_port.unwrap_or(32_000)
    }

    /// The ids for tasks that name no user, where their driver wants one.
    pub(crate) fn dynamic_users(&self) -> RangeInclusive<i64> {
        self.dynamic_user_min.unwrap_or(80_000)..=self.dynamic_user_max.unwrap_or(89_999)
    }

    /// The cores that tasks may run on.
    pub(crate) fn task_cores(&self, topology: &Topology) -> Vec<u32> {
        let is_for_tasks = |id: &u32| {
            self.reservable_cores.as_ref().is_none_or(|cores| cores.contains(*id))
                && !self.reserved_cores.as_ref().is_some_and(|cores| cores.contains(*id))
        };
        topology.cores.iter().map(|core| core.id).filter(is_for_tasks).collect()
    }

    /// The node's compute, less the cores and the MHz that are kept from tasks.
    pub(crate) fn usable_mhz(&self, topology: &Topology) -> u64 {
        let for_tasks = self.task_cores(topology);
        let withheld = topology.cores.iter().filter(|core| !for_tasks.contains(&core.id));
        let withheld: u64 = withheld.map(|core| core.mhz).sum();
        topology.total_mhz().saturating_sub(withheld + self.reserved_mhz.unwrap_or(0))
    }

    /// Whether the attributes of one of Nomad's fingerprinters, such as `cpu`, are in the node.
    pub(crate) fn runs_fingerprinter(&self, name: &str) -> bool {
        let has = |list: &Vec<String>| list.iter().any(|listed| listed == name);
        self.fingerprint_allowlist.as_ref().is_none_or(|list| list.is_empty() || has(list))
            && !self.fingerprint_denylist.as_ref().is_some_and(has)
    }
}
