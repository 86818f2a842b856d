//! A task's config. Values that rkt's command line cannot express are refused.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use serde::Deserialize;

use crate::builtin::runtime::{Location, merged, without_login};
use crate::model::{TaskConfig, TaskMount};
use crate::plugin::PluginError;
use crate::schema::{Spec, Type};

const INSECURE_OPTIONS: &str =
    "none, image, tls, ondisk, http, pubkey, capabilities, paths, seccomp, all-fetch, all-run, all";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Settings {
    pub(super) image: String,
    pub(super) command: String,
    pub(super) args: Vec<String>,
    pub(super) trust_prefix: String,
    pub(super) dns_servers: Vec<String>,
    pub(super) dns_search_domains: Vec<String>,
    pub(super) net: Vec<String>,
    port_map: Vec<BTreeMap<String, String>>,
    volumes: Vec<String>,
    pub(super) insecure_options: Vec<String>,
    pub(super) no_overlay: bool,
    pub(super) debug: bool,
    pub(super) group: String,
}

fn invalid<T>(message: String) -> Result<T, PluginError> {
    Err(PluginError::invalid(message))
}

impl Settings {
    pub(super) fn schema() -> Spec {
        let of = |ty: Type| move |key| (key, Spec::attr(ty.clone()));
        let lists =
            ["args", "dns_servers", "dns_search_domains", "net", "volumes", "insecure_options"];
        Spec::object(
            [("image", Spec::attr(Type::String).required())]
                .into_iter()
                .chain(["command", "trust_prefix", "group"].map(of(Type::String)))
                .chain(lists.map(of(Type::list(Type::String))))
                .chain(["no_overlay", "debug"].map(of(Type::Bool)))
                .chain(["port_map"].map(of(Type::list(Type::map(Type::String))))),
        )
    }

    /// The settings of a task that rkt can run as it is written.
    pub(super) fn of(task: &TaskConfig, volumes_enabled: bool) -> Result<Self, PluginError> {
        let settings: Self = task.decode()?;
        if !volumes_enabled && !settings.volumes.is_empty() {
            return invalid(
                "volumes are not allowed: set volumes_enabled = true in the rkt plugin's config"
                    .into(),
            );
        }
        settings.check(task)?;
        settings.mounts(task)?;
        Ok(settings)
    }

