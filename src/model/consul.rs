//! The agent file's `consul` block.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// What is not set comes from Consul's usual variables, or has Nomad's default.
#[derive(Clone, Default)]
pub(crate) struct ConsulSettings {
    pub(crate) address: Option<String>,
    pub(crate) token: Option<String>,
    /// `USER:PASSWORD`.
    pub(crate) auth: Option<String>,
    pub(crate) ssl: Option<bool>,
    pub(crate) verify_ssl: Option<bool>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) cert_file: Option<PathBuf>,
    pub(crate) key_file: Option<PathBuf>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) namespace: Option<String>,
    pub(crate) service_auth_method: Option<String>,
    pub(crate) task_auth_method: Option<String>,

    pub(crate) client_auto_join: Option<bool>,
    pub(crate) server_service_name: Option<String>,
    pub(crate) auto_advertise: Option<bool>,
    pub(crate) client_service_name: Option<String>,
    pub(crate) client_http_check_name: Option<String>,
    pub(crate) client_failures_before_critical: Option<u32>,
    pub(crate) client_failures_before_warning: Option<u32>,
    pub(crate) checks_use_advertise: Option<bool>,
    pub(crate) tags: Option<Vec<String>>,
}

/// It leaves out the credentials.
impl fmt::Debug for ConsulSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConsulSettings").field("address", &self.address).finish_non_exhaustive()
    }
}
