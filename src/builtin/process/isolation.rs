//! What `exec` and `java` share: their settings for isolation, and what a task gets from them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};

use rustix::thread::CapabilitySet;
use serde::Deserialize;

use super::cgroup;
use super::denied_ids::DeniedIds;
use super::supervisor::{Program, Supervisor, work_dir};
use crate::model::{
    Capabilities, DeviceNode, DnsConfig, DriverFingerprint, FsIsolation, NetworkMode, TaskConfig,
    TaskMount, sort,
};
use crate::plugin::{Cancel, Context, PluginError, Started};
use crate::schema::{Spec, Type};
use crate::sys::isolation::bind::Bind;
use crate::sys::isolation::launch::Isolation;
use crate::sys::isolation::mounts;
use crate::sys::isolation::privileges::{Privileges, capability};
use crate::sys::isolation::root::{Node, Root};
use crate::sys::isolation::system::SystemFiles;

const DEFAULT_USER: &str = "nobody";
const NEEDS_ROOT: &str = "Driver must run as root";
pub(crate) const DEFAULT_CAPS: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

#[derive(Debug, thiserror::Error)]
#[error("the task cannot be isolated: {0}")]
struct NotIsolated(#[source] io::Error);

/// The plugin's settings.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    no_pivot_root: bool,
    default_pid_mode: String,
    default_ipc_mode: String,
    allow_caps: Option<Vec<String>>,
    denied_host_uids: Option<String>,
    denied_host_gids: String,
}

/// A task's settings.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TaskSettings {
    pid_mode: String,
    ipc_mode: String,
    cap_add: Vec<String>,
    cap_drop: Vec<String>,
    work_dir: String,
}

/// Runs programs in isolation.
pub(super) struct Isolator {
    pub(super) supervisor: Supervisor,
    no_pivot: bool,
    own_pids: bool,
    own_ipc: bool,
    allowed: CapabilitySet,
    denied_ids: DeniedIds,
    pub(super) chroot_env: BTreeMap<PathBuf, PathBuf>,
    data_dir: Option<PathBuf>,
}

impl Isolator {
    pub(super) fn plugin_schema() -> Vec<(&'static str, Spec)> {
        let mode = || Spec::attr(Type::String).default("private");
        let caps = Spec::attr(Type::list(Type::String)).default(DEFAULT_CAPS);
        let mut keys = vec![
            ("default_pid_mode", mode()),
            ("default_ipc_mode", mode()),
            ("allow_caps", caps),
            ("no_pivot_root", Spec::attr(Type::Bool).default(false)),
        ];
        keys.extend(DeniedIds::schema());
        keys
    }

