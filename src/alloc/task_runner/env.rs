//! A task's environment, and the node's properties that `${...}` can name.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::interpolate::{self, Environment, Filled, Map, cleaned};
use super::port_variables;
use crate::alloc::shared::Shared;
use crate::alloc::snapshot::TaskSnapshot;
use crate::model::{FsIsolation, IdSet, Node, TaskNetwork};
use crate::plugin::PluginError;
use crate::sys::address::NodeAddress;
use crate::sys::isolation::privileges::User;
use crate::sys::{attributes, machine};

/// What a task does not inherit unless `env.denylist` is set: Nomad's list of tokens and licences, and
/// the agent's password for Consul.
const DENIED: &str = "AWS_ACCESS_KEY_ID AWS_METADATA_URL AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN \
    CONSUL_HTTP_AUTH CONSUL_HTTP_TOKEN CONSUL_HTTP_TOKEN_FILE \
    CONSUL_LICENSE CONSUL_LICENSE_PATH CONSUL_TOKEN \
    GOOGLE_APPLICATION_CREDENTIALS GOOGLE_OAUTH_ACCESS_TOKEN NOMAD_LICENSE NOMAD_LICENSE_PATH \
    NOMAD_TOKEN VAULT_LICENSE VAULT_LICENSE_PATH VAULT_TOKEN";
/// It would let a task register a node.
const INTRO_TOKEN: &str = "NOMAD_CLIENT_INTRO_TOKEN";
/// What systemd tells a service about itself. None of it is true of a task.
const FROM_SYSTEMD: &str = "CACHE_DIRECTORY CONFIGURATION_DIRECTORY CREDENTIALS_DIRECTORY \
    DEBUG_INVOCATION FDSTORE INVOCATION_ID JOURNAL_STREAM LISTEN_FDNAMES LISTEN_FDS LISTEN_PID \
    LISTEN_PIDFDID LOGS_DIRECTORY LOG_NAMESPACE MAINPID MAINPIDFDID MANAGERPID MANAGERPIDFDID \
    MEMORY_PRESSURE_WATCH MEMORY_PRESSURE_WRITE NOTIFY_SOCKET PIDFILE RUNTIME_DIRECTORY \
    STATE_DIRECTORY SYSTEMD_EXEC_PID WATCHDOG_PID WATCHDOG_USEC";

/// The node's properties, by the names that a job uses.
pub(crate) fn properties(shared: &Shared, node: &Node) -> Map {
    let settings = &shared.host.client;
    let mut attributes = node.attributes();
    // The machine may have got its address since the host started.
    if let Some(address) = attributes.get_mut(attributes::ADDRESS)
        && let Ok(now) = NodeAddress::find(settings)
    {
        *address = now.ip.to_string();
    }
    let machine_id = (settings.no_host_uuid == Some(false)).then(machine::uuid).flatten();
    let or = |setting: &Option<String>, default: &str| setting.as_deref().unwrap_or(default).into();
    let own: [(_, String); 6] = [
        ("node.unique.id", or(&machine_id, shared.host.context.host_id().unwrap_or_default())),
        ("node.unique.name", or(&settings.name, &machine::hostname())),
        ("node.datacenter", or(&settings.datacenter, "dc1")),
        ("node.region", or(&settings.region, "global")),
        ("node.class", or(&settings.class, "")),
        ("node.pool", or(&settings.pool, "default")),
    ];
    let own = own.map(|(name, value)| (name.to_owned(), value));
    let meta = settings.meta.iter().map(|(name, value)| (format!("meta.{name}"), value.clone()));
    let attributes = attributes.into_iter().map(|(name, value)| (format!("attr.{name}"), value));
    #[cfg_attr(not(feature = "cluster"), expect(unused_mut))]
    let mut all = attributes.chain(meta).chain(own).collect();
    #[cfg(feature = "cluster")]
    if let Some(cluster) = &shared.host.cluster {
        cluster.override_properties(&mut all);
    }
    all
}

/// What a task's environment is made from.
pub(in crate::alloc) struct Sources<'a> {
    pub(in crate::alloc) task: &'a TaskSnapshot,
    pub(in crate::alloc) shared: &'a Shared,
    pub(in crate::alloc) isolation: FsIsolation,
    /// Whether the task's directories are named as the host finds them, and not as the task does.
    pub(in crate::alloc) host_paths: bool,
    pub(in crate::alloc) node: &'a Map,
    pub(in crate::alloc) network: Option<&'a TaskNetwork>,
    pub(in crate::alloc) from_hooks: &'a HookVariables,
}

