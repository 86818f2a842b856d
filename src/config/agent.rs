//! What agent files say, merged.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::csi::CsiBlock;
use super::cursor::Parsed;
use super::json::Objects;
use super::options::{self, DriverOptions};
use super::section::{Section, replace};
use super::source::{self, FileLimits};
use super::telemetry::Telemetry;
use super::{client, consul, hcl1, json, keys, tls, variables, vault};
use crate::model::{ClientSettings, TlsConfig};
use crate::schema::tree::{Entry, Place, Source};
use crate::schema::value::Value;
use crate::schema::{Config, ConfigError};

/// The settings in a set of Nomad agent files, in HCL 1 or JSON.
///
/// A later file's setting replaces an earlier one's. The maps and blocks in `client` merge by
/// key, and `plugin` blocks by label. A plugin's `config` is checked later, against its schema.
///
/// ```
/// use hostler::config::AgentConfig;
///
/// # let dir = tempfile::tempdir()?;
/// # let file = dir.path().join("agent.hcl");
/// std::fs::write(&file, r#"plugin_dir = "/opt/plugins""#)?;
/// let config = AgentConfig::load([&file])?;
/// assert_eq!(config.plugin_dir(), Some("/opt/plugins".as_ref()));
/// let builder = hostler::Host::builder().config(&config);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct AgentConfig {
    pub(crate) plugin_dir: Option<PathBuf>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) runtime_dir: Option<PathBuf>,
    job_dir: Option<PathBuf>,
    pub(crate) client: ClientSettings,
    pub(crate) client_min_port: Option<u16>,
    pub(crate) client_max_port: Option<u16>,
    pub(crate) drivers: DriverOptions,
    pub(crate) telemetry: Telemetry,
    pub(crate) tls: TlsConfig,
    #[cfg(feature = "cluster")]
    pub(crate) cluster: super::cluster::ClusterConfig,
    /// By label.
    pub(crate) plugins: BTreeMap<String, PluginBlock>,
    /// By id.
    pub(crate) csi_plugins: BTreeMap<String, CsiBlock>,
    warnings: Vec<String>,
}

/// Every `plugin` block of one label.
#[derive(Clone, Debug, Default)]
pub(crate) struct PluginBlock {
    pub(crate) args: Vec<String>,
    pub(crate) config: Config,
    /// 64 hexadecimal digits in lower case.
    pub(crate) sha256: Option<String>,
    /// Its label, for an error about the block as a whole.
    pub(crate) place: Place,
    config_place: Place,
}

impl AgentConfig {
    /// Reads files, and the `.hcl` and `.json` files of directories in name order.
    pub fn load(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, ConfigError> {
        Self::load_with(paths, FileLimits::default())
    }

    /// As [`AgentConfig::load`], with other bounds on each file.
    pub fn load_with(
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        limits: FileLimits,
    ) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        for path in paths {
            let files = source::files(path.as_ref())?;
            if files.is_empty() {
                config.warnings.push(format!("{:?} holds no .hcl or .json file", path.as_ref()));
            }
            for file in files {
                config.add(&source::read(&file, limits)?, limits)?;
            }
        }
        Ok(config)
    }

    /// The `plugin_dir` that the files name, if any.
    pub fn plugin_dir(&self) -> Option<&Path> {
        self.plugin_dir.as_deref()
    }

    /// The `data_dir` that the files name, if any.
    pub fn data_dir(&self) -> Option<&Path> {
        self.data_dir.as_deref()
    }

    /// The `runtime_dir` that the files name, if any. It holds sockets and plugin output.
    pub fn runtime_dir(&self) -> Option<&Path> {
        self.runtime_dir.as_deref()
    }

    /// The `job_dir` that the files name, if any. `hostler agent` declares the jobs in it.
    pub fn job_dir(&self) -> Option<&Path> {
        self.job_dir.as_deref()
    }

    /// Whether the files name a cluster's servers.
    #[cfg(feature = "cluster")]
    pub fn names_servers(&self) -> bool {
        !self.cluster.servers.is_empty()
    }

