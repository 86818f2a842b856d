//! The workload identities of a task or a service.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{ChangeMode, path};

const LONGEST_NAME: usize = 128;

/// An `identity`: a token that a cluster's servers sign.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Identity {
    /// Its name. [`Identity::DEFAULT`] is the one that every task has, for Nomad's own API.
    pub name: String,
    /// Whom it is meant for: `aud`.
    pub audience: Vec<String>,
    /// Whether the task gets it as `NOMAD_TOKEN`, or `NOMAD_TOKEN_NAME`.
    pub env: bool,
    /// Whether the task gets it as `secrets/nomad_token`, or `secrets/nomad_NAME.jwt`.
    pub file: bool,
    /// Another place for the file, relative to the task's directory.
    pub filepath: Option<String>,
    /// How long each token is valid. Without it, there is no limit.
    pub ttl: Option<Duration>,
    /// What a renewal does to the running task. The default is nothing. It cannot be a script.
    pub change_mode: ChangeMode,
    /// The service that it stands for.
    pub service_name: Option<String>,
}

impl Identity {
    /// The name of the identity that every task has.
    pub const DEFAULT: &str = "default";
    /// The name that Nomad's servers give a task's identity for Consul.
    pub(crate) const CONSUL: &str = "consul_default";

    /// An identity that the task does not see.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            audience: Vec::new(),
            env: false,
            file: false,
            filepath: None,
            ttl: None,
            change_mode: ChangeMode::Noop,
            service_name: None,
        }
    }

    /// Refuses what is wrong with it on any node.
    pub(crate) fn check(&self) -> Result<(), String> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if !(1..=LONGEST_NAME).contains(&self.name.len()) || !self.name.chars().all(is_allowed) {
            return Err(format!(
                "use a name of 1 to {LONGEST_NAME} letters, digits, dashes and underscores"
            ));
        }
        if self.name == Self::DEFAULT && self.ttl.is_some() {
            return Err("the default identity has no ttl: remove it, or add a name".into());
        }
        if let Some(filepath) = &self.filepath {
            if !self.file {
                return Err("it has a filepath: set file = true".into());
            }
            path::check_inside_alloc("filepath", filepath, path::TASK_DIR)?;
        }
        self.change_mode.check_for_token()
    }
}
