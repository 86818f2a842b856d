//! The `tls` block of an agent file.

use std::path::PathBuf;

/// How a node secures its connections. The fields are the keys of Nomad's `tls` block.
///
/// The default is no TLS. The files are PEM, and are read again at each reload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsConfig {
    /// Whether the connection to the servers uses mutual TLS.
    pub rpc: bool,
    /// Whether the node's HTTP listener uses TLS.
    pub http: bool,
    /// The authorities that sign the certificates of servers and other nodes.
    pub ca_file: Option<PathBuf>,
    /// The node's certificate, for `client.REGION.nomad`, and then any intermediate ones.
    pub cert_file: Option<PathBuf>,
    /// That certificate's private key.
    pub key_file: Option<PathBuf>,
    /// Whether a server's certificate must be for `server.REGION.nomad`. The default is `true`.
    pub verify_server_hostname: bool,
    /// Whether a client of the HTTP listener needs a certificate.
    pub verify_https_client: bool,
    /// Whether TLS 1.2 is refused, as by `tls_min_version = "tls13"`. Older versions always are.
    pub require_tls13: bool,
    /// The cipher suites for TLS 1.2, by Go's names. An empty list allows all that hostler has.
    pub cipher_suites: Vec<String>,
}

impl Default for TlsConfig {
    fn default() -> Self {
        Self {
            rpc: false,
            http: false,
            ca_file: None,
            cert_file: None,
            key_file: None,
            verify_server_hostname: true,
            verify_https_client: false,
            require_tls13: false,
            cipher_suites: Vec::new(),
        }
    }
}

impl TlsConfig {
    /// TLS with every check, for the servers and for the listener.
    pub fn mutual(
        ca_file: impl Into<PathBuf>,
        cert_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
    ) -> Self {
        Self {
            rpc: true,
            http: true,
            ca_file: Some(ca_file.into()),
            cert_file: Some(cert_file.into()),
            key_file: Some(key_file.into()),
            verify_https_client: true,
            ..Self::default()
        }
    }
}
