//! A job as plain data: what a job file is read into, and what the runner takes.
//!
//! Strings may hold `${NOMAD_TASK_DIR}`, `${attr.kernel.name}` and the like. The runner fills those
//! in at each start.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Action, Artifact, Constraint, Consul, Disconnect, DispatchPayload, EphemeralDisk, Identity,
    JobKind, Lifecycle, MigrateStrategy, Network, Parameterized, Periodic, Port, ReschedulePolicy,
    ResourceRequest, RestartPolicy, Secret, Service, Template, UpdateStrategy, Vault, Volume,
    VolumeMount,
};
use crate::model::CsiKind;
use crate::schema::Config;

/// Groups of tasks to run.
///
/// Its serde form is for keeping or sending it, and later releases read it. It is not Nomad's JSON:
/// for that, and for HCL, see [`JobFile`](crate::config::JobFile).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Job {
    /// `NOMAD_JOB_ID`.
    pub id: String,
    /// `NOMAD_JOB_NAME`.
    pub name: String,
    /// Whether its tasks are meant to end.
    pub kind: JobKind,
    /// `NOMAD_NAMESPACE`.
    pub namespace: String,
    /// `NOMAD_META_*` for every task. A group's and then a task's own take precedence.
    pub meta: BTreeMap<String, String>,
    /// What the node must satisfy.
    #[serde(default)]
    pub constraints: Vec<Constraint>,
    /// Its schedule, if it is launched on one.
    #[serde(default)]
    pub periodic: Option<Periodic>,
    /// What a dispatch takes, if it is launched on request.
    #[serde(default)]
    pub parameterized: Option<Parameterized>,
    /// The periodic or parameterized job that launched it. Its `id` is then `PARENT/NAME`.
    #[serde(default)]
    pub parent_id: Option<String>,
    /// What it was dispatched with, for its tasks' `dispatch_payload`.
    #[serde(default)]
    pub payload: Vec<u8>,
    /// Its groups, in the order written.
    pub groups: Vec<Group>,
}

impl Job {
    /// A job in the namespace `default`, whose id is its name.
    pub fn new(
        name: impl Into<String>,
        kind: JobKind,
        groups: impl IntoIterator<Item = Group>,
    ) -> Self {
        let name = name.into();
        Self {
            id: name.clone(),
            name,
            kind,
            namespace: "default".into(),
            meta: BTreeMap::new(),
            constraints: Vec::new(),
            periodic: None,
            parameterized: None,
            parent_id: None,
            payload: Vec::new(),
            groups: groups.into_iter().collect(),
        }
    }

    /// The policy in force for `task`: its own, else its group's, else the default for this kind.
    pub fn restart_policy(&self, group: &Group, task: &Task) -> RestartPolicy {
        task.restart.or(group.restart).unwrap_or(RestartPolicy::default_for(self.kind))
    }

    /// The policy in force for `group`: its own, else the default for this kind.
    pub fn reschedule_policy(&self, group: &Group) -> ReschedulePolicy {
        group.reschedule.unwrap_or(ReschedulePolicy::default_for(self.kind))
    }

    /// The strategy in force for `group`: its own, else Nomad's default. There is none for a batch
    /// job, or with a `max_parallel` of 0.
    pub fn update_strategy(&self, group: &Group) -> Option<UpdateStrategy> {
        let strategy = group.update.unwrap_or_default();
        (!self.kind.is_batch() && strategy.max_parallel > 0).then_some(strategy)
    }
}

