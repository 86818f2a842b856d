//! Connects to a CSI plugin: starts it if the host supervises it, waits for its socket, and reads
//! its records.

mod plugin;
mod socket;

use std::cell::LazyCell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, after, never, select};
pub use plugin::CsiPlugin;
pub(crate) use plugin::Endpoint;
use socket::Socket;

use super::candidate::FileStamp;
use super::{
    Candidate, CatalogEntry, Child, Executable, Failure, Fault, Loader, PluginRecord, Standing,
};
use crate::model::{CsiInfo, PluginInfo, PluginKind};
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::sys::descriptors;
use crate::wire::client::Connection;

/// The first and the longest delay between checks for a missing socket. The delay doubles.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(250)];

/// A connected CSI plugin. Dropping this stops a supervised one.
pub(crate) struct CsiLink {
    loader: Arc<Loader>,
    pub(crate) plugin: CsiPlugin,
    /// [`Candidate::key`].
    key: String,
    path: PathBuf,
    socket: Socket,
    /// The plugin's records, with the fields that are read once for each socket.
    identity: Vec<CsiInfo>,
    /// Its process, if the host runs it.
    pub(crate) child: Option<Child>,
}

/// How other threads call a CSI plugin.
#[derive(Clone)]
pub(crate) struct CsiService {
    pub(crate) id: String,
    pub(crate) connection: Connection,
    /// The connection reaches the plugin through this descriptor, so its number must not be reused.
    socket: Arc<File>,
    /// [`CsiPlugin::volumes_dir`].
    pub(crate) volumes_dir: Option<PathBuf>,
    pub(crate) records: Vec<CsiInfo>,
}

impl CsiService {
    /// Whether both have one socket, and records that differ at most in their times.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.socket, &other.socket)
            && self.records.iter().zip(&other.records).all(|(a, b)| a.eq_ignoring_time(b))
    }
}

impl Loader {
    pub(super) fn connect_csi(
        self: &Arc<Self>,
        candidate: &Candidate,
        plugin: &CsiPlugin,
        entry: &mut Option<CatalogEntry>,
        stop: &Cancel,
    ) -> Result<CsiLink, Failure> {
        let (mut child, path, program) = match &plugin.endpoint {
            Endpoint::Socket(path) => (None, path.clone(), None),
            Endpoint::Command { program, args } => {
                let program = locate(program);
                let child = self.run_csi(&plugin.id, &program, args)?;
                let path = socket_in(child.dir.path());
                (Some(child), path, Some(program))
            }
        };
        let exited = child.as_ref().map_or_else(never, Child::exited);
        let (socket, identity) = self
            .wait_for_csi(plugin, &path, &exited, stop)
            .map_err(|fault| explain(&mut child, fault))?;
        let version =
            identity.first().map(|record| record.provider_version.clone()).unwrap_or_default();
        *entry = Some(CatalogEntry {
            info: PluginInfo {
                name: plugin.id.clone(),
                kind: PluginKind::Csi,
                version,
                api_versions: vec!["v1".into()],
            },
            api_version: "v1".into(),
            schema: None,
            label: candidate.label.clone(),
            path: program.or_else(|| Some(path.clone())),
            has_block: true,
            standing: Standing::Chosen,
        });
        Ok(CsiLink {
            loader: self.clone(),
            plugin: plugin.clone(),
            key: candidate.key(),
            path,
            socket,
            identity,
            child,
        })
    }

    fn run_csi(
        self: &Arc<Self>,
        id: &str,
        program: &Path,
        args: &[String],
    ) -> Result<Child, Fault> {
        let executable = Executable {
            path: program.to_owned(),
            args: Vec::new(),
            sha256: None,
            stamp: FileStamp::default(),
        };
        let (child, _) = Child::spawn(self, id, &executable, None, |command, dir| {
            let endpoint = format!("unix://{}", socket_in(dir).display());
            command
                .args(args.iter().map(|arg| arg.replace("${CSI_ENDPOINT}", &endpoint)))
                .env("CSI_ENDPOINT", &endpoint);
        })?;
        Ok(child)
    }

    /// Waits until something listens at `path`, and asks what it is.
    fn wait_for_csi(
        &self,
        plugin: &CsiPlugin,
        path: &Path,
        exited: &Receiver<()>,
        stop: &Cancel,
    ) -> Result<(Socket, Vec<CsiInfo>), Fault> {
        let (start, mut pause) = (Instant::now(), RETRY_DELAYS[0]);
        loop {
            let late = start.elapsed() >= plugin.health_timeout;
            match self
                .open_csi(plugin, path, stop)
                .map(|socket| (identify(&socket, plugin), socket))
            {
                Ok((Ok(identity), socket)) => return Ok((socket, identity)),
                // A supervised plugin may still be starting.
                Ok((Err(_), _)) if !late && matches!(plugin.endpoint, Endpoint::Command { .. }) => {
                }
                Ok((Err(source), _)) => {
                    return Err(Fault::NotCsi { path: path.to_owned(), source });
                }
                Err(source) if late => {
                    return Err(Fault::NoSocket {
                        path: path.to_owned(),
                        within: plugin.health_timeout,
                        source,
                    });
                }
                Err(_) => {}
            }
            select! {
                recv(stop.channel()) -> _ => return Err(Fault::Interrupted),
                recv(exited) -> _ => return Err(Fault::Exited(None)),
                recv(after(pause)) -> _ => pause = (2 * pause).min(RETRY_DELAYS[1]),
            }
        }
    }

