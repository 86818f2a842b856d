//! The container that holds a group's network open.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use serde_json::json;

use super::container::{SANDBOX_HOSTNAME_KEY, SANDBOX_KEY, own_labels, sandbox_name};
use super::engine::Container;
use super::images::{ImageRequest, Reference};
use super::launch::Launch;
use super::options::RegistryLogin;
use super::shared::Shared;
use crate::model::{NetworkIsolation, NetworkMode};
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
        "Labels": own_labels(&shared.network_owner(), alloc_id),
        // The host sets up its interfaces.
        "HostConfig": { "NetworkMode": "none", "RestartPolicy": { "Name": "unless-stopped" } },
    });
    let request = ImageRequest {
        reference,
        user: alloc_id,
        force_pull: false,
        archive: None,
        login: &RegistryLogin::default(),
        auth_soft_fail: true,
        timeout: shared.settings.infra_image_pull_timeout.get(),
        report: &drop,
    };
    let launch = Launch {
        name: &sandbox_name(alloc_id),
        body: &body,
        attempts: shared.settings.container_exists_attempts as u32,
        before_start: &|_, _| Ok(()),
        report: &drop,
        cancel: &Cancel::never(),
    };
    shared.remember_network(alloc_id);
    shared.images.obtain(request, &Cancel::never()).map_err(|error| {
        let fix = "set the plugin's infra_image to an image that is here, and whose command sleeps";
        PluginError::new(error.kind(), format!("{}: {fix}", error.message())).caused_by(error)
    })?;
    let (container, created) =
        launch.run(shared).inspect_err(|_| shared.images.release(alloc_id))?;
    let labels = [(SANDBOX_KEY, container.id), (SANDBOX_HOSTNAME_KEY, hostname.into())];
    let labels = labels.into_iter().filter(|(_, value)| !value.is_empty());
    let network = NetworkIsolation {
        mode: NetworkMode::Group,
        path: container.network_settings.sandbox_key,
        labels: labels.map(|(key, value)| (key.into(), value)).collect(),
        hosts: None,
    };
    Ok((network, created))
}

/// It goes by its name, since a restarted host may have lost the network's labels.
pub(super) fn destroy(shared: &Shared, alloc_id: &str) -> Result<(), PluginError> {
    let name = sandbox_name(alloc_id);
    // First, so that the janitor removes it if this call cannot.
    shared.forget_network(alloc_id);
    shared.engine.remove(&name).map_err(|it| it.doing(format_args!("remove container {name}")))?;
    shared.images.release(alloc_id);
    Ok(())
}

/// Whether a process outside `container` is in its network namespace, as a task of another driver
/// may be.
pub(super) fn has_other_processes(container: &Container) -> io::Result<bool> {
    // A process may end meanwhile. One that cannot be examined is not a task of this user's host.
    fn if_visible<T>(result: io::Result<T>) -> io::Result<Option<T>> {
        use io::ErrorKind::{NotFound, PermissionDenied};
        match result {
            Err(cause) if matches!(cause.kind(), NotFound | PermissionDenied) => Ok(None),
            Err(cause) if cause.raw_os_error() == Some(libc::ESRCH) => Ok(None),
            other => other.map(Some),
        }
    }
    let namespace = |path| if_visible(fs::metadata(path).map(|it| (it.dev(), it.ino())));
    let Some(network) = namespace(container.network_settings.sandbox_key.clone().into())? else {
        return Ok(false);
    };
    for entry in fs::read_dir("/proc")? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit)
            && namespace(entry.path().join("ns/net"))? == Some(network)
            && if_visible(fs::read_to_string(entry.path().join("cgroup")))?
                .is_some_and(|cgroups| !cgroups.contains(&container.id))
        {
            return Ok(true);
        }
    }
    Ok(false)
}
