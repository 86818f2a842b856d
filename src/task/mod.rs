//! Runs a [`Job`]'s tasks through drivers, whichever they are.
//!
//! [`Tasks`] runs a job once. [`Jobs`] declares one, and keeps it running until it is stopped.
//!
//! ```no_run
//! use std::io::Read;
//!
//! use hostler::Host;
//! use hostler::schema::Config;
//! use hostler::task::{Group, Job, JobKind, LogStream, Task};
//! use serde_json::json;
//!
//! hostler::run_keeper_if_asked(); // The first line of `main`.
//! let builder = Host::builder().allow_drivers(["raw_exec"]);
//! let host = builder.plugin_config("raw_exec", json!({ "enabled": true })).start()?;
//! let config = Config::from_value(&json!({ "command": "echo", "args": ["hello"] }))?;
//! let group = Group::new("main", [Task::new("greet", "raw_exec", config)]);
//! let task = host.tasks().run(&Job::new("demo", JobKind::Batch, [group]))?.remove(0);
//! assert!(task.wait().exit.is_some_and(|exit| exit.is_success()));
//!
//! let mut output = String::new();
//! task.logs(LogStream::Stdout).read_to_string(&mut output)?;
//! assert_eq!(output, "hello\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod allocation;
mod attach;
#[cfg(all(feature = "csi", feature = "jobs"))]
mod csi_volumes;
mod deployment;
mod files;
mod follow;
mod growing_file;
mod hosted;
mod info;
mod jobs;
mod launch;
mod log_updates;
mod logs;
mod rollouts;
#[cfg(feature = "jobs")]
mod services;
mod status;
mod subscribe;
mod tail;
mod tasks;
mod volumes;

pub use allocation::HostedAlloc;
#[cfg(all(feature = "csi", feature = "jobs"))]
pub use csi_volumes::{CsiVolumeInfo, CsiVolumes};
pub use deployment::{Deployment, GroupDeployment};
pub use files::FileInfo;
pub(crate) use follow::{Followed, Follower};
pub(crate) use growing_file::{FileUpdate, GrowingFile};
pub use hosted::HostedTask;
pub use info::{Phase, TaskInfo};
pub use jobs::Jobs;
pub(crate) use log_updates::LogFiles;
pub use log_updates::LogUpdate;
pub use logs::{LogStream, Logs};
#[cfg(feature = "jobs")]
pub use services::Services;
pub use status::*;
pub use subscribe::{JobChanges, StatusUpdate};
pub use tail::Tail;
pub use tasks::Tasks;
pub use volumes::{VolumeInfo, Volumes};

pub use crate::alloc::{Event, EventKind, Lease, Shortage, TaskChange, TaskError, TaskMessage};
#[cfg(all(feature = "csi", feature = "jobs"))]
pub use crate::csi_volumes::{CsiVolumeCapability, CsiVolumeSpec};
pub use crate::job::*;
pub use crate::local::DeploymentPhase;
pub use crate::model::{CheckResult, CheckStatus, ServiceRegistration};
pub use crate::volumes::VolumeSpec;
