//! From a candidate to a configured plugin: launch, construct or reattach; probe; configure.

use std::sync::Arc;

use super::record::digest;
use super::{
    Candidate, CatalogEntry, Child, Executable, Failure, Fault, InProcessPlugin, Link, Loader,
    PluginRecord, Source, Standing, Version, version,
};
use crate::model::{PluginInfo, PluginKind, shorten};
use crate::plugin::{API_VERSION, Cancel, ErrorKind, Guard, Plugin, PluginError};
use crate::schema::Spec;
use crate::store::{Record, StoreError};
use crate::sys::descriptors;
use crate::wire::client::Connection;

/// The maximum length of a plugin's name or version.
const MAX_NAME: usize = 128;

impl Loader {
    /// Starts and configures `candidate`, reusing the `recorded` process if possible. `entry` is
    /// set as soon as the plugin has answered its probe.
    pub(crate) fn load(
        self: &Arc<Self>,
        candidate: &Candidate,
        recorded: Option<PluginRecord>,
        entry: &mut Option<CatalogEntry>,
        stop: &Cancel,
    ) -> Result<Link, Failure> {
        if let Some(link) =
            recorded.and_then(|record| self.resume(candidate, record, entry, stop).transpose())
        {
            return Ok(link?);
        }
        match &candidate.source {
            Source::External(executable) => self.launch(candidate, executable, entry, stop),
            Source::InProcess(plugin) => Ok(self.construct(candidate, plugin, entry)?),
            #[cfg(feature = "csi")]
            Source::Csi(plugin) => {
                Ok(Link::Csi(Box::new(self.connect_csi(candidate, plugin, entry, stop)?)))
            }
        }
    }

    fn construct(
        &self,
        candidate: &Candidate,
        plugin: &Plugin,
        entry: &mut Option<CatalogEntry>,
    ) -> Result<Link, Fault> {
        let entry =
            entry.insert(self.describe(candidate, plugin.info.clone(), plugin.schema.clone())?);
        let config = decode(candidate, entry)?;
        let (context, events) = self.context.with_events();
        let instance =
            plugin.construct(&config, &context).map_err(|error| config_fault(candidate, error))?;
        Ok(Link::InProcess(InProcessPlugin {
            instance,
            guard: Guard::new(),
            events,
            initialised: false,
        }))
    }

    fn launch(
        self: &Arc<Self>,
        candidate: &Candidate,
        executable: &Executable,
        entry: &mut Option<CatalogEntry>,
        stop: &Cancel,
    ) -> Result<Link, Failure> {
        let (mut child, connection, address, stamp) =
            Child::launch(self, &candidate.label, executable, stop)?;
        let mut configure = |child: &mut Child| {
            let entry = entry.insert(self.probe(candidate, child, &connection, stop)?);
            let config = decode(candidate, entry)?;
            let record = PluginRecord {
                candidate: candidate.key(),
                name: entry.info.name.clone(),
                driver: entry.info.kind == PluginKind::Driver,
                process: child.process.id().clone(),
                handshake: address.to_string(),
                dir: child.dir.path().to_owned(),
                executable: stamp.clone(),
                args: executable.args.clone(),
                sha256: executable.sha256.clone(),
                config: digest(&config),
            };
            let reply = child
                .reply(&connection.set_config(config, &self.context, &entry.api_version), stop)?;
            reply.map(|()| Box::new(record)).map_err(|error| config_fault(candidate, error))
        };
        match configure(&mut child) {
            Ok(record) => Ok(Link::External { child: Box::new(child), connection, record }),
            Err(fault) => Err(child.explain(fault)),
        }
    }

    /// Reattaches to a recorded driver. With `None` the driver has been stopped, and must be
    /// launched again. After an error it still runs, so that a host with a valid config can
    /// reattach.
    fn resume(
        self: &Arc<Self>,
        candidate: &Candidate,
        record: PluginRecord,
        entry: &mut Option<CatalogEntry>,
        stop: &Cancel,
    ) -> Result<Option<Link>, Fault> {
        let replace = |why: &dyn std::fmt::Display| {
            log::info!(
                "plugin {:?} (pid {}) is launched afresh: {why}",
                record.name,
                record.process.pid
            );
            Ok(None)
        };
        // gRPC aborts the process if it cannot make its poller.
        descriptors::check_spare().map_err(Fault::Unknown)?;
        let Some((mut child, address)) = Child::reattach(self, &record).map_err(Fault::Unknown)?
        else {
            return replace(&"its process is gone");
        };
        let connection = address.as_ref().map(|address| child.connect(address));
        if !record.driver {
            return replace(&"only drivers are reattached");
        }
        let (Some(address), Some(mut connection)) = (address, connection) else {
            return replace(&"it does not listen at its address");
        };
        if !record.runs(candidate) {
            return replace(&"its executable or arguments have changed");
        }
        let mut current_config = |child: &mut Child, connection: &Connection| {
            // The probe stands in for a health check.
            let limit = self.timing.health_timeout;
            decode(
                candidate,
                entry.insert(self.probe(candidate, child, &connection.within(limit), stop)?),
            )
        };
        let mut config = current_config(&mut child, &connection);
        // gRPC does not report whether the host or the plugin caused a failed connection.
        if matches!(&config, Err(Fault::Call { source, .. }) if source.kind() == ErrorKind::Unavailable)
        {
            if let Err(cause) = descriptors::check_spare() {
                child.detach();
                return Err(Fault::Unknown(cause));
            }
            connection = child.connect(&address);
            config = current_config(&mut child, &connection);
        }
        match config {
            Ok(config) if digest(&config) != record.config => replace(&"its config has changed"),
            Ok(_) => {
                log::info!("reattached to driver {:?} (pid {})", record.name, record.process.pid);
                Ok(Some(Link::External {
                    child: Box::new(child),
                    connection,
                    record: Box::new(record),
                }))
            }
            Err(fault @ Fault::Interrupted) => {
                child.detach();
                Err(fault)
            }
            // This error fails the host's start, so the driver is left running. Without a block the
            // host still starts, so the driver is stopped.
            Err(fault @ Fault::Config(_)) if candidate.config.is_some() => {
                child.detach();
                Err(fault)
            }
            Err(fault) => replace(&child.explain(fault).fault),
        }
    }

