//! Reads the `secret` blocks of a job, a group or a task.

use super::blocks::{choice, refuse, required_text, single};
use super::keys;
use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::job::{Secret, SecretProvider, check};

const ENGINES: &[(&str, SecretProvider)] = &[
    ("kv", SecretProvider::VaultKv1),
    ("kv_v1", SecretProvider::VaultKv1),
    ("kv_v2", SecretProvider::VaultKv2),
];

/// The secrets of `parent`, and then those that it inherits.
pub(super) fn all(parent: Section<'_>, inherited: &[Secret]) -> Parsed<Vec<Secret>> {
    let mut secrets = inherited.to_vec();
    for (index, (label, block)) in parent.labelled("secret")?.into_iter().enumerate() {
        secrets.insert(index, secret(&label.key, block)?);
        check::secrets(&secrets).map_err(|problem| label.place.error(problem))?;
    }
    Ok(secrets)
}

fn secret(name: &str, block: Section<'_>) -> Parsed<Secret> {
    keys::SECRET.only(block)?;
    let provider = required_text(block, "provider")?;
    if provider != "nomad" && provider != "vault" {
        let error = block.error("provider", format!("{provider:?} is not supported"));
        return Err(error.with_help(
            "use \"vault\", or use \"nomad\" and store the value with `hostler var put`",
        ));
    }
    if !block.map("env")?.is_empty() {
        return Err(refuse(block, format!("the provider {provider:?} takes no `env`: remove it")));
    }
    let mut secret = Secret::new(name, required_text(block, "path")?);
    if provider == "vault" {
        let config = single(block, "config", &keys::VAULT_SECRET_CONFIG)?;
        let engine = config.map(|config| choice(config, "engine", ENGINES)).transpose()?;
        // This is the default of Nomad 1.11.3, though its manual says `kv_v2`.
        secret.provider = engine.flatten().unwrap_or(SecretProvider::VaultKv1);
    } else if let Some(config) = single(block, "config", &keys::SECRET_CONFIG)? {
        secret.namespace = config.text("namespace")?;
    }
    Ok(secret)
}