/// The variables that hooks give a task.
#[derive(Clone, Default)]
pub(in crate::alloc) struct HookVariables {
    /// Those that the job may set otherwise.
    pub(in crate::alloc) defaults: Map,
    /// From its devices' reservations.
    pub(in crate::alloc) devices: Map,
    /// From its templates. Their values name nothing.
    pub(in crate::alloc) rendered: Map,
    /// `secret.NAME.KEY`. The job can name them, but they are not in the task's environment.
    pub(in crate::alloc) secrets: Map,
}

impl HookVariables {
    pub(in crate::alloc) fn extend(&mut self, later: Self) {
        self.defaults.extend(later.defaults);
        self.devices.extend(later.devices);
        self.rendered.extend(later.rendered);
        self.secrets.extend(later.secrets);
    }

    /// All that `${...}` can name outside the environment: the node's properties, and the secrets.
    pub(in crate::alloc) fn properties(&self, shared: &Shared) -> Map {
        let mut all = properties(shared, &shared.node());
        all.extend(self.secrets.clone());
        all
    }
}

fn set_meta<'a>(
    env: &mut Environment<'a>,
    written: BTreeMap<&'a String, &'a String>,
) -> Result<(), String> {
    let mut meta = Vec::new();
    for (key, value) in written {
        meta.push((env.fill(key, 0).map_err(|why| format!("a key of meta: {why}"))?, value));
    }
    let upper: Vec<_> = meta.iter().map(|(key, value)| (key.to_uppercase(), *value)).collect();
    // Each name has one definition, so that a value which names itself stays as it is.
    let meta = upper.into_iter().chain(meta);
    let meta = meta.map(|(key, value)| (cleaned(&format!("NOMAD_META_{key}")).into_owned(), value));
    for (name, value) in BTreeMap::from_iter(meta) {
        env.set_template(&name, value);
    }
    Ok(())
}

/// What `${...}` can name in a group's own blocks, which belong to no task.
#[cfg_attr(not(feature = "jobs"), allow(dead_code))]
pub(in crate::alloc) struct GroupEnv {
    pub(in crate::alloc) env: Map,
    pub(in crate::alloc) properties: Map,
}

#[cfg_attr(not(feature = "jobs"), allow(dead_code))]
impl GroupEnv {
    /// `task` is any task of the group.
    pub(in crate::alloc) fn new(
        shared: &Shared,
        task: &TaskSnapshot,
        from_hooks: &Map,
    ) -> Result<Self, PluginError> {
        let (properties, spec) = (properties(shared, &shared.node()), &task.alloc.spec);
        let mut env = Environment::new(&properties);
        for (name, value) in of_group(shared, task, &properties, None) {
            env.set(&name, value);
        }
        let meta = [&spec.job.meta, &spec.group.meta].into_iter().flatten().collect();
        set_meta(&mut env, meta).map_err(PluginError::invalid)?;
        from_hooks.iter().for_each(|(name, value)| env.set_template(name, value));
        let env = env.finish().map_err(PluginError::invalid)?.env;
        Ok(Self { env, properties })
    }

    pub(in crate::alloc) fn fill(&self, text: &str) -> Result<String, PluginError> {
        interpolate::fill(text, &self.env, &self.properties).map_err(PluginError::invalid)
    }
}

/// The `NOMAD_*` variables that do not depend on the task, but for its driver's map of ports.
fn of_group(shared: &Shared, task: &TaskSnapshot, node: &Map, driver: Option<&TaskNetwork>) -> Map {
    let (alloc, spec) = (&task.alloc, &task.alloc.spec);
    let own = shared.alloc(&alloc.id).and_then(|it| it.network());
    let mut env = port_variables::of_group(task, own.as_deref(), driver);
    let mut set = |name: &str, value: &dyn ToString| {
        env.insert(format!("NOMAD_{name}"), value.to_string());
    };
    set("ALLOC_ID", &alloc.id);
    set("SHORT_ALLOC_ID", &alloc.id.get(..8).unwrap_or_default());
    set("ALLOC_NAME", &spec.name());
    set("ALLOC_INDEX", &spec.index);
    set("GROUP_NAME", &spec.group.name);
    set("JOB_ID", &spec.job.id.id);
    set("JOB_NAME", &spec.job.name);
    if let Some(parent) = spec.parent_job_id() {
        set("JOB_PARENT_ID", &parent);
    }
    set("NAMESPACE", &spec.job.id.namespace);
    set("DC", &node["node.datacenter"]);
    set("REGION", &node["node.region"]);
    env
}

