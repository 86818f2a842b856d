//! Reads what agent files say of templates and variables.

use std::path::PathBuf;
use std::time::Duration;

use super::cursor::Parsed;
use super::keys;
use super::section::Section;
use crate::model::ClientSettings;
use crate::schema::value::Value;

const RETRIES: &str = "a query is tried again without end, and its task keeps its files";
/// They tune queries to Consul, Vault and Nomad servers. Each has what hostler does instead.
const WITHOUT_EFFECT: [(&str, &str); 5] = [
    ("block_query_wait", "a query blocks for up to 5 minutes"),
    ("consul_retry", RETRIES),
    ("max_stale", "a query reads from the leader"),
    ("nomad_retry", RETRIES),
    ("vault_retry", RETRIES),
];
const FOR_TEMPLATES: [&str; 6] = [
    "disable_file_sandbox",
    "function_blacklist",
    "function_denylist",
    "use_client_consul_token",
    "wait",
    "wait_bounds",
];

/// What one `client { template { } }` sets.
pub(super) fn template(block: Section<'_>, warnings: &mut Vec<String>) -> Parsed<ClientSettings> {
    block.only(&[&FOR_TEMPLATES[..], &WITHOUT_EFFECT.map(|(key, _)| key)].concat())?;
    for (key, instead) in WITHOUT_EFFECT.into_iter().filter(|(key, _)| block.entry(key).is_some()) {
        keys::warn(warnings, || block.error(key, format!("it has no effect: {instead}")));
    }
    let [template_wait_min, template_wait_max] = wait(block, "wait")?;
    let [template_bound_min, template_bound_max] = wait(block, "wait_bounds")?;
    Ok(ClientSettings {
        function_denylist: block.texts("function_denylist")?.or(block.texts("function_blacklist")?),
        disable_file_sandbox: block.get("disable_file_sandbox", Value::to_bool)?,
        use_client_consul_token: block.get("use_client_consul_token", Value::to_bool)?,
        template_wait_min,
        template_wait_max,
        template_bound_min,
        template_bound_max,
        ..ClientSettings::default()
    })
}

/// The `min` and the `max` of the last block of that name.
fn wait(template: Section<'_>, key: &'static str) -> Parsed<[Option<Duration>; 2]> {
    let Some(block) = template.blocks(key)?.pop() else { return Ok([None; 2]) };
    block.only(&["max", "min"])?;
    match [block.duration("min")?, block.duration("max")?] {
        [Some(min), Some(max)] if min > max => {
            Err(block.error("min", "it is above max").with_help("swap them"))
        }
        both => Ok(both),
    }
}

/// What one `variables { }` sets.
pub(super) fn variables(block: Section<'_>) -> Parsed<ClientSettings> {
    block.only(&["grant", "key_file"])?;
    let mut settings = ClientSettings {
        variables_key_file: block.text("key_file")?.map(PathBuf::from),
        ..ClientSettings::default()
    };
    for (job, grant) in block.labelled("grant")? {
        grant.only(&["group", "namespace", "paths", "task"])?;
        let or = |key, default: &str| Parsed::Ok(grant.text(key)?.unwrap_or(default.into()));
        let tasks =
            [or("namespace", "default")?, job.key.clone(), or("group", "*")?, or("task", "*")?];
        let paths = grant.texts("paths")?.ok_or_else(|| grant.missing("paths"))?;
        settings.variable_grants.entry(tasks).or_default().extend(paths);
    }
    Ok(settings)
}
