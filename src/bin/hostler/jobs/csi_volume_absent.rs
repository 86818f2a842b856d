//! Stands for `csi_volume.rs` in a build that has no CSI volumes.

use hostler::config::VolumeDefinition;

use crate::common::Common;
use crate::failure::Failure;

fn refuse() -> Result<(), Failure> {
    Err(Failure::usage(
        "CSI volumes need a build of hostler with the features csi and jobs: for a host volume, use `volume create` and -type host",
    ))
}

pub fn submit(_: VolumeDefinition, _: Option<String>, _: bool, _: &Common) -> Result<(), Failure> {
    refuse()
}

pub fn deregister(_: String, _: String, _: bool, _: &Common) -> Result<(), Failure> {
    refuse()
}

pub fn delete(_: String, _: String, _: &[String], _: &Common) -> Result<(), Failure> {
    refuse()
}

pub struct Found;

impl Found {
    pub fn ask(_: &str, _: &str, _: &str, _: &Common) -> Result<Self, Failure> {
        Ok(Self)
    }

    pub fn ids(&self) -> Vec<&str> {
        Vec::new()
    }

    pub fn json(&self) -> Vec<serde_json::Value> {
        Vec::new()
    }

    pub fn table(&self) -> String {
        String::new()
    }

    pub fn details(&self, _: bool, _: bool) -> String {
        String::new()
    }
}
