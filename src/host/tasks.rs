//! Runs tasks on a host.

use std::sync::{Arc, OnceLock};

use super::{Host, HostBuilder, HostError};
#[cfg(feature = "cluster")]
use super::{HostIdentity, Membership};
use crate::alloc::{HostParts, RegisterCsi};
use crate::local::LocalJobs;
use crate::schema::ConfigError;
use crate::task::{Jobs, TaskError, Tasks, Volumes};
#[cfg(feature = "jobs")]
use crate::{
    batcher::{Change, EntryId},
    consul::Consul,
    local::LocalBackend,
    services::Catalog,
    task::Services,
    variables::Variables,
    vault::{self, Vault},
};

/// Empty until the host has started.
#[derive(Default)]
pub(super) struct Runner {
    pub(super) jobs: OnceLock<Arc<LocalJobs>>,
    #[cfg(feature = "jobs")]
    variables: OnceLock<Variables>,
    #[cfg(feature = "jobs")]
    catalog: Arc<Catalog>,
    #[cfg(feature = "jobs")]
    consul: OnceLock<Arc<Consul>>,
    #[cfg(feature = "jobs")]
    vault: OnceLock<Arc<Vault>>,
    #[cfg(feature = "cluster")]
    membership: OnceLock<Arc<dyn Membership>>,
}

impl HostBuilder {
    /// Calls neither Consul nor Vault, whatever the agent files say.
    #[doc(hidden)] // For `hostler validate`.
    pub fn without_consul_and_vault(mut self) -> Self {
        self.client.consul = None;
        self.client.vault = None;
        self
    }
}

impl Host {
    /// The tasks: those that it is asked to run, and those of the host before it.
    pub fn tasks(&self) -> Tasks {
        Tasks(self.jobs().0)
    }

    /// The declared jobs, and every allocation.
    #[expect(clippy::expect_used, reason = "`Host::start` sets it")]
    pub fn jobs(&self) -> Jobs {
        Jobs(self.tasks.jobs.get().expect("only a host that has started is handed out").clone())
    }

    /// The variables, in the namespace `default`.
    #[cfg(feature = "jobs")]
    #[expect(clippy::expect_used, reason = "`Host::start` sets it")]
    pub fn variables(&self) -> Variables {
        self.tasks.variables.get().expect("only a host that has started is handed out").clone()
    }

    /// The local catalog of services, in the namespace `default`.
    #[cfg(feature = "jobs")]
    pub fn services(&self) -> Services {
        Services { catalog: self.tasks.catalog.clone(), namespace: "default".into() }
    }

    /// The host volumes that were created on it, or on a host before it.
    pub fn volumes(&self) -> Volumes {
        Volumes(self.jobs().0)
    }

