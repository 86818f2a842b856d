//! One spec file of the Container Device Interface, and the rules that make it valid.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::model::{null_as_default, shorten};

/// The released versions, oldest first.
const VERSIONS: [&str; 10] =
    ["0.1.0", "0.2.0", "0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0"];
const MAX_DEVICES: usize = 2000;
/// The most edits that a spec's devices may have together. Spec-wide ones count for each device.
const MAX_EDITS: usize = 200_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Spec {
    cdi_version: String,
    pub(super) kind: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) annotations: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) devices: Vec<SpecDevice>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) container_edits: Edits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct SpecDevice {
    pub(super) name: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) annotations: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) container_edits: Edits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Edits {
    #[serde(deserialize_with = "null_as_default")]
    pub(super) env: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    pub(super) device_nodes: Vec<NodeEdit>,
    #[serde(deserialize_with = "null_as_default")]
    pub(super) mounts: Vec<MountEdit>,
    #[serde(deserialize_with = "null_as_default")]
    pub(super) hooks: Vec<Hook>,
    #[serde(alias = "additionalGIDs", deserialize_with = "null_as_default")]
    pub(super) additional_gids: Vec<u32>,
    pub(super) intel_rdt: Option<IgnoredAny>,
    #[serde(deserialize_with = "null_as_default")]
    pub(super) net_devices: Vec<IgnoredAny>,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct NodeEdit {
    pub(super) path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) host_path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) r#type: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) major: u32,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) minor: u32,
    pub(super) file_mode: Option<u32>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) permissions: String,
    pub(super) uid: Option<u32>,
    pub(super) gid: Option<u32>,
}

#[derive(Deserialize, PartialEq, Eq, Hash)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct MountEdit {
    pub(super) host_path: String,
    pub(super) container_path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) r#type: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) options: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Hook {
    pub(super) hook_name: String,
    pub(super) path: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub(super) args: Vec<String>,
    /// This and the timeout are for the hook's process, and none is started.
    #[serde(default, rename = "env")]
    _env: IgnoredAny,
    #[serde(default, rename = "timeout")]
    _timeout: IgnoredAny,
}

fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, String> {
    let parsed = match path.extension().is_some_and(|it| it == "json") {
        true => serde_json::from_str(text).map_err(|cause| cause.to_string()),
        false => serde_saphyr::from_str(text).map_err(|cause| cause.without_snippet().to_string()),
    };
    parsed.map_err(|why| shorten(&why, 400).into_owned())
}

/// The kind and the name of each device of a spec that is not valid, as far as they can be read.
pub(super) fn device_names(path: &Path, text: &str) -> Vec<(String, String)> {
    #[derive(Deserialize)]
    struct Outline {
        kind: String,
        devices: Vec<Named>,
    }
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let outline = parse(path, text).ok().filter(|it: &Outline| is_kind(&it.kind));
    let Some(Outline { kind, devices }) = outline else { return Vec::new() };
    let names = devices.into_iter().filter(|it| is_name(&it.name, ":")).take(MAX_DEVICES);
    names.map(|it| (kind.clone(), it.name)).collect()
}

impl Spec {
    /// Reads JSON or YAML, by the file's extension.
    pub(super) fn parse(path: &Path, text: &str) -> Result<Self, String> {
        let spec: Self = parse(path, text)?;
        spec.check_version()?;
        if !is_kind(&spec.kind) {
            return Err(format!("its kind is {:?}: write VENDOR/CLASS", shorten(&spec.kind, 100)));
        }
        if !(1..=MAX_DEVICES).contains(&spec.devices.len()) {
            return Err(format!("it has {} devices: give 1 to {MAX_DEVICES}", spec.devices.len()));
        }
        let (mut names, mut edits) = (BTreeSet::new(), 0);
        let shared_edits = spec.container_edits.len() + spec.annotations.len();
        for SpecDevice { name, container_edits, .. } in &spec.devices {
            let problem = match container_edits.len() {
                _ if !is_name(name, ":") => {
                    "has a bad name: use letters and digits, with _-.: between"
                }
                _ if !names.insert(name) => "is there twice: remove one",
                0 => "has no containerEdits: give it some",
                own => {
                    edits += own + shared_edits;
                    continue;
                }
            };
            return Err(format!("the device {:?} {problem}", shorten(name, 100)));
        }
        if edits > MAX_EDITS {
            return Err(format!("its devices have over {MAX_EDITS} edits in all: split it"));
        }
        Ok(spec)
    }

