//! The Vault token that a task asks for.

use serde::{Deserialize, Serialize};

use super::{ChangeMode, feature};

/// A task's `vault`. In a job file, a task with none has its group's, or else its job's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Vault {
    /// The role: in a cluster that of the JWT login, and on one machine a token role.
    pub role: Option<String>,
    /// The token's policies, on one machine.
    pub policies: Vec<String>,
    /// The Vault namespace. Without it, the agent's.
    pub namespace: Option<String>,
    /// The name of the agent's `vault` block. The default is `default`.
    pub cluster: String,
    /// Whether the task gets `VAULT_TOKEN`. The default is `true`.
    pub env: bool,
    /// Whether the task does without `secrets/vault_token`.
    pub disable_file: bool,
    /// What a new token does to the running task. The default is a restart. It cannot be a script.
    pub change_mode: ChangeMode,
    /// Whether the token is left to expire, and is neither renewed nor replaced.
    pub allow_token_expiration: bool,
}

impl Default for Vault {
    fn default() -> Self {
        Self {
            role: None,
            policies: Vec::new(),
            namespace: None,
            cluster: "default".into(),
            env: true,
            disable_file: false,
            change_mode: ChangeMode::Restart,
            allow_token_expiration: false,
        }
    }
}

impl Vault {
    /// Refuses what is wrong with it on any node.
    pub(crate) fn check(&self) -> Result<(), String> {
        feature::require_jobs()?;
        // Vault reads a policy's name in any case, and without the spaces around it.
        if self.policies.iter().any(|policy| policy.trim().eq_ignore_ascii_case("root")) {
            return Err("no task gets the policy \"root\": name a narrower one".into());
        }
        self.change_mode.check_for_token()
    }
}
