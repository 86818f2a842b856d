//! What agent files say of a cluster. It counts only for a host that joins one.

use std::path::PathBuf;
use std::time::Duration;

use super::cursor::Parsed;
use super::section::{Section, replace};
use crate::schema::tree::Place;
use crate::schema::value::Value;

#[derive(Clone, Debug, Default)]
pub(crate) struct ClusterConfig {
    /// Those of `servers` and of `server_join`, from every file.
    pub(crate) servers: Vec<(String, Place)>,
    pub(crate) retry_max: Option<u32>,
    pub(crate) retry_interval: Option<Duration>,
    /// Where `server { enabled = true }` stands.
    pub(crate) is_server: Option<Place>,
    /// Where Nomad's client keeps its id, its secret and its introduction token.
    pub(crate) state_dir: Option<PathBuf>,

    pub(crate) acl_enabled: bool,

    pub(crate) network_speed: Option<u32>,
    pub(crate) service_discovery: Option<bool>,
    pub(crate) gc_interval: Option<Duration>,
    /// In percent.
    pub(crate) gc_disk_threshold: Option<f64>,
    pub(crate) gc_inode_threshold: Option<f64>,
    pub(crate) gc_volumes_on_node_gc: bool,

    pub(crate) leave_on_interrupt: bool,
    pub(crate) leave_on_terminate: bool,
    pub(crate) drain_on_shutdown: Option<DrainBlock>,
}

/// A `drain_on_shutdown` block.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DrainBlock {
    pub(crate) deadline: Option<Duration>,
    pub(crate) force: bool,
    pub(crate) ignore_system_jobs: bool,
}

impl ClusterConfig {
    /// Takes what one file sets.
    pub(super) fn add(&mut self, top: Section<'_>) -> Parsed<()> {
        switch(top, "leave_on_interrupt", &mut self.leave_on_interrupt)?;
        switch(top, "leave_on_terminate", &mut self.leave_on_terminate)?;
        for server in top.blocks("server")? {
            if let Some(is_enabled) = server.get("enabled", Value::to_bool)? {
                self.is_server = is_enabled.then(|| server.node.place.clone());
            }
        }
        for acl in top.blocks("acl")? {
            switch(acl, "enabled", &mut self.acl_enabled)?;
        }
        top.blocks("client")?.into_iter().try_for_each(|client| self.add_client(client))
    }

    fn add_client(&mut self, client: Section<'_>) -> Parsed<()> {
        self.add_servers(client, "servers")?;
        for join in client.blocks("server_join")? {
            self.add_servers(join, "retry_join")?;
            replace(&mut self.retry_interval, join.duration("retry_interval")?);
            replace(&mut self.retry_max, join.number::<u32>("retry_max", 0, u32::MAX.into())?);
        }
        replace(&mut self.state_dir, client.text("state_dir")?);
        let speed = super::client::positive::<u32>(client, "network_speed", u32::MAX.into())?;
        replace(&mut self.network_speed, speed);
        let discovery = client.get("nomad_service_discovery", Value::to_bool)?;
        replace(&mut self.service_discovery, discovery);
        replace(&mut self.gc_interval, client.duration("gc_interval")?.filter(|it| !it.is_zero()));
        replace(&mut self.gc_disk_threshold, percent(client, "gc_disk_usage_threshold")?);
        replace(&mut self.gc_inode_threshold, percent(client, "gc_inode_usage_threshold")?);
        switch(client, "gc_volumes_on_node_gc", &mut self.gc_volumes_on_node_gc)?;
        for block in client.blocks("drain_on_shutdown")? {
            block.only(&["deadline", "force", "ignore_system_jobs"])?;
            let drain = self.drain_on_shutdown.get_or_insert_default();
            replace(&mut drain.deadline, block.duration("deadline")?);
            switch(block, "force", &mut drain.force)?;
            switch(block, "ignore_system_jobs", &mut drain.ignore_system_jobs)?;
        }
        Ok(())
    }

    fn add_servers(&mut self, block: Section<'_>, key: &str) -> Parsed<()> {
        if let Some((addresses, entry)) = block.texts(key)?.zip(block.entry(key)) {
            let place = &entry.value.place;
            self.servers.extend(addresses.into_iter().map(|address| (address, place.clone())));
        }
        Ok(())
    }
}

fn switch(block: Section<'_>, key: &str, setting: &mut bool) -> Parsed<()> {
    *setting = block.get(key, Value::to_bool)?.unwrap_or(*setting);
    Ok(())
}

/// Zero means "not set", as in Nomad.
fn percent(block: Section<'_>, key: &str) -> Parsed<Option<f64>> {
    let number = block.get(key, |value| {
        let number = value.to_text()?.parse::<f64>().ok().filter(|number| *number >= 0.0);
        number.ok_or_else(|| value.expected("a percentage, such as 80"))
    });
    Ok(number?.filter(|number| *number > 0.0))
}
