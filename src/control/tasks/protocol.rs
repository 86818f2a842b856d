//! What a client and the agent say to each other about jobs, allocations and tasks.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::task::{Job, Tail, VolumeSpec};
use crate::view::alloc::AllocView;
use crate::view::deployment::DeploymentView;
use crate::view::file::FileView;
use crate::view::job::{JobView, LaunchedView, PlanView, SubmittedView, VersionView};
use crate::view::node_identity::NodeIdentityView;
use crate::view::service::ServiceView;
use crate::view::task::{ExitView, StatsView, TaskView};
use crate::view::volume::VolumeView;

/// The namespace that stands for every one.
pub const ALL_NAMESPACES: &str = "*";

/// Each is answered with [`Reply`] lines.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum Request {
    /// A one-off run, which is stopped if the client goes. Answered with the tasks, their output
    /// and messages, and the tasks again when they have finished.
    RunOnce {
        job: Box<Job>,
    },
    List,
    Logs {
        task: TaskName,
        stdout: bool,
        stderr: bool,
        follow: bool,
        tail: Option<Tail>,
    },
    /// The client goes on with [`Input`] lines.
    Exec {
        command: Exec,
        tty: bool,
    },
    Signal {
        task: TaskName,
        signal: String,
    },
    Stats {
        task: TaskName,
    },
    Update {
        task: TaskName,
        kill_timeout: Option<Duration>,
        cpu: Option<u32>,
        memory: Option<u32>,
        memory_max: Option<i64>,
    },
    /// Answered when the task has finished.
    Stop {
        task: TaskName,
        force: bool,
    },
    Job(JobRequest),
    Deployment(DeploymentRequest),
    Alloc(AllocName, AllocRequest),
    /// Stops the allocations of a one-off run, and does not wait.
    StopRun {
        allocs: Vec<String>,
        force: bool,
    },
    Node,
    Volume(VolumeRequest),
    /// The copies of one service, or of all.
    #[cfg(feature = "jobs")]
    Services {
        namespace: String,
        name: Option<String>,
    },
}

/// Each is answered with [`Reply::Volumes`]. A volume is given by its name, or by the start of its id.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum VolumeRequest {
    Create(Box<VolumeSpec>),
    Status {
        namespace: String,
        volume: Option<String>,
    },
    Delete {
        namespace: String,
        volume: String,
    },
    /// It is answered with [`Reply::CsiVolumes`] instead.
    #[cfg(all(feature = "csi", feature = "jobs"))]
    Csi(super::csi_volumes::CsiVolumeRequest),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum JobRequest {
    /// Answered with [`Reply::Submitted`], and after a wait with [`Reply::Settled`].
    Submit {
        change: JobChange,
        wait: Wait,
    },
    /// Answered with [`Reply::Launched`], and after a wait for a new child with [`Reply::Settled`].
    Launch {
        job: JobName,
        launch: Launch,
        wait: bool,
    },
    Validate(Box<Job>),
    Plan(Box<Job>),
    List {
        namespace: String,
    },
    Status(JobName),
    /// Each version has its changes from `base`, or else from the version before it.
    History {
        job: JobName,
        base: Option<u64>,
    },
    /// Answered with [`Reply::Settled`].
    Restart {
        job: JobName,
        restart: Restart,
    },
    /// Answered with the job, or with no job once it has been purged.
    Stop {
        job: JobName,
        purge: bool,
        no_shutdown_delay: bool,
        wait: bool,
    },
}

/// Each is answered with [`Reply::Deployments`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum DeploymentRequest {
    List {
        namespace: String,
    },
    OfJob(JobName),
    /// With `follow`, it is answered when the deployment has ended, and so has a revert.
    Act {
        id: String,
        namespace: String,
        action: DeploymentAction,
        follow: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum DeploymentAction {
    Nothing,
    /// Those groups, or with none all.
    Promote(Vec<String>),
    Fail,
    Pause,
    Resume,
    /// Allocations, and whether each is healthy.
    SetHealth(Vec<(String, bool)>),
}

/// A `check_index` is a `JobModifyIndex`, which is 0 for a job that is not declared.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum JobChange {
    Run { job: Box<Job>, check_index: Option<u64>, preserve_counts: bool, preserve_resources: bool },
    Revert { job: JobName, version: u64 },
    Scale { job: JobName, group: Option<String>, count: u32, check_index: Option<u64> },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum Launch {
    Periodic,
    Dispatch {
        meta: BTreeMap<String, String>,
        payload: Chunk,
        idempotency_token: Option<String>,
        id_prefix: Option<String>,
    },
}

/// How long the agent reports on a job that it has accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wait {
    No,
    /// Until each task has started, or its first try has failed.
    Started,
    /// The same, and then for a moment in which a service must not exit. For a job with an `update`
    /// block or a check, it is until its deployment has ended.
    Running,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Restart {
    pub groups: Vec<String>,
    pub tasks: Vec<String>,
    pub all_tasks: bool,
    pub reschedule: bool,
    pub no_shutdown_delay: bool,
    pub batch_size: BatchSize,
    pub batch_wait: Duration,
}

/// How many allocations restart at one time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum BatchSize {
    Count(u32),
    Percent(u32),
}

