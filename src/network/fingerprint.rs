//! The node's attributes for its bridge and its CNI plugins.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use super::plugin;
use crate::model::ClientSettings;
use crate::tool::Call;

/// For all plugins together. The host's start waits for them.
const TIMEOUT: Duration = Duration::from_secs(10);
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(3);

/// Runs each plugin with no command, at which it prints its version.
pub(crate) fn attributes(settings: &ClientSettings) -> BTreeMap<String, String> {
    let (mut attributes, began) = (BTreeMap::new(), Instant::now());
    if settings.runs_fingerprinter("bridge") {
        let hairpin = settings.bridge_hairpin == Some(true);
        attributes.insert("nomad.bridge.hairpin_mode".into(), hairpin.to_string());
    }
    let path = plugin::search_path(settings);
    let dirs = path.split(':').filter(|_| settings.runs_fingerprinter("plugins_cni"));
    for entry in dirs.flat_map(fs::read_dir).flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let Some(tool) = plugin::find(&name, path).filter(|_| began.elapsed() < TIMEOUT) else {
            continue;
        };
        let call = Call {
            merge_output: true,
            max_output: 64 << 10,
            timeout: PLUGIN_TIMEOUT,
            inherits_env: false,
            ..Call::new("it")
        };
        let printed = tool.run(&[""; 0], &call).unwrap_or_default();
        let key = format!("plugins.cni.version.{name}");
        attributes.extend(version_in(&printed).map(|version| (key, version.to_owned())));
    }
    attributes
}

/// The plugin's version. Some distributions build them without one. The newest version of the protocol
/// then stands in, since no release of the standard plugins has a lower number than that.
fn version_in(printed: &str) -> Option<&str> {
    let is_version = |word: &&str| {
        let release = word.strip_prefix('v').unwrap_or(word).split(['-', '+']).next();
        let numbers = release.unwrap_or_default().split('.');
        word.len() <= 64
            && numbers.clone().count() > 1
            && numbers.map(str::parse::<u32>).all(|it| it.is_ok())
    };
    // The versions of the protocol rise, and each but the last has a comma.
    printed.split_whitespace().find(is_version)
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_a_plugins_version_or_its_newest_protocol() {
        let protocols = "CNI protocol versions supported: 0.1.0, 0.4.0, 1.0.0\n";
        let version = |first| super::version_in(&format!("{first}\n{protocols}")).map(String::from);
        assert_eq!(version("CNI bridge plugin v1.3.0-rc1").unwrap(), "v1.3.0-rc1");
        assert_eq!(version("CNI bridge plugin version unknown").unwrap(), "1.0.0");
        assert_eq!(super::version_in("usage: tool 2 [file.txt]"), None);
    }
}
