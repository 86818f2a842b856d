//! Gives a host's builder what agent files say.

use super::AgentConfig;
use super::csi::CsiBlock;
use crate::host::HostBuilder;
use crate::schema::Config;

impl HostBuilder {
    /// Takes every setting that the agent files of `config` have, and leaves the rest as they are.
    pub fn config(mut self, config: &AgentConfig) -> Self {
        fn set<T: Clone>(setting: &mut Option<T>, given: &Option<T>) {
            *setting = given.clone().or(setting.take());
        }
        set(&mut self.plugin_dir, &config.plugin_dir);
        set(&mut self.data_dir, &config.data_dir);
        set(&mut self.runtime_dir, &config.runtime_dir);
        set(&mut self.total_mhz, &config.cpu_total_compute.filter(|&mhz| mhz > 0));
        set(&mut self.identity.name, &config.name);
        set(&mut self.identity.datacenter, &config.datacenter);
        set(&mut self.identity.region, &config.region);
        set(&mut self.identity.class, &config.node_class);
        self.identity.meta.extend(config.meta.clone());
        let (min, max) = self.context.ports().into_inner();
        self.context.ports =
            config.client_min_port.unwrap_or(min)..=config.client_max_port.unwrap_or(max);
        for (list, given) in [
            (&mut self.filter.allow, &config.driver_allowlist),
            (&mut self.filter.deny, &config.driver_denylist),
        ] {
            if !given.is_empty() {
                list.clone_from(given);
            }
        }
        for (label, given) in &config.plugins {
            let block = self.block(label);
            (block.args, block.config, block.sha256) =
                (given.args.clone(), given.config.clone(), given.sha256.clone());
        }
        self = config
            .csi_plugins
            .iter()
            .fold(self, |builder, (id, block)| builder.csi_block(id, block));
        self.warnings.extend_from_slice(config.warnings());
        let block_is_silent =
            config.plugins.get("raw_exec").map(|block| &block.config).is_none_or(Config::is_empty);
        match config.raw_exec_enable.filter(|_| block_is_silent) {
            Some(enabled) => {
                self.plugin_config("raw_exec", serde_json::json!({ "enabled": enabled }))
            }
            None => self,
        }
    }

    #[cfg(feature = "csi")]
    fn csi_block(self, id: &str, block: &CsiBlock) -> Self {
        use super::csi::CsiEndpoint;
        use crate::CsiPlugin;
        use crate::model::CsiKind;

        let Some(kind) = CsiKind::from_name(&block.kind) else { return self };
        let plugin = match &block.endpoint {
            CsiEndpoint::Socket(path) => CsiPlugin::socket(id, kind, path),
            CsiEndpoint::Command { command, args } => CsiPlugin::command(id, kind, command, args),
        };
        self.csi_plugin(block.health_timeout.into_iter().fold(plugin, CsiPlugin::health_timeout))
    }

    #[cfg(not(feature = "csi"))]
    fn csi_block(mut self, id: &str, _: &CsiBlock) -> Self {
        self.warnings
            .push(format!("csi_plugin {id:?} is ignored: build hostler with the feature `csi`"));
        self
    }
}
