//! What each block of a job may hold. Every list is words with spaces between them.

use std::collections::BTreeSet;

use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::job::api_json::{LIMITS_RAW_EXEC, PARENT_ID, PAYLOAD};

/// The keys that one warning names.
pub(super) type Ignored = BTreeSet<&'static str>;

pub(super) struct Keys {
    used: &'static str,
    /// What only chooses among machines. It has no effect on one, and gets no warning.
    placement: &'static str,
    /// What a task runs the same without. It is named in one warning.
    ignored: &'static str,
    /// What would change how a task behaves.
    refused: &'static str,
}

/// The fields that the API's JSON has and HCL lacks, each after the name of its block.
const API_FIELDS: [(&str, &str); 3] =
    [("job", PARENT_ID), ("job", PAYLOAD), ("resources", LIMITS_RAW_EXEC)];

const NONE: Keys = Keys { used: "", placement: "", ignored: "", refused: "" };

pub(super) const JOB: Keys = Keys {
    used: "constraint group id meta migrate name namespace parameterized periodic reschedule secret \
           task type update vault",
    placement: "affinity all_at_once datacenters multiregion node_pool priority region spread ui",
    ignored: "consul_token vault_token",
    refused: "",
};

pub(super) const GROUP: Keys = Keys {
    used: "constraint consul count disconnect ephemeral_disk max_client_disconnect meta migrate \
           network prevent_reschedule_on_lost reschedule restart secret service shutdown_delay \
           stop_after_client_disconnect task update vault volume",
    placement: "affinity scaling spread",
    refused: "max_run_duration",
    ..NONE
};

pub(super) const TASK: Keys = Keys {
    used: "action artifact config constraint consul csi_plugin dispatch_payload driver env identity \
           kill_signal kill_timeout leader lifecycle logs meta resources restart secret service \
           shutdown_delay template user vault volume_mount",
    placement: "affinity scaling",
    refused: "kind schedule",
    ..NONE
};

pub(super) const NETWORK: Keys = Keys {
    used: "cni dns hostname mode port",
    placement: "mbits",
    refused: "cidr device ip",
    ..NONE
};
pub(super) const TASK_NETWORK: Keys =
    Keys { used: "mode port", refused: "cidr cni device dns hostname ip", ..NETWORK };
pub(super) const PORT: Keys = Keys { used: "host_network ignore_collision static to", ..NONE };
pub(super) const DNS: Keys = Keys { used: "options searches servers", ..NONE };
pub(super) const CNI: Keys = Keys { used: "args", ..NONE };
pub(super) const SERVICE: Keys = Keys {
    used: "address address_mode canary_meta canary_tags check check_restart cluster \
           enable_tag_override identity kind meta name on_update port provider tagged_addresses \
           tags task weights",
    refused: "connect",
    ..NONE
};
pub(super) const WEIGHTS: Keys = Keys { used: "passing warning", ..NONE };
pub(super) const CHECK: Keys = Keys {
    used: "address_mode args body check_restart command expose failures_before_critical \
           failures_before_warning grpc_service grpc_use_tls header initial_status interval method \
           name notes on_update path port protocol success_before_passing task timeout \
           tls_server_name tls_skip_verify type",
    // Nomad's parser takes it, and its servers have no such field.
    placement: "advertise",
    ..NONE
};
pub(super) const CHECK_RESTART: Keys = Keys { used: "grace ignore_warnings limit", ..NONE };
pub(super) const UPDATE: Keys = Keys {
    used: "auto_promote auto_revert canary health_check healthy_deadline max_parallel \
           min_healthy_time progress_deadline stagger",
    ..NONE
};
pub(super) const MIGRATE: Keys =
    Keys { used: "health_check healthy_deadline max_parallel min_healthy_time", ..NONE };
pub(super) const DISCONNECT: Keys =
    Keys { used: "lost_after reconcile replace stop_on_client_after", ..NONE };
pub(super) const CONSUL: Keys = Keys { used: "cluster namespace partition", ..NONE };
pub(super) const VAULT: Keys = Keys {
    used: "allow_token_expiration change_mode change_signal cluster disable_file env namespace \
           policies role",
    ..NONE
};
pub(super) const IDENTITY: Keys =
    Keys { used: "aud change_mode change_signal env file filepath name service_name ttl", ..NONE };
pub(super) const MOUNT_OPTIONS: Keys = Keys { used: "fs_type mount_flags", ..NONE };
pub(super) const RESOURCES: Keys = Keys {
    used: "cores cpu device memory memory_max network",
    placement: "disk iops",
    refused: "numa secrets",
    ..NONE
};
pub(super) const DEVICE: Keys = Keys { used: "affinity constraint count", ..NONE };
pub(super) const NODE_CONSTRAINT: Keys = Keys {
    used: "attribute distinct_hosts distinct_property operator regexp semver set_contains \
           set_contains_all set_contains_any value version",
    ..NONE
};
pub(super) const DEVICE_CONSTRAINT: Keys = Keys {
    used: "attribute operator regexp semver set_contains set_contains_all set_contains_any value \
           version",
    ..NONE
};
pub(super) const AFFINITY: Keys = Keys {
    used: "attribute operator regexp semver set_contains set_contains_all set_contains_any value \
           version weight",
    ..NONE
};
pub(super) const RESTART: Keys =
    Keys { used: "attempts delay interval mode render_templates", ..NONE };
