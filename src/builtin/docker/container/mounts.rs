//! What a container sees of the host: directories, volumes and devices.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::super::options::{Device, Mount};
use super::plan::{Plan, Request, refuse};
use crate::builtin::runtime::{Location, Pins, TaskDirs, clean};
use crate::model::TaskConfig;
use crate::plugin::PluginError;

const ENABLE: &str = "set volumes { enabled = true } in the plugin's config";

/// The archive that `load` names, which is relative to the task's `local` directory.
pub(in super::super) fn archive_path(
    task: &TaskConfig,
    load: &str,
) -> Result<Location, PluginError> {
    let path = task.task_dir().join("local").join(load.trim_start_matches('/'));
    match Location::of(task, "load", &path)? {
        Location::Host(_) => {
            refuse(format!("load {load:?} leads out of the allocation: put it under local/"))
        }
        inside => Ok(inside),
    }
}

/// The host path that a task asks for, which may be relative to its own directory.
fn host_path(request: Request, key: &str, source: &str) -> Result<PathBuf, PluginError> {
    match Location::of(request.task, key, &request.task.task_dir().join(source))? {
        Location::Host(_) if !request.settings.volumes.enabled => {
            refuse(format!("{key}: {source:?} is outside the task's directories: {ENABLE}"))
        }
        Location::Host(path) | Location::Allocation(path) => Ok(path),
    }
}

fn utf8(path: &Path) -> Result<&str, PluginError> {
    let message = || format!("{path:?} cannot be mounted, since it is not UTF-8: rename it");
    path.to_str().ok_or_else(|| PluginError::invalid(message()))
}

/// `SOURCE:TARGET[:MODES]`.
fn bind(source: &Path, target: &str, modes: &[&str]) -> Result<String, PluginError> {
    let source = utf8(source)?;
    if let Some(path) = [source, target].iter().find(|path| path.contains(':')) {
        return refuse(format!("{path:?} cannot be mounted, since it has a colon: rename it"));
    }
    let modes: Vec<_> = modes.iter().copied().filter(|mode| !mode.is_empty()).collect();
    Ok(format!("{source}:{target}:{}", modes.join(",")).trim_end_matches(':').into())
}

pub(super) fn bind_mount(
    source: &Path,
    target: &str,
    read_only: bool,
    propagation: &str,
) -> Result<Value, PluginError> {
    Ok(json!({
        "Type": "bind",
        "Source": utf8(&clean(source))?,
        "Target": target,
        "ReadOnly": read_only,
        "BindOptions": { "Propagation": propagation },
    }))
}

pub(super) fn plan(plan: &mut Plan, request: Request) -> Result<(), PluginError> {
    let Request { settings, task, options, .. } = request;
    let label = settings.volumes.selinuxlabel.as_str();
    let dirs = TaskDirs::of(task)?;
    let mut binds = Vec::new();
    // The source and the target of each bind. Some of them show the logs.
    let mut bound = Vec::new();
    for (source, variable, usual) in [
        (&dirs.shared, "NOMAD_ALLOC_DIR", "/alloc"),
        (&dirs.local, "NOMAD_TASK_DIR", "/local"),
        (&dirs.secrets, "NOMAD_SECRETS_DIR", "/secrets"),
    ] {
        let target = task.env.get(variable).map_or(usual, String::as_str);
        binds.push(bind(source, target, &[label])?);
        bound.push((source.clone(), Path::new(target)));
    }
    if !options.volume_driver.is_empty() && !settings.volumes.enabled {
        return refuse(format!("volume_driver is not allowed: {ENABLE}"));
    }
    for volume in &options.volumes {
        let (source, target, mode) = match volume.split(':').collect::<Vec<_>>()[..] {
            [source, target] if !target.is_empty() => (source, target, ""),
            [source, target, mode] if !target.is_empty() => (source, target, mode),
            _ => return refuse(format!("volumes: {volume:?} is not SOURCE:TARGET[:MODE]")),
        };
        // A volume driver takes a name, where there is otherwise a path.
        let source = match options.volume_driver.as_str() {
            "" => host_path(request, "volumes", source)?,
            _ => source.into(),
        };
        let mut modes = Vec::from_iter(mode.split(',').chain([label]));
        if source.starts_with(&dirs.logs) {
            modes.retain(|mode| !matches!(*mode, "rw" | "ro"));
            modes.push("ro");
        }
        binds.push(bind(&source, target, &modes)?);
        bound.push((source, Path::new(target)));
    }
    for asked in options.mount.iter().chain(&options.mounts) {
        let mount = mount(request, &dirs, asked)?;
        bound.push((mount["Source"].as_str().unwrap_or_default().into(), Path::new(&asked.target)));
        plan.mounts.push(mount);
    }
    for (_, shared) in bound.iter().filter(|(source, _)| *source == dirs.shared) {
        let logs = shared.join("logs");
        // The engine refuses two mounts at one place.
        if bound.iter().all(|(_, target)| *target != logs) {
            binds.push(bind(&dirs.logs, utf8(&logs)?, &["ro", label])?);
        }
    }
    // These come from the host, for devices and volumes that it has granted.
    for given in &task.mounts {
        let (source, target) = (Path::new(&given.host_path), &given.task_path);
        let propagation = match given.propagation_mode.as_str() {
            "" | "private" => "rprivate",
            "host-to-task" => "rslave",
            "bidirectional" => "rshared",
            other => return refuse(format!("propagation_mode {other:?} is not supported")),
        };
        if given.selinux_label.is_empty() {
            plan.mounts.push(bind_mount(source, target, given.read_only, propagation)?);
        } else {
            // Only this older form can relabel.
            let access = if given.read_only { "ro" } else { "rw" };
            binds.push(bind(source, target, &[access, propagation, &given.selinux_label])?);
        }
    }
    let own =
        options.devices.iter().map(|Device { host_path, container_path, cgroup_permissions }| {
            device(host_path, container_path, cgroup_permissions)
        });
    let reserved =
        task.devices.iter().map(|it| device(&it.host_path, &it.task_path, &it.permissions));
    let devices: Vec<_> = own.chain(reserved).collect::<Result<_, _>>()?;
    plan.host
        .set(json!({ "Binds": binds, "Devices": devices, "VolumeDriver": options.volume_driver }));
    Ok(())
}