    /// A spec may use only what its own version has.
    fn check_version(&self) -> Result<(), String> {
        let rank = |version: &str| VERSIONS.iter().position(|known| *known == version);
        let Some(own) = rank(self.cdi_version.trim_start_matches('v')) else {
            let (given, known) = (shorten(&self.cdi_version, 40), VERSIONS.join(", "));
            return Err(format!("its cdiVersion is {given:?}: use one of {known}"));
        };
        let devices = || self.devices.iter();
        let edits = || devices().map(|it| &it.container_edits).chain([&self.container_edits]);
        let has_dot = self.kind.split_once('/').is_some_and(|(_, class)| class.contains('.'));
        let features = [
            ("1.1.0", "netDevices", edits().any(|it| !it.net_devices.is_empty())),
            ("0.7.0", "intelRdt", edits().any(|it| it.intel_rdt.is_some())),
            ("0.7.0", "additionalGids", edits().any(|it| !it.additional_gids.is_empty())),
            ("0.6.0", "annotations", !self.annotations.is_empty()),
            ("0.6.0", "annotations", devices().any(|it| !it.annotations.is_empty())),
            ("0.6.0", "a dot in its class", has_dot),
            (
                "0.5.0",
                "a name that starts with a digit",
                devices().any(|it| it.name.starts_with(|c: char| c.is_ascii_digit())),
            ),
            (
                "0.5.0",
                "a node's hostPath",
                edits().flat_map(|it| &it.device_nodes).any(|it| !it.host_path.is_empty()),
            ),
            (
                "0.4.0",
                "a mount's type",
                edits().flat_map(|it| &it.mounts).any(|it| !it.r#type.is_empty()),
            ),
        ];
        match features.iter().find(|(since, _, is_used)| *is_used && rank(since) > Some(own)) {
            Some((since, what, _)) => Err(format!("it uses {what}: set cdiVersion to {since}")),
            None => Ok(()),
        }
    }
}

impl Edits {
    /// How many edits there are. Each argument of a hook counts.
    fn len(&self) -> usize {
        let hooks: usize = self.hooks.iter().map(|hook| 1 + hook.args.len()).sum();
        let others = self.additional_gids.len() + self.net_devices.len();
        let rdt = usize::from(self.intel_rdt.is_some());
        self.env.len() + self.device_nodes.len() + self.mounts.len() + hooks + others + rdt
    }
}

fn is_kind(kind: &str) -> bool {
    let is_part = |part: &str| is_name(part, "") && part.starts_with(char::is_alphabetic);
    kind.split_once('/').is_some_and(|(vendor, class)| is_part(vendor) && is_part(class))
}

/// Letters and digits, with `_`, `-`, `.` and any of `also` between them.
fn is_name(name: &str, also: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "_-.".contains(c) || also.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_has_at_most_2000_devices_and_200000_edits() {
        // Each device has the 99 edits of the spec, and the first has `own` more than the others.
        let load = |devices: usize, own: usize| {
            let edits = |count| serde_json::json!({"env": vec!["A=b"; count]});
            let device = |number| {
                let edits = edits(if number == 0 { 1 + own } else { 1 });
                serde_json::json!({"name": format!("d{number}"), "containerEdits": edits})
            };
            let spec = serde_json::json!({
                "cdiVersion": "1.0.0", "kind": "a/b", "containerEdits": edits(99),
                "devices": Vec::from_iter((0..devices).map(device)),
            });
            Spec::parse("a.json".as_ref(), &spec.to_string()).err()
        };
        assert_eq!(load(2000, 0), None);
        assert!(load(2001, 0).unwrap().contains("1 to 2000"));
        assert!(load(2000, 1).unwrap().contains("over 200000 edits"));
    }
}