pub(super) const RESCHEDULE: Keys =
    Keys { used: "attempts delay delay_function interval max_delay unlimited", ..NONE };
pub(super) const EPHEMERAL_DISK: Keys = Keys { used: "migrate sticky", placement: "size", ..NONE };
pub(super) const LIFECYCLE: Keys = Keys { used: "hook sidecar", ..NONE };
pub(super) const ACTION: Keys = Keys { used: "args command", ..NONE };
pub(super) const LOGS: Keys = Keys { used: "disabled enabled max_file_size max_files", ..NONE };
pub(super) const CSI_PLUGIN: Keys =
    Keys { used: "health_timeout id mount_dir stage_publish_base_dir type", ..NONE };
pub(super) const TEMPLATE: Keys = Keys {
    used: "change_mode change_script change_signal data destination env error_on_missing_key gid \
           left_delimiter once perms right_delimiter source splay uid wait",
    // Nomad has not read it since 0.11.
    placement: "vault_grace",
    ..NONE
};
pub(super) const CHANGE_SCRIPT: Keys = Keys { used: "args command fail_on_error timeout", ..NONE };
pub(super) const WAIT: Keys = Keys { used: "max min", ..NONE };
pub(super) const ARTIFACT: Keys =
    Keys { used: "chown destination headers insecure mode options source", ..NONE };
pub(super) const VOLUME: Keys = Keys {
    used: "access_mode attachment_mode mount_options per_alloc read_only source sticky type",
    ..NONE
};
pub(super) const VOLUME_MOUNT: Keys =
    Keys { used: "destination propagation_mode read_only selinux_label volume", ..NONE };
pub(super) const SECRET: Keys = Keys { used: "config env path provider", ..NONE };
pub(super) const SECRET_CONFIG: Keys = Keys { used: "namespace", ..NONE };
pub(super) const VAULT_SECRET_CONFIG: Keys = Keys { used: "engine", ..NONE };
pub(super) const PERIODIC: Keys =
    Keys { used: "cron crons enabled prohibit_overlap time_zone", ..NONE };
pub(super) const PARAMETERIZED: Keys = Keys { used: "meta_optional meta_required payload", ..NONE };
pub(super) const DISPATCH_PAYLOAD: Keys = Keys { used: "file", ..NONE };

/// The keys of every block.
pub(super) fn all() -> impl Iterator<Item = &'static str> {
    [
        &JOB,
        &GROUP,
        &TASK,
        &NETWORK,
        &PORT,
        &DNS,
        &CNI,
        &SERVICE,
        &WEIGHTS,
        &CHECK,
        &CHECK_RESTART,
        &UPDATE,
        &MIGRATE,
        &DISCONNECT,
        &CONSUL,
        &VAULT,
        &IDENTITY,
        &MOUNT_OPTIONS,
        &RESOURCES,
        &DEVICE,
        &NODE_CONSTRAINT,
        &DEVICE_CONSTRAINT,
        &RESCHEDULE,
        &EPHEMERAL_DISK,
        &LIFECYCLE,
        &ACTION,
        &AFFINITY,
        &RESTART,
        &LOGS,
        &CSI_PLUGIN,
        &TEMPLATE,
        &CHANGE_SCRIPT,
        &WAIT,
        &ARTIFACT,
        &VOLUME,
        &VOLUME_MOUNT,
        &SECRET,
        &PERIODIC,
        &PARAMETERIZED,
        &DISPATCH_PAYLOAD,
    ]
    .into_iter()
    .flat_map(Keys::names)
}

impl Keys {
    fn names(&self) -> impl Iterator<Item = &'static str> {
        [self.used, self.placement, self.ignored, self.refused]
            .into_iter()
            .flat_map(str::split_whitespace)
    }

    /// Refuses what is unknown or unsupported, and adds to `ignored` what gets a warning.
    pub(super) fn check(&self, section: Section<'_>, ignored: &mut Ignored) -> Parsed<()> {
        for entry in section.node.entries().filter(|entry| !entry.value.is_null()) {
            let find = |list: &'static str| list.split_whitespace().find(|key| *key == entry.key);
            if let Some(key) = find(self.refused) {
                let error =
                    entry.place.error(format!("`{key}` in {} is not supported", section.name));
                return Err(error.with_help(instead(key)));
            } else if let Some(key) = find(self.ignored) {
                ignored.insert(key);
            } else if find(self.used).or(find(self.placement)).is_none()
                && !API_FIELDS.contains(&(section.name, &*entry.key))
            {
                return Err(section.unknown(entry, self.names()));
            }
        }
        Ok(())
    }

    /// As [`Keys::check`], for a block that has no keys to warn of.
    pub(super) fn only(&self, section: Section<'_>) -> Parsed<()> {
        self.check(section, &mut BTreeSet::new())
    }
}

fn instead(key: &str) -> &'static str {
    match key {
        "connect" => "hostler does not run Consul Connect: reach the service by its address",
        "schedule" => "start and stop the job from a systemd timer or from cron",
        "max_run_duration" => "run the task's command under `timeout`",
        _ => "remove it, if the task can do without",
    }
}
