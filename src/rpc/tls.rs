//! The certificates of a `tls` block, as settings for both ends of a connection.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, ServerConfig,
    ServerConnection, SignatureScheme,
};

use super::error::RpcError;
use crate::model::TlsConfig;

/// Two are equal if their settings and the certificates in their files are.
#[derive(Clone)]
pub(crate) struct Certificates {
    settings: TlsConfig,
    certificates: Vec<CertificateDer<'static>>,
    client: Arc<ClientConfig>,
    server: Arc<ServerConfig>,
}

impl PartialEq for Certificates {
    fn eq(&self, other: &Self) -> bool {
        self.settings == other.settings && self.certificates == other.certificates
    }
}

impl Certificates {
    pub(crate) fn load(settings: &TlsConfig) -> Result<Self, RpcError> {
        let chain = read_certificates("cert_file", settings.cert_file.as_deref())?;
        let key_file = required("key_file", settings.key_file.as_deref())?;
        let key = PrivateKeyDer::from_pem_slice(read("key_file", key_file)?.as_bytes())
            .map_err(|why| unreadable("key_file", key_file, &why))?;
        let needs_authority = settings.rpc || settings.verify_https_client;
        let authorities = match settings.ca_file.as_deref() {
            None if !needs_authority => Vec::new(),
            file => read_certificates("ca_file", file)?,
        };
        let mut roots = RootCertStore::empty();
        for authority in &authorities {
            roots.add(authority.clone()).map_err(|why| invalid("ca_file", &why))?;
        }
        let (roots, provider) = (Arc::new(roots), Arc::new(provider(&settings.cipher_suites)?));
        let versions = match settings.require_tls13 {
            true => &[&rustls::version::TLS13][..],
            false => rustls::DEFAULT_VERSIONS,
        };
        let verifier = Verifier {
            roots: roots.clone(),
            algorithms: provider.signature_verification_algorithms,
            checks_name: settings.verify_server_hostname,
        };
        let bad_pair = |why: rustls::Error| invalid("cert_file with key_file", &why);
        let client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(versions)
            .map_err(|why| invalid("tls_cipher_suites", &why))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_auth_cert(chain.clone(), key.clone_key())
            .map_err(bad_pair)?;
        let clients = match settings.verify_https_client {
            true => WebPkiClientVerifier::builder_with_provider(roots, provider.clone())
                .build()
                .map_err(|why| invalid("ca_file", &why))?,
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|why| invalid("tls_cipher_suites", &why))?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain.clone(), key)
            .map_err(bad_pair)?;
        Ok(Self {
            settings: settings.clone(),
            certificates: [chain, authorities].concat(),
            client: Arc::new(client),
            server: Arc::new(server),
        })
    }

    pub(super) fn connect_to_server(&self, region: &str) -> Result<ClientConnection, RpcError> {
        let name = ServerName::try_from(format!("server.{region}.nomad"))
            .map_err(|_| RpcError::Tls("the region cannot be part of a host name".into()))?;
        ClientConnection::new(self.client.clone(), name).map_err(cannot_start)
    }

    pub(crate) fn accept(&self) -> Result<ServerConnection, RpcError> {
        ServerConnection::new(self.server.clone()).map_err(cannot_start)
    }
}

fn cannot_start(why: rustls::Error) -> RpcError {
    RpcError::Tls(format!("TLS cannot start: {why}"))
}

fn required<'a>(key: &str, file: Option<&'a Path>) -> Result<&'a Path, RpcError> {
    file.ok_or_else(|| RpcError::Tls(format!("TLS is on, and tls.{key} is not set: set it")))
}

fn unreadable(key: &str, file: &Path, why: &dyn Display) -> RpcError {
    RpcError::Tls(format!("tls.{key}: cannot read {file:?} as PEM: {why}"))
}

fn invalid(key: &str, why: &dyn Display) -> RpcError {
    RpcError::Tls(format!("tls.{key} cannot be used: {why}"))
}

fn read(key: &str, file: &Path) -> Result<String, RpcError> {
    crate::sys::files::read_text(file).map_err(|why| unreadable(key, file, &why))
}

fn read_certificates(
    key: &str,
    file: Option<&Path>,
) -> Result<Vec<CertificateDer<'static>>, RpcError> {
    let file = required(key, file)?;
    let all: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read(key, file)?.as_bytes()).collect();
    match all.map_err(|why| unreadable(key, file, &why))? {
        none if none.is_empty() => Err(unreadable(key, file, &"it holds no certificate")),
        all => Ok(all),
    }
}

/// As in Go, the list does not apply to TLS 1.3.
fn provider(allowed: &[String]) -> Result<CryptoProvider, RpcError> {
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, which needs aws-lc")]
    let mut provider = crypto::ring::default_provider();
    if allowed.is_empty() {
        return Ok(provider);
    }
    // Go's older names for ChaCha20 lack the hash.
    let is_named = |name: &str| {
        allowed.iter().any(|it| it == name || Some(it.as_str()) == name.strip_suffix("_SHA256"))
    };
    let suites = &mut provider.cipher_suites;
    suites.retain(|it| it.tls13().is_some() || it.suite().as_str().is_some_and(is_named));
    if suites.iter().all(|it| it.tls13().is_some()) {
        return Err(invalid("tls_cipher_suites", &"name an ECDHE suite with GCM or ChaCha20"));
    }
    Ok(provider)
}

/// Always checks the chain, and the name unless `verify_server_hostname` is off.
#[derive(Debug)]
struct Verifier {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
    checks_name: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            algorithms,
        )?;
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
