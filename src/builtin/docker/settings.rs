//! The plugin's config, with Nomad's keys and defaults.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use rustix::thread::CapabilitySet;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::engine::Endpoint;
use crate::builtin::process::DEFAULT_CAPS;
use crate::model::{format_duration, parse_duration};
use crate::plugin::PluginError;
use crate::schema::{Spec, Type};
use crate::sys::isolation::privileges::capability;

const DEFAULT_ENDPOINT: &str = "unix:///var/run/docker.sock";
const MINUTE: Duration = Duration::from_secs(60);
/// The kernel's range.
pub(super) const OOM_SCORES: RangeInclusive<i64> = -1000..=1000;
/// The values of `container_exists_attempts`.
pub(super) const ATTEMPTS: RangeInclusive<i64> = 0..=1000;

pub(super) fn text() -> Spec {
    Spec::attr(Type::String)
}

pub(super) fn texts() -> Spec {
    Spec::attr(Type::list(Type::String))
}

pub(super) fn flag() -> Spec {
    Spec::attr(Type::Bool)
}

pub(super) fn number() -> Spec {
    Spec::attr(Type::Number)
}

pub(super) fn block<const N: usize>(fields: [(&str, Spec); N]) -> Spec {
    Spec::block(Spec::object(fields))
}

pub(super) fn schema() -> Spec {
    let dangling = block([
        ("enabled", flag().default(true)),
        ("period", text().default("5m")),
        ("creation_grace", text().default("5m")),
        ("dry_run", flag().default(false)),
    ]);
    let gc = block([
        ("image", flag().default(true)),
        ("image_delay", text().default("3m")),
        ("container", flag().default(true)),
        ("dangling_containers", dangling.default_from_fields()),
    ]);
    let logging = block([("type", text()), ("config", Spec::block_attrs(Type::String))])
        .default(json!({"type": "json-file", "config": {"max-file": "2", "max-size": "2m"}}));
    let volumes = block([("enabled", flag().default(false)), ("selinuxlabel", text())]);
    let arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    Spec::object([
        ("endpoint", text()),
        ("auth", block([("config", text()), ("helper", text())])),
        ("tls", block([("cert", text()), ("key", text()), ("ca", text())])),
        ("extra_labels", texts()),
        ("logging", logging),
        ("gc", gc.default_from_fields()),
        ("volumes", volumes.default_from_fields()),
        ("allow_privileged", flag()),
        ("allowed_modes", block(["pid", "ipc", "userns", "uts"].map(|key| (key, texts())))),
        ("allow_caps", texts().default(DEFAULT_CAPS)),
        ("nvidia_runtime", text().default("nvidia")),
        ("allow_runtimes", texts().default(["runc", "nvidia"])),
        ("infra_image", text().default(format!("registry.k8s.io/pause-{arch}:3.3"))),
        ("infra_image_pull_timeout", text().default("5m")),
        ("image_pull_timeout", text().default("5m")),
        ("pull_activity_timeout", text().default("2m")),
        ("pids_limit", number()),
        ("oom_score_adj", number()),
        ("container_exists_attempts", number().default(5)),
        ("disable_log_collection", flag()),
        ("windows_allow_insecure_container_admin", flag()),
    ])
}

/// The capabilities that the setting `key` names.
pub(super) fn capabilities(key: &str, names: &[String]) -> Result<CapabilitySet, PluginError> {
    let unknown = |name| format!("{key}: {name:?} is no capability: see capabilities(7)");
    names
        .iter()
        .map(|name| capability(name).ok_or_else(|| PluginError::invalid(unknown(name))))
        .collect()
}

pub(super) fn check_range(
    key: &str,
    value: i64,
    range: RangeInclusive<i64>,
) -> Result<(), PluginError> {
    if range.contains(&value) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(PluginError::invalid(format!("{key} is {value}: give a number from {least} to {most}")))
}

/// A duration as it was written. It is checked where its key is known, for the error's sake.
#[derive(Clone, Debug, Default)]
pub(super) struct Period(Option<Result<Duration, String>>);

impl<'de> Deserialize<'de> for Period {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        Ok(Self(Some(parse_duration(&text).map_err(|cause| cause.to_string()))))
    }
}

impl Period {
    pub(super) fn check(&self, key: &str, least: Duration) -> Result<(), PluginError> {
        let why = match &self.0 {
            Some(Ok(period)) if *period >= least => return Ok(()),
            Some(Ok(_)) => format!("it is too short: give {} or more", format_duration(least)),
            Some(Err(why)) => why.clone(),
            None => "it is missing".into(),
        };
        Err(PluginError::invalid(format!("{key}: {why}")))
    }

    /// Its value, once [`check`](Self::check) has passed.
    pub(super) fn get(&self) -> Duration {
        self.0.clone().and_then(Result::ok).unwrap_or_default()
    }
}

/// The schema supplies the defaults.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Settings {
    endpoint: String,
    tls: BTreeMap<String, String>,
    pub auth: AuthSources,
    pub extra_labels: Vec<String>,
    pub logging: Logging,
    pub gc: Gc,
    pub volumes: Volumes,
    pub allow_privileged: bool,
    pub allowed_modes: AllowedModes,
    pub allow_caps: Vec<String>,
    pub nvidia_runtime: String,
    pub allow_runtimes: Vec<String>,
    pub infra_image: String,
    pub infra_image_pull_timeout: Period,
    pub image_pull_timeout: Period,
    pub pull_activity_timeout: Period,
    pub pids_limit: i64,
    pub oom_score_adj: i64,
    pub container_exists_attempts: i64,
    pub disable_log_collection: bool,
    /// It lifts a check of Windows containers, so on Linux either value means the same.
    #[serde(rename = "windows_allow_insecure_container_admin")]
    _windows_allow_insecure_container_admin: bool,
}

