//! A device plugin that offers the machine's serial ports, with a group for each kernel driver.

use std::{collections::BTreeMap, fs, path::PathBuf, process::ExitCode};

use hostler::model::{Device, DeviceGroup, DeviceNode, Reservation};
use hostler::plugin::{DevicePlugin, Plugin, PluginError};
use hostler::schema::{Spec, Type};

#[derive(serde::Deserialize)]
struct Ports {
    sysfs: PathBuf,
    dev: String,
}

/// Newer kernels put the generic drivers `port` and `ctrl` between a UART and its own.
fn kernel_driver(device: PathBuf) -> Option<String> {
    let device = device.canonicalize().ok()?;
    let links = device.ancestors().map_while(|dir| fs::read_link(dir.join("driver")).ok());
    let mut names = links.filter_map(|link| Some(link.file_name()?.to_str()?.to_owned()));
    names.find(|name| name != "port" && name != "ctrl")
}

impl DevicePlugin for Ports {
    fn fingerprint(&self) -> Result<Vec<DeviceGroup>, PluginError> {
        let mut groups = BTreeMap::<String, Vec<Device>>::new();
        for tty in fs::read_dir(self.sysfs.join("class/tty"))? {
            let tty = tty?;
            // A virtual terminal has no driver, and a UART that is not fitted has type 0.
            let Some(driver) = kernel_driver(tty.path().join("device")) else { continue };
            if !fs::read(tty.path().join("type")).is_ok_and(|kind| kind == b"0\n") {
                let port = Device::healthy(tty.file_name().to_string_lossy());
                groups.entry(driver).or_default().push(port);
            }
        }
        let group = |(driver, ports)| DeviceGroup::new("linux", "serial", driver, ports);
        Ok(groups.into_iter().map(group).collect())
    }

    fn reserve(&self, ids: &[String]) -> Result<Reservation, PluginError> {
        let ports: Vec<_> = self.fingerprint()?.into_iter().flat_map(|it| it.devices).collect();
        let mut reservation = Reservation::default();
        for id in ids {
            if !ports.iter().any(|port| port.id == *id) {
                return Err(PluginError::invalid(format!("there is no serial port {id:?}")));
            }
            let node = DeviceNode::new(format!("{}/{id}", self.dev), format!("/dev/{id}"));
            reservation.devices.push(node);
        }
        reservation.env.insert("SERIAL_PORTS".into(), ids.join(","));
        Ok(reservation)
    }
}

fn main() -> ExitCode {
    let path = |default| Spec::attr(Type::String).default(default);
    let plugin = Plugin::device("serial-ports", "0.1.0", |ports: Ports, _| Ok(ports));
    hostler::serve(plugin.schema(Spec::object([("sysfs", path("/sys")), ("dev", path("/dev"))])))
}