    fn probe(
        &self,
        candidate: &Candidate,
        child: &mut Child,
        connection: &Connection,
        stop: &Cancel,
    ) -> Result<CatalogEntry, Fault> {
        let (info, schema) = (connection.info(), connection.schema());
        let info = child.reply(&info, stop)?.map_err(Fault::call("PluginInfo"))?;
        let schema = child.reply(&schema, stop)?.map_err(Fault::call("ConfigSchema"))?;
        self.describe(candidate, info, schema).inspect(|entry| child.rename(&entry.info.name))
    }

    /// Checks what a plugin says about itself, and chooses the API version.
    fn describe(
        &self,
        candidate: &Candidate,
        info: PluginInfo,
        schema: Option<Spec>,
    ) -> Result<CatalogEntry, Fault> {
        let unusable = |why: String| Err(Fault::Unusable(why));
        if info.name.is_empty()
            || info.name.len() > MAX_NAME
            || crate::model::printable(&info.name) != info.name
        {
            return unusable(format!(
                "its name is {:?}: it must be 1 to {MAX_NAME} printable bytes",
                shorten(&info.name, MAX_NAME)
            ));
        }
        if info.version.len() > MAX_NAME || Version::parse(&info.version).is_none() {
            return unusable(format!(
                "its version is {:?}: it must be one such as \"v1.2.3\", of at most {MAX_NAME} bytes",
                shorten(&info.version, MAX_NAME)
            ));
        }
        let default = [API_VERSION.to_owned()];
        let ours = self.api_versions.get(&info.kind).map_or(&default[..], Vec::as_slice);
        let Some(api_version) = version::choose(&info.api_versions, ours).cloned() else {
            let theirs = format!("{:?}", info.api_versions);
            return unusable(format!(
                "it speaks the API versions {}, and this host {ours:?}: use a build that shares one",
                shorten(&theirs, 200)
            ));
        };
        if let Some(Err(cause)) =
            schema.as_ref().map(|schema| schema.check(self.limits.schema_depth))
        {
            return unusable(format!("its config schema cannot be used: {cause}"));
        }
        let path = match &candidate.source {
            Source::External(executable) => Some(executable.path.clone()),
            _ => None,
        };
        let (label, has_block) = (candidate.label.clone(), candidate.config.is_some());
        Ok(CatalogEntry {
            info,
            api_version,
            schema,
            label,
            path,
            has_block,
            standing: Standing::Chosen,
        })
    }

    /// Returns the records of an earlier host's plugins, and kills its launches that have no
    /// record.
    pub(crate) fn recover(&self) -> Result<Vec<PluginRecord>, StoreError> {
        let records: Vec<_> =
            PluginRecord::load_all(&*self.store)?.into_iter().map(|(_, record)| record).collect();
        // Compare names, since the same directory can have two paths.
        let recorded: std::collections::HashSet<_> =
            records.iter().map(|record| record.dir().key()).collect();
        for dir in self.runtime.launches().into_iter().filter(|dir| !recorded.contains(&dir.key()))
        {
            if let Some(process) = dir.process().map_err(|it| StoreError::io(dir.path(), it))? {
                log::info!(
                    "killing process {}, a plugin that an earlier host left with no record",
                    process.id().pid
                );
                dir.kill(&process);
            }
            dir.remove();
        }
        Ok(records)
    }

    /// Stops a recorded plugin that this host does not want.
    pub(crate) fn stop_recorded(self: &Arc<Self>, record: &PluginRecord) {
        let name = &record.name;
        match Child::reattach(self, record) {
            Ok(Some((mut child, address))) => {
                if let Some(address) = address {
                    child.connect(&address);
                }
                drop(child);
                log::info!("stopped plugin {name:?}, which is no longer in the catalog");
            }
            Ok(None) => {}
            Err(cause) => log::warn!("plugin {name:?} is left for the next host to stop: {cause}"),
        }
    }
}

fn decode(candidate: &Candidate, entry: &CatalogEntry) -> Result<Vec<u8>, Fault> {
    let decoded = candidate.effective_config().decode(entry.schema.as_ref());
    decoded.map_err(|error| Fault::Config(error.in_plugin(&candidate.label)))
}

/// Distinguishes a refused config from a plugin that died or hung in `SetConfig`.
fn config_fault(candidate: &Candidate, error: PluginError) -> Fault {
    if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::TimedOut | ErrorKind::Cancelled) {
        return Fault::call("SetConfig")(error);
    }
    let message = error.to_string();
    let message = message.strip_prefix("SetConfig failed: ").unwrap_or(&message).to_owned();
    Fault::Refused(
        candidate.effective_config().refused(message).with_cause(error).in_plugin(&candidate.label),
    )
}
