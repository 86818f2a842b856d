//! The flags with which `hostler agent` joins a cluster, its time limit for that, and its drain.

use std::time::Duration;

use hostler::cluster::Cluster;
use hostler::config::AgentConfig;
use hostler::plugin::Cancel;
use hostler::{Host, HostBuilder};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::common::Settings;

/// Overrides the flag, as in Nomad.
const INTRO_TOKEN: &str = "NOMAD_CLIENT_INTRO_TOKEN";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster options")]
pub struct Client {
    /// Join a Nomad cluster as a node
    #[arg(long)]
    client: bool,
    /// The servers to join, with commas between them, beside those of the config
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', requires = "client")]
    #[arg(visible_alias = "retry-join")]
    servers: Vec<String>,
    /// The token for the node's first registration [default: NOMAD_CLIENT_INTRO_TOKEN]
    #[arg(long, value_name = "JWT", requires = "client")]
    client_intro_token: Option<String>,
}

impl Client {
    /// The host's builder, which joins the cluster if that is wanted.
    pub fn builder(&self, settings: &Settings) -> HostBuilder {
        let builder = settings.builder.clone();
        if !self.client {
            if settings.config.names_servers() {
                log::warn!(
                    "the config names servers, and the agent runs alone: give -client to join"
                );
            }
            return builder;
        }
        let cluster = Cluster::from(&settings.config).servers(&self.servers);
        let from_env = std::env::var(INTRO_TOKEN).ok().filter(|token| !token.is_empty());
        let token = from_env.or(self.client_intro_token.clone());
        builder.join_cluster(token.into_iter().fold(cluster, Cluster::intro_token))
    }
}

/// When the agent is to ask [`has_reached_a_server`].
pub fn join_timeout(config: &AgentConfig) -> Option<Duration> {
    Cluster::from(config).join_timeout()
}

/// It holds for an agent that runs alone, too.
pub fn has_reached_a_server(host: &Host) -> bool {
    host.cluster()
        .is_none_or(|node| node.wait_until_joined(Duration::ZERO) || node.server().is_some())
}

/// Obeys `drain_on_shutdown`, until `cancel` says to wait no longer.
pub fn drain_if_due(host: &Host, config: &AgentConfig, signal: i32, cancel: &Cancel) {
    let drain = match signal {
        SIGINT => Cluster::from(config).drain_on_interrupt(),
        SIGTERM => Cluster::from(config).drain_on_terminate(),
        _ => None,
    };
    if let Some((node, drain)) = host.cluster().zip(drain) {
        log::info!("draining the node; another signal ends the wait");
        if let Err(error) = node.drain(drain, cancel) {
            log::error!("{error}");
        }
    }
}