/// For each namespace, globs of the modes that tasks may use without `allow_privileged`.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct AllowedModes {
    pub pid: Vec<String>,
    pub ipc: Vec<String>,
    pub userns: Vec<String>,
    pub uts: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct AuthSources {
    pub config: PathBuf,
    pub helper: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Logging {
    pub r#type: String,
    pub config: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Gc {
    pub image: bool,
    pub image_delay: Period,
    pub container: bool,
    pub dangling_containers: Dangling,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Dangling {
    pub enabled: bool,
    pub period: Period,
    pub creation_grace: Period,
    pub dry_run: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Volumes {
    pub enabled: bool,
    pub selinuxlabel: String,
}

impl Settings {
    /// Refuses what the schema cannot.
    pub(super) fn check(&self) -> Result<(), PluginError> {
        if self.tls.values().any(|path| !path.is_empty()) {
            return Err(PluginError::invalid(
                "tls is not supported: reach the engine by a unix socket, or through a local tunnel",
            ));
        }
        if !self.endpoint.is_empty() {
            self.endpoint(|_| None).map_err(PluginError::invalid)?;
        }
        capabilities("allow_caps", &self.allow_caps)?;
        check_range("oom_score_adj", self.oom_score_adj, OOM_SCORES)?;
        check_range("container_exists_attempts", self.container_exists_attempts, ATTEMPTS)?;
        self.image_pull_timeout.check("image_pull_timeout", Duration::ZERO)?;
        let dangling = &self.gc.dangling_containers;
        self.gc.image_delay.check("gc.image_delay", Duration::ZERO)?;
        dangling.period.check("gc.dangling_containers.period", Duration::from_millis(100))?;
        dangling.creation_grace.check("gc.dangling_containers.creation_grace", MINUTE)?;
        self.pull_activity_timeout.check("pull_activity_timeout", MINUTE)?;
        self.infra_image_pull_timeout.check("infra_image_pull_timeout", Duration::ZERO)
    }

    /// `endpoint`, else `DOCKER_HOST`, else the engine's usual socket.
    pub(super) fn endpoint(
        &self,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Endpoint, String> {
        if !self.endpoint.is_empty() {
            return self.endpoint.parse().map_err(|why| format!("endpoint {why}"));
        }
        let env = |name| env(name).filter(|value| !value.is_empty());
        let host = env("DOCKER_HOST").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
        match host.parse().map_err(|why| format!("DOCKER_HOST {why}"))? {
            // Whoever asks for TLS must not get plain text.
            Endpoint::Tcp(_) if env("DOCKER_TLS_VERIFY").or(env("DOCKER_TLS")).is_some() => {
                Err("DOCKER_TLS_VERIFY is not supported: reach the engine by a unix socket".into())
            }
            endpoint => Ok(endpoint),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::Value;

    use super::*;
    use crate::plugin::config::decode;
    use crate::schema::Config;

    pub(in super::super) fn settings(config: Value) -> Settings {
        decode(&Config::from_value(&config).unwrap().decode(Some(&schema())).unwrap()).unwrap()
    }

    #[test]
    fn gc_has_its_defaults_whether_absent_empty_or_partly_filled() {
        let partly = json!({"gc": {"container": false, "dangling_containers": {"dry_run": true}}});
        for config in [json!({}), json!({"gc": {}}), partly] {
            let settings = settings(config);
            settings.check().unwrap();
            let Gc { image, image_delay, dangling_containers: dangling, .. } = settings.gc;
            assert!(image && dangling.enabled);
            assert_eq!(image_delay.get(), 3 * MINUTE);
            assert_eq!([dangling.period.get(), dangling.creation_grace.get()], [5 * MINUTE; 2]);
        }
    }

    #[test]
    fn a_bad_setting_is_refused_by_name() {
        for (key, config) in [
            ("tls", json!({"tls": {"cert": "c.pem"}})),
            ("endpoint", json!({"endpoint": "ssh://engine"})),
            ("allow_caps", json!({"allow_caps": ["flying"]})),
            ("gc.image_delay", json!({"gc": {"image_delay": "3"}})),
            (
                "gc.dangling_containers.period",
                json!({"gc": {"dangling_containers": {"period": "0"}}}),
            ),
            ("image_pull_timeout", json!({"image_pull_timeout": "soon"})),
            ("oom_score_adj", json!({"oom_score_adj": 1001})),
            ("container_exists_attempts", json!({"container_exists_attempts": -1})),
            ("container_exists_attempts", json!({"container_exists_attempts": 1001})),
            ("pull_activity_timeout", json!({"pull_activity_timeout": "59s"})),
        ] {
            let error = settings(config).check().unwrap_err();
            assert!(error.message().starts_with(key), "{error}");
        }
    }

    #[test]
    fn the_config_comes_before_the_environment() {
        let host = |name: &str| (name == "DOCKER_HOST").then(|| "tcp://b:1".to_owned());
        let endpoint = |config| settings(config).endpoint(host).unwrap().to_string();
        assert_eq!(endpoint(json!({"endpoint": "unix:///a"})), "unix:///a");
        assert_eq!(endpoint(json!({})), "tcp://b:1");
        assert_eq!(settings(json!({})).endpoint(|_| None).unwrap().to_string(), DEFAULT_ENDPOINT);
        let with_tls = settings(json!({})).endpoint(|name| host(name).or(Some("1".into())));
        assert!(with_tls.unwrap_err().contains("DOCKER_TLS_VERIFY"));
    }
}
