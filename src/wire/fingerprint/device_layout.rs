//! Follows a device plugin's reports by their bytes, for as long as they have the same devices in
//! the same order.

use std::sync::Arc;

use super::Difference;
use super::device::BorrowedDevice;
use super::fields::{Fields, Wire};
use super::layout::{Layout, Messages, hash};
use crate::model::DeviceHealthChange;

/// The groups of a report, in order of the hashes of their keys, which all differ.
pub(crate) struct GroupLayouts {
    groups: Vec<GroupLayout>,
    /// It changes with each message, and so tells the groups that this message has had.
    parity: bool,
}

struct GroupLayout {
    key_hash: u64,
    parity: bool,
    layout: Layout,
    devices: Devices,
}

struct Devices {
    group_id: Arc<str>,
    /// The group's place in the node's order.
    rank: usize,
    /// It is checked at the first change of a device. With an id that occurs twice, an event
    /// depends on more than the device that changed.
    has_unique_ids: bool,
}

impl GroupLayouts {
    /// `groups` are the key and the bytes of each group in the valid message `whole`, in order of
    /// key.
    pub(super) fn of<'a>(
        whole: &[u8],
        groups: impl Iterator<Item = ([&'a str; 3], &'a [u8])>,
    ) -> Option<Self> {
        let (mut layouts, mut last_key) = (Vec::new(), None);
        for (rank, (key, bytes)) in groups.enumerate() {
            if last_key.replace(key) == Some(key) {
                return None;
            }
            layouts.push(GroupLayout {
                key_hash: key_hash(bytes),
                parity: false,
                layout: Layout::of(whole, bytes, 5, true)?,
                devices: Devices { group_id: key.join("/").into(), rank, has_unique_ids: false },
            });
        }
        layouts.sort_unstable_by_key(|group| group.key_hash);
        let is_unique = layouts.is_sorted_by(|a, b| a.key_hash < b.key_hash);
        is_unique.then_some(Self { groups: layouts, parity: false })
    }

    pub(super) fn follow(
        &mut self,
        messages: Messages,
        changes: &mut Vec<DeviceHealthChange>,
    ) -> Option<Difference> {
        self.parity = !self.parity;
        let (mut difference, mut unseen) = (Difference::None, self.groups.len());
        let (known, mut fields) = (changes.len(), Fields(messages.new));
        while let Some(field) = fields.next().ok()? {
            let (1, Wire::Bytes(bytes)) = field else { continue };
            // The key is among the fields that the layout compares, so this need only be a guess.
            let index = match self.groups.len() {
                1 => 0,
                _ => self.groups.binary_search_by_key(&key_hash(bytes), |it| it.key_hash).ok()?,
            };
            let GroupLayout { parity, layout, devices, .. } = &mut self.groups[index];
            if std::mem::replace(parity, self.parity) == self.parity {
                return None;
            }
            let follow =
                |old: &[u8], new: &[u8]| devices.follow(old, new, &mut difference, changes);
            if layout.follow(messages, bytes, follow)? {
                difference = difference.max(Difference::Attributes);
            }
            unseen -= 1;
        }
        if changes.len() > known + 1 {
            changes[known..].sort_unstable_by(|a, b| (a.rank, &a.device).cmp(&(b.rank, &b.device)));
        }
        (unseen == 0).then_some(difference)
    }
}

/// Hashes the fields that a group begins with, as far as they are its vendor, type and name.
fn key_hash(group: &[u8]) -> u64 {
    let (mut fields, mut length) = (Fields(group), 0);
    while let Ok(Some((1..=3, _))) = fields.next() {
        length = group.len() - fields.0.len();
    }
    hash(&group[..length])
}

impl Devices {
    /// Matches `run`, the key and the devices of the group as they were, with the beginning of
    /// `bytes`. Returns the length of the new run.
    fn follow(
        &mut self,
        run: &[u8],
        bytes: &[u8],
        difference: &mut Difference,
        changes: &mut Vec<DeviceHealthChange>,
    ) -> Option<usize> {
        let (mut old, mut new) = (Fields(run), Fields(bytes));
        loop {
            let (before, now) = next_changed_device(&mut old, &mut new)?;
            self.has_unique_ids = self.has_unique_ids || has_unique_ids(run);
            if before.id != now.id || !self.has_unique_ids {
                return None;
            }
            if (before.healthy, before.description) != (now.healthy, now.description) {
                *difference = Difference::Health;
                changes.extend(now.description.map(|description| DeviceHealthChange {
                    group: self.group_id.clone(),
                    rank: self.rank,
                    device: now.id.to_owned(),
                    description: description.to_owned(),
                }));
            } else if before != now {
                *difference = (*difference).max(Difference::Attributes);
            }
            if new.0.starts_with(old.0) {
                return Some(bytes.len() - new.0.len() + old.0.len());
            }
        }
    }
}

/// Skips the fields that are equal, and parses the next of each, if both are devices.
fn next_changed_device<'a>(
    old: &mut Fields<'a>,
    new: &mut Fields<'a>,
) -> Option<(BorrowedDevice<'a>, BorrowedDevice<'a>)> {
    loop {
        let (rest, field) = (old.0, old.next().ok()??);
        match new.0.strip_prefix(&rest[..rest.len() - old.0.len()]) {
            Some(after) => new.0 = after,
            None => {
                let ((4, Wire::Bytes(before)), (4, Wire::Bytes(now))) = (field, new.next().ok()??)
                else {
                    return None;
                };
                return Some((BorrowedDevice::view(before).ok()?, BorrowedDevice::view(now).ok()?));
            }
        }
    }
}

/// Two ids with one hash count as equal, which costs only speed.
fn has_unique_ids(run: &[u8]) -> bool {
    let mut hashes = Vec::from_iter(BorrowedDevice::all(run).map(|it| hash(it.id.as_bytes())));
    hashes.sort_unstable();
    hashes.is_sorted_by(|a, b| a < b)
}