impl Sources<'_> {
    /// Later sources win: the host's own variables, `NOMAD_*`, `meta`, the task's `env`, its
    /// devices', and its templates'.
    pub(in crate::alloc) fn build(&self) -> Result<Filled, String> {
        let (mut env, task) = (Environment::new(self.node), self.task.spec());
        for (name, value) in [self.inherited(), self.user()?, self.standard()].into_iter().flatten()
        {
            env.set(&name, value);
        }
        set_meta(&mut env, self.task.meta())?;
        let HookVariables { defaults, devices, rendered, .. } = self.from_hooks;
        for (name, value) in [defaults, &task.env, devices].into_iter().flatten() {
            env.set_template(name, value);
        }
        for (name, value) in rendered {
            env.set(name, value.clone());
        }
        env.finish()
    }

    /// The host's own variables, less those that are withheld. An image has none.
    fn inherited(&self) -> Map {
        let has = |list: &str, name: &str| list.split_whitespace().any(|listed| listed == name);
        let is_denied = |name: &String| match &self.shared.host.client.env_denylist {
            Some(names) => names.contains(name),
            None => has(DENIED, name),
        };
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let all = std::env::vars_os().filter(|_| self.isolation != FsIsolation::Image);
        all.filter_map(text)
            .filter(|(name, _)| !is_denied(name) && !has(FROM_SYSTEMD, name) && name != INTRO_TOKEN)
            .collect()
    }

    /// What replaces the host's `HOME`, `USER` and `LOGNAME` in a task that runs as another user.
    fn user(&self) -> Result<Map, String> {
        let name = match (self.isolation, self.task.spec().user.as_deref()) {
            (FsIsolation::Chroot, None) => "nobody",
            (FsIsolation::Image, _) | (_, None) => return Ok(Map::new()),
            (_, Some(name)) => name,
        };
        let user = User::find(name).map_err(|cause| cause.to_string())?;
        let variables = user.into_iter().flat_map(|user| user.variables());
        Ok(variables.map(|(name, value)| (name.to_owned(), value)).collect())
    }

    fn standard(&self) -> Map {
        let (alloc, record, request) = (&self.task.alloc, &self.task.record, self.task.request());
        let mut env = port_variables::of_tasks(self.task, self.network);
        let mut set = |name: &str, value: &dyn ToString| {
            env.insert(format!("NOMAD_{name}"), value.to_string());
        };
        let (shared, own): (PathBuf, PathBuf) = match (self.isolation, &record.mounts_dir) {
            _ if self.host_paths => (alloc.dir.clone(), self.task.dir()),
            (FsIsolation::Chroot | FsIsolation::Image, _) => ("/".into(), "/".into()),
            (_, Some(mounts)) => (mounts.clone(), mounts.clone()),
            _ => (alloc.dir.clone(), self.task.dir()),
        };
        set("ALLOC_DIR", &shared.join("alloc").display());
        set("TASK_DIR", &own.join("local").display());
        set("SECRETS_DIR", &own.join("secrets").display());
        set("TASK_NAME", &self.task.spec().name);
        if let Some(parent) = record.cgroup.as_ref().and_then(|it| it.parent_v2()) {
            set("PARENT_CGROUP", &parent.display());
        }
        set("CPU_LIMIT", &self.task.cpu_mhz(self.shared.topology()));
        set("MEMORY_LIMIT", &request.memory_mb);
        if request.memory_max() != 0 {
            set("MEMORY_MAX_LIMIT", &request.memory_max());
        }
        if !self.task.assigned().cores.is_empty() {
            set("CPU_CORES", &IdSet::from_iter(self.task.assigned().cores.iter().copied()));
        }
        env.extend(of_group(self.shared, self.task, self.node, self.network));
        env
    }
}
