//! Reads what agent files say of templates and variables.

use std::path::PathBuf;
use std::time::Duration;

use super::cursor::Parsed;
use super::section::Section;
use crate::model::{ClientSettings, RetrySettings};
use crate::schema::value::Value;

const FOR_TEMPLATES: [&str; 11] = [
    "block_query_wait",
    "consul_retry",
    "disable_file_sandbox",
    "function_blacklist",
    "function_denylist",
    "max_stale",
    "nomad_retry",
    "use_client_consul_token",
    "vault_retry",
    "wait",
    "wait_bounds",
];
/// It takes the place of a longer pause, and of a `max_backoff` of zero, which is no limit.
const LONGEST_BACKOFF: Duration = Duration::from_hours(24);

/// What one `client { template { } }` sets.
pub(super) fn template(block: Section<'_>) -> Parsed<ClientSettings> {
    block.only(&FOR_TEMPLATES)?;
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
        block_query_wait: block.duration("block_query_wait")?.filter(|wait| !wait.is_zero()),
        max_stale: block.duration("max_stale")?,
        consul_retry: retry(block, "consul_retry")?,
        nomad_retry: retry(block, "nomad_retry")?,
        vault_retry: retry(block, "vault_retry")?,
        ..ClientSettings::default()
    })
}

/// The last block of that name.
fn retry(template: Section<'_>, key: &'static str) -> Parsed<Option<RetrySettings>> {
    let Some(block) = template.blocks(key)?.pop() else { return Ok(None) };
    block.only(&["attempts", "backoff", "max_backoff"])?;
    let default = RetrySettings::default();
    let backoff = block.duration("backoff")?.filter(|it| !it.is_zero()).unwrap_or(default.backoff);
    let max_backoff = match block.duration("max_backoff")? {
        Some(Duration::ZERO) => LONGEST_BACKOFF,
        given => given.unwrap_or(default.max_backoff.max(backoff)).min(LONGEST_BACKOFF),
    };
    let attempts = block.number("attempts", 0, i32::MAX.into())?.unwrap_or(default.attempts);
    Ok(Some(RetrySettings { attempts, backoff, max_backoff }))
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
