//! A task's config, and QEMU's command line for it.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use serde::Deserialize;

use super::emulators;
use crate::builtin::runtime::{host_port, merged};
use crate::model::{TaskConfig, TaskNetwork};
use crate::plugin::PluginError;
use crate::schema::{Spec, Type};
use crate::sys::isolation::cgroup::parse_cores;

/// The sockets are named relative to the task's directory, in which QEMU runs, so that the
/// length of its path does not matter.
pub(super) const MONITOR_SOCKET: &str = "qm.sock";
const AGENT_SOCKET: &str = "qa.sock";
const MEMORY_MB: RangeInclusive<i64> = 128..=4_000_000;
const INTERFACES: [&str; 8] = ["ide", "scsi", "sd", "mtd", "floppy", "pflash", "virtio", "none"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Settings {
    pub(super) image_path: String,
    emulator: String,
    pub(super) machine_type: String,
    drive_interface: String,
    accelerator: String,
    pub(super) graceful_shutdown: bool,
    guest_agent: bool,
    pub(super) args: Vec<String>,
    port_map: Vec<BTreeMap<String, i32>>,
}

impl Settings {
    pub(super) fn schema() -> Spec {
        Spec::object([
            ("image_path", Spec::attr(Type::String).required()),
            ("emulator", Spec::attr(Type::String)),
            ("machine_type", Spec::attr(Type::String)),
            ("drive_interface", Spec::attr(Type::String)),
            ("accelerator", Spec::attr(Type::String)),
            ("graceful_shutdown", Spec::attr(Type::Bool).default(true)),
            ("guest_agent", Spec::attr(Type::Bool)),
            ("args", Spec::attr(Type::list(Type::String))),
            ("port_map", Spec::attr(Type::list(Type::map(Type::Number)))),
        ])
    }

    /// Decodes the task's settings, and refuses those that a virtual machine cannot have.
    pub(super) fn of(task: &TaskConfig) -> Result<Self, PluginError> {
        let settings: Self = task.decode()?;
        settings.fault(task).map_or(Ok(settings), |fault| Err(PluginError::invalid(fault)))
    }

    fn fault(&self, task: &TaskConfig) -> Option<String> {
        let (interface, accelerator, memory) =
            (self.interface(), self.accelerator(), task.resources.memory_mb);
        let dns = task.dns.clone().unwrap_or_default();
        let no_port = |(_, port): &(String, i32)| !(1..=65535).contains(port);
        Some(if self.image_path.is_empty() {
            "image_path is empty: name a disk image".into()
        } else if !emulators::is_name(self.emulator()) {
            format!("emulator {:?} is not a name: use one such as \"aarch64\"", self.emulator)
        } else if !INTERFACES.contains(&interface) {
            format!(
                "drive_interface {interface:?} is unknown: use one of {}",
                INTERFACES.join(", ")
            )
        } else if !accelerator.chars().all(|c| c.is_ascii_alphanumeric() || c == ':') {
            format!("accelerator {accelerator:?} is not a name: use one such as \"tcg\" or \"kvm\"")
        } else if !MEMORY_MB.contains(&memory) {
            let (least, most) = MEMORY_MB.into_inner();
            format!("memory is {memory} MiB: a virtual machine needs from {least} to {most}")
        } else if let Some((label, port)) = merged(&self.port_map).into_iter().find(no_port) {
            format!("port_map gives {label:?} the port {port}: use one from 1 to 65535")
        } else if let Some(mount) = task.mounts.first() {
            format!(
                "qemu does not support mounts, as of {:?}: share it through args",
                mount.host_path
            )
        } else if let Some(node) = task.devices.first() {
            format!(
                "qemu does not support devices, such as {:?}: pass it through args",
                node.host_path
            )
        } else if let Some(server) =
            dns.servers.first().filter(|it| it.parse::<Ipv4Addr>().is_err())
        {
            format!("qemu does not support the dns server {server:?}: put an IPv4 address first")
        } else if !dns.options.is_empty() {
            "qemu does not support dns options: set them in the guest".into()
        } else {
            return None;
        })
    }

    /// Without `qemu-system-`.
    pub(super) fn emulator(&self) -> &str {
        if self.emulator.is_empty() { emulators::DEFAULT } else { emulators::short(&self.emulator) }
    }

    fn machine_type(&self) -> &str {
        if self.machine_type.is_empty() { "pc" } else { &self.machine_type }
    }

    fn interface(&self) -> &str {
        if self.drive_interface.is_empty() { "ide" } else { &self.drive_interface }
    }

    fn accelerator(&self) -> &str {
        if self.accelerator.is_empty() { "tcg" } else { &self.accelerator }
    }

    pub(super) fn network(&self) -> Option<TaskNetwork> {
        let port_map = merged(&self.port_map);
        (!port_map.is_empty()).then(|| TaskNetwork { port_map, ..TaskNetwork::default() })
    }

    /// What follows the emulator's name. `image` is absolute, so QEMU sees no protocol in it.
    pub(super) fn arguments(
        &self,
        task: &TaskConfig,
        image: &str,
    ) -> Result<Vec<String>, PluginError> {
        let mut all = vec!["-nographic".to_owned()];
        let mut add = |option: &str, value: &str| all.extend([option, value].map(String::from));
        let name = self.image_path.rsplit('/').next().unwrap_or_default();
        add("-machine", &format!("type={},accel={}", self.machine_type(), self.accelerator()));
        add("-name", &format!("guest={}", escape(name)));
        add("-m", &format!("{}M", task.resources.memory_mb));
        add("-drive", &format!("file={},if={},id=image0", escape(image), self.interface()));
        if self.accelerator() == "kvm" {
            add("-cpu", "host");
            // QEMU merges two of these, and the task's topology need not fit the count.
            let has_own = self.args.iter().any(|arg| arg == "-smp" || arg == "--smp");
            if let Some(cores) = parse_cores(&task.resources.linux.cpuset_cpus).filter(|_| !has_own)
            {
                add("-smp", &cores.len().to_string());
            }
        }
        if self.graceful_shutdown {
            add("-monitor", &format!("unix:{MONITOR_SOCKET},server=on,wait=off"));
        }
        if self.guest_agent {
            add("-chardev", &format!("socket,path={AGENT_SOCKET},server=on,wait=off,id=qga0"));
            add("-device", "virtio-serial");
            add("-device", "virtserialport,chardev=qga0,name=org.qemu.guest_agent.0");
        }
        all.extend(self.args.iter().cloned());
        // Last, as under Nomad: the order decides the card's slot, and so its name in the guest.
        let network = self.user_network(task)?;
        if !network.is_empty() {
            all.extend(["-netdev".into(), format!("user,id=user.0,{}", network.join(","))]);
            all.extend(["-device", "virtio-net,netdev=user.0"].map(String::from));
        }
        Ok(all)
    }

    fn user_network(&self, task: &TaskConfig) -> Result<Vec<String>, PluginError> {
        let mut options = Vec::new();
        if let Some(dns) = &task.dns {
            options.extend(dns.servers.first().map(|server| format!("dns={server}")));
            options
                .extend(dns.searches.iter().map(|domain| format!("dnssearch={}", escape(domain))));
        }
        for (label, guest) in merged(&self.port_map) {
            let host = host_port(task, &label)?;
            options.extend(
                ["udp", "tcp"].map(|protocol| format!("hostfwd={protocol}::{host}-:{guest}")),
            );
        }
        Ok(options)
    }
}

/// A comma in the value of one of QEMU's options would start another.
fn escape(value: &str) -> String {
    value.replace(',', ",,")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{DnsConfig, NetworkResource, Resources};

    #[test]
    fn kvm_gets_the_hosts_processor_and_the_tasks_cores() {
        let mut task = TaskConfig { resources: Resources::new(1, 256, 0, 1), ..Default::default() };
        task.resources.linux.cpuset_cpus = "0-2,8".into();
        task.resources.networks = vec![NetworkResource {
            dynamic_ports: vec![("ssh".into(), 2222)],
            ..Default::default()
        }];
        let (servers, searches) = (vec!["10.0.2.9".into()], vec!["a,b".into()]);
        task.dns = Some(DnsConfig { servers, searches, ..Default::default() });
        let settings = Settings {
            image_path: "local/a,b".into(),
            accelerator: "kvm".into(),
            args: vec!["-snapshot".into()],
            port_map: vec![[("ssh".into(), 22)].into()],
            ..Settings::default()
        };
        assert_eq!(
            settings.arguments(&task, "/t/local/a,b").unwrap().join(" "),
            "-nographic -machine type=pc,accel=kvm -name guest=a,,b -m 256M \
             -drive file=/t/local/a,,b,if=ide,id=image0 -cpu host -smp 4 -snapshot \
             -netdev user,id=user.0,dns=10.0.2.9,dnssearch=a,,b,hostfwd=udp::2222-:22,hostfwd=tcp::2222-:22 \
             -device virtio-net,netdev=user.0"
        );
        let own = Settings { args: vec!["-smp".into(), "cores=2".into()], ..settings };
        assert!(own.arguments(&task, "/a").unwrap().join(" ").contains("-cpu host -smp cores=2 "));
    }
}
