//! The machine's own node attributes, under Nomad's names.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use super::address::NodeAddress;
use super::{machine, mount_points};
use crate::model::{ClientSettings, IdSet, Topology};

/// The attribute that holds the address on which tasks get their ports.
pub(crate) const ADDRESS: &str = "unique.network.ip-address";
/// The signals that Nomad lists.
const SIGNALS: &str = "SIGABRT,SIGALRM,SIGBUS,SIGCONT,SIGFPE,SIGHUP,SIGILL,SIGINT,SIGIO,SIGIOT,\
    SIGKILL,SIGNULL,SIGPIPE,SIGPROF,SIGQUIT,SIGSEGV,SIGSTOP,SIGSYS,SIGTERM,SIGTRAP,SIGTSTP,SIGTTIN,\
    SIGTTOU,SIGUSR1,SIGUSR2,SIGWINCH,SIGXCPU,SIGXFSZ";

type Attributes = Vec<(String, String)>;

/// The attributes of each fingerprinter that `settings` allows. `storage` is where tasks keep
/// their files, and need not exist yet.
pub(crate) fn all(
    topology: &Topology,
    settings: &ClientSettings,
    storage: &Path,
) -> BTreeMap<String, String> {
    let fingerprinters: [(&str, &dyn Fn() -> Attributes); 9] = [
        ("arch", &|| named([("cpu.arch", arch().into())])),
        ("cgroup", &cgroup),
        ("cpu", &|| cpu(topology, settings)),
        ("host", &host),
        ("landlock", &landlock),
        ("memory", &|| named([("memory.totalbytes", machine::memory_bytes(settings).to_string())])),
        ("network", &|| named(NodeAddress::find(settings).map(|it| (ADDRESS, it.ip.to_string())))),
        ("signal", &|| named([("os.signals", SIGNALS.into())])),
        ("storage", &|| self::storage(storage, settings).unwrap_or_default()),
    ];
    let allowed = fingerprinters.into_iter().filter(|(name, _)| settings.runs_fingerprinter(name));
    allowed.flat_map(|(_, attributes)| attributes()).collect()
}

fn named(pairs: impl IntoIterator<Item = (&'static str, String)>) -> Attributes {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn arch() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    }
}

fn cgroup() -> Attributes {
    let has = |file| Path::new("/sys/fs/cgroup").join(file).exists();
    let version = [("cgroup.controllers", "2"), ("memory", "1")].into_iter().find(|it| has(it.0));
    named(version.map(|(_, version)| ("os.cgroups.version", version.into())))
}

fn cpu(topology: &Topology, settings: &ClientSettings) -> Attributes {
    let fastest = topology.cores.iter().map(|core| core.mhz).max();
    let mut attributes = named([
        ("cpu.frequency", fastest.unwrap_or_default().to_string()),
        ("cpu.modelname", machine::cpuinfo("model name").unwrap_or_default()),
        ("cpu.numcores", topology.cores.len().to_string()),
        ("cpu.reservablecores", settings.task_cores(topology).len().to_string()),
        ("cpu.totalcompute", topology.total_mhz().to_string()),
        ("cpu.usablecompute", settings.usable_mhz(topology).to_string()),
        ("numa.node.count", topology.nodes.len().to_string()),
    ]);
    for node in &topology.nodes {
        let cores = topology.cores.iter().filter(|core| core.node == *node).map(|core| core.id);
        attributes.push((format!("numa.node{node}.cores"), IdSet::from_iter(cores).to_string()));
    }
    attributes
}

fn host() -> Attributes {
    let uname = rustix::system::uname();
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (name, version) = distribution(&read("/etc/os-release"), &read("/etc/debian_version"));
    named([
        ("kernel.arch", uname.machine().to_string_lossy().into_owned()),
        ("kernel.name", "linux".to_owned()),
        ("kernel.version", uname.release().to_string_lossy().into_owned()),
        ("os.name", name),
        ("os.version", version),
        ("unique.hostname", machine::hostname()),
    ])
}

/// The distribution's name and version, as Nomad spells them.
fn distribution(os_release: &str, debian_version: &str) -> (String, String) {
    let field = |key| {
        let value = os_release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        value.unwrap_or_default().trim().trim_matches(['"', '\''])
    };
    let (name, version) = match (field("ID"), field("VERSION_ID")) {
        // Only this file has the point release.
        (name @ ("debian" | "raspbian"), _) => (name, debian_version.trim()),
        ("rhel", version) => ("redhat", version),
        ("amzn", version) => ("amazon", version),
        ("ol", version) => ("oracle", version),
        other => other,
    };
    (name.to_owned(), version.to_owned())
}

fn landlock() -> Attributes {
    const ASK_FOR_VERSION: u32 = 1;
    let (no_rules, size) = (std::ptr::null::<u8>(), 0_usize);
    // SAFETY: with this flag the call reads no memory, and makes nothing.
    let version = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, no_rules, size, ASK_FOR_VERSION)
    };
    named((version > 0).then(|| ("kernel.landlock", format!("v{version}"))))
}

fn storage(dir: &Path, settings: &ClientSettings) -> Option<Attributes> {
    let dir = dir.ancestors().find_map(|dir| fs::canonicalize(dir).ok())?;
    let space = rustix::fs::statvfs(&dir).ok()?;
    let bytes = settings.disk_total_mb.map_or(space.f_blocks * space.f_frsize, |mb| mb << 20);
    Some(named([
        ("unique.storage.bytestotal", bytes.to_string()),
        ("unique.storage.volume", mount_points::mount_source(&dir).ok()?.display().to_string()),
    ]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_a_distribution_as_nomad_does() {
        for (os_release, expected) in [
            ("NAME=x\nVERSION_ID=\"12\"\nID=debian\n", ("debian", "12.11")),
            ("ID_LIKE=debian\nID=ubuntu\nVERSION_ID=\"24.04\"\n", ("ubuntu", "24.04")),
            ("ID=\"rhel\"\nVERSION_ID='9.4'", ("redhat", "9.4")),
            ("", ("", "")),
        ] {
            let (name, version) = distribution(os_release, "12.11\n");
            assert_eq!((&*name, &*version), expected);
        }
    }
}
