//! The keys of an agent file: those that hostler reads, and those that only Nomad does.

use super::cursor::Parsed;
use super::section::Section;
use crate::schema::{ConfigError, nearest};

const MOST_WARNINGS: usize = 100;

/// Adds a warning. Finding a place's line reads the file up to it, so there is a limit.
pub(super) fn warn(warnings: &mut Vec<String>, warning: impl FnOnce() -> ConfigError) {
    if warnings.len() < MOST_WARNINGS {
        warnings.push(warning().to_string());
    }
}

/// Both lists are words with spaces between them.
pub(super) struct Keys {
    used: &'static str,
    /// `None` where any other key is legal.
    ignored: Option<&'static str>,
}

pub(super) const TOP: Keys = Keys {
    used: "client csi_plugin data_dir datacenter name plugin plugin_dir region runtime_dir",
    ignored: Some(
        "acl addresses advertise audit autopilot bind_addr consul disable_anonymous_signature \
         disable_update_check enable_debug enable_syslog eventlog http_api_response_headers keyring \
         leave_on_interrupt leave_on_terminate limits log_file log_include_location log_json \
         log_level log_rotate_bytes log_rotate_duration log_rotate_max_files ports reporting rpc \
         sentinel server syslog_facility telemetry tls ui vault",
    ),
};

pub(super) const CLIENT: Keys = Keys {
    used: "client_max_port client_min_port cpu_total_compute meta node_class options",
    ignored: Some(
        "alloc_dir alloc_mounts_dir artifact bind_wildcard_default_host_network \
         bridge_network_hairpin_mode bridge_network_name bridge_network_subnet \
         bridge_network_subnet_ipv6 cgroup_parent chroot_env cni_config_dir cni_path \
         cpu_disable_dmidecode disable_remote_exec disk_free_mb disk_total_mb drain_on_shutdown \
         enabled gc_disk_usage_threshold gc_inode_usage_threshold gc_interval gc_max_allocs \
         gc_parallel_destroys host_network host_volume host_volume_plugin_dir host_volumes_dir \
         max_dynamic_port max_kill_timeout memory_total_mb min_dynamic_port network_interface \
         network_speed no_host_uuid node_max_allocs node_pool nomad_service_discovery \
         preferred_address_family reservable_cores reserved server_join servers state_dir template \
         users",
    ),
};

pub(super) const OPTIONS: Keys = Keys {
    used: "driver.allowlist driver.blacklist driver.denylist driver.raw_exec.enable driver.whitelist",
    ignored: None,
};

/// Keys that restrict a task under Nomad, and what to do in their place. Whoever has set one
/// counts on it, so it is not ignored in silence.
const UNENFORCED: [(&str, &str); 3] = [
    ("chroot_env", "an `exec` or `java` task can read all of /etc, /usr, /bin, /sbin and /lib"),
    ("env.blacklist env.denylist", "start hostler without the variables that tasks must not see"),
    ("user.blacklist user.denylist", "a task can name any user, so check `user` in each job"),
];

impl Keys {
    /// Refuses a misspelling of a key that hostler reads. Any other unknown key may be a later
    /// Nomad's, so it is only a warning.
    pub(super) fn check(&self, section: Section<'_>, warnings: &mut Vec<String>) -> Parsed<()> {
        let used = self.used.split_whitespace();
        let known = used.clone().chain(self.ignored.unwrap_or_default().split_whitespace());
        for entry in section.node.entries() {
            let names = |(keys, _): &(&str, &str)| keys.split(' ').any(|key| key == entry.key);
            if let Some((_, help)) = UNENFORCED.into_iter().find(names) {
                let message = format!("{:?} is not enforced", entry.key);
                warn(warnings, || entry.place.error(message).with_help(help));
                continue;
            }
            let near = nearest(&entry.key, known.clone());
            if near == Some(&entry.key) {
                continue;
            }
            if used.clone().any(|key| Some(key) == near) {
                return Err(section.unknown(entry, near));
            }
            if self.ignored.is_none() {
                continue;
            }
            warn(warnings, || {
                let warning =
                    entry.place.error(format!("unknown field {:?} is ignored", entry.key));
                let home = [
                    (&TOP, "at the top of the file"),
                    (&CLIENT, "in `client`"),
                    (&OPTIONS, "in `client.options`"),
                ]
                .into_iter()
                .find(|(keys, _)| keys.used.split_whitespace().any(|key| key == entry.key));
                match (home, near) {
                    (Some((_, home)), _) => warning.with_help(format!("it belongs {home}")),
                    (None, Some(near)) => warning.with_help(format!("did you mean {near:?}?")),
                    (None, None) => warning,
                }
            });
        }
        Ok(())
    }
}
