//! Reads the blocks that give a task a token: `vault` and `identity`.

use super::blocks::{flag, refuse, single};
use super::keys;
use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::job::{ChangeMode, Identity, Vault, check};
use crate::model::sort;
use crate::schema::value::Value;

/// The `vault` of a job, a group or a task.
pub(super) fn vault(parent: Section<'_>) -> Parsed<Option<Vault>> {
    let Some(block) = single(parent, "vault", &keys::VAULT)? else { return Ok(None) };
    let default = Vault::default();
    let vault = Vault {
        role: block.text("role")?,
        policies: block.texts("policies")?.unwrap_or_default(),
        namespace: block.text("namespace")?,
        cluster: block.text("cluster")?.unwrap_or(default.cluster),
        env: block.get("env", Value::to_bool)?.unwrap_or(default.env),
        disable_file: flag(block, "disable_file")?,
        change_mode: change_mode(block, Some("SIGHUP"))?.unwrap_or(default.change_mode),
        allow_token_expiration: flag(block, "allow_token_expiration")?,
    };
    vault.check().map_err(|problem| refuse(block, problem))?;
    Ok(Some(vault))
}

/// A task's identities, with the default one first.
pub(super) fn identities(task: Section<'_>) -> Parsed<Vec<Identity>> {
    let mut identities = Vec::new();
    for block in task.blocks("identity")? {
        identities.push(identity(block, Identity::DEFAULT)?);
        check::identities(&identities).map_err(|problem| block.node.place.error(problem))?;
    }
    sort::by_key(&mut identities, |identity| identity.name != Identity::DEFAULT);
    Ok(identities)
}

pub(super) fn identity(block: Section<'_>, default_name: &str) -> Parsed<Identity> {
    keys::IDENTITY.only(block)?;
    let mut identity = Identity::new(block.text("name")?.as_deref().unwrap_or(default_name));
    identity.audience = block.texts("aud")?.unwrap_or_default();
    identity.env = flag(block, "env")?;
    identity.file = flag(block, "file")?;
    identity.filepath = block.text("filepath")?;
    identity.ttl = block.duration("ttl")?.filter(|ttl| !ttl.is_zero());
    identity.change_mode = change_mode(block, None)?.unwrap_or(ChangeMode::Noop);
    identity.service_name = block.text("service_name")?;
    Ok(identity)
}

fn change_mode(block: Section<'_>, default_signal: Option<&str>) -> Parsed<Option<ChangeMode>> {
    let Some(mode) = block.one_of("change_mode", &["noop", "restart", "signal"])? else {
        return Ok(None);
    };
    Ok(Some(match mode.as_str() {
        "noop" => ChangeMode::Noop,
        "restart" => ChangeMode::Restart,
        _ => {
            let written = block.text("change_signal")?;
            let name = written.as_deref().or(default_signal);
            ChangeMode::Signal(name.ok_or_else(|| block.missing("change_signal"))?.to_uppercase())
        }
    }))
}
