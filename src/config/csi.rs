//! An agent file's `csi_plugin` block.

use std::path::PathBuf;
use std::time::Duration;

use super::cursor::Parsed;
use super::section::Section;

pub(super) const TYPES: &[&str] = &["node", "controller", "monolith"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CsiBlock {
    /// One of [`TYPES`].
    pub(crate) kind: String,
    pub(crate) health_timeout: Option<Duration>,
    pub(crate) endpoint: CsiEndpoint,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CsiEndpoint {
    /// A plugin that something else runs.
    Socket(PathBuf),
    /// A plugin to supervise.
    Command { command: PathBuf, args: Vec<String> },
}

impl CsiBlock {
    pub(super) fn read(block: Section<'_>) -> Parsed<Self> {
        block.only(&["type", "health_timeout", "socket", "command", "args"])?;
        let kind = block.one_of("type", TYPES)?;
        let kind = kind.ok_or_else(|| {
            block.missing("type").with_help("set it to node, controller or monolith")
        })?;
        let health_timeout = block.duration("health_timeout")?;
        if health_timeout == Some(Duration::ZERO) {
            return Err(block.error("health_timeout", "expected a duration above zero"));
        }
        let endpoint = match (block.text("socket")?, block.text("command")?, block.texts("args")?) {
            (Some(socket), None, None) => {
                CsiEndpoint::Socket(socket.strip_prefix("unix://").unwrap_or(&socket).into())
            }
            (None, Some(command), args) => {
                CsiEndpoint::Command { command: command.into(), args: args.unwrap_or_default() }
            }
            _ => {
                let error = block
                    .node
                    .place
                    .error("csi_plugin: expected either `socket`, or `command` with its `args`");
                return Err(error.with_help(
                    "`socket` names a running plugin, and `command` one for hostler to run",
                ));
            }
        };
        Ok(Self { kind, health_timeout, endpoint })
    }
}
