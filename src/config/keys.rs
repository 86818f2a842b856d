//! The keys of an agent file: those that hostler reads, and those that only Nomad does.

use super::cursor::Parsed;
use super::section::Section;
use crate::schema::{ConfigError, nearest};

const MAX_WARNINGS: usize = 100;

/// Adds a warning. Finding a place's line reads the file up to it, so there is a limit.
pub(super) fn warn(warnings: &mut Vec<String>, warning: impl FnOnce() -> ConfigError) {
    if warnings.len() < MAX_WARNINGS {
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
    used: "addresses bind_addr client consul csi_plugin data_dir datacenter job_dir name plugin plugin_dir \
           ports region runtime_dir telemetry tls variables vault",
    ignored: Some(
        "acl advertise audit autopilot disable_anonymous_signature disable_update_check \
         enable_debug enable_syslog eventlog http_api_response_headers keyring leave_on_interrupt \
         leave_on_terminate limits log_file log_include_location log_json log_level \
         log_rotate_bytes log_rotate_duration log_rotate_max_files reporting rpc sentinel server \
         syslog_facility ui",
    ),
};

pub(super) const TELEMETRY: Keys = Keys {
    used: "allowed_metadata_keys_in_metrics collection_interval disable_hostname filter_default \
           include_alloc_metadata_in_metrics prefix_filter prometheus_metrics \
           publish_allocation_metrics publish_node_metrics use_node_name",
    ignored: Some(
        "circonus_api_app circonus_api_token circonus_api_url circonus_broker_id \
         circonus_broker_select_tag circonus_check_display_name \
         circonus_check_force_metric_activation circonus_check_id circonus_check_instance_id \
         circonus_check_search_tag circonus_check_tags circonus_submission_interval \
         circonus_submission_url datadog_address datadog_tags disable_allocation_hook_metrics \
         disable_dispatched_job_summary_metrics disable_quota_utilization_metrics \
         disable_rpc_rate_metrics_labels in_memory_collection_interval in_memory_retention_period \
         statsd_address statsite_address",
    ),
};

pub(super) const TLS: Keys = Keys {
    used: "ca_file cert_file http key_file rpc tls_cipher_suites tls_min_version \
           verify_https_client verify_server_hostname",
    ignored: Some("rpc_upgrade_mode tls_prefer_server_cipher_suites"),
};

pub(super) const CLIENT: Keys = Keys {
    used: "alloc_dir alloc_mounts_dir artifact bind_wildcard_default_host_network \
           bridge_network_hairpin_mode bridge_network_name bridge_network_subnet \
           bridge_network_subnet_ipv6 cgroup_parent chroot_env client_max_port client_min_port \
           cni_config_dir cni_path cpu_total_compute disable_remote_exec disk_total_mb \
           gc_max_allocs host_network host_volume host_volumes_dir max_dynamic_port \
           max_kill_timeout memory_total_mb meta min_dynamic_port network_interface no_host_uuid \
           node_class node_max_allocs node_pool options preferred_address_family reservable_cores \
           reserved template users",
    ignored: Some(
        "common_plugin_dir cpu_disable_dmidecode disk_free_mb drain_on_shutdown enabled \
         fingerprint gc_disk_usage_threshold gc_inode_usage_threshold gc_interval \
         gc_parallel_destroys gc_volumes_on_node_gc host_volume_plugin_dir network_speed \
         nomad_service_discovery server_join servers state_dir",
    ),
};

pub(super) const OPTIONS: Keys = Keys {
    used: "docker.auth.config docker.auth.helper docker.caps.allowlist docker.caps.whitelist \
           docker.cleanup.container docker.cleanup.image docker.cleanup.image.delay \
           docker.endpoint docker.nvidia_runtime docker.privileged.enabled docker.tls.ca \
           docker.tls.cert docker.tls.key docker.volumes.enabled docker.volumes.selinuxlabel \
           driver.allowlist driver.blacklist driver.denylist driver.raw_exec.enable \
           driver.raw_exec.no_cgroups driver.whitelist env.blacklist env.denylist \
           fingerprint.allowlist fingerprint.blacklist fingerprint.denylist \
           fingerprint.network.disallow_link_local fingerprint.whitelist user.blacklist \
           user.checked_drivers user.denylist",
    ignored: None,
};

impl Keys {
    /// Refuses a misspelling of a key that hostler reads. Any other unknown key may be a later
    /// Nomad's, so it is only a warning.
    pub(super) fn check(&self, section: Section<'_>, warnings: &mut Vec<String>) -> Parsed<()> {
        let used = self.used.split_whitespace();
        let known = used.clone().chain(self.ignored.unwrap_or_default().split_whitespace());
        for entry in section.node.entries() {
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
                    (&TELEMETRY, "in `telemetry`"),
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

/// Refuses any but `keys` in a `consul` or `vault` block, and says whether the block is to be read.
pub(super) fn check_server_block(
    block: Section<'_>,
    product: &str,
    keys: [&str; 2],
    warnings: &mut Vec<String>,
) -> Parsed<bool> {
    block.only(&Vec::from_iter(keys.into_iter().flat_map(str::split_whitespace)))?;
    let is_default = block.text("name")?.is_none_or(|name| name == "default");
    if !is_default {
        let message = format!(
            "this block is ignored: as in Nomad's community edition, only the {product} named \"default\" is used"
        );
        warn(warnings, || block.error("name", message));
    }
    Ok(is_default)
}
