//! A device plugin's `FingerprintResponse`.

use super::attribute::{self, Entry};
use super::device::BorrowedDevice;
use super::device_layout::GroupLayouts;
use super::fields::{Fields, Wire, text};
use super::layout::Messages;
use super::{Difference, Report};
use crate::model::{Device, DeviceGroup, DeviceHealthChange, shorten};
use crate::plugin::PluginError;

/// The cause of an error in a report that is valid apart from one attribute.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct InvalidAttribute(String);

#[derive(Default)]
pub(crate) struct BorrowedGroup<'a> {
    /// Vendor, type and name.
    key: [&'a str; 3],
    /// The whole group, in which the devices are valid and still encoded.
    bytes: &'a [u8],
    device_count: usize,
    attributes: Vec<Entry<'a>>,
}

impl Report for Vec<DeviceGroup> {
    type View<'a> = Vec<BorrowedGroup<'a>>;
    type Layout = GroupLayouts;

    fn view(bytes: &[u8]) -> Result<Self::View<'_>, PluginError> {
        let (mut groups, mut fields) = (Vec::new(), Fields(bytes));
        while let Some(field) = fields.next()? {
            if let (1, Wire::Bytes(group)) = field {
                groups.push(BorrowedGroup::view(group)?);
            }
        }
        groups.sort_by_key(|group| group.key);
        Ok(groups)
    }

    fn compare(old: &Self::View<'_>, new: &Self::View<'_>) -> Difference {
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
        let mut groups: Self = view.iter().map(BorrowedGroup::build).collect();
        DeviceGroup::sort(&mut groups);
        groups
    }

    fn layout(view: &Self::View<'_>, bytes: &[u8]) -> Option<GroupLayouts> {
        GroupLayouts::of(bytes, view.iter().map(|group| (group.key, group.bytes)))
    }

    fn follow(
        layout: &mut GroupLayouts,
        old: &[u8],
        new: &[u8],
        changes: &mut Vec<DeviceHealthChange>,
    ) -> Option<Difference> {
        layout.follow(Messages { old, new }, changes)
    }
}

impl<'a> BorrowedGroup<'a> {
    fn view(bytes: &'a [u8]) -> Result<Self, PluginError> {
        let (mut group, mut fields) = (Self { bytes, ..Self::default() }, Fields(bytes));
        while let Some(field) = fields.next()? {
            match field {
                (part @ 1..=3, Wire::Bytes(name)) => group.key[part as usize - 1] = text(name)?,
                (4, Wire::Bytes(device)) if BorrowedDevice::view(device)?.id.is_empty() => {
                    group.validate(Some(Device::default()))?;
                }
                (4, Wire::Bytes(_)) => group.device_count += 1,
                (5, Wire::Bytes(entry)) => {
                    let entry = Entry::view(entry)?;
                    entry.validate().map_err(|why| group.bad_attribute(entry.name, &why))?;
                    attribute::push(&mut group.attributes, entry);
                }
                _ => {}
            }
        }
        if group.key.iter().any(|part| part.is_empty()) {
            group.validate(None)?;
        }
        attribute::sort(&mut group.attributes);
        Ok(group)
    }

    /// Validates through the model, so that the error text is the same as for an in-process plugin.
    #[cold]
    fn validate(&self, device: Option<Device>) -> Result<(), PluginError> {
        let [vendor, kind, name] = self.key;
        DeviceGroup::new(vendor, kind, name, device).validate().map_err(PluginError::other)
    }

    #[cold]
    fn bad_attribute(&self, name: &str, why: &str) -> PluginError {
        let (name, id) = (shorten(name, 200), self.key.join("/"));
        let id = shorten(&id, 200);
        let cause = InvalidAttribute(format!("attribute {name:?} of device group {id:?}: {why}"));
        PluginError::other(cause.to_string()).caused_by(cause)
    }

    fn devices(&self) -> impl Iterator<Item = BorrowedDevice<'a>> {
        BorrowedDevice::all(self.bytes)
    }

    fn has_the_devices_of(&self, other: &Self) -> bool {
        let sorted = |group: &Self| {
            let mut devices: Vec<_> = group.devices().collect();
            devices.sort();
            devices
        };
        self.key == other.key
            && (self.devices().eq(other.devices()) || sorted(self) == sorted(other))
    }

    fn build(&self) -> DeviceGroup {
        let [vendor, kind, name] = self.key;
        // A list that grows leaves as much again in freed memory, which stays with this thread.
        let mut devices = Vec::with_capacity(self.device_count);
        devices.extend(self.devices().map(BorrowedDevice::build));
        DeviceGroup {
            devices,
            attributes: self.attributes.iter().map(Entry::build).collect(),
            ..DeviceGroup::new(vendor, kind, name, None)
        }
    }
}
