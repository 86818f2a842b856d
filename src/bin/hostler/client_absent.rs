//! Refuses `-client` in a build that cannot join a cluster.

use std::time::Duration;

use hostler::config::AgentConfig;
use hostler::plugin::Cancel;
use hostler::{Host, HostBuilder};

use crate::common::Settings;

#[derive(Clone, clap::Args)]
pub struct Client {
    #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "", value_parser = refuse)]
    #[allow(dead_code, reason = "its parser refuses it")]
    client: Option<bool>,
}

fn refuse(_: &str) -> Result<bool, &'static str> {
    Err("it needs a build of hostler with the feature cluster")
}

impl Client {
    pub fn builder(&self, settings: &Settings) -> HostBuilder {
        settings.builder.clone()
    }
}

pub fn join_timeout(_: &AgentConfig) -> Option<Duration> {
    None
}

pub fn has_reached_a_server(_: &Host) -> bool {
    true
}

pub fn drain_if_due(_: &Host, _: &AgentConfig, _: i32, _: &Cancel) {}
