//! A file that is rendered for a task, and what happens to the task when it changes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{feature, path};
use crate::sys::isolation::signal;

/// A task's `template`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Template {
    /// Its text, or the file that holds it.
    pub source: TemplateSource,
    /// The file to write, relative to the task's directory.
    pub destination: String,
    /// Whether the file's `NAME=value` lines are added to the task's environment.
    pub env: bool,
    /// The file's mode. The default is `0o644`.
    pub perms: u32,
    /// The file's owner. Without it, the host's user.
    pub uid: Option<u32>,
    /// The file's group. Without it, the host's group.
    pub gid: Option<u32>,
    /// The default is `{{`.
    pub left_delimiter: String,
    /// The default is `}}`.
    pub right_delimiter: String,
    /// Whether a key that a map lacks is an error.
    pub error_on_missing_key: bool,
    /// Whether it is rendered before the task starts, and never again.
    pub once: bool,
    /// What a change of the file does to the running task. The default is a restart.
    pub change_mode: ChangeMode,
    /// The longest random wait before `change_mode` is applied. The default is 5 s.
    pub splay: Duration,
    /// How long its values must be stable before it is rendered again.
    pub wait: Option<TemplateWait>,
}

/// Where a template's text is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum TemplateSource {
    /// In the job: `data`.
    Data(String),
    /// In a file, relative to the task's directory: `source`.
    File(String),
}

/// What a change of a rendered file, or of a token, does to the running task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ChangeMode {
    /// Nothing.
    Noop,
    /// The task is restarted.
    Restart,
    /// The task gets the signal of this name, such as `SIGHUP`.
    Signal(String),
    /// A command is run in the task.
    Script(ChangeScript),
}

/// A template's `change_script`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ChangeScript {
    /// The program.
    pub command: String,
    /// Its arguments.
    pub args: Vec<String>,
    /// How long it may run. The default is 5 s.
    pub timeout: Duration,
    /// Whether its failure fails the task.
    pub fail_on_error: bool,
}

/// A template's `wait`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TemplateWait {
    /// How long no value must have changed.
    pub min: Option<Duration>,
    /// The longest wait after the first change.
    pub max: Option<Duration>,
}

impl Template {
    /// A template with Nomad's defaults.
    pub fn new(source: TemplateSource, destination: impl Into<String>) -> Self {
        Self {
            source,
            destination: destination.into(),
            env: false,
            perms: 0o644,
            uid: None,
            gid: None,
            left_delimiter: "{{".into(),
            right_delimiter: "}}".into(),
            error_on_missing_key: false,
            once: false,
            change_mode: ChangeMode::Restart,
            splay: Duration::from_secs(5),
            wait: None,
        }
    }

    /// Refuses what is wrong with its keys on any node.
    pub(crate) fn check(&self) -> Result<(), String> {
        feature::require_jobs()?;
        let (TemplateSource::Data(source) | TemplateSource::File(source)) = &self.source;
        if source.is_empty() {
            return Err("it has no text: set data or source".into());
        }
        if self.destination.is_empty() {
            return Err("it has no destination: name a file, such as \"local/app.conf\"".into());
        }
        path::check_inside_alloc("destination", &self.destination, path::TASK_DIR)?;
        if self.perms > 0o7777 {
            return Err(format!("perms is {:o}: use at most four octal digits", self.perms));
        }
        if self.left_delimiter.is_empty() || self.right_delimiter.is_empty() {
            return Err("a delimiter is empty: use \"{{\" and \"}}\", or others".into());
        }
        if let Some(TemplateWait { min: Some(min), max: Some(max) }) = self.wait
            && min > max
        {
            return Err(format!("wait's min is {min:?}: it must be at most max, which is {max:?}"));
        }
        match &self.change_mode {
            ChangeMode::Signal(_) if self.env => Err(
                "a signal cannot change a task's environment: with env, use change_mode \"restart\""
                    .into(),
            ),
            ChangeMode::Signal(name) => signal::parse(name).map(drop),
            ChangeMode::Script(script) if script.command.is_empty() => {
                Err("change_script has no command: add one".into())
            }
            _ => Ok(()),
        }
    }

    /// Parses `data`. A `source` is not there before the task's directory is.
    #[cfg(feature = "jobs")]
    pub(crate) fn check_data(&self) -> Result<(), crate::template::TemplateError> {
        let TemplateSource::Data(text) = &self.source else { return Ok(()) };
        let options = crate::template::Options {
            left_delimiter: self.left_delimiter.clone(),
            right_delimiter: self.right_delimiter.clone(),
            ..Default::default()
        };
        crate::template::Template::parse(text.as_bytes(), &options).map(drop)
    }
}

impl ChangeMode {
    /// Refuses what a new token cannot do to a task.
    pub(super) fn check_for_token(&self) -> Result<(), String> {
        match self {
            Self::Noop | Self::Restart => Ok(()),
            Self::Signal(name) => signal::parse(name).map(drop),
            Self::Script(_) => {
                Err("only a template can run a script: use another change_mode".into())
            }
        }
    }

    /// The value of `change_mode`.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Noop => "noop",
            Self::Restart => "restart",
            Self::Signal(_) => "signal",
            Self::Script(_) => "script",
        }
    }
}

impl ChangeScript {
    /// `command` with no arguments, and Nomad's defaults.
    pub fn new(command: impl Into<String>) -> Self {
        Self {
            command: command.into(),
            args: Vec::new(),
            timeout: Duration::from_secs(5),
            fail_on_error: false,
        }
    }
}

impl TemplateWait {
    /// A wait of `min` to `max`.
    pub fn new(min: Duration, max: Duration) -> Self {
        Self { min: Some(min), max: Some(max) }
    }
}