    /// A task's schema: the driver's `own` keys, and those for isolation.
    pub(super) fn task_schema(own: impl IntoIterator<Item = (&'static str, Spec)>) -> Spec {
        let texts = ["pid_mode", "ipc_mode", "work_dir"].map(|key| (key, Spec::attr(Type::String)));
        let caps = ["cap_add", "cap_drop"].map(|key| (key, Spec::attr(Type::list(Type::String))));
        Spec::object(own.into_iter().chain(texts).chain(caps))
    }

    pub(super) fn capabilities() -> Capabilities {
        Capabilities {
            signals: true,
            exec: true,
            fs_isolation: FsIsolation::Chroot,
            network_modes: vec![NetworkMode::Host, NetworkMode::Group],
            mounts: true,
            ..Capabilities::default()
        }
    }

    /// What the driver reports in place of its health, if it cannot isolate a task here.
    pub(super) fn unusable_fingerprint(&self) -> Option<DriverFingerprint> {
        if !rustix::process::geteuid().is_root() {
            return Some(DriverFingerprint::undetected(NEEDS_ROOT));
        }
        let why = mounts::probe().and_then(|()| cgroup::probe(&self.supervisor.context)).err()?;
        Some(DriverFingerprint::unhealthy(why.to_string()))
    }

    pub(super) fn new(config: Config, context: &Context) -> Result<Self, PluginError> {
        let listed = config.allow_caps.map(|names| caps("allow_caps", &names));
        // Nomad refuses root only for drivers that have the names of its own.
        let default_denied = if context.host_id().is_none() { "0" } else { "" };
        let denied_uids = config.denied_host_uids.as_deref().unwrap_or(default_denied);
        Ok(Self {
            supervisor: Supervisor::new(context),
            no_pivot: config.no_pivot_root,
            own_pids: is_private("default_pid_mode", &config.default_pid_mode, true)?,
            own_ipc: is_private("default_ipc_mode", &config.default_ipc_mode, true)?,
            allowed: listed.unwrap_or_else(|| caps("allow_caps", &DEFAULT_CAPS))?,
            denied_ids: DeniedIds::new(denied_uids, &config.denied_host_gids)?,
            chroot_env: context.chroot_env.clone(),
            data_dir: context.data_dir.clone(),
        })
    }

    /// Refuses what [`start`](Self::start) would, on any machine.
    pub(super) fn validate(&self, task: &TaskConfig) -> Result<(), PluginError> {
        let settings = task.decode()?;
        self.privileges(&settings)?;
        self.namespaces(&settings)?;
        work_dir(&settings.work_dir)?;
        self.denied_ids.check_name(if task.user.is_empty() { DEFAULT_USER } else { &task.user })?;
        self.root(task).map(drop)
    }

    /// Starts `program` with the task's directory as its root, and `also` mounted there.
    pub(super) fn start(
        &self,
        task: &TaskConfig,
        mut program: Program,
        also: Option<Bind>,
        cancel: &Cancel,
    ) -> Result<Started, PluginError> {
        if !rustix::process::geteuid().is_root() {
            return Err(PluginError::other(NotIsolated(io::Error::other(NEEDS_ROOT)).to_string()));
        }
        let cgroup = mounts::probe()
            .and_then(|()| cgroup::required(task, &self.supervisor.context))
            .map_err(|why| cgroup::failure(io::Error::new(why.kind(), NotIsolated(why))))?;
        let settings = task.decode()?;
        let (own_pids, own_ipc) = self.namespaces(&settings)?;
        let mut root = self.root(task)?;
        root.binds.extend(also);
        program.isolation = Some(Isolation {
            root,
            cgroup,
            privileges: self.privileges(&settings)?,
            own_pids,
            own_ipc,
        });
        program.dir = "/".into();
        program.work_dir = work_dir(&settings.work_dir)?;
        program.denied_ids = self.denied_ids.clone();
        if program.user.is_empty() {
            program.user = DEFAULT_USER.into();
        }
        Ok(Started::new(self.supervisor.start(task, program, cancel)?))
    }

    fn namespaces(&self, settings: &TaskSettings) -> Result<(bool, bool), PluginError> {
        Ok((
            is_private("pid_mode", &settings.pid_mode, self.own_pids)?,
            is_private("ipc_mode", &settings.ipc_mode, self.own_ipc)?,
        ))
    }

    fn privileges(&self, settings: &TaskSettings) -> Result<Privileges, PluginError> {
        let added = caps("cap_add", &settings.cap_add)?;
        let refused: Vec<_> = (added - self.allowed).iter_names().map(|(name, _)| name).collect();
        if !refused.is_empty() {
            return Err(PluginError::invalid(format!(
                "cap_add asks for {}: add that to allow_caps in the plugin's config",
                refused.join(", ")
            )));
        }
        let usual = caps("allow_caps", &DEFAULT_CAPS)? & self.allowed;
        let bounding = (usual - caps("cap_drop", &settings.cap_drop)?) | added;
        // With the rest, such as SETUID and DAC_OVERRIDE, any user would be as good as root.
        let granted = added | (bounding & CapabilitySet::NET_BIND_SERVICE);
        Ok(Privileges { bounding: bounding.bits(), granted: granted.bits() })
    }

    fn root(&self, task: &TaskConfig) -> Result<Root, PluginError> {
        let source = std::path::absolute(task.shared_dir())?;
        let shared =
            Bind { source, target: "/alloc".into(), read_only: false, follows_host: false };
        let mut binds = [Ok(shared)]
            .into_iter()
            .chain(task.mounts.iter().map(bind))
            .collect::<Result<Vec<_>, _>>()?;
        // A mount would hide those made below it before.
        sort::by_key(&mut binds, |bind| bind.target.components().count());
        Ok(Root {
            dir: std::path::absolute(task.task_dir())?,
            system: SystemFiles::new(&self.chroot_env, self.data_dir.as_deref(), &task.alloc_dir)?,
            binds,
            nodes: task.devices.iter().map(node).collect::<Result<_, _>>()?,
            resolv_conf: task.dns.as_ref().map(resolv_conf),
            no_pivot: self.no_pivot,
        })
    }
}

fn is_private(key: &str, mode: &str, default: bool) -> Result<bool, PluginError> {
    match mode {
        "" => Ok(default),
        "private" => Ok(true),
        "host" => Ok(false),
        _ => Err(PluginError::invalid(format!("{key} is {mode:?}: use \"private\" or \"host\""))),
    }
}

fn caps(key: &str, names: &[impl AsRef<str>]) -> Result<CapabilitySet, PluginError> {
    let unknown = |name| {
        PluginError::invalid(format!(
            "{key} has {name:?}: use a capability such as \"net_raw\", or \"all\""
        ))
    };
    names
        .iter()
        .map(AsRef::as_ref)
        .map(|name| capability(name).ok_or_else(|| unknown(name)))
        .collect()
}

/// A place in the task's root.
fn target(task_path: &str) -> Result<PathBuf, PluginError> {
    let path = Path::new("/").join(task_path);
    let climbs = path.components().any(|part| part == Component::ParentDir);
    if climbs || path.parent().is_none() || path.starts_with("/proc") || path == Path::new("/dev") {
        return Err(PluginError::invalid(format!(
            "nothing can be mounted at {task_path:?}: use a path with no \"..\" that is not /, /dev or in /proc"
        )));
    }
    Ok(path)
}

fn bind(mount: &TaskMount) -> Result<Bind, PluginError> {
    let refuse = |key, value: &str| {
        PluginError::invalid(format!(
            "the mount at {:?} has {key} {value:?}, which is not supported",
            mount.task_path
        ))
    };
    if !mount.selinux_label.is_empty() {
        return Err(refuse("selinux_label", &mount.selinux_label));
    }
    let follows_host = match mount.propagation_mode.as_str() {
        "" | "private" => false,
        "host-to-task" => true,
        other => return Err(refuse("propagation_mode", other)),
    };
    let source = std::path::absolute(&mount.host_path)?;
    let bind = Bind {
        source,
        target: (&mount.task_path).into(),
        read_only: mount.read_only,
        follows_host,
    };
    Ok(if bind.is_hosts_dev() { bind } else { Bind { target: target(&mount.task_path)?, ..bind } })
}

fn node(device: &DeviceNode) -> Result<Node, PluginError> {
    let may = |letter, bit| {
        if device.permissions.is_empty() || device.permissions.contains(letter) { bit } else { 0 }
    };
    let source = std::path::absolute(&device.host_path)?;
    Ok(Node { source, target: target(&device.task_path)?, mode: may('r', 0o400) | may('w', 0o200) })
}

/// What `dns` leaves out comes from the host's own file.
pub(crate) fn resolv_conf(dns: &DnsConfig) -> String {
    let hosts = std::fs::read_to_string("/etc/resolv.conf").unwrap_or_default();
    let mut text = String::new();
    for (key, values) in
        [("nameserver", &dns.servers), ("search", &dns.searches), ("options", &dns.options)]
    {
        let words: Vec<_> = values.iter().flat_map(|value| value.split_whitespace()).collect();
        if words.is_empty() {
            text.extend(
                hosts.lines().filter(|line| line.starts_with(key)).map(|line| format!("{line}\n")),
            );
        } else {
            let per_line = if key == "nameserver" { 1 } else { words.len() };
            text.extend(words.chunks(per_line).map(|words| format!("{key} {}\n", words.join(" "))));
        }
    }
    text
}
