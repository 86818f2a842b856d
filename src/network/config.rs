//! The configuration of a CNI network: the built-in bridge, or a file in `cni_config_dir`.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::firewall::{ADMIN_CHAIN, Forwarding};
use super::plugin;
use crate::job::NetworkMode;
use crate::model::ClientSettings;
use crate::tool::Tool;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_PLUGINS: usize = 64;

/// A list of plugins, each with its settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct NetworkConfig {
    pub(super) name: String,
    pub(super) version: String,
    pub(super) plugins: Vec<Map<String, Value>>,
    /// What the host's firewall must let in, if it is the built-in bridge.
    pub(super) forwarding: Option<Forwarding>,
}

pub(super) fn bridge_name(settings: &ClientSettings) -> &str {
    settings.bridge_name.as_deref().unwrap_or("nomad")
}

fn config_dir(settings: &ClientSettings) -> &Path {
    settings.cni_config_dir.as_deref().unwrap_or(Path::new("/opt/cni/config"))
}

/// The executable that a plugin's settings, or those of its `ipam`, name.
pub(super) fn type_of(plugin: &Map<String, Value>) -> &str {
    plugin.get("type").and_then(Value::as_str).unwrap_or_default()
}

impl NetworkConfig {
    /// The network that `mode` names, if it needs plugins. An error says what the machine lacks.
    pub(crate) fn of(
        mode: &NetworkMode,
        settings: &ClientSettings,
    ) -> Result<Option<Self>, String> {
        let config = match mode {
            NetworkMode::Host | NetworkMode::None => return Ok(None),
            NetworkMode::Bridge => Self::bridge(settings),
            NetworkMode::Cni(name) => Self::named(name, config_dir(settings))?,
        };
        config.check_machine(settings)?;
        Ok(Some(config))
    }

    /// Nomad's, down to its name and its leases, so that both can use one machine.
    fn bridge(settings: &ClientSettings) -> Self {
        let ipv4 = settings.bridge_subnet.map_or("172.26.64.0/20".into(), |it| it.to_string());
        let ipv6 = settings.bridge_subnet_ipv6.map(|it| it.to_string());
        let (mut ranges, mut routes) = (Vec::new(), Vec::new());
        for (subnet, default) in [(Some(&ipv4), "0.0.0.0/0"), (ipv6.as_ref(), "::/0")] {
            ranges.extend(subnet.map(|subnet| json!([{ "subnet": subnet }])));
            routes.extend(subnet.map(|_| json!({ "dst": default })));
        }
        let plugins = [
            json!({ "type": "loopback" }),
            json!({
                "type": "bridge",
                "bridge": bridge_name(settings),
                "ipMasq": true,
                "isGateway": true,
                "forceAddress": true,
                "hairpinMode": settings.bridge_hairpin == Some(true),
                "ipam": {
                    "type": "host-local",
                    "ranges": ranges,
                    "routes": routes,
                    "dataDir": "/var/run/cni",
                },
            }),
            json!({ "type": "firewall", "backend": "iptables", "iptablesAdminChainName": ADMIN_CHAIN }),
            json!({ "type": "portmap", "capabilities": { "portMappings": true }, "snat": true }),
        ];
        Self {
            name: "nomad".into(),
            version: "0.4.0".into(),
            plugins: plugins.iter().filter_map(Value::as_object).cloned().collect(),
            forwarding: Some(Forwarding { bridge: bridge_name(settings).into(), ipv4, ipv6 }),
        }
    }

    /// Of two files with that name in them, the one that sorts first.
    fn named(name: &str, dir: &Path) -> Result<Self, String> {
        let (configs, problems) = read_dir(dir);
        let names: Vec<_> = configs.iter().take(20).map(|it| it.name.clone()).collect();
        configs.into_iter().find(|config| config.name == name).ok_or_else(|| {
            let fix = match problems.first() {
                Some(problem) => problem.clone(),
                None => format!("it has {names:?}; add a .conflist file, or set cni_config_dir"),
            };
            format!("{dir:?} has no CNI network named {name:?}: {fix}")
        })
    }

    /// Every network that has a sound file.
    pub(super) fn all(settings: &ClientSettings) -> Vec<Self> {
        read_dir(config_dir(settings)).0
    }

