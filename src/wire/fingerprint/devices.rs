//! A device plugin's `FingerprintResponse`.

use super::attribute::{self, Entry};
use super::fields::{Fields, Malformed, Wire, text};
use super::{Difference, Report};
use crate::model::{Device, DeviceGroup, shorten};
use crate::plugin::PluginError;

#[derive(Default)]
pub(crate) struct GroupView<'a> {
    /// Vendor, type and name.
    key: [&'a str; 3],
    /// As they were sent, since a plugin mostly keeps its order.
    devices: Vec<DeviceView<'a>>,
    attributes: Vec<Entry<'a>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct DeviceView<'a> {
    id: &'a str,
    healthy: bool,
    description: &'a str,
    pci_bus_id: Option<&'a str>,
}

impl Report for Vec<DeviceGroup> {
    type View<'a> = Vec<GroupView<'a>>;

    fn view(bytes: &[u8]) -> Result<Self::View<'_>, PluginError> {
        let (mut groups, mut fields) = (Vec::new(), Fields(bytes));
        while let Some(field) = fields.next()? {
            if let (1, Wire::Bytes(group)) = field {
                groups.push(GroupView::view(group)?);
            }
        }
        groups.sort_by_key(|group| group.key);
        Ok(groups)
    }

    fn compare<'a>(old: &Self::View<'a>, new: &Self::View<'a>) -> Difference {
        let mut pairs = old.iter().zip(new);
        if old.len() != new.len() || pairs.clone().any(|(old, new)| !old.has_the_devices_of(new)) {
            Difference::Health
        } else if pairs.any(|(old, new)| old.attributes != new.attributes) {
            Difference::Attributes
        } else {
            Difference::None
        }
    }

    fn build(view: &Self::View<'_>) -> Self {
        let mut groups: Self = view.iter().map(GroupView::build).collect();
        DeviceGroup::sort(&mut groups);
        groups
    }
}

impl<'a> GroupView<'a> {
    /// A flood of empty entries is refused at the first, before it has cost any memory.
    fn view(bytes: &'a [u8]) -> Result<Self, PluginError> {
        let (mut group, mut fields) = (Self::default(), Fields(bytes));
        while let Some(field) = fields.next()? {
            match field {
                (part @ 1..=3, Wire::Bytes(name)) => group.key[part as usize - 1] = text(name)?,
                (4, Wire::Bytes(device)) => {
                    let device = DeviceView::view(device)?;
                    group.devices.push(device);
                    if device.id.is_empty() {
                        group.validate()?;
                    }
                }
                (5, Wire::Bytes(entry)) => {
                    let entry = Entry::view(entry)?;
                    entry.validate().map_err(|why| group.bad_attribute(entry.name, &why))?;
                    attribute::push(&mut group.attributes, entry);
                }
                _ => {}
            }
        }
        if group.key.contains(&"") {
            group.validate()?;
        }
        attribute::sort(&mut group.attributes);
        Ok(group)
    }

    /// The model words the refusal.
    #[cold]
    fn validate(&self) -> Result<(), PluginError> {
        self.build().validate().map_err(PluginError::other)
    }

    #[cold]
    fn bad_attribute(&self, name: &str, why: &str) -> PluginError {
        let (name, id) = (shorten(name, 200), self.key.join("/"));
        let id = shorten(&id, 200);
        PluginError::other(format!("attribute {name:?} of device group {id:?}: {why}"))
    }

    fn has_the_devices_of(&self, other: &Self) -> bool {
        if (self.key, self.devices.len()) != (other.key, other.devices.len()) {
            return false;
        }
        let sorted = |devices: &[DeviceView<'a>]| {
            let mut devices = devices.to_vec();
            devices.sort();
            devices
        };
        match self.devices.iter().zip(&other.devices).find(|(ours, theirs)| ours != theirs) {
            None => true,
            Some((ours, theirs)) if ours.id == theirs.id => false,
            Some(_) => sorted(&self.devices) == sorted(&other.devices),
        }
    }

    fn build(&self) -> DeviceGroup {
        let [vendor, kind, name] = self.key;
        DeviceGroup {
            attributes: self.attributes.iter().map(Entry::build).collect(),
            ..DeviceGroup::new(vendor, kind, name, self.devices.iter().map(DeviceView::build))
        }
    }
}

impl<'a> DeviceView<'a> {
    fn view(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (mut device, mut fields) = (Self::default(), Fields(bytes));
        while let Some(field) = fields.next()? {
            match field {
                (1, Wire::Bytes(id)) => device.id = text(id)?,
                (2, Wire::Varint(flag)) => device.healthy = flag != 0,
                (3, Wire::Bytes(description)) => device.description = text(description)?,
                (4, Wire::Bytes(locality)) => {
                    let (bus, mut fields) = (device.pci_bus_id.get_or_insert(""), Fields(locality));
                    while let Some(field) = fields.next()? {
                        if let (1, Wire::Bytes(id)) = field {
                            *bus = text(id)?;
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(device)
    }

    fn build(&self) -> Device {
        Device {
            id: self.id.to_owned(),
            healthy: self.healthy,
            health_description: self.description.to_owned(),
            pci_bus_id: self.pci_bus_id.map(str::to_owned),
        }
    }
}
