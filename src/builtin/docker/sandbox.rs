//! The container that holds a group's network open.

use serde_json::json;

use super::Shared;
use super::container::{SANDBOX_HOSTNAME_KEY, SANDBOX_KEY, own_labels, sandbox_name};
use super::images::{Need, Reference};
use super::options::Login;
use crate::model::{Gather, NetworkIsolation, NetworkMode};
use crate::plugin::{Cancel, PluginError};

pub(super) fn create(
    shared: &Shared,
    alloc_id: &str,
    hostname: &str,
) -> Result<(NetworkIsolation, bool), PluginError> {
    let reference = Reference::parse("infra_image", &shared.settings.infra_image)?;
    let body = json!({
        "Image": reference.as_written(),
        "Hostname": hostname,
        "Labels": own_labels(shared.context.host_id().unwrap_or_default(), alloc_id),
        // The host sets up its interfaces.
        "HostConfig": { "NetworkMode": "none", "RestartPolicy": { "Name": "unless-stopped" } },
    });
    let need = Need {
        reference,
        user: alloc_id,
        force_pull: false,
        archive: None,
        login: &Login::default(),
        auth_soft_fail: true,
        timeout: shared.settings.infra_image_pull_timeout.get(),
        report: &drop,
    };
    shared.images.obtain(need, &Cancel::never())?;
    let launched = shared.launch(&sandbox_name(alloc_id), &body);
    let (container, created) = launched.inspect_err(|_| shared.images.release(alloc_id))?;
    let labels = [(SANDBOX_KEY, container.id), (SANDBOX_HOSTNAME_KEY, hostname.into())];
    let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
    let network = NetworkIsolation {
        mode: NetworkMode::Group,
        path: container.network_settings.sandbox_key,
        labels: labels.map(|(key, value)| (key.into(), value)).gather(),
        hosts: None,
    };
    Ok((network, created))
}

/// It goes by its name, since a restarted host may have lost the network's labels.
pub(super) fn destroy(shared: &Shared, alloc_id: &str) -> Result<(), PluginError> {
    let name = sandbox_name(alloc_id);
    shared.engine.remove(&name).map_err(|it| it.doing(format_args!("remove container {name}")))?;
    shared.images.release(alloc_id);
    Ok(())
}
