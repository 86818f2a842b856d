//! The config that a driver gets for one run. Nothing here touches the machine.

use std::collections::BTreeSet;

use super::env::Sources;
use super::interpolate::{self, Filled};
use crate::alloc::hooks::{self, HookOutput};
use crate::alloc::shared::Shared;
use crate::alloc::snapshot::TaskSnapshot;
use crate::model::{Capabilities, DnsConfig, TaskConfig, TaskNetwork};
use crate::schema::{ConfigError, Spec, Variables};

/// What a run's config is made from.
pub(in crate::alloc) struct ConfigSources<'a> {
    pub(in crate::alloc) shared: &'a Shared,
    pub(in crate::alloc) task: TaskSnapshot,
    pub(in crate::alloc) capabilities: &'a Capabilities,
    pub(in crate::alloc) schema: Option<&'a Spec>,
    pub(in crate::alloc) from_hooks: &'a HookOutput,
}

impl ConfigSources<'_> {
    /// The run's variables, and the node properties that they name in vain.
    pub(in crate::alloc) fn variables(
        &self,
        network: Option<&TaskNetwork>,
    ) -> Result<(Variables, BTreeSet<String>), ConfigError> {
        let node = self.from_hooks.variables.properties(self.shared);
        let sources = Sources {
            task: &self.task,
            shared: self.shared,
            isolation: self.capabilities.fs_isolation,
            host_paths: false,
            node: &node,
            network,
            from_hooks: &self.from_hooks.variables,
        };
        let Filled { env, missing } =
            sources.build().map_err(|why| self.task.spec().config.refused(why))?;
        Ok((Variables { env, node }, missing))
    }

    pub(in crate::alloc) fn config(&self, variables: Variables) -> Result<TaskConfig, ConfigError> {
        let (task, alloc) = (self.task.spec(), &self.task.alloc);
        let [stdout_path, stderr_path] =
            hooks::logs::paths(self.shared, &self.task, self.capabilities);
        let device_env = &self.from_hooks.variables.devices;
        let from_devices = variables.env.iter().filter(|(name, _)| device_env.contains_key(*name));
        let dynamic_user = || self.task.record.dynamic_user.map(|id| format!("nomad-{id}"));
        Ok(TaskConfig {
            id: format!("{}/{}/{:08x}", alloc.id, task.name, crate::sys::random() as u32),
            name: task.name.clone(),
            driver_config: task.config.decode_with(self.schema, &variables)?,
            device_env: from_devices.map(|(name, value)| (name.clone(), value.clone())).collect(),
            resources: self.task.resources(self.shared.topology()),
            mounts: self.from_hooks.mounts.clone(),
            devices: self.from_hooks.device_nodes.clone(),
            user: task.user.clone().or_else(dynamic_user).unwrap_or_default(),
            alloc_dir: alloc.dir.clone(),
            stdout_path,
            stderr_path,
            group_name: alloc.spec.group.name.clone(),
            job_name: alloc.spec.job.name.clone(),
            job_id: alloc.spec.job.id.id.clone(),
            parent_job_id: alloc.spec.parent_job_id().unwrap_or_default().to_owned(),
            namespace: alloc.spec.job.id.namespace.clone(),
            alloc_id: alloc.id.clone(),
            node_name: variables.node["node.unique.name"].clone(),
            node_id: variables.node["node.unique.id"].clone(),
            network_isolation: self.from_hooks.alloc.isolation.clone(),
            dns: self.dns(&variables).map_err(|why| task.config.refused(format!("dns: {why}")))?,
            env: variables.env,
            ..TaskConfig::default()
        })
    }

    /// The group's `dns`, or else what its network's plugins have named.
    fn dns(&self, Variables { env, node }: &Variables) -> Result<Option<DnsConfig>, String> {
        let Some(dns) = &self.task.alloc.spec.group.network.dns else {
            let network = self.shared.alloc(&self.task.alloc.id).and_then(|alloc| alloc.network());
            return Ok(network.and_then(|network| network.dns.clone()));
        };
        let fill = |texts: &[String]| -> Result<Vec<_>, _> {
            texts.iter().map(|text| interpolate::fill(text, env, node)).collect()
        };
        let (servers, searches) = (fill(&dns.servers)?, fill(&dns.searches)?);
        Ok(Some(DnsConfig { servers, searches, options: fill(&dns.options)? }))
    }

    /// Whether the task names something that a plugin may be yet to report.
    pub(in crate::alloc) fn may_need_first_batch(&self) -> bool {
        self.shared.host.feed.first_batch(std::time::Duration::ZERO).is_none()
            && self.variables(None).is_ok_and(|(variables, missing)| {
                !missing.is_empty() || self.config(variables).is_err()
            })
    }
}
