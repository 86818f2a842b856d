//! A plugin that the host is to run, before it has been asked anything.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::PluginKind;
use crate::plugin::Plugin;
use crate::schema::Config;

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    /// What a `plugin` block calls it: an executable's file name, or an in-process plugin's name.
    pub(crate) label: String,
    pub(crate) source: Source,
    /// `None` if it has no block.
    pub(crate) config: Option<Config>,
}

#[derive(Clone, Debug)]
pub(crate) enum Source {
    External(Executable),
    InProcess(Plugin),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Executable {
    pub(crate) path: PathBuf,
    pub(crate) args: Vec<String>,
    pub(crate) sha256: Option<String>,
    pub(crate) stamp: Stamp,
}

/// Changes when a file is replaced or written to. A hash would cost a large plugin a second.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl Stamp {
    pub(super) fn of(file: &std::fs::Metadata) -> Self {
        Self { inode: file.ino(), size: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

impl Candidate {
    /// Which plugin this is, from one reload to the next.
    pub(crate) fn key(&self) -> String {
        match &self.source {
            Source::External(file) => {
                format!("file/{}", file.path.file_name().unwrap_or_default().display())
            }
            Source::InProcess(plugin) => format!("{}/{}", plugin.info.kind, self.label),
        }
    }

    /// Its type, where that is known without asking.
    pub(crate) fn kind(&self) -> Option<PluginKind> {
        match &self.source {
            Source::External(_) => None,
            Source::InProcess(plugin) => Some(plugin.info.kind),
        }
    }

    /// The config that it gets: its block's, or else its default.
    pub(crate) fn effective_config(&self) -> Config {
        match (&self.config, &self.source) {
            (Some(config), _) if !config.is_empty() => config.clone(),
            (_, Source::InProcess(plugin)) if !plugin.default_config.is_empty() => {
                plugin.default_config.clone()
            }
            (config, _) => config.clone().unwrap_or_default(),
        }
    }

    /// Whether an instance of `self` can go on as one of `other`.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        let same_source = match (&self.source, &other.source) {
            (Source::External(a), Source::External(b)) => a == b,
            (Source::InProcess(a), Source::InProcess(b)) => {
                a.info == b.info && a.schema == b.schema
            }
            _ => false,
        };
        same_source && self.effective_config() == other.effective_config()
    }
}
