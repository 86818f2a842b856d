//! What a template asks of the outside.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::request::Request;

/// The outside, as one task may see it. A namespace of `None` is the job's.
///
/// An error gives the cause and the fix, without the path or any value. The render adds the path
/// if it cannot have come from a secret.
pub(crate) trait Sources {
    fn env(&self, name: &str) -> Option<String>;

    /// The content of a file, or `None` to wait for it.
    fn file(&mut self, path: &Path) -> Result<Option<Vec<u8>>, String>;

    fn variable(&mut self, namespace: Option<&str>, path: &str)
    -> Result<Option<Variable>, String>;

    /// The variables whose paths start with `prefix`, sorted by path.
    fn variables(
        &mut self,
        namespace: Option<&str>,
        prefix: &str,
    ) -> Result<Vec<VariableMetadata>, String>;

    /// A server's latest answer, or `None` to wait for one.
    fn query(&mut self, _request: &Request) -> Result<Option<Arc<serde_json::Value>>, String> {
        Ok(None)
    }

    /// Does the work of `writeToFile`.
    fn write_file(&mut self, request: &FileWrite<'_>) -> Result<(), String>;

    /// Does the work of `plugin`, and gives the program's standard output.
    fn run_plugin(&mut self, program: &str, arguments: &[String]) -> Result<Vec<u8>, String>;
}

/// Something that a render read, and that may change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Dependency {
    /// The path is as the template wrote it.
    File(PathBuf),
    Variable {
        namespace: Option<String>,
        path: String,
    },
    /// The namespace may be `*`.
    VariableList {
        namespace: Option<String>,
        prefix: String,
    },
    /// A question to a server, as an event names it: `kv.block(a/b)`.
    Query(String),
}

impl Dependency {
    /// A dependency of the same kind that names nothing.
    pub(super) fn redacted(&self) -> Self {
        let text = String::from("[redacted]");
        match self {
            Self::File(_) => Self::File(text.into()),
            Self::Query(label) => {
                Self::Query(format!("{}({text})", label.split('(').next().unwrap_or_default()))
            }
            Self::Variable { .. } => Self::Variable { namespace: None, path: text },
            Self::VariableList { .. } => Self::VariableList { namespace: None, prefix: text },
        }
    }
}

/// Nomad's spelling, which it has in the event of a template that waits.
impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, namespace, path) = match self {
            Self::File(path) => {
                return write!(f, "file({})", path.to_string_lossy().escape_debug());
            }
            Self::Query(label) => return write!(f, "{}", label.escape_debug()),
            Self::Variable { namespace, path } => ("block", namespace, path),
            Self::VariableList { namespace, prefix } => ("list", namespace, prefix),
        };
        let namespace = namespace.as_deref().unwrap_or("default");
        write!(f, "nomad.var.{verb}({}@{namespace}.global)", path.escape_debug())
    }
}

/// A variable, with its values in the clear. It has no `Debug`, to keep them out of logs.
#[derive(Clone)]
pub(crate) struct Variable {
    pub(crate) metadata: VariableMetadata,
    pub(crate) items: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct VariableMetadata {
    pub(crate) namespace: String,
    pub(crate) path: String,
    pub(crate) create_index: u64,
    pub(crate) modify_index: u64,
    /// In nanoseconds since 1970.
    pub(crate) create_time: i64,
    pub(crate) modify_time: i64,
}

/// A call of `writeToFile`.
pub(crate) struct FileWrite<'a> {
    pub(crate) path: &'a Path,
    /// A name, a number, or empty for the host's own. So is `group`.
    pub(crate) user: &'a str,
    pub(crate) group: &'a str,
    pub(crate) mode: u32,
    pub(crate) append: bool,
    pub(crate) content: &'a [u8],
}

/// An outside that has nothing in it.
pub(super) struct NoSources;

impl Sources for NoSources {
    fn env(&self, _: &str) -> Option<String> {
        None
    }

    fn file(&mut self, _: &Path) -> Result<Option<Vec<u8>>, String> {
        Ok(None)
    }

    fn variable(&mut self, _: Option<&str>, _: &str) -> Result<Option<Variable>, String> {
        Ok(None)
    }

    fn variables(&mut self, _: Option<&str>, _: &str) -> Result<Vec<VariableMetadata>, String> {
        Ok(Vec::new())
    }

    fn write_file(&mut self, _: &FileWrite<'_>) -> Result<(), String> {
        Err("no file can be written here".into())
    }

    fn run_plugin(&mut self, _: &str, _: &[String]) -> Result<Vec<u8>, String> {
        Err("no program can be run here".into())
    }
}
