//! Runs a network's plugins for one allocation: ADD in order, and DEL in reverse.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::config::{NetworkConfig, type_of};
use super::plugin::{self, Request};
use super::{firewall, namespace, result};
use crate::model::{AllocNetwork, ClientSettings, PortMapping};
use crate::plugin::{Cancel, ErrorKind, PluginError};
use crate::sys::isolation::Doing;

/// Holds a note for each attachment, and the locks. Its name is that of no CNI network.
pub(super) const DIR: &str = "/var/run/cni/.hostler";
const LONGEST_LOCK_PAUSE: Duration = Duration::from_millis(200);

/// All that the plugins are told, so that DEL matches ADD whatever the files say by then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Attachment {
    id: String,
    config: NetworkConfig,
    namespace: String,
    search_path: String,
    args: String,
    port_mappings: Vec<Value>,
    /// How many plugins have made their part.
    added: usize,
    /// The result of the last of those.
    result: Option<Value>,
    is_complete: bool,
}

fn note_path(id: &str) -> PathBuf {
    Path::new(DIR).join(format!("{id}.json"))
}

impl Attachment {
    /// `ports` are mapped on their host addresses, or on all of them if that is empty.
    pub(crate) fn new(
        id: &str,
        config: NetworkConfig,
        namespace: &str,
        ports: &[PortMapping],
        args: String,
        settings: &ClientSettings,
    ) -> Self {
        let mappings = |port: &PortMapping| {
            ["tcp", "udp"].map(|protocol| {
                json!({
                    "hostPort": port.value,
                    "containerPort": if port.to > 0 { port.to } else { port.value },
                    "protocol": protocol,
                    "hostIP": port.host_ip,
                })
            })
        };
        Self {
            id: id.into(),
            config,
            namespace: namespace.into(),
            search_path: plugin::search_path(settings).into(),
            args,
            port_mappings: ports.iter().flat_map(mappings).collect(),
            added: 0,
            result: None,
            is_complete: false,
        }
    }

    /// An allocation's attachment as far as it has come, if it was begun since the machine's boot.
    pub(crate) fn find(id: &str) -> io::Result<Option<Self>> {
        match fs::read(note_path(id)) {
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error).doing(format_args!("read {:?}", note_path(id))),
        }
    }

    pub(super) fn namespace(&self) -> &Path {
        Path::new(&self.namespace)
    }

    /// The allocation's address, if every plugin has made its part.
    pub(crate) fn status(&self) -> Option<AllocNetwork> {
        result::status(self.result.as_ref().filter(|_| self.is_complete)?).ok()
    }

    fn note(&self) -> io::Result<()> {
        let path = note_path(&self.id);
        let draft = path.with_extension("new");
        let written = fs::write(&draft, serde_json::to_vec(self)?);
        written.and_then(|()| fs::rename(&draft, &path)).doing(format_args!("write {path:?}"))
    }

    /// Keeps all other allocations of this network waiting, those of other hosts too. The plugins make
    /// the bridge and the shared chains on first use, and fail or double them if two do so at once.
    fn lock(&self, cancel: &Cancel) -> Result<File, PluginError> {
        let path = Path::new(DIR).join(format!("{}.lock", self.config.name));
        let file =
            make_dir().and_then(|()| File::create(&path)).doing(format_args!("open {path:?}"))?;
        let mut pause = Duration::from_millis(5);
        // A blocking `flock` cannot be cancelled.
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(cause)) => return Err(cause.into()),
                Err(TryLockError::WouldBlock) if cancel.wait(pause) => {
                    return Err(PluginError::new(ErrorKind::Cancelled, "it was cancelled"));
                }
                Err(TryLockError::WouldBlock) => pause = (pause * 2).min(LONGEST_LOCK_PAUSE),
            }
        }
    }

    fn run(&self, index: usize, command: &str, cancel: &Cancel) -> Result<String, PluginError> {
        let own = &self.config.plugins[index];
        let mut config = Value::Object(own.clone());
        config["name"] = json!(self.config.name);
        config["cniVersion"] = json!(self.config.version);
        if let Some(result) = &self.result {
            config["prevResult"] = result.clone();
        }
        if config.get("capabilities").is_some_and(|it| it["portMappings"] == true) {
            config["runtimeConfig"] = json!({ "portMappings": self.port_mappings });
        }
        let request = Request {
            command,
            container_id: &self.id,
            namespace: &self.namespace,
            args: &self.args,
            search_path: &self.search_path,
        };
        request.send(type_of(own), &config, cancel)
    }

    /// After an error, [`remove`](Self::remove) undoes what it has made.
    pub(crate) fn add(mut self, cancel: &Cancel) -> Result<AllocNetwork, PluginError> {
        let _lock = self.lock(cancel)?;
        if let Some(forwarding) = &self.config.forwarding {
            forwarding.allow(cancel)?;
        }
        let mut last = String::new();
        while let Some(plugin) = self.config.plugins.get(self.added) {
            last = format!("the CNI plugin {:?}", type_of(plugin));
            self.note()?;
            let printed = self.run(self.added, "ADD", cancel)?;
            let result: serde_json::Map<_, _> =
                serde_json::from_str(&printed).map_err(|cause| {
                    PluginError::other(format!("{last} has printed no result in JSON: {cause}"))
                })?;
            self.result = Some(result.into());
            self.added += 1;
        }
        self.is_complete = true;
        self.note()?;
        let status = result::status(self.result.as_ref().unwrap_or(&Value::Null));
        status.map_err(|why| PluginError::other(format!("{last} has given no network: {why}")))
    }

    /// Undoes the attachment of allocation `id`, however far it has come.
    ///
    /// `planned` is the attachment as it was before ADD. It stands in once a reboot has removed the
    /// note, since a network may keep its leases on disk. It has no result, whose address may be
    /// another allocation's by now.
    pub(crate) fn remove(
        id: &str,
        planned: Option<&Self>,
        settings: &ClientSettings,
        cancel: &Cancel,
    ) -> Result<(), PluginError> {
        let Some(mut this) = Self::find(id)?.or(planned.cloned()) else { return Ok(()) };
        let _lock = this.lock(cancel)?;
        let current = plugin::search_path(settings);
        if !this.search_path.starts_with(current) {
            this.search_path = format!("{current}:{}", this.search_path);
        }
        // A plugin refuses a path that is no namespace, and then frees no lease.
        if namespace::is_gone(this.namespace()) {
            this.namespace.clear();
        }
        this.is_complete = false;
        while let Some(index) = this.config.plugins.len().checked_sub(1) {
            // No plugin is run again once the lease may be free, with an address that is another's.
            this.note()?;
            match this.run(index, "DEL", cancel) {
                Err(error) if index < this.added || cancel.is_cancelled() => return Err(error),
                // What has kept it from ADD, such as a wrong setting, may keep it from DEL for ever.
                Err(error) => log::debug!("allocation {id}: {error}"),
                Ok(_) => {}
            }
            if this.config.plugins[index].get("ipMasq").is_some_and(|it| *it == true) {
                firewall::remove_masquerade(&this.config.name, id, cancel)?;
            }
            this.config.plugins.pop();
        }
        Ok(fs::remove_file(note_path(id)).doing(format_args!("remove {:?}", note_path(id)))?)
    }
}

/// Makes [`DIR`]. The notes in it have the settings of networks, which may be secret.
pub(super) fn make_dir() -> io::Result<()> {
    fs::create_dir_all("/var/run/cni")?;
    crate::sys::files::private_dir(Path::new(DIR))
}
