//! Runs allocations: the manager, a runner for each allocation, and one for each running task.
//!
//! A source, such as the local jobs, tells the [`Manager`] which allocations to place. The manager
//! gives each its resources and a runner. That starts and stops its tasks in lifecycle order. Each
//! record has one writing thread, which publishes it in a [view](AllocEntry) for all others.

// Only the feature `jobs` has any.
#[cfg_attr(not(feature = "jobs"), allow(dead_code))]
mod alloc_hooks;
mod assignment;
#[cfg(feature = "jobs")]
mod backend;
mod changes;
#[cfg(feature = "cluster")]
mod cluster_link;
mod command;
#[cfg(feature = "cluster")]
mod data_archive;
mod device_pool;
mod device_use;
mod error;
mod event;
mod gc;
#[cfg(feature = "jobs")]
mod group_network;
mod health;
mod hook_state;
mod hooks;
mod inbox;
#[cfg(feature = "cluster")]
pub(crate) mod jwt;
mod lease;
mod lifecycle;
mod load;
mod log_errors;
mod manager;
mod migrate;
mod orphans;
mod record;
mod redaction;
mod resources;
mod restart;
mod runner;
mod scope;
#[cfg(feature = "jobs")]
mod service_state;
mod shared;
mod single_run;
mod snapshot;
mod task_runner;
mod temporary_root;
mod validate;
mod view;
#[cfg_attr(not(feature = "jobs"), path = "workloads_absent.rs")]
mod workloads;
mod writer;

pub(crate) use assignment::ClusterAlloc;
#[cfg(feature = "jobs")]
pub(crate) use backend::{Backend, ReadError, SignedIdentity, VariableReader, Workload};
pub use changes::Event;
pub(crate) use changes::{Interest, Listener};
#[cfg(feature = "cluster")]
pub(crate) use cluster_link::{ClusterLink, EarlierData};
pub use command::TaskChange;
pub(crate) use command::{AllocCommand, RestartRequest};
#[cfg(feature = "cluster")]
pub(crate) use data_archive::write_data_archive;
pub(crate) use device_pool::DeviceWait;
pub use error::{Shortage, TaskError};
pub use event::{EventKind, TaskMessage};
pub use lease::Lease;
pub(crate) use lease::free_devices;
pub(crate) use manager::{Manager, Placement, volume_not_found, volume_users};
pub(crate) use orphans::remove_abandoned;
pub(crate) use record::{
    AllocRecord, AllocSpec, Halt, Health, JobHeader, Origin, Outcome, Rescheduled, Stage,
    StopRequest,
};
pub(crate) use resources::{Held, MAX_TASKS, check_change, reservable_cores};
pub(crate) use shared::{HostParts, RegisterCsi, Shared};
pub(crate) use single_run::SingleRun;
pub(crate) use snapshot::TaskSnapshot;
pub(crate) use task_runner::env::properties as node_properties;
pub(crate) use temporary_root::AbandonedRoot;
pub(crate) use validate::{check_node, validate};
pub(crate) use view::{AllocEntry, LiveRun, TaskEntry};
