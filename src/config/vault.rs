//! Reads the `vault` block.

use super::cursor::Parsed;
use super::keys;
use super::section::{Section, replace};
use crate::model::VaultSettings;
use crate::schema::value::Value;

const KEYS: &str = "address allowed_policies allowed_roles ca_file ca_path cert_file \
    create_from_role enabled jwt_auth_backend_path key_file name namespace task_token_ttl \
    tls_server_name tls_skip_verify token";
/// These are for Nomad's servers.
const WITHOUT_EFFECT: &str = "allow_unauthenticated default_identity";

/// Merges a block into the settings of earlier ones.
pub(super) fn add(
    settings: &mut Option<VaultSettings>,
    block: Section<'_>,
    warnings: &mut Vec<String>,
) -> Parsed<()> {
    if !keys::check_server_block(block, "Vault", [KEYS, WITHOUT_EFFECT], warnings)? {
        return Ok(());
    }
    let own = settings.get_or_insert_default();
    for (setting, key) in [
        (&mut own.address, "address"),
        (&mut own.create_from_role, "create_from_role"),
        (&mut own.jwt_auth_backend_path, "jwt_auth_backend_path"),
        (&mut own.namespace, "namespace"),
        (&mut own.tls_server_name, "tls_server_name"),
        (&mut own.token, "token"),
    ] {
        replace(setting, block.text(key)?);
    }
    for (setting, key) in [
        (&mut own.ca_file, "ca_file"),
        (&mut own.ca_path, "ca_path"),
        (&mut own.cert_file, "cert_file"),
        (&mut own.key_file, "key_file"),
    ] {
        replace(setting, block.text(key)?);
    }
    for (setting, key) in
        [(&mut own.is_enabled, "enabled"), (&mut own.tls_skip_verify, "tls_skip_verify")]
    {
        *setting = block.get(key, Value::to_bool)?.unwrap_or(*setting);
    }
    for (setting, key) in
        [(&mut own.allowed_policies, "allowed_policies"), (&mut own.allowed_roles, "allowed_roles")]
    {
        if let Some(patterns) = block.texts(key)? {
            *setting = patterns;
        }
    }
    replace(&mut own.task_token_ttl, block.duration("task_token_ttl")?.filter(|it| !it.is_zero()));
    Ok(())
}
