//! The calls of a CSI plugin's controller and node services that volumes need.

mod client;
mod controller;
mod data;
mod node;

pub(crate) use client::{Code, VolumeCallError, VolumeClient};
pub(crate) use data::{
    Capability, CapacityRange, Map, NewVolume, RemoteVolume, Snapshot, VolumeReport,
};
