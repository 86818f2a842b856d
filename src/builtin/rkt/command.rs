//! rkt's command lines for a task.

use std::collections::BTreeMap;

use super::cli::{OWNER_ANNOTATION, Preparation, Uuid};
use super::settings::{Settings, bind, check_mount};
use crate::builtin::runtime::{Pins, TaskDirs, host_port};
use crate::model::TaskConfig;
use crate::plugin::PluginError;

/// rkt stops reading a file of variables, and says nothing, at a line of 64 KiB.
const MAX_ENV_LINE: usize = 65_000;

fn begin(settings: &Settings, command: &str) -> Vec<String> {
    let insecure = settings.insecure_options.join(",");
    let mut all = Vec::from_iter(option("insecure-options", &insecure));
    all.extend([format!("--debug={}", settings.debug), command.into()]);
    all
}

/// `--name=value`, unless the value is empty.
fn option(name: &str, value: &str) -> Option<String> {
    (!value.is_empty()).then(|| format!("--{name}={value}"))
}

pub(super) fn trust(settings: &Settings) -> Option<Vec<String>> {
    let prefix = option("prefix", &settings.trust_prefix)?;
    Some([begin(settings, "trust"), vec!["--skip-fingerprint-review=true".into(), prefix]].concat())
}

pub(super) fn fetch(settings: &Settings) -> Vec<String> {
    let mut all = begin(settings, "fetch");
    all.extend(["--full", "--pull-policy=new", &settings.image].map(String::from));
    all
}

pub(super) fn prepare(
    task: &TaskConfig,
    settings: &Settings,
    owner: &str,
    mut pins: Pins,
) -> Result<Preparation, PluginError> {
    let mut command = begin(settings, "prepare");
    command.push("--quiet".into());
    command.extend(settings.no_overlay.then(|| "--no-overlay=true".into()));
    let mut args = Vec::new();

    let dirs = TaskDirs::of(task)?;
    let mut mounts = Vec::new();
    for (dir, target, read_only) in [
        (dirs.shared, "/alloc", false),
        (dirs.local, "/local", false),
        (dirs.secrets, "/secrets", false),
        (dirs.logs, "/alloc/logs", true),
    ] {
        mounts.push(bind(&dir.to_string_lossy(), target, read_only));
    }
    mounts.iter().try_for_each(check_mount)?;
    mounts.extend(settings.mounts(task)?);
    for (number, mount) in mounts.iter().enumerate() {
        let (source, read_only) = (pins.pin(&mount.host_path, false)?, mount.read_only);
        args.push(format!(
            "--volume=hostler-{number},kind=host,source={source},readOnly={read_only}"
        ));
        args.push(format!("--mount=volume=hostler-{number},target={}", mount.task_path));
    }
    for (label, name) in settings.forwarded_ports() {
        args.push(format!("--port={name}:{}", host_port(task, &label)?));
    }

    // Any user can read a command line, so no variable goes there.
    let (mut env_file, mut manifest_env) = (String::new(), BTreeMap::new());
    args.push("--set-env-file=/dev/stdin".into());
    for (name, value) in task.device_env.iter().chain(&task.env).collect::<BTreeMap<_, _>>() {
        let line = format!("{name}={value}");
        if line.contains(['\n', '\r']) || line.len() > MAX_ENV_LINE {
            manifest_env.insert(name.clone(), value.clone());
        } else {
            env_file.extend([&line, "\n"]);
        }
    }

    // What follows the image is about its app.
    args.extend([settings.image.clone(), format!("--user-annotation={OWNER_ANNOTATION}={owner}")]);
    args.extend(option("exec", &settings.command));
    let limits = &task.resources.linux;
    let memory = match task.resources.memory_max_mb {
        ..0 => 0,
        most => limits.memory_limit_bytes.max(most.saturating_mul(1 << 20)),
    };
    args.extend((memory > 0).then(|| format!("--memory={memory}")));
    args.extend(
        (limits.cpu_shares > 0)
            .then(|| format!("--cpu-shares={}", limits.cpu_shares.clamp(2, 262_144))),
    );
    args.extend(option("user", &task.user));
    args.extend(option("group", &settings.group));
    if !settings.args.is_empty() {
        args.push("--".into());
        args.extend(settings.args.iter().cloned());
    }
    Ok(Preparation { command, args, env_file, manifest_env })
}

pub(super) fn run_prepared(task: &TaskConfig, settings: &Settings, uuid: &Uuid) -> Vec<String> {
    let mut all = begin(settings, "run-prepared");
    // The task's own settings take the place of all of its group's.
    let own = !settings.dns_servers.is_empty() || !settings.dns_search_domains.is_empty();
    let (servers, searches, options) = match &task.dns {
        Some(dns) if !own => (&dns.servers, &dns.searches, &dns.options),
        _ => (&settings.dns_servers, &settings.dns_search_domains, &Vec::new()),
    };
    for (name, values) in [("dns", servers), ("dns-search", searches), ("dns-opt", options)] {
        all.extend(values.iter().filter_map(|value| option(name, value)));
    }
    all.extend(option("net", &settings.net.join(",")));
    all.push(uuid.to_string());
    all
}