/// Tasks that share a directory and ports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Group {
    /// `NOMAD_GROUP_NAME`.
    pub name: String,
    /// How many copies run, each as an allocation of its own.
    pub count: u32,
    /// `NOMAD_META_*` for its tasks.
    pub meta: BTreeMap<String, String>,
    /// Ports on the host's network.
    pub ports: Vec<Port>,
    /// The network that its tasks share.
    #[serde(default)]
    pub network: Network,
    /// The services that each allocation registers.
    #[serde(default)]
    pub services: Vec<Service>,
    /// How a new version replaces its allocations, if it or its job says so.
    #[serde(default)]
    pub update: Option<UpdateStrategy>,
    /// How its allocations leave a node that drains, if it or its job says so.
    #[serde(default)]
    pub migrate: Option<MigrateStrategy>,
    /// What happens while its node reaches no server.
    #[serde(default)]
    pub disconnect: Disconnect,
    /// The Consul of its services, and of tasks that name none.
    #[serde(default)]
    pub consul: Option<Consul>,
    /// The policy of tasks that have none.
    pub restart: Option<RestartPolicy>,
    /// See [`Job::reschedule_policy`].
    #[serde(default)]
    pub reschedule: Option<ReschedulePolicy>,
    /// What the node must satisfy.
    #[serde(default)]
    pub constraints: Vec<Constraint>,
    /// What a replacement keeps of an allocation.
    #[serde(default)]
    pub ephemeral_disk: EphemeralDisk,
    /// The wait before the first of its tasks is stopped, and before all are restarted.
    #[serde(default)]
    pub shutdown_delay: Duration,
    /// The volumes that its tasks can mount.
    #[serde(default)]
    pub volumes: Vec<Volume>,
    /// Its tasks, in the order written.
    pub tasks: Vec<Task>,
}

impl Group {
    /// One copy of `tasks`, with no ports.
    pub fn new(name: impl Into<String>, tasks: impl IntoIterator<Item = Task>) -> Self {
        Self {
            name: name.into(),
            count: 1,
            meta: BTreeMap::new(),
            ports: Vec::new(),
            network: Network::default(),
            services: Vec::new(),
            update: None,
            migrate: None,
            disconnect: Disconnect::default(),
            consul: None,
            restart: None,
            reschedule: None,
            constraints: Vec::new(),
            ephemeral_disk: EphemeralDisk::default(),
            shutdown_delay: Duration::ZERO,
            volumes: Vec::new(),
            tasks: tasks.into_iter().collect(),
        }
    }

    /// Its own services, and then those of each task.
    pub fn all_services(&self) -> impl Iterator<Item = &Service> {
        self.services.iter().chain(self.tasks.iter().flat_map(|task| &task.services))
    }

    /// Its own ports, and then those of each task. An allocation has them in this order.
    pub(crate) fn all_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.iter().chain(self.tasks.iter().flat_map(|task| task.resources.ports()))
    }
}

/// One workload for one driver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Task {
    /// `NOMAD_TASK_NAME`, and the name of its directory.
    pub name: String,
    /// The name that its driver reports.
    pub driver: String,
    /// The driver's own settings.
    pub config: Config,
    /// Whom it runs as. Without it, the driver decides.
    pub user: Option<String>,
    /// Added to its environment.
    pub env: BTreeMap<String, String>,
    /// `NOMAD_META_*`.
    pub meta: BTreeMap<String, String>,
    /// CPU, memory and devices.
    pub resources: ResourceRequest,
    /// See [`Job::restart_policy`].
    pub restart: Option<RestartPolicy>,
    /// How long it has to end after `kill_signal`. The default is 5 s.
    pub kill_timeout: Duration,
    /// A name such as `SIGTERM`. Without it, the driver decides.
    pub kill_signal: Option<String>,
    /// How much of its output is kept.
    pub logs: LogPolicy,
    /// Whether the rest of its group is stopped when it ends.
    pub leader: bool,
    /// When it runs. Without it, it is a main task.
    #[serde(default)]
    pub lifecycle: Option<Lifecycle>,
    /// The wait before its `kill_signal` at a stop. A restart does not wait.
    #[serde(default)]
    pub shutdown_delay: Duration,
    /// What the node must satisfy.
    #[serde(default)]
    pub constraints: Vec<Constraint>,
    /// Commands that an operator can run in it by name.
    #[serde(default)]
    pub actions: Vec<Action>,
    /// The storage plugin that it serves.
    pub csi_plugin: Option<TaskCsiPlugin>,
    /// What is downloaded before it starts, in this order.
    #[serde(default)]
    pub artifacts: Vec<Artifact>,
    /// The files that are rendered for it, after the downloads.
    #[serde(default)]
    pub templates: Vec<Template>,
    /// The secrets that `${secret.NAME.KEY}` can name.
    #[serde(default)]
    pub secrets: Vec<Secret>,
    /// Where it sees its group's volumes.
    #[serde(default)]
    pub volume_mounts: Vec<VolumeMount>,
    /// Where it finds its job's payload.
    #[serde(default)]
    pub dispatch_payload: Option<DispatchPayload>,
    /// The services that are registered while it runs.
    #[serde(default)]
    pub services: Vec<Service>,
    /// The Vault token that it gets.
    #[serde(default)]
    pub vault: Option<Vault>,
    /// The Consul of its services and templates. Without it, its group's.
    #[serde(default)]
    pub consul: Option<Consul>,
    /// Its `identity` blocks. The default identity comes first, if it has a block.
    #[serde(default)]
    pub identities: Vec<Identity>,
}

