//! Reads the `consul` block.

use super::cursor::Parsed;
use super::keys;
use super::section::{Section, replace};
use crate::model::ConsulSettings;
use crate::schema::value::Value;

const KEYS: &str = "address auth auto_advertise ca_file cert_file checks_use_advertise \
    client_auto_join client_failures_before_critical client_failures_before_warning \
    client_http_check_name client_service_name key_file name namespace server_service_name \
    service_auth_method ssl tags task_auth_method timeout token verify_ssl";
/// These are for Nomad's servers, or for Consul Connect, whose jobs are refused.
const WITHOUT_EFFECT: &str = "allow_unauthenticated grpc_address grpc_ca_file server_auto_join \
    server_failures_before_critical server_failures_before_warning server_http_check_name \
    server_rpc_check_name server_serf_check_name service_identity share_ssl task_identity";

/// Merges a block into the settings of earlier ones.
pub(super) fn add(
    settings: &mut Option<ConsulSettings>,
    block: Section<'_>,
    warnings: &mut Vec<String>,
) -> Parsed<()> {
    if !keys::check_server_block(block, "Consul", [KEYS, WITHOUT_EFFECT], warnings)? {
        return Ok(());
    }
    let own = settings.get_or_insert_default();
    for (setting, key) in [
        (&mut own.address, "address"),
        (&mut own.auth, "auth"),
        (&mut own.client_http_check_name, "client_http_check_name"),
        (&mut own.client_service_name, "client_service_name"),
        (&mut own.namespace, "namespace"),
        (&mut own.server_service_name, "server_service_name"),
        (&mut own.service_auth_method, "service_auth_method"),
        (&mut own.task_auth_method, "task_auth_method"),
        (&mut own.token, "token"),
    ] {
        replace(setting, block.text(key)?);
    }
    for (setting, key) in [
        (&mut own.ca_file, "ca_file"),
        (&mut own.cert_file, "cert_file"),
        (&mut own.key_file, "key_file"),
    ] {
        replace(setting, block.text(key)?);
    }
    for (setting, key) in [
        (&mut own.auto_advertise, "auto_advertise"),
        (&mut own.checks_use_advertise, "checks_use_advertise"),
        (&mut own.client_auto_join, "client_auto_join"),
        (&mut own.ssl, "ssl"),
        (&mut own.verify_ssl, "verify_ssl"),
    ] {
        replace(setting, block.get(key, Value::to_bool)?);
    }
    for (setting, key) in [
        (&mut own.client_failures_before_critical, "client_failures_before_critical"),
        (&mut own.client_failures_before_warning, "client_failures_before_warning"),
    ] {
        replace(setting, block.number::<u32>(key, 0, i32::MAX.into())?);
    }
    replace(&mut own.timeout, block.duration("timeout")?.filter(|timeout| !timeout.is_zero()));
    replace(&mut own.tags, block.texts("tags")?);
    Ok(())
}
