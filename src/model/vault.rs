//! The agent file's `vault` block.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// What is not set comes from Vault's usual variables, or has Nomad's default.
#[derive(Clone, Default)]
pub(crate) struct VaultSettings {
    pub(crate) is_enabled: bool,
    pub(crate) address: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) ca_path: Option<PathBuf>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) tls_server_name: Option<String>,
    pub(crate) tls_skip_verify: bool,
    /// The role of a task that names none.
    pub(crate) create_from_role: Option<String>,
    /// The method by which a cluster's tasks log in.
    pub(crate) jwt_auth_backend_path: Option<String>,

    /// The parent of the tokens of local tasks.
    pub(crate) token: Option<String>,
    pub(crate) task_token_ttl: Option<Duration>,
    /// Patterns for the roles that local tasks may name.
    pub(crate) allowed_roles: Vec<String>,
    /// The same for policies.
    pub(crate) allowed_policies: Vec<String>,
}

/// It leaves out the token.
impl fmt::Debug for VaultSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VaultSettings").field("address", &self.address).finish_non_exhaustive()
    }
}
