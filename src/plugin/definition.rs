//! A plugin's name, schema and constructor, as one value.

mod mismatch;
mod probe;

use std::fmt;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::config::decode;
use super::{Context, DevicePlugin, Driver, Guard, PluginError};
use crate::model::{PluginInfo, PluginKind};
use crate::schema::{Config, Spec};

/// The version of Nomad's driver and device APIs. There has been only one.
pub const API_VERSION: &str = "v0.1.0";

type Constructor = dyn Fn(&[u8], &Context) -> Result<Instance, PluginError> + Send + Sync;

/// A plugin written in Rust: give it to a host's builder, or to `serve`.
///
/// The constructor gets the config as a serde struct, decoded against [`schema`](Self::schema)
/// with its defaults; a plugin with no schema takes `()`. Its error refuses the config. It
/// may be called only to check a config, so it should start no work.
#[derive(Clone)]
pub struct Plugin {
    pub(crate) info: PluginInfo,
    pub(crate) schema: Option<Spec>,
    pub(crate) default_config: Config,
    served_name: Option<String>,
    mismatches: fn(Option<&Spec>) -> Vec<String>,
    constructor: Arc<Constructor>,
}

/// A configured plugin.
#[derive(Clone)]
pub(crate) enum Instance {
    Device(Arc<dyn DevicePlugin>),
    Driver(Arc<dyn Driver>),
}

impl Plugin {
    /// What starts the warning that `serve` logs for each of [`mismatches`](Self::mismatches).
    pub(crate) const MISMATCH: &str = "config mismatch: ";

    /// A device plugin.
    pub fn device<C: DeserializeOwned, D: DevicePlugin + 'static>(
        name: &str,
        version: &str,
        new: impl Fn(C, &Context) -> Result<D, PluginError> + Send + Sync + 'static,
    ) -> Self {
        Self::new::<C>(PluginKind::Device, name, version, move |config, context| {
            Ok(Instance::Device(Arc::new(new(decode(config)?, context)?)))
        })
    }

    /// A task driver.
    pub fn driver<C: DeserializeOwned, D: Driver + 'static>(
        name: &str,
        version: &str,
        new: impl Fn(C, &Context) -> Result<D, PluginError> + Send + Sync + 'static,
    ) -> Self {
        Self::new::<C>(PluginKind::Driver, name, version, move |config, context| {
            Ok(Instance::Driver(Arc::new(new(decode(config)?, context)?)))
        })
    }

    fn new<C: DeserializeOwned>(
        kind: PluginKind,
        name: &str,
        version: &str,
        constructor: impl Fn(&[u8], &Context) -> Result<Instance, PluginError> + Send + Sync + 'static,
    ) -> Self {
        let api_versions = vec![API_VERSION.to_owned()];
        Self {
            info: PluginInfo { name: name.into(), kind, version: version.into(), api_versions },
            schema: None,
            default_config: Config::default(),
            served_name: None,
            mismatches: mismatch::between::<C>,
            constructor: Arc::new(constructor),
        }
    }

    /// Sets the schema of its config. By default it takes none.
    #[must_use]
    pub fn schema(mut self, schema: Spec) -> Self {
        self.schema = Some(schema);
        self
    }

    /// Sets the config that it gets in-process when the host has none for it.
    #[must_use]
    pub fn default_config(mut self, config: Config) -> Self {
        self.default_config = config;
        self
    }

    /// Sets the API versions that it speaks. The default is [`API_VERSION`].
    #[must_use]
    pub fn api_versions(mut self, versions: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.info.api_versions = versions.into_iter().map(Into::into).collect();
        self
    }

    /// Has [`serve`](crate::serve) offer it under another name, so that it can stand beside a
    /// plugin of its own name. A driver's attributes move too, from `driver.OWN` to `driver.NAME`.
    #[must_use]
    pub fn served_as(mut self, name: impl Into<String>) -> Self {
        self.served_name = Some(name.into());
        self
    }

    pub(crate) fn served_name(&self) -> &str {
        self.served_name.as_ref().unwrap_or(&self.info.name)
    }

    /// Its name, type and versions.
    pub fn info(&self) -> &PluginInfo {
        &self.info
    }

    /// Where its schema and its config struct disagree: see [`Spec::mismatches`].
    ///
    /// When [`serve`](crate::serve) is given a config, it logs each as a warning that starts with
    /// `config mismatch: `.
    pub fn mismatches(&self) -> Vec<String> {
        (self.mismatches)(self.schema.as_ref())
    }

    /// Constructs it from a config in msgpack. A panic is an error.
    pub(crate) fn construct(
        &self,
        config: &[u8],
        context: &Context,
    ) -> Result<Instance, PluginError> {
        Guard::new().call(|| (self.constructor)(config, context))
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plugin").field("info", &self.info).finish_non_exhaustive()
    }
}
