//! A job as plain data: what a job file is read into, and what the runner takes.
//!
//! Strings may hold `${NOMAD_TASK_DIR}`, `${attr.kernel.name}` and the like. The runner fills those
//! in at each start.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Action, Artifact, Consul, Disconnect, DispatchPayload, EphemeralDisk, Identity, Lifecycle,
    MigrateStrategy, Network, Parameterized, Periodic, Port, ReschedulePolicy, Secret, Service,
    Template, UpdateStrategy, Vault, Volume, VolumeMount,
};
use crate::model::{CsiKind, printable};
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

/// A job's `type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobKind {
    /// A task that exits with 0 is done.
    Batch,
    /// A task that exits is restarted, whatever its code.
    Service,
    /// A service with one copy of each group, which is not rescheduled.
    System,
    /// A batch job that is not rescheduled.
    SysBatch,
}

impl JobKind {
    /// Whether a main task that exits with 0 is done.
    pub fn is_batch(self) -> bool {
        matches!(self, Self::Batch | Self::SysBatch)
    }

    /// Whether a node runs at most one copy of each group.
    pub fn is_system(self) -> bool {
        matches!(self, Self::System | Self::SysBatch)
    }
}

impl std::fmt::Display for JobKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Batch => "batch",
            Self::Service => "service",
            Self::System => "system",
            Self::SysBatch => "sysbatch",
        })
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
}

/// A task's `resources`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResourceRequest {
    /// The default is 100.
    pub cpu_mhz: u32,
    /// How many cores it has to itself. Their speed then replaces `cpu_mhz`. The default is 0.
    #[serde(default)]
    pub cores: u32,
    /// In MiB. The default is 300.
    pub memory_mb: u32,
    /// A hard limit above `memory_mb`, in MiB.
    pub memory_max_mb: Option<u32>,
    /// Whether `memory_mb` is only set aside, with no hard limit: `memory_max = -1`.
    #[serde(default)]
    pub no_memory_limit: bool,
    /// Whether `raw_exec` holds it to its memory, as the other drivers do. A job file sets this by
    /// stating `memory` or `memory_max`.
    #[serde(default)]
    pub limits_raw_exec: bool,
    /// The devices that it needs.
    pub devices: Vec<DeviceRequest>,
    /// The ports of its own `network`, the older form that a driver's `port_map` reads. They have
    /// no `to`.
    #[serde(default)]
    pub network: Option<Vec<Port>>,
}

impl Default for ResourceRequest {
    fn default() -> Self {
        Self {
            cpu_mhz: 100,
            cores: 0,
            memory_mb: 300,
            memory_max_mb: None,
            no_memory_limit: false,
            limits_raw_exec: false,
            devices: Vec::new(),
            network: None,
        }
    }
}

impl ResourceRequest {
    /// The ports of its own `network`, if it has one.
    pub(crate) fn ports(&self) -> &[Port] {
        self.network.as_deref().unwrap_or_default()
    }

    /// `memory_max` as Nomad writes it: 0 if it is not set, and -1 for no limit.
    pub(crate) fn memory_max(&self) -> i64 {
        if self.no_memory_limit { -1 } else { self.memory_max_mb.map_or(0, i64::from) }
    }
}

/// A `device` of a task's `resources`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceRequest {
    /// `TYPE`, `VENDOR/TYPE` or `VENDOR/TYPE/NAME`.
    pub name: String,
    /// How many.
    pub count: u32,
    /// What each must satisfy.
    pub constraints: Vec<Constraint>,
    /// Which of the devices that satisfy them it prefers.
    #[serde(default)]
    pub affinities: Vec<Affinity>,
}

impl DeviceRequest {
    /// Any `count` devices that match `name`.
    pub fn new(name: impl Into<String>, count: u32) -> Self {
        Self { name: name.into(), count, constraints: Vec::new(), affinities: Vec::new() }
    }
}

/// A preference for devices that meet a condition, or against them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Affinity {
    /// The condition.
    pub condition: Constraint,
    /// From -100 to 100, and not 0. A device's score is the sum of the weights that it meets.
    pub weight: i8,
}

impl Affinity {
    /// A preference of `weight` for devices that meet `condition`.
    pub fn new(condition: Constraint, weight: i8) -> Self {
        Self { condition, weight }
    }
}

/// A condition on the node or on a device, such as `${device.attr.memory} >= 2 GiB`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Constraint {
    /// The left side.
    pub attribute: String,
    /// One of Nomad's operators, such as `=`, `>=` or `set_contains`.
    pub operator: String,
    /// The right side.
    pub value: String,
}

impl Constraint {
    /// `attribute operator value`.
    pub fn new(
        attribute: impl Into<String>,
        operator: impl Into<String>,
        value: impl Into<String>,
    ) -> Self {
        Self { attribute: attribute.into(), operator: operator.into(), value: value.into() }
    }
}

/// `attribute operator value`, with control characters escaped.
impl std::fmt::Display for Constraint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = format!("{} {} {}", self.attribute, self.operator, self.value);
        f.pad(&printable(text.trim()))
    }
}

/// When a task that ended is started again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RestartPolicy {
    /// The restarts allowed within one `interval`.
    pub attempts: u32,
    /// The period over which restarts are counted.
    pub interval: Duration,
    /// The wait before each restart.
    pub delay: Duration,
    /// What happens when the attempts are used up.
    pub mode: RestartMode,
    /// Whether the task's templates are all rendered anew at each restart.
    #[serde(default)]
    pub render_templates: bool,
}

impl RestartPolicy {
    /// Nomad's defaults: 3 attempts in 24 hours for a batch job and 2 in 30 minutes for a service,
    /// 15 s apart, and then the task fails.
    pub fn default_for(kind: JobKind) -> Self {
        let (attempts, interval) = match kind {
            JobKind::Batch | JobKind::SysBatch => (3, Duration::from_hours(24)),
            JobKind::Service | JobKind::System => (2, Duration::from_mins(30)),
        };
        Self {
            attempts,
            interval,
            delay: Duration::from_secs(15),
            mode: RestartMode::Fail,
            render_templates: false,
        }
    }

    /// No restarts.
    pub fn never() -> Self {
        Self { attempts: 0, ..Self::default_for(JobKind::Batch) }
    }
}

/// What happens to a task whose restart attempts are used up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RestartMode {
    /// It has failed.
    Fail,
    /// It waits for the next interval.
    Delay,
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
