//! A variable or a secret of Vault, whose items a task's settings can name.

use serde::{Deserialize, Serialize};

use super::feature;
use crate::model::check_name;

const LONGEST_NAME: usize = 128;
const LONGEST_PATH: usize = 1024;

/// A `secret`. A task also has those of its group and its job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Secret {
    /// The `NAME` of `${secret.NAME.KEY}`.
    pub name: String,
    /// Where it is kept.
    #[serde(default)]
    pub provider: SecretProvider,
    /// Its path there.
    pub path: String,
    /// A variable's namespace. Without it, the job's.
    pub namespace: Option<String>,
}

/// Where a secret is kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SecretProvider {
    /// In a variable.
    #[default]
    Nomad,
    /// In Vault, with `engine = "kv_v1"` or with none. Its keys are those of the answer's `data`.
    VaultKv1,
    /// In Vault, with `engine = "kv_v2"`. Its keys are those of `data.data`.
    VaultKv2,
}

impl Secret {
    /// The variable at `path`, under `name`.
    pub fn new(name: impl Into<String>, path: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            provider: SecretProvider::Nomad,
            path: path.into(),
            namespace: None,
        }
    }

    /// Refuses what is wrong with it on any node.
    pub(crate) fn check(&self) -> Result<(), String> {
        feature::require_jobs()?;
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if !(1..=LONGEST_NAME).contains(&self.name.len()) || !self.name.chars().all(is_allowed) {
            return Err(format!(
                "use a name of 1 to {LONGEST_NAME} letters, digits and underscores"
            ));
        }
        if !(1..=LONGEST_PATH).contains(&self.path.len()) {
            return Err(format!("use a path of 1 to {LONGEST_PATH} bytes"));
        }
        if self.provider != SecretProvider::Nomad && self.namespace.is_some() {
            return Err("only a variable has a namespace: set Vault's in the vault block".into());
        }
        let checked = self.namespace.as_deref().map_or(Ok(()), check_name);
        checked.map_err(|problem| format!("namespace: {problem}"))
    }
}