    /// Takes up the tasks of the host before. Call it once, when the plugins have their configs.
    pub(super) fn start_tasks(&self, builder: &HostBuilder) -> Result<(), HostError> {
        let devices = self.devices();
        #[cfg(feature = "jobs")]
        let variables = {
            let (store, dir) = (self.loader.store.clone(), self.loader.context.data_dir());
            let opened = builder.open_variables(store, self.loader.durable, dir)?;
            self.tasks.variables.get_or_init(|| opened).clone()
        };
        let alloc_dir = builder.alloc_dir(self.loader.context.data_dir());
        #[cfg(feature = "cluster")]
        if let Some(cluster) = builder.cluster.as_ref().filter(|_| !builder.stateless) {
            let membership = cluster.prepare(&HostIdentity {
                settings: &builder.client,
                store: self.loader.store.clone(),
                variables: &variables,
                host_id: self.loader.context.host_id().unwrap_or_default(),
                data_dir: self.loader.context.data_dir(),
                alloc_dir: alloc_dir.as_deref(),
            })?;
            self.tasks.membership.get_or_init(|| membership);
        }
        #[cfg(all(feature = "csi", feature = "jobs"))]
        let csi = self.open_csi_volumes(variables.clone())?;
        let started = LocalJobs::start(HostParts {
            registry: self.registry.clone(),
            feed: self.batcher.feed.clone(),
            reserve: Box::new(move |group, ids| devices.reserve(group, ids)),
            register_csi: self.csi_for_tasks(),
            #[cfg(all(feature = "csi", feature = "jobs"))]
            csi: csi.clone(),
            #[cfg(feature = "jobs")]
            key: variables.key(),
            #[cfg(feature = "jobs")]
            vault: self.start_vault(builder, &variables)?,
            #[cfg(feature = "jobs")]
            consul: self.start_consul(builder, &variables)?,
            #[cfg(feature = "jobs")]
            backend: Arc::new(LocalBackend {
                #[cfg(feature = "csi")]
                csi,
                variables,
                catalog: self.tasks.catalog.clone(),
                settings: builder.client.clone().into(),
            }),
            #[cfg(feature = "cluster")]
            cluster: self.membership().map(|membership| membership.link()),
            store: self.loader.store.clone(),
            durable: self.loader.durable,
            context: self.loader.context.clone(),
            client: builder.client.clone(),
            alloc_dir,
            timing: self.loader.timing.clone(),
        });
        let tasks = started.map_err(|error| match error {
            TaskError::Store(cause) => HostError::Store(cause),
            TaskError::Thread(cause) => HostError::Thread(cause),
            other => HostError::Setting(ConfigError::of(other)),
        })?;
        let tasks = self.tasks.jobs.get_or_init(|| Arc::new(tasks));
        #[cfg(feature = "cluster")]
        if let Some(membership) = self.membership() {
            membership.start(self.jobs())?;
        }
        tasks.manager.resume();
        Ok(())
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn membership(&self) -> Option<&Arc<dyn Membership>> {
        self.tasks.membership.get()
    }

    #[cfg(feature = "jobs")]
    fn start_consul(
        &self,
        builder: &HostBuilder,
        variables: &Variables,
    ) -> Result<Option<Arc<Consul>>, HostError> {
        let Some(settings) = &builder.client.consul else { return Ok(None) };
        let inbox = self.batcher.inbox.clone();
        let publish = move |attributes: &std::collections::BTreeMap<_, _>| {
            let change = Change::Attributes("consul", attributes.clone());
            let _ = inbox.send((EntryId::NONE, vec![change]));
        };
        let on_attributes =
            builder.client.runs_fingerprinter("consul").then(|| Box::new(publish) as _);
        if let Err(error) = variables.load_key() {
            log::warn!("environments that hold Consul's values are stored unencrypted: {error}");
        }
        let store = self.loader.store.clone();
        let started =
            Consul::start(settings, &builder.client, store, variables.key(), on_attributes);
        let consul = started
            .map_err(|why| HostError::Setting(ConfigError::new(format!("consul: {why}"))))?;
        Ok(Some(self.tasks.consul.get_or_init(|| Arc::new(consul)).clone()))
    }

    #[cfg(feature = "jobs")]
    fn start_vault(
        &self,
        builder: &HostBuilder,
        variables: &Variables,
    ) -> Result<Option<Arc<Vault>>, HostError> {
        let Some(settings) = builder.client.vault.as_ref().filter(|it| it.is_enabled) else {
            return Ok(None);
        };
        let records = self.loader.durable.then(|| (self.loader.store.clone(), variables.clone()));
        let inbox = self.batcher.inbox.clone();
        let publish = move |attributes| {
            let _ = inbox.send((EntryId::NONE, vec![Change::Attributes("vault", attributes)]));
        };
        let on_attributes =
            builder.client.runs_fingerprinter("vault").then(|| Box::new(publish) as _);
        let retry = builder.client.vault_retry.unwrap_or_default();
        let vault = Vault::start(settings, retry, vault::Records(records), on_attributes)
            .map_err(|why| HostError::Setting(ConfigError::new(format!("vault: {why}"))))?;
        Ok(Some(self.tasks.vault.get_or_init(|| Arc::new(vault)).clone()))
    }

    #[cfg(feature = "csi")]
    fn csi_for_tasks(&self) -> Box<RegisterCsi> {
        let csi = self.csi();
        Box::new(move |wanted, socket, volumes_dir, alloc_id| {
            let (csi, id, kind) = (csi.clone(), wanted.id.clone(), wanted.kind);
            let mut plugin =
                crate::CsiPlugin::socket(&id, kind, socket).health_timeout(wanted.health_timeout);
            plugin.alloc_id = Some(alloc_id.to_owned());
            plugin.volumes_dir = volumes_dir.map(Into::into);
            csi.add(plugin).map_err(|error| error.to_string())?;
            Ok(Box::new(move || _ = csi.remove(&id, kind)))
        })
    }

    #[cfg(not(feature = "csi"))]
    fn csi_for_tasks(&self) -> Box<RegisterCsi> {
        Box::new(|_, _, _, _| Err("this build of hostler lacks the feature csi".into()))
    }

    /// Lets go of the tasks, or stops them if no other host could find them. Call it while their
    /// drivers still run.
    pub(super) fn end_tasks(&self) {
        self.tasks.jobs.get().inspect(|tasks| tasks.end());
        #[cfg(all(feature = "csi", feature = "jobs"))]
        self.close_csi_volumes();
        #[cfg(feature = "cluster")]
        self.membership().inspect(|membership| membership.end());
        #[cfg(feature = "jobs")]
        self.tasks.consul.get().inspect(|consul| consul.close());
        #[cfg(feature = "jobs")]
        self.tasks.vault.get().inspect(|vault| vault.close());
        #[cfg(feature = "jobs")]
        self.tasks.variables.get().inspect(|variables| variables.close());
    }
}
