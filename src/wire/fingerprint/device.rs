//! One device of a group.

use super::fields::{Fields, Malformed, Wire, non_empty, text};
use crate::model::Device;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BorrowedDevice<'a> {
    pub(super) id: &'a str,
    pub(super) healthy: bool,
    pub(super) description: Option<&'a str>,
    pci_bus_id: Option<&'a str>,
}

impl<'a> BorrowedDevice<'a> {
    /// The devices among the valid fields of a group.
    pub(super) fn all(fields: &'a [u8]) -> impl Iterator<Item = Self> {
        let mut fields = Fields(fields);
        std::iter::from_fn(move || {
            loop {
                if let (4, Wire::Bytes(device)) = fields.next().ok()?? {
                    return Self::view(device).ok();
                }
            }
        })
    }

    pub(super) fn view(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (mut device, mut fields) = (Self::default(), Fields(bytes));
        while let Some(field) = fields.next()? {
            match field {
                (1, Wire::Bytes(id)) => device.id = text(id)?,
                (2, Wire::Varint(flag)) => device.healthy = flag != 0,
                (3, Wire::Bytes(description)) => device.description = non_empty(text(description)?),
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

    pub(super) fn build(self) -> Device {
        Device {
            id: self.id.to_owned(),
            healthy: self.healthy,
            health_description: self.description.unwrap_or_default().to_owned(),
            pci_bus_id: self.pci_bus_id.map(str::to_owned),
        }
    }
}