    /// Warnings about settings that loaded but may be mistakes, one line each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    pub(super) fn add(&mut self, source: &Arc<Source>, limits: FileLimits) -> Parsed<()> {
        let root = match source::is_json(source) {
            true => json::parse(source, limits.nesting, Objects::Blocks)?,
            false => hcl1::parse(source, limits.nesting)?,
        };
        let top = Section { name: "", node: &root };
        if let Some(job) = top.entry("job").or_else(|| top.entry("Job")) {
            return Err(job
                .place
                .error("this is a job file, not an agent file")
                .with_help("give it to `hostler run`"));
        }
        keys::TOP.check(top, &mut self.warnings)?;
        self.warn_of_log_destinations(top)?;
        replace(&mut self.plugin_dir, top.text("plugin_dir")?);
        replace(&mut self.data_dir, top.text("data_dir")?);
        replace(&mut self.runtime_dir, top.text("runtime_dir")?);
        replace(&mut self.job_dir, top.text("job_dir")?);
        replace(&mut self.client.name, top.text("name")?);
        replace(&mut self.client.datacenter, top.text("datacenter")?);
        replace(&mut self.client.region, top.text("region")?);
        self.telemetry.add(top, &mut self.warnings)?;
        tls::add(&mut self.tls, top, &mut self.warnings)?;
        #[cfg(feature = "cluster")]
        self.cluster.add(top)?;
        for client in top.blocks("client")? {
            self.add_client(client)?;
        }
        for block in top.blocks("vault")? {
            vault::add(&mut self.client.vault, block, &mut self.warnings)?;
        }
        for block in top.blocks("consul")? {
            consul::add(&mut self.client.consul, block, &mut self.warnings)?;
        }
        for block in top.blocks("variables")? {
            self.client.merge(variables::variables(block)?);
        }
        for (label, block) in top.labelled("plugin")? {
            self.add_plugin(label, block)?;
        }
        for (id, block) in top.labelled("csi_plugin")? {
            check_label("csi_plugin", id)?;
            if self.csi_plugins.insert(id.key.clone(), CsiBlock::read(block)?).is_some() {
                self.warn(&id.place, || {
                    format!("this csi_plugin {:?} replaces an earlier one whole", id.key)
                });
            }
        }
        Ok(())
    }

    fn warn(&mut self, place: &Place, message: impl FnOnce() -> String) {
        keys::warn(&mut self.warnings, || place.error(message()));
    }

    /// Whoever sets one of these would look for the log in the wrong place.
    fn warn_of_log_destinations(&mut self, top: Section<'_>) -> Parsed<()> {
        let has_file = top.text("log_file")?.is_some();
        let has_syslog = top.get("enable_syslog", Value::to_bool)? == Some(true);
        for (key, is_set) in [("log_file", has_file), ("enable_syslog", has_syslog)] {
            if is_set {
                let message = "it has no effect: the agent logs to stderr";
                keys::warn(&mut self.warnings, || top.error(key, message));
            }
        }
        Ok(())
    }

    fn add_client(&mut self, client: Section<'_>) -> Parsed<()> {
        keys::CLIENT.check(client, &mut self.warnings)?;
        self.client.merge(client::read(client)?);
        client::check_ranges(client, &self.client)?;
        let port = |key| client::positive::<u16>(client, key, 65535);
        replace(&mut self.client_min_port, port("client_min_port")?);
        replace(&mut self.client_max_port, port("client_max_port")?);
        if let (Some(min), Some(max)) = (self.client_min_port, self.client_max_port)
            && min > max
        {
            return Err(client.error(
                "client_min_port",
                format!("{min} is above client_max_port, which is {max}"),
            ));
        }
        for options in client.blocks("options")? {
            keys::OPTIONS.check(options, &mut self.warnings)?;
            self.client.merge(options::settings(options)?);
            self.drivers.add(options)?;
        }
        Ok(())
    }

    fn add_plugin(&mut self, label: &Entry, block: Section<'_>) -> Parsed<()> {
        check_label("plugin", label)?;
        if label.key == "config" {
            return Err(label
                .place
                .error("plugin needs a label")
                .with_help("write `plugin \"NAME\" { config { ... } }`"));
        }
        let named = |error: ConfigError| error.in_plugin(&label.key);
        let block = Section { name: "", ..block };
        block.only(&["args", "config", "sha256"]).map_err(named)?;
        let args = block.texts("args").map_err(named)?.unwrap_or_default();
        let config = block.config().map_err(named)?;
        let sha256 = block.get("sha256", |value| match value.to_text()? {
            digits
                if digits.len() == 64 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) =>
            {
                Ok(digits.to_lowercase())
            }
            _ => Err(value.expected("64 hexadecimal digits, as sha256sum prints them")),
        });
        let sha256 = sha256.map_err(named)?;

        let mut merged = self.plugins.remove(&label.key).unwrap_or_default();
        if !config.is_empty() && !merged.config.is_empty() {
            self.warn(&label.place, || {
                format!(
                    "this config of plugin {:?} replaces the whole of the one at {}",
                    label.key, merged.config_place
                )
            });
        }
        if !config.is_empty() || merged.config.is_empty() {
            merged.config = config;
            merged.config_place = label.place.clone();
        }
        if !args.is_empty() {
            merged.args = args;
        }
        replace(&mut merged.sha256, sha256);
        merged.place = label.place.clone();
        self.plugins.insert(label.key.clone(), merged);
        Ok(())
    }
}

fn check_label(kind: &str, label: &Entry) -> Parsed<()> {
    crate::model::check_name(&label.key).map_err(|problem| {
        label
            .place
            .error(format!("{kind} {:?}: {problem}", label.key))
            .with_help("a label is a plain name, such as an executable's file name")
    })
}
