//! The job model, and what is wrong with a job on any node. It runs nothing.

pub(crate) mod api_json;
mod artifact;
pub(crate) mod check;
pub(crate) mod check_services;
mod child;
pub(crate) mod constraint;
mod consul;
#[cfg(feature = "jobs")]
mod cron;
pub(crate) mod diff;
mod feature;
mod id;
mod identity;
mod kind;
mod lifecycle;
mod model;
mod named;
mod network;
mod node_loss;
mod parameterized;
mod path;
mod periodic;
mod reschedule;
mod resources;
mod restart;
mod secret;
mod service;
mod service_check;
mod template;
mod update;
mod vault;
mod volume;

pub use artifact::{Artifact, ArtifactMode};
pub use child::Dispatch;
pub(crate) use child::launch_time;
pub use consul::Consul;
pub use diff::FieldChange;
pub use id::JobId;
pub use identity::Identity;
pub use kind::JobKind;
pub use lifecycle::{Action, EphemeralDisk, Lifecycle, LifecycleHook};
pub use model::*;
pub use network::{Network, NetworkDns, NetworkMode, Port};
pub use node_loss::{Disconnect, MigrateStrategy};
pub use parameterized::{DispatchPayload, Parameterized, PayloadPolicy};
pub use periodic::Periodic;
pub(crate) use periodic::{check_cron, check_time_zone};
pub use reschedule::{DelayFunction, ReschedulePolicy};
pub use resources::{Affinity, Constraint, DeviceRequest, ResourceRequest};
pub use restart::{RestartMode, RestartPolicy};
pub use secret::{Secret, SecretProvider};
pub use service::{Service, ServiceProvider, ServiceWeights};
pub use service_check::{
    AddressMode, CheckKind, CheckRestart, InitialStatus, OnUpdate, ServiceCheck,
};
pub use template::{ChangeMode, ChangeScript, Template, TemplateSource, TemplateWait};
pub use update::{HealthCheck, UpdateStrategy};
pub use vault::Vault;
pub use volume::{
    MountOptions, MountPropagation, Volume, VolumeAccessMode, VolumeAttachmentMode, VolumeKind,
    VolumeMount,
};
