//! The protocol: go-plugin's handshake and services, and Nomad's, on both sides.
//!
//! Nothing else names a grpcio or protobuf type, and nothing here decides a restart or a merge.

#[cfg(feature = "host")]
pub(crate) mod client;
mod codec;
mod convert;
#[cfg(feature = "csi")]
pub(crate) mod csi;
pub(crate) mod driver_rpc;
#[cfg(feature = "host")]
pub(crate) mod fingerprint;
pub(crate) mod handshake;
pub(crate) mod hclog;
mod proto;
pub(crate) mod server;
mod status;
#[cfg(feature = "host")]
pub(crate) mod tap;
#[cfg(all(feature = "csi", feature = "jobs"))]
pub(crate) mod volume_calls;