    fn check_machine(&self, settings: &ClientSettings) -> Result<(), String> {
        let path = plugin::search_path(settings);
        let ipams = self.plugins.iter().filter_map(|plugin| plugin.get("ipam")?.as_object());
        let mut missing: Vec<_> = self.plugins.iter().chain(ipams).map(type_of).collect();
        missing.retain(|name| !name.is_empty() && plugin::find(name, path).is_none());
        if !missing.is_empty() {
            return Err(format!(
                "the CNI plugins {missing:?} are not in {path:?}: unpack a release of \
                 https://github.com/containernetworking/plugins into /opt/cni/bin, or install the \
                 package containernetworking-plugins and set the agent's cni_path to its directory, \
                 which on Debian is /usr/lib/cni"
            ));
        }
        match self.forwarding.as_ref().map(|_| Tool::find("iptables")) {
            Some(Err(error)) => Err(format!("{error}: install the package iptables")),
            _ => Ok(()),
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        let top: Map<_, _> = serde_json::from_str(text).map_err(|cause| cause.to_string())?;
        let field = |key| top.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
        let (name, version) = (field("name"), field("cniVersion"));
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric())
            || name.len() > 200
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
        {
            return Err("it needs a name of letters, digits, \"_\", \".\" and \"-\"".into());
        }
        let plugins: Vec<Map<_, _>> = match top.get("plugins") {
            Some(list) => serde_json::from_value(list.clone()).unwrap_or_default(),
            None => vec![top],
        };
        if !(1..=MAX_PLUGINS).contains(&plugins.len())
            || plugins.iter().any(|plugin| type_of(plugin).is_empty())
        {
            return Err(format!("it needs 1 to {MAX_PLUGINS} plugins, each with a type"));
        }
        Ok(Self { name, version, plugins, forwarding: None })
    }
}

/// The networks of the sound files in `dir`, in the order of their names, and what is wrong with
/// the other files.
fn read_dir(dir: &Path) -> (Vec<NetworkConfig>, Vec<String>) {
    let entries = match fs::read_dir(dir) {
        Ok(entries) => entries,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Default::default(),
        Err(error) => return (Vec::new(), vec![format!("it cannot be read: {error}")]),
    };
    let is_config = |path: &PathBuf| {
        path.extension().is_some_and(|it| it == "conflist" || it == "conf" || it == "json")
            && path.is_file()
    };
    let mut paths: Vec<_> = entries.flatten().map(|it| it.path()).filter(is_config).collect();
    paths.sort();
    let (mut configs, mut problems) = (Vec::new(), Vec::new());
    for path in paths {
        match read_text(&path).and_then(|text| NetworkConfig::parse(&text)) {
            Ok(config) => configs.push(config),
            Err(why) => problems.push(format!("correct {path:?}: {why}")),
        }
    }
    (configs, problems)
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| cause.to_string())? as u64 > MAX_FILE_BYTES {
        return Err("it is over 1 MiB".into());
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err("it is not text: save it as UTF-8".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_list_or_a_single_plugin_beside_broken_files() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("0.conf", "{\n\"name\" 1"),
            ("1.conflist", "\u{feff}{\"name\": \"a\",\r\n\"plugins\": [{\"type\": \"first\"}]}"),
            ("2.conflist", r#"{"name": "a", "plugins": [{"type": "second"}]}"#),
            ("3.json", r#"{"name": "b", "cniVersion": "1.0.0", "type": "ptp"}"#),
            ("4.txt", r#"{"name": "c", "type": "ptp"}"#),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let named = |name| NetworkConfig::named(name, dir.path());
        assert_eq!(type_of(&named("a").unwrap().plugins[0]), "first");
        assert_eq!(named("b").unwrap().version, "1.0.0");
        let refusal = named("c").unwrap_err();
        assert!(refusal.contains("0.conf") && refusal.contains("line 2"), "{refusal}");
    }

    #[test]
    fn refuses_a_file_that_names_no_plugin_or_a_path() {
        for text in [
            r#"{"name": "../a", "type": "ptp"}"#,
            r#"{"type": "ptp"}"#,
            r#"{"name": "a"}"#,
            r#"{"name": "a", "plugins": []}"#,
            r#"{"name": "a", "plugins": [7]}"#,
            "[]",
        ] {
            assert!(NetworkConfig::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_file_has_at_most_a_mebibyte_and_64_plugins() {
        let dir = tempfile::tempdir().unwrap();
        let load = |plugins: usize, bytes: usize| {
            let list =
                json!({"name": "a", "plugins": vec![json!({"type": "ptp"}); plugins]}).to_string();
            fs::write(dir.path().join("a.conflist"), " ".repeat(bytes - list.len()) + &list)
                .unwrap();
            NetworkConfig::named("a", dir.path())
        };
        assert_eq!(load(64, 1 << 20).unwrap().plugins.len(), 64);
        assert!(load(65, 2000).unwrap_err().contains("1 to 64 plugins"));
        assert!(load(1, (1 << 20) + 1).unwrap_err().contains("over 1 MiB"));
    }
}
