//! Reads the keys of a `client` block that describe the node or restrict its tasks.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::artifact;
use super::cursor::Parsed;
use super::section::Section;
use super::variables;
use crate::model::check_name;
use crate::model::{Cidr, ClientSettings, HostNetwork, IdSet, StaticVolume};
use crate::schema::value::Value;

const ANY: i64 = u32::MAX as i64;

/// What one block sets, apart from its `options`.
pub(super) fn read(client: Section<'_>) -> Parsed<ClientSettings> {
    let family = client.one_of("preferred_address_family", &["ipv4", "ipv6"])?;
    let mut settings = ClientSettings {
        class: client.text("node_class")?,
        pool: client.text("node_pool")?,
        meta: client.map("meta")?,
        no_host_uuid: client.get("no_host_uuid", Value::to_bool)?,
        total_mhz: positive(client, "cpu_total_compute", ANY)?,
        memory_total_mb: positive(client, "memory_total_mb", ANY)?,
        disk_total_mb: positive(client, "disk_total_mb", ANY)?,
        network_interface: client.text("network_interface")?,
        prefers_ipv6: family.map(|family| family == "ipv6"),
        min_dynamic_port: positive(client, "min_dynamic_port", 65535)?,
        max_dynamic_port: positive(client, "max_dynamic_port", 65535)?,
        reservable_cores: ids(client, "reservable_cores")?,
        max_allocs: positive(client, "node_max_allocs", ANY)?,
        gc_max_allocs: positive(client, "gc_max_allocs", ANY)?,
        max_kill_timeout: client.duration("max_kill_timeout")?,
        disable_remote_exec: client.get("disable_remote_exec", Value::to_bool)?,
        alloc_dir: client.text("alloc_dir")?.map(PathBuf::from),
        alloc_mounts_dir: client.text("alloc_mounts_dir")?.map(PathBuf::from),
        host_volumes_dir: absolute(client, "host_volumes_dir")?,
        cgroup_parent: cgroup_parent(client)?,
        chroot_env: chroot_env(client)?,
        ..ClientSettings::default()
    };
    settings.merge(bridge_and_cni(client)?);
    for block in client.blocks("reserved")? {
        settings.merge(reserved(block)?);
    }
    for block in client.blocks("users")? {
        settings.merge(users(block)?);
    }
    for block in client.blocks("template")? {
        settings.merge(variables::template(block)?);
    }
    for block in client.blocks("artifact")? {
        settings.merge(artifact::read(block)?);
    }
    for (label, block) in client.labelled("host_volume")? {
        settings.host_volumes.insert(label.key.clone(), host_volume(block)?);
    }
    for (label, block) in client.labelled("host_network")? {
        settings.host_networks.insert(label.key.clone(), host_network(block)?);
    }
    Ok(settings)
}

/// Refuses a range whose ends, which may come from two files, are the wrong way round.
pub(super) fn check_ranges(client: Section<'_>, merged: &ClientSettings) -> Parsed<()> {
    let (min, max) = merged.dynamic_ports().into_inner();
    if min > max {
        let message = format!("{min} is above max_dynamic_port, which is {max}");
        return Err(client.error("min_dynamic_port", message).with_help("set both"));
    }
    let (min, max) = merged.dynamic_users().into_inner();
    if min > max && max != -1 {
        let message = format!("dynamic_user_min is {min}, above dynamic_user_max, which is {max}");
        return Err(client.error("users", message).with_help("set both"));
    }
    Ok(())
}