impl Default for BatchSize {
    fn default() -> Self {
        Self::Count(1)
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum AllocRequest {
    Status,
    /// With no task, each one that runs gets the signal.
    Signal {
        task: Option<String>,
        signal: String,
    },
    /// Answered with [`Reply::Settled`].
    Restart {
        task: Option<String>,
        all_tasks: bool,
    },
    Stop {
        no_shutdown_delay: bool,
        wait: bool,
    },
    Stat {
        path: String,
    },
    /// Answered with a directory's files, or with a file's bytes and then [`Reply::Done`].
    Read {
        path: String,
        follow: bool,
        tail: Option<Tail>,
    },
}

/// A job's id, or the start of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobName {
    pub namespace: String,
    pub id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum AllocName {
    /// An allocation's id, or the start of one.
    Id { id: String, namespace: String },
    /// One of a job's allocations, and a running one if there is any.
    OfJob { job: JobName, group: Option<String> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TaskName {
    /// A task's name, or the start of its id.
    Any(String),
    /// With no name, the allocation's only main task.
    In(AllocName, Option<String>),
}

/// What to run, and in which task.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum Exec {
    Command {
        task: TaskName,
        argv: Vec<String>,
    },
    /// The other fields choose among the job's running tasks that have the action.
    Action {
        name: String,
        job: JobName,
        alloc: Option<String>,
        group: Option<String>,
        task: Option<String>,
    },
}

/// A line of an answer. Tasks are numbered by their place in the last [`Reply::Tasks`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// There is nothing to say yet.
    Waiting,
    Done,
    Tasks(Vec<TaskView>),
    Message(usize, String),
    Stdout(usize, Chunk),
    Stderr(usize, Chunk),
    /// Some of the task's output will not come. The text says which, and why.
    Lost(usize, String),
    Stats(Box<StatsView>),
    Exit(ExitView),
    Jobs(Vec<JobView>),
    Versions(Vec<VersionView>),
    Plan(Box<PlanView>),
    Submitted(SubmittedView),
    Launched(LaunchedView),
    Event(Event),
    /// A deployment that the client waits for has changed.
    DeploymentChanged(Box<DeploymentView>),
    Deployments(Vec<DeploymentView>),
    Settled(Box<Settled>),
    Alloc(Box<AllocView>),
    Files(Vec<FileView>),
    Node(Box<NodeIdentityView>),
    Volumes(Vec<VolumeView>),
    #[cfg(all(feature = "csi", feature = "jobs"))]
    CsiVolumes(Vec<crate::view::csi_volume::CsiVolumeView>),
    Services(Vec<ServiceView>),
    /// The request itself is wrong.
    Invalid {
        message: String,
        help: Option<String>,
    },
    /// The job is sound, and the node cannot take it now.
    Unplaced(String),
}

/// Something that has happened to a task of a job that the client waits for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Event {
    pub alloc_id: String,
    pub task: String,
    pub kind: String,
    pub message: String,
    /// Whether each start or stop has one like it.
    pub is_routine: bool,
}

/// A job at the end of a wait for its start.
#[derive(Debug, Serialize, Deserialize)]
pub struct Settled {
    pub start: Start,
    pub job: JobView,
    /// Those of its current allocations.
    pub tasks: Vec<TaskView>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    Started,
    Unplaced(String),
    /// A task waits for a variable.
    Waiting(String),
    Failed(String),
    /// Its deployment has failed, or was cancelled.
    Undeployed(String),
}

/// What the user sends to a command.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub enum Input {
    Stdin(Chunk),
    CloseStdin,
    Resize { rows: u16, columns: u16 },
}

/// Bytes, which travel as base64.
#[derive(Debug)]
pub struct Chunk(pub Vec<u8>);

impl Serialize for Chunk {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Chunk {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        BASE64_STANDARD.decode(text).map(Self).map_err(serde::de::Error::custom)
    }
}