impl Task {
    /// A task with Nomad's defaults.
    pub fn new(name: impl Into<String>, driver: impl Into<String>, config: Config) -> Self {
        Self {
            name: name.into(),
            driver: driver.into(),
            config,
            user: None,
            env: BTreeMap::new(),
            meta: BTreeMap::new(),
            resources: ResourceRequest::default(),
            restart: None,
            kill_timeout: Duration::from_secs(5),
            kill_signal: None,
            logs: LogPolicy::default(),
            leader: false,
            lifecycle: None,
            shutdown_delay: Duration::ZERO,
            constraints: Vec::new(),
            actions: Vec::new(),
            csi_plugin: None,
            artifacts: Vec::new(),
            templates: Vec::new(),
            secrets: Vec::new(),
            volume_mounts: Vec::new(),
            dispatch_payload: None,
            services: Vec::new(),
            vault: None,
            consul: None,
            identities: Vec::new(),
        }
    }

    /// Whether its driver is the built-in one of that name, in this process or served.
    pub(crate) fn has_builtin_driver(&self, name: &str) -> bool {
        self.driver.strip_prefix("hostler-").unwrap_or(&self.driver) == name
    }

    /// The identity by which it logs in to Consul.
    pub(crate) fn consul_identity(&self) -> Option<&Identity> {
        self.identities.iter().find(|identity| identity.name == Identity::CONSUL)
    }
}

/// A task's `logs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogPolicy {
    /// Files kept for each of stdout and stderr. The default is 10.
    pub max_files: u32,
    /// The size of each in MiB. The default is 10.
    pub max_file_size_mb: u32,
    /// Whether output is thrown away.
    pub disabled: bool,
}

impl Default for LogPolicy {
    fn default() -> Self {
        Self { max_files: 10, max_file_size_mb: 10, disabled: false }
    }
}

/// A task's `csi_plugin`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TaskCsiPlugin {
    /// The key of its records in the node.
    pub id: String,
    /// Its `type`.
    #[serde(with = "csi_kind")]
    pub kind: CsiKind,
    /// Where the task sees the directory of its `csi.sock`. The default is `/csi`.
    pub mount_dir: String,
    /// Where the task sees the directory in which volumes are staged. The default is `/local/csi`.
    #[serde(default = "default_stage_dir")]
    pub stage_publish_base_dir: String,
    /// How long it has to become healthy. The default is 30 s.
    pub health_timeout: Duration,
}

impl TaskCsiPlugin {
    /// A plugin with Nomad's defaults.
    pub fn new(id: impl Into<String>, kind: CsiKind) -> Self {
        Self {
            id: id.into(),
            kind,
            mount_dir: "/csi".into(),
            stage_publish_base_dir: default_stage_dir(),
            health_timeout: Duration::from_secs(30),
        }
    }
}

fn default_stage_dir() -> String {
    "/local/csi".into()
}

/// A storage plugin's type is stored as its name.
mod csi_kind {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::CsiKind;

    pub(crate) fn serialize<S: Serializer>(kind: &CsiKind, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(kind.name())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<CsiKind, D::Error> {
        let name = String::deserialize(from)?;
        CsiKind::from_name(&name).ok_or_else(|| Error::custom(format!("no CSI type is {name:?}")))
    }
}