/// A number of which zero means "not set", as in Nomad.
pub(super) fn positive<T>(block: Section<'_>, key: &str, most: i64) -> Parsed<Option<T>>
where
    T: TryFrom<i64> + Default + PartialEq,
{
    Ok(block.number(key, 0, most)?.filter(|number| *number != T::default()))
}

/// A list of ports or cores.
fn ids(block: Section<'_>, key: &str) -> Parsed<Option<IdSet>> {
    let ids = block.get(key, |value| match value.to_text()?.parse::<IdSet>()? {
        ids if ids.highest() > Some(65535) => Err("expected no number above 65535".into()),
        ids => Ok(ids),
    });
    Ok(ids?.filter(|ids| ids.highest().is_some()))
}

fn reserved(block: Section<'_>) -> Parsed<ClientSettings> {
    // Nomad has not read `iops` since 0.9.
    block.only(&["cores", "cpu", "disk", "iops", "memory", "reserved_ports"])?;
    Ok(ClientSettings {
        reserved_mhz: positive(block, "cpu", ANY)?,
        reserved_memory_mb: positive(block, "memory", ANY)?,
        reserved_disk_mb: positive(block, "disk", ANY)?,
        reserved_cores: ids(block, "cores")?,
        reserved_ports: ids(block, "reserved_ports")?,
        ..ClientSettings::default()
    })
}

fn users(block: Section<'_>) -> Parsed<ClientSettings> {
    block.only(&["dynamic_user_max", "dynamic_user_min"])?;
    let id = |key| match block.number(key, -1, ANY - 1)? {
        Some(0) => Err(block.error(key, "0 is root").with_help("use -1 to turn dynamic users off")),
        id => Ok(id),
    };
    Ok(ClientSettings {
        dynamic_user_min: id("dynamic_user_min")?,
        dynamic_user_max: id("dynamic_user_max")?,
        ..ClientSettings::default()
    })
}

fn bridge_and_cni(client: Section<'_>) -> Parsed<ClientSettings> {
    let subnet = |key, of_ipv6, example: &str| match client.text(key)?.map(|it| it.parse::<Cidr>())
    {
        Some(Ok(block)) if block.is_subnet(of_ipv6) => Ok(Some(block)),
        Some(_) => Err(client
            .error(key, "it is not a subnet")
            .with_help(format!("give its first address and its prefix, such as {example:?}"))),
        None => Ok(None),
    };
    let bridge_name = client.text("bridge_network_name")?;
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    if bridge_name.as_ref().is_some_and(|name| name.len() > 15 || !name.chars().all(is_plain)) {
        return Err(client
            .error("bridge_network_name", "it is not the name of an interface")
            .with_help("use up to 15 letters, digits, \"_\", \".\" and \"-\""));
    }
    // A plugin does not share the working directory.
    let cni_path = client.text("cni_path")?.map(|path| {
        let dirs = path.split(':').flat_map(std::path::absolute);
        dirs.map(|dir| dir.display().to_string()).collect::<Vec<_>>().join(":")
    });
    Ok(ClientSettings {
        cni_path,
        cni_config_dir: absolute(client, "cni_config_dir")?,
        bridge_name,
        bridge_subnet: subnet("bridge_network_subnet", false, "172.26.64.0/20")?,
        bridge_subnet_ipv6: subnet("bridge_network_subnet_ipv6", true, "fd00:a110:c8::/64")?,
        bridge_hairpin: client.get("bridge_network_hairpin_mode", Value::to_bool)?,
        binds_wildcard: client.get("bind_wildcard_default_host_network", Value::to_bool)?,
        ..ClientSettings::default()
    })
}

fn host_network(block: Section<'_>) -> Parsed<HostNetwork> {
    block.only(&["cidr", "interface", "name", "reserved_ports"])?;
    let blocks = block.get("cidr", |value| {
        value.to_text()?.split(',').filter(|part| !part.is_empty()).map(str::parse).collect()
    });
    Ok(HostNetwork {
        blocks: blocks?.unwrap_or_default(),
        interface: block.text("interface")?,
        reserved_ports: ids(block, "reserved_ports")?.unwrap_or_default(),
    })
}

fn host_volume(block: Section<'_>) -> Parsed<StaticVolume> {
    block.only(&["name", "path", "read_only"])?;
    Ok(StaticVolume {
        path: absolute(block, "path")?.ok_or_else(|| block.missing("path"))?,
        read_only: block.get("read_only", Value::to_bool)?.unwrap_or(false),
    })
}

/// A relative path starts at the working directory, which a driver does not share.
fn absolute(block: Section<'_>, key: &str) -> Parsed<Option<PathBuf>> {
    let path = block.text(key)?.map(std::path::absolute).transpose();
    path.map_err(|cause| block.error(key, cause.to_string()))
}

fn cgroup_parent(client: Section<'_>) -> Parsed<Option<String>> {
    let parent = client.text("cgroup_parent")?;
    for part in parent.iter().flat_map(|parent| parent.trim_matches('/').split('/')) {
        check_name(part).map_err(|problem| client.error("cgroup_parent", problem))?;
    }
    Ok(parent)
}

fn chroot_env(client: Section<'_>) -> Parsed<BTreeMap<PathBuf, PathBuf>> {
    let mut paths = BTreeMap::new();
    for (source, target) in client.map("chroot_env")? {
        let leaves = Path::new(&target).components().any(|part| part == Component::ParentDir);
        let target_path = Path::new("/").join(&target);
        if !source.starts_with('/') || leaves || target_path.parent().is_none() {
            return Err(client
                .error("chroot_env", format!("{source:?} cannot be put at {target:?}"))
                .with_help("map an absolute path to one below the root, with no `..` in it"));
        }
        paths.insert(source.into(), target_path);
    }
    Ok(paths)
}
