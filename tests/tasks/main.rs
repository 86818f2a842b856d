//! The task runner and its commands, on real processes. These need root.
#![cfg(all(feature = "cli", feature = "tasks"))]

mod agent_file;
mod alloc_commands;
#[cfg(feature = "jobs")]
mod artifacts;
#[cfg(feature = "devices")]
mod builtin_devices;
mod cgroups;
mod chroot;
mod commands;
mod crashes;
#[cfg(feature = "csi")]
mod csi;
mod declared;
mod delivery;
mod devices;
#[cfg(feature = "jobs")]
mod dispatch;
#[cfg(feature = "devices")]
mod embedding;
mod event_parity;
mod failed_writes;
mod flags;
mod foreground;
#[path = "../support/hosting.rs"]
mod hosting;
mod hotplug;
mod job_commands;
mod job_dir;
mod kills;
mod language;
mod library;
mod lifecycle;
#[cfg(feature = "jobs")]
mod limits;
mod log_files;
mod metrics;
mod node_parity;
mod one_off;
mod operator;
mod other_users;
mod output;
mod parity;
#[cfg(feature = "jobs")]
mod periodic;
mod resources;
mod rig;
mod scripted;
#[cfg(feature = "jobs")]
mod secrets;
mod serialized;
mod shortage;
mod state;
mod subscriptions;
#[path = "../support/mod.rs"]
mod support;
mod survival;
#[cfg(feature = "jobs")]
mod template_language;
#[cfg(feature = "jobs")]
mod template_parity;
#[cfg(feature = "jobs")]
mod template_recovery;
#[cfg(feature = "jobs")]
mod templates;
#[cfg(feature = "jobs")]
mod templating;
mod upgrade;
mod variables;
mod volumes;