    fn check(&self, task: &TaskConfig) -> Result<(), PluginError> {
        let image = &self.image;
        if image.is_empty() || image.starts_with('-') {
            return invalid(format!(
                "image {image:?} is not an image: give a name, a URL or a path"
            ));
        }
        // Any user could read it on rkt's command line.
        let shown = without_login(image);
        if image.contains("://") && shown != *image {
            return invalid(format!(
                "image {shown:?} is written with a login: put that in a file of rkt's auth.d"
            ));
        }
        // rkt drops an empty argument, and reads what follows `---` as its own options.
        if let Some(arg) = self.args.iter().find(|arg| matches!(arg.as_str(), "" | "---")) {
            return invalid(format!(
                "rkt cannot pass the argument {arg:?} to an app: pass it from a script"
            ));
        }
        let unknown = |option: &&String| !INSECURE_OPTIONS.split(", ").any(|it| it == *option);
        if let Some(option) = self.insecure_options.iter().find(unknown) {
            return invalid(format!(
                "insecure_options has {option:?}: use any of {INSECURE_OPTIONS}"
            ));
        }
        let is_mode =
            matches!(self.dns_servers.as_slice(), [only] if only == "host" || only == "none");
        if let Some(server) =
            self.dns_servers.iter().find(|it| !is_mode && it.parse::<IpAddr>().is_err())
        {
            return invalid(format!(
                "dns_servers has {server:?}: give IP addresses, or only \"host\" or \"none\""
            ));
        }
        if self.net.iter().any(String::is_empty) {
            return invalid("net has an empty name: name a network, such as \"default\"".into());
        }
        if self.net == ["none"] && !merged(&self.port_map).is_empty() {
            return invalid(
                "port_map needs a network, and net is \"none\": leave one of them out".into(),
            );
        }
        let is_port_name = |name: &str| {
            let is_letter = |c: char| matches!(c, 'a'..='z' | '0'..='9');
            name.split('-').all(|word| !word.is_empty() && word.chars().all(is_letter))
        };
        if let Some(name) = merged(&self.port_map).values().find(|name| !is_port_name(name)) {
            return invalid(format!(
                "port_map has {name:?}: give the name of a port in the image's manifest"
            ));
        }
        let is_variable = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        };
        match task.env.keys().chain(task.device_env.keys()).find(|name| !is_variable(name)) {
            Some(name) => invalid(format!(
                "rkt cannot set the variable {name:?}: start its name with a letter or \"_\", and \
                 go on with those, digits, \".\" and \"-\""
            )),
            None => Ok(()),
        }
    }

    /// The task's `volumes`, mounts and device nodes.
    pub(super) fn mounts(&self, task: &TaskConfig) -> Result<Vec<TaskMount>, PluginError> {
        let mut all =
            self.volumes.iter().map(|text| volume(text)).collect::<Result<Vec<_>, _>>()?;
        all.iter().try_for_each(check_mount)?;
        for volume in &mut all {
            let source = Location::of(task, "volumes", Path::new(&volume.host_path))?;
            if let Location::Allocation(resolved) = source {
                volume.host_path = resolved.to_string_lossy().into_owned();
            }
        }
        all.extend(task.mounts.iter().cloned());
        all.extend(
            task.devices.iter().map(|node| {
                bind(&node.host_path, &node.task_path, !node.permissions.contains('w'))
            }),
        );
        all.iter().try_for_each(check_mount)?;
        Ok(all)
    }

    /// The name in the image of each port that is forwarded, by its label.
    pub(super) fn forwarded_ports(&self) -> BTreeMap<String, String> {
        if self.net == ["host"] { BTreeMap::new() } else { merged(&self.port_map) }
    }

    pub(super) fn has_default_checks(&self) -> bool {
        self.insecure_options.is_empty() && self.trust_prefix.is_empty()
    }

    pub(super) fn ignores_port_map(&self) -> bool {
        self.forwarded_ports() != merged(&self.port_map)
    }
}

pub(super) fn bind(host_path: &str, task_path: &str, read_only: bool) -> TaskMount {
    TaskMount {
        host_path: host_path.into(),
        task_path: task_path.into(),
        read_only,
        ..TaskMount::default()
    }
}

fn volume(text: &str) -> Result<TaskMount, PluginError> {
    match text.split(':').collect::<Vec<_>>()[..] {
        [host, task] => Ok(bind(host, task, false)),
        [host, task, "readOnly"] => Ok(bind(host, task, true)),
        _ => invalid(format!(
            "volumes has {text:?}: write HOST_PATH:TASK_PATH, and perhaps :readOnly"
        )),
    }
}

pub(super) fn check_mount(mount: &TaskMount) -> Result<(), PluginError> {
    let TaskMount { host_path, task_path, propagation_mode, selinux_label, .. } = mount;
    // A comma would start another of rkt's options, and rkt has no way to escape one.
    if let Some(path) =
        [host_path, task_path].into_iter().find(|it| !it.starts_with('/') || it.contains(','))
    {
        return invalid(format!("rkt cannot mount {path:?}: use an absolute path with no comma"));
    }
    if !matches!(propagation_mode.as_str(), "" | "private") {
        return invalid(format!(
            "rkt does not support the propagation_mode of {task_path:?}: leave it out"
        ));
    }
    if !selinux_label.is_empty() {
        return invalid(format!(
            "rkt does not support the selinux_label of {task_path:?}: leave it out"
        ));
    }
    Ok(())
}