fn mount(request: Request, dirs: &TaskDirs, mount: &Mount) -> Result<Value, PluginError> {
    let Mount { source, target, readonly, tmpfs_options: tmpfs, volume_options: volume, .. } =
        mount;
    if target.is_empty() {
        return refuse("mount: target is missing: name a path in the container".into());
    }
    match mount.r#type.as_str() {
        "bind" => {
            let source = host_path(request, "mount", source)?;
            let read_only = *readonly || source.starts_with(&dirs.logs);
            bind_mount(&source, target, read_only, &mount.bind_options.propagation)
        }
        "tmpfs" if !source.is_empty() => refuse("mount: a tmpfs has no source: remove it".into()),
        "tmpfs" => Ok(json!({
            "Type": "tmpfs",
            "Target": target,
            "ReadOnly": readonly,
            "TmpfsOptions": { "SizeBytes": tmpfs.size, "Mode": tmpfs.mode },
        })),
        "volume" | "" if !request.settings.volumes.enabled => {
            refuse(format!("mount: the volume {source:?} is not allowed: {ENABLE}"))
        }
        "volume" | "" => Ok(json!({
            "Type": "volume",
            "Source": source,
            "Target": target,
            "ReadOnly": readonly,
            "VolumeOptions": {
                "NoCopy": volume.no_copy,
                "Labels": volume.labels,
                "DriverConfig": {
                    "Name": volume.driver_config.name,
                    "Options": volume.driver_config.options,
                },
            },
        })),
        other => refuse(format!("mount: type {other:?} is unknown: write bind, volume or tmpfs")),
    }
}

fn device(on_host: &str, inside: &str, permissions: &str) -> Result<Value, PluginError> {
    if on_host.is_empty() {
        return refuse("devices: host_path is missing: name a device node".into());
    }
    if !permissions.chars().all(|c| "rwm".contains(c)) {
        return refuse(format!("devices: cgroup_permissions is {permissions:?}: use r, w and m"));
    }
    Ok(json!({
        "PathOnHost": on_host,
        "PathInContainer": if inside.is_empty() { on_host } else { inside },
        "CgroupPermissions": if permissions.is_empty() { "rwm" } else { permissions },
    }))
}

/// Gives each bind in `host`, the `HostConfig` of a request, a source that no task can replace.
pub(in super::super) fn pin_sources(
    task: &TaskConfig,
    host: &mut Value,
) -> Result<(), PluginError> {
    let mut pins = Pins::new(task)?;
    for bind in host.get_mut("Binds").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some((source, rest)) = bind.as_str().and_then(|it| it.split_once(':')) {
            // The engine would make this kind of source, if it is missing.
            *bind = format!("{}:{rest}", pins.pin(source, true)?).into();
        }
    }
    for mount in host.get_mut("Mounts").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(source) = mount["Source"].as_str().filter(|_| mount["Type"] == "bind") {
            mount["Source"] = pins.pin(source, false)?.into();
        }
    }
    Ok(())
}