    fn open_csi(&self, plugin: &CsiPlugin, path: &Path, stop: &Cancel) -> std::io::Result<Socket> {
        Socket::open(self, path, self.timing.call.min(plugin.health_timeout), stop)
    }
}

impl CsiLink {
    /// Probes the plugin, and returns its records. An error means that it cannot be reached.
    pub(crate) fn fingerprint(&mut self, stop: &Cancel) -> Result<Vec<CsiInfo>, Fault> {
        let is_replaced = self.socket.is_replaced();
        if is_replaced && descriptors::check_spare().is_err() {
            // There are too few descriptors to connect to the new socket, so the last records are
            // kept.
            return Ok(self.identity.clone());
        }
        if is_replaced && let Ok(socket) = self.loader.open_csi(&self.plugin, &self.path, stop) {
            let identity = identify(&socket, &self.plugin)
                .map_err(|source| Fault::NotCsi { path: self.path.clone(), source })?;
            self.socket = socket;
            self.identity = identity;
        }
        let client = &self.socket.client;
        // A broken connection is UNAVAILABLE, and so is the answer of a plugin whose backend is down.
        let is_unresponsive = LazyCell::new(|| client.info().is_err());
        let is_out_of_reach = |error: &PluginError| match error.kind() {
            ErrorKind::Unavailable => *is_unresponsive,
            kind => kind == ErrorKind::Cancelled,
        };
        let ready = client.is_ready();
        for record in &mut self.identity {
            let outcome = ready.clone().and_then(|ready| {
                // Until it is ready, the specification lets its other services fail.
                if !ready {
                    return Ok(false);
                }
                if let Some(controller) = &mut record.controller {
                    controller.capabilities = client.controller_capabilities()?;
                }
                if let Some(node) = &mut record.node {
                    if node.id.is_empty() && !record.healthy {
                        *node = client.node_info()?;
                    }
                    node.capabilities = client.node_capabilities()?;
                }
                Ok(true)
            });
            (record.healthy, record.health_description) = match outcome {
                Ok(ready) => (ready, if ready { "healthy" } else { "unhealthy" }.into()),
                Err(error) if is_out_of_reach(&error) => {
                    return Err(Fault::call("the fingerprint")(error));
                }
                Err(error) => (false, format!("the fingerprint failed: {error}")),
            };
            record.update_time = SystemTime::now();
        }
        Ok(self.identity.clone())
    }

    /// The plugin as the last fingerprint has found it.
    pub(crate) fn service(&self) -> CsiService {
        CsiService {
            id: self.plugin.id.clone(),
            connection: self.socket.client.connection.clone(),
            socket: self.socket.file.clone(),
            volumes_dir: self.plugin.volumes_dir.clone(),
            records: self.identity.clone(),
        }
    }

    /// Records a supervised plugin, so that a later host can stop it.
    pub(super) fn save(&mut self) -> Result<(), crate::store::StoreError> {
        let Some(child) = &mut self.child else { return Ok(()) };
        child.save(&PluginRecord {
            candidate: self.key.clone(),
            name: self.plugin.id.clone(),
            driver: false,
            process: child.process.id().clone(),
            handshake: String::new(),
            dir: child.dir.path().to_owned(),
            executable: FileStamp::default(),
            args: Vec::new(),
            sha256: None,
            config: String::new(),
        })
    }
}

pub(super) fn explain(child: &mut Option<Child>, fault: Fault) -> Failure {
    match child {
        Some(child) => child.explain(fault),
        None => fault.into(),
    }
}

/// A plugin that is not ready is asked about its node later, by [`CsiLink::fingerprint`].
fn identify(socket: &Socket, plugin: &CsiPlugin) -> Result<Vec<CsiInfo>, PluginError> {
    let (provider, provider_version) = socket.client.info()?;
    let (requires_controller_plugin, requires_topologies) = socket.client.plugin_capabilities()?;
    let fill = |blank: CsiInfo| {
        let node = match &blank.node {
            Some(_) if socket.client.is_ready().unwrap_or(true) => Some(socket.client.node_info()?),
            unread => unread.clone(),
        };
        let (provider, provider_version) = (provider.clone(), provider_version.clone());
        Ok(CsiInfo {
            provider,
            provider_version,
            requires_controller_plugin,
            requires_topologies,
            node,
            ..blank
        })
    };
    plugin.placeholder_records().into_iter().map(fill).collect()
}

fn socket_in(dir: &Path) -> PathBuf {
    dir.join("csi.sock")
}

/// A bare name is looked for on `PATH`.
fn locate(program: &Path) -> PathBuf {
    let bare = program.to_str().filter(|name| !name.contains('/'));
    let found = bare.and_then(crate::sys::files::on_path);
    found.or_else(|| std::path::absolute(program).ok()).unwrap_or_else(|| program.to_owned())
}
