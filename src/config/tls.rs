//! The `tls` block of agent files.

use super::cursor::Parsed;
use super::keys;
use super::section::{Section, replace};
use crate::model::TlsConfig;
use crate::schema::value::Value;

/// Takes what one file sets. As in Nomad, a later file cannot turn TLS or the check of
/// clients off again.
pub(super) fn add(tls: &mut TlsConfig, top: Section<'_>, warnings: &mut Vec<String>) -> Parsed<()> {
    for block in top.blocks("tls")? {
        keys::TLS.check(block, warnings)?;
        for (key, switch) in [
            ("http", &mut tls.http),
            ("rpc", &mut tls.rpc),
            ("verify_https_client", &mut tls.verify_https_client),
        ] {
            *switch |= block.get(key, Value::to_bool)? == Some(true);
        }
        if let Some(is_on) = block.get("verify_server_hostname", Value::to_bool)? {
            tls.verify_server_hostname = is_on;
        }
        replace(&mut tls.ca_file, block.text("ca_file")?);
        replace(&mut tls.cert_file, block.text("cert_file")?);
        replace(&mut tls.key_file, block.text("key_file")?);
        let versions = ["tls10", "tls11", "tls12", "tls13"];
        if let Some(version) = block.one_of("tls_min_version", &versions)? {
            tls.require_tls13 = version == "tls13";
        }
        if let Some(suites) = block.text("tls_cipher_suites")? {
            tls.cipher_suites = suites.split(',').map(|suite| suite.trim().to_owned()).collect();
        }
    }
    Ok(())
}
