//! What a group's network asks of its drivers and of the node.

use super::shared::Shared;
use super::{Shortage, TaskError};
use crate::job::{Group, NetworkMode};
use crate::model::{self, Capabilities};
use crate::network::NetworkConfig;

/// The driver that must make the group's namespace, if it is not the host's to make. `capabilities`
/// has those of each task's driver. An error says why they cannot share the network.
pub(super) fn maker<'a>(
    group: &'a Group,
    capabilities: &[Capabilities],
) -> Result<Option<&'a str>, String> {
    let (network, mut maker) = (&group.network, None);
    if network.mode == NetworkMode::Host {
        return match network.hostname {
            Some(_) => {
                Err("hostname needs a network of the group's own: set mode = \"bridge\"".into())
            }
            None => Ok(None),
        };
    }
    for (task, capabilities) in group.tasks.iter().zip(capabilities) {
        let (name, driver) = (&task.name, task.driver.as_str());
        if !capabilities.network_modes.contains(&model::NetworkMode::Group) {
            return Err(format!(
                "the driver {driver:?} of task {name:?} cannot join a network of mode \"{}\": use the mode \"host\"",
                network.mode
            ));
        } else if !capabilities.must_create_network && network.hostname.is_some() {
            return Err(format!(
                "the driver {driver:?} of task {name:?} cannot set a hostname: remove it"
            ));
        } else if capabilities.must_create_network
            && let Some(other) = maker.replace(driver).filter(|other| *other != driver)
        {
            return Err(format!(
                "the drivers {other:?} and {driver:?} must each make the network: put their tasks in two groups"
            ));
        }
    }
    Ok(maker)
}

/// The group's CNI network, if it has one. An error says what the node lacks for it.
pub(super) fn config(shared: &Shared, group: &Group) -> Result<Option<NetworkConfig>, String> {
    let mode = &group.network.mode;
    let config = match NetworkConfig::of(mode, &shared.host.client) {
        Ok(Some(_)) if !rustix::process::geteuid().is_root() => {
            Err("it needs root: run hostler as root, or use the mode \"host\"".into())
        }
        other => other,
    };
    config.map_err(|why| format!("network mode \"{mode}\": {why}"))
}

pub(super) fn check_node(shared: &Shared, group: &Group) -> Result<(), TaskError> {
    let lacks = |why| Shortage::Network.because(format!("group {:?}: {why}", group.name));
    config(shared, group).map(drop).map_err(lacks)
}
