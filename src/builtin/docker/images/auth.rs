//! Finds the credentials for a registry: in the task, in Docker's config file, or from a helper.

use std::collections::BTreeMap;
use std::path::Path;

use base64::Engine as _;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use serde::{Deserialize, Serialize};

use super::super::files::read_json;
use super::super::options::RegistryLogin;
use super::super::settings::AuthSources;
use super::reference::{DEFAULT_REGISTRY, canonical};
use crate::builtin::runtime::{Call, Tool};
use crate::model::shorten;
use crate::plugin::{Cancel, PluginError};

const MAX_HELPER_BYTES: usize = 1 << 20;
/// The key under which `docker login` files the default registry.
const DEFAULT_REGISTRY_KEY: &str = "https://index.docker.io/v1/";

/// As the engine takes them, and as Docker's config file holds them.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(in super::super) struct Credentials {
    username: String,
    password: String,
    email: String,
    serveraddress: String,
    identitytoken: String,
    registrytoken: String,
    /// `USER:PASSWORD` in base64.
    #[serde(skip_serializing)]
    auth: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigFile {
    auths: BTreeMap<String, Credentials>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

impl Credentials {
    /// The value of `X-Registry-Auth`.
    pub(super) fn header(&self) -> String {
        URL_SAFE.encode(serde_json::json!(self).to_string())
    }

    fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }

    /// The first that has any: the task's `auth` block, the config file, the plugin's helper.
    pub(super) fn find(
        login: &RegistryLogin,
        sources: &AuthSources,
        registry: &str,
        cancel: &Cancel,
    ) -> Result<Self, PluginError> {
        let own = Self {
            username: login.username.clone(),
            password: login.password.clone(),
            email: login.email.clone(),
            serveraddress: login.server_address.clone(),
            ..Self::default()
        };
        let mut found = own.if_any();
        if found.is_none() && !sources.config.as_os_str().is_empty() {
            found = Self::from_file(&sources.config, registry, cancel)?;
        }
        if found.is_none() {
            found = Self::from_helper(&sources.helper, registry, cancel)?;
        }
        Ok(found.unwrap_or_default())
    }

    fn from_file(
        path: &Path,
        registry: &str,
        cancel: &Cancel,
    ) -> Result<Option<Self>, PluginError> {
        let bad = |why: String| PluginError::invalid(format!("auth.config {path:?}: {why}"));
        let file: ConfigFile = read_json(path).map_err(|cause| bad(cause.to_string()))?;
        if let Some(mut found) = entry(&file.auths, registry).cloned().and_then(Self::if_any) {
            if !found.auth.is_empty() {
                let text =
                    STANDARD.decode(&found.auth).ok().and_then(|it| String::from_utf8(it).ok());
                let (user, password) =
                    text.as_ref().and_then(|text| text.split_once(':')).ok_or_else(|| {
                        bad(format!("the auth for {registry} is not USER:PASSWORD in base64"))
                    })?;
                found.username = user.into();
                found.password = password.into();
            }
            return Ok(Some(found));
        }
        let helper = entry(&file.cred_helpers, registry).unwrap_or(&file.creds_store);
        Self::from_helper(helper, registry, cancel)
    }

    fn from_helper(
        name: &str,
        registry: &str,
        cancel: &Cancel,
    ) -> Result<Option<Self>, PluginError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Answer {
            username: String,
            secret: String,
        }
        if name.is_empty() {
            return Ok(None);
        }
        let program = format!("docker-credential-{name}");
        let failed = |why: &str| {
            PluginError::other(format!("{program:?} gave no credentials for {registry}: {why}"))
        };
        let key = if registry == DEFAULT_REGISTRY { DEFAULT_REGISTRY_KEY } else { registry };
        let call = Call {
            stdin: key.as_bytes(),
            max_output: MAX_HELPER_BYTES,
            cancel: cancel.clone(),
            ..Call::new("it")
        };
        let output = Tool::find(&program).and_then(|helper| helper.output(&["get"], &call));
        let output = output.map_err(|cause| failed(&cause.to_string()))?;
        if !output.status.success() {
            // A helper prints its errors on stdout, but one that fails late has its answer there.
            let complaint = output.stdout.split('{').next().unwrap_or_default();
            let said = format!("{}: {complaint}{}", output.status, output.stderr);
            let has_none = said.contains("credentials not found");
            return if has_none { Ok(None) } else { Err(failed(&shorten(said.trim(), 400))) };
        }
        // Its output is not quoted, since it may hold the secret.
        let Answer { username, secret } =
            serde_json::from_str(&output.stdout).map_err(|_| failed("it did not print JSON"))?;
        Ok(match username.as_str() {
            "<token>" => Self { identitytoken: secret, ..Self::default() },
            _ => Self { username, password: secret, ..Self::default() },
        }
        .if_any())
    }
}

fn entry<'a, T>(entries: &'a BTreeMap<String, T>, registry: &str) -> Option<&'a T> {
    let by_url = || entries.iter().find(|(key, _)| canonical(key) == registry);
    entries.get(registry).or_else(|| Some(by_url()?.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(file: &str, registry: &str) -> Result<(String, String), PluginError> {
        let dir = tempfile::tempdir().unwrap();
        let sources = AuthSources { config: dir.path().join("config.json"), helper: String::new() };
        std::fs::write(&sources.config, file).unwrap();
        let found =
            Credentials::find(&RegistryLogin::default(), &sources, registry, &Cancel::never())?;
        Ok((found.username, found.password))
    }

    #[test]
    fn a_registry_gets_its_own_credentials_and_no_others() {
        let file =
            "\u{feff}{\"auths\": {\r\n\"https://index.docker.io/v1/\": {\"auth\": \"YTpiOmM=\"},
            \"http://r.test:5000/v2\": {\"username\": \"d\", \"password\": \"e\"}}}";
        assert_eq!(find(file, "docker.io").unwrap(), ("a".into(), "b:c".into()));
        assert_eq!(find(file, "r.test:5000").unwrap(), ("d".into(), "e".into()));
        assert_eq!(find(file, "r.test").unwrap(), Default::default());
    }

    #[test]
    fn a_fault_names_the_file_or_the_helper() {
        for (file, named) in [
            ("{", "config.json"),
            (r#"{"auths": {"r": {"auth": "!"}}}"#, "base64"),
            (r#"{"auths": {"r": {}}, "credsStore": "absent"}"#, "docker-credential-absent"),
        ] {
            let error = find(file, "r").unwrap_err();
            assert!(error.message().contains(named), "{error}");
        }
    }

    #[test]
    fn a_file_has_at_most_16_mebibytes() {
        let file = |bytes: usize| " ".repeat(bytes - 2) + "{}";
        assert!(find(&file(16 << 20), "r").is_ok());
        let error = find(&file((16 << 20) + 1), "r").unwrap_err();
        assert!(error.message().contains("over 16 MiB"), "{error}");
    }
}
