//! A driver's `FingerprintResponse`.

use super::attribute::{self, Entry};
use super::fields::{Fields, Wire, text};
use super::layout::{Layout, Messages};
use super::{Difference, Report};
use crate::model::{DeviceHealthChange, DriverFingerprint, DriverHealth, shorten};
use crate::plugin::PluginError;

#[derive(Default)]
pub(crate) struct BorrowedDriver<'a> {
    health: DriverHealth,
    description: &'a str,
    attributes: Vec<Entry<'a>>,
}

impl Report for DriverFingerprint {
    type View<'a> = BorrowedDriver<'a>;
    type Layout = Layout;

    fn view(bytes: &[u8]) -> Result<BorrowedDriver<'_>, PluginError> {
        let (mut view, mut error, mut fields) = (BorrowedDriver::default(), "", Fields(bytes));
        while let Some(field) = fields.next()? {
            match field {
                (1, Wire::Bytes(entry)) => {
                    attribute::push(&mut view.attributes, Entry::view(entry)?)
                }
                (2, Wire::Varint(0)) => view.health = DriverHealth::Undetected,
                (2, Wire::Varint(2)) => view.health = DriverHealth::Healthy,
                (2, Wire::Varint(_)) => view.health = DriverHealth::Unhealthy,
                (3, Wire::Bytes(description)) => view.description = text(description)?,
                (4, Wire::Bytes(message)) => error = text(message)?,
                _ => {}
            }
        }
        if !error.is_empty() {
            return Err(PluginError::other(shorten(error, 2000)));
        }
        attribute::sort(&mut view.attributes);
        Ok(view)
    }

    fn compare(old: &BorrowedDriver<'_>, new: &BorrowedDriver<'_>) -> Difference {
        if (old.health, old.description) != (new.health, new.description) {
            Difference::Health
        } else if old.attributes != new.attributes {
            Difference::Attributes
        } else {
            Difference::None
        }
    }

    fn build(view: &BorrowedDriver<'_>) -> Self {
        Self {
            health: view.health,
            description: view.description.to_owned(),
            attributes: view.attributes.iter().map(Entry::build).collect(),
        }
    }

    fn layout(_: &BorrowedDriver<'_>, bytes: &[u8]) -> Option<Layout> {
        Layout::of(bytes, bytes, 1, false)
    }

    fn follow(
        layout: &mut Layout,
        old: &[u8],
        new: &[u8],
        _: &mut Vec<DeviceHealthChange>,
    ) -> Option<Difference> {
        let differs = layout.follow(Messages { old, new }, new, |_, _| None)?;
        Some(if differs { Difference::Attributes } else { Difference::None })
    }
}
