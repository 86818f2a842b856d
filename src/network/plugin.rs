//! Finds and runs one CNI plugin.

use std::path::Path;

use serde_json::Value;

use crate::model::{ClientSettings, shorten};
use crate::plugin::{Cancel, PluginError};
use crate::sys::files::is_executable;
use crate::tool::{Call, Output, Tool};

/// The code with which a plugin asks to be run again later.
const TRY_AGAIN_LATER: u64 = 11;
const MAX_OUTPUT: usize = 1 << 20;

/// Directories, with colons between them.
pub(super) fn search_path(settings: &ClientSettings) -> &str {
    settings.cni_path.as_deref().unwrap_or("/opt/cni/bin:/usr/libexec/cni")
}

pub(super) fn find(name: &str, search_path: &str) -> Option<Tool> {
    let dirs = search_path.split(':').filter(|dir| !dir.is_empty() && !name.contains('/'));
    let found = dirs.map(|dir| Path::new(dir).join(name)).find(|path| is_executable(path))?;
    Some(Tool::at(&found))
}

/// The `CNI_*` variables of one run.
pub(super) struct Request<'a> {
    pub(super) command: &'a str,
    pub(super) container_id: &'a str,
    pub(super) namespace: &'a str,
    pub(super) args: &'a str,
    pub(super) search_path: &'a str,
}

impl Request<'_> {
    /// Returns what the plugin has printed.
    pub(super) fn send(
        &self,
        name: &str,
        config: &Value,
        cancel: &Cancel,
    ) -> Result<String, PluginError> {
        let what = &format!("{} of the CNI plugin {name:?}", self.command);
        let tool = find(name, self.search_path).ok_or_else(|| {
            let path = self.search_path;
            PluginError::other(format!("the CNI plugin {name:?} is not in {path:?}: put it back"))
        })?;
        let env = &[
            ("CNI_COMMAND", self.command),
            ("CNI_CONTAINERID", self.container_id),
            ("CNI_NETNS", self.namespace),
            ("CNI_IFNAME", "eth0"),
            ("CNI_ARGS", self.args),
            ("CNI_PATH", self.search_path),
        ]
        .map(|(name, value)| (name, value.as_ref()));
        let (stdin, cancel) = (&config.to_string().into_bytes(), cancel.clone());
        let call = Call { stdin, cancel, env, max_output: MAX_OUTPUT, ..Call::new(what) };
        let Output { status, stdout, stderr } = tool.output(&[""; 0], &call)?;
        if status.success() {
            return Ok(stdout);
        }
        let reply: Value = serde_json::from_str(&stdout).unwrap_or_default();
        let parts = ["msg", "details"].into_iter().filter_map(|key| reply[key].as_str());
        let cause = match parts.collect::<Vec<_>>().join(": ") {
            message if message.is_empty() => format!("{status}: {stdout} {stderr}"),
            message => message,
        };
        let cause = cause.split_whitespace().collect::<Vec<_>>().join(" ");
        let error = PluginError::other(format!("{what} failed: {}", shorten(&cause, 1000)));
        Err(if reply["code"] == TRY_AGAIN_LATER { error.recoverable() } else { error })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plugin_prints_at_most_a_mebibyte() {
        let dir = tempfile::tempdir().unwrap();
        let script = dir.path().join("chatty");
        std::fs::write(&script, "#!/bin/sh\nexec head -c $CNI_ARGS /dev/zero\n").unwrap();
        std::fs::set_permissions(&script, std::os::unix::fs::PermissionsExt::from_mode(0o755))
            .unwrap();
        let search_path = dir.path().to_str().unwrap();
        let send = |args| {
            let request =
                Request { command: "ADD", container_id: "", namespace: "", args, search_path };
            request.send("chatty", &Value::Null, &Cancel::never()).map(|output| output.len())
        };
        assert_eq!(send("1048576").unwrap(), 1 << 20);
        let error = send("1048577").unwrap_err();
        assert!(error.message().contains("over 1048576 bytes"), "{error}");
    }
}
