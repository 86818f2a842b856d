//! Nomad's driver service, on both sides.

#[cfg(feature = "host")]
mod client;
mod server;

#[cfg(feature = "host")]
pub(crate) use client::RemoteDriver;
pub(super) use server::register;

super::codec::methods!("hashicorp.nomad.plugins.drivers.proto.Driver":
    INIT = "Init",
    SHUTDOWN = "Shutdown",
    FINGERPRINT = "Fingerprint",
    TASK_EVENTS = "TaskEvents",
);
