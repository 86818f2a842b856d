//! Applies changes to the node, and finds the events in them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::SystemTime;

use super::callbacks::DeviceReport;
use super::feed::Backlog;
use super::{Change, EntryId};
use crate::model::{
    DeviceGroup, DeviceHealthChange, DriverFingerprint, DriverInfo, Entry, EntryMap, Node,
    NodeEvent, NodeEventKind, PluginKind, Reported, shorten,
};

/// Events are kept, so their text is cut to these sizes.
const MAX_MESSAGE: usize = 2000;
const MAX_DETAIL: usize = 500;

type Details = BTreeMap<&'static str, String>;

pub(super) struct Merger {
    machine: Arc<BTreeMap<String, String>>,
    /// The names that each source has added to `machine`.
    #[cfg(feature = "jobs")]
    added: BTreeMap<&'static str, Vec<String>>,
    entries: EntryMap<Entry>,
    events: Events,
}

impl Merger {
    pub(super) fn new(machine: BTreeMap<String, String>, events_kept: usize) -> Self {
        let events = Events { limit: events_kept, ..Events::default() };
        Self {
            machine: Arc::new(machine),
            #[cfg(feature = "jobs")]
            added: BTreeMap::new(),
            entries: EntryMap::default(),
            events,
        }
    }

    /// From now on the devices in a plugin's first report are additions to a published node.
    pub(super) fn end_start_up(&mut self) {
        self.events.is_published = true;
    }

    /// The report of a device plugin that `change` is, beside the one that it will replace.
    pub(super) fn device_report<'a>(
        &'a self,
        EntryId(entry_id): EntryId,
        change: &'a Change,
    ) -> Option<DeviceReport<'a>> {
        let Change::Report(reported) = change else { return None };
        let old = self.entries.get(entry_id)?;
        (old.status.kind == Some(PluginKind::Device)).then(|| DeviceReport {
            plugin: &old.status.name,
            before: old.reported.groups(),
            now: reported.groups(),
        })
    }

    /// Returns whether the node changed.
    pub(super) fn apply(&mut self, EntryId(entry_id): EntryId, change: Change) -> bool {
        let old = self.entries.get(entry_id);
        let new = match (change, old) {
            #[cfg(feature = "jobs")]
            (Change::Attributes(source, attributes), _) => {
                let before = self.machine.clone();
                let earlier = self.added.insert(source, attributes.keys().cloned().collect());
                let machine = Arc::make_mut(&mut self.machine);
                earlier.iter().flatten().for_each(|name| _ = machine.remove(name));
                machine.extend(attributes);
                return self.machine != before;
            }
            (Change::Remove, None) => return false,
            (Change::Remove, Some(old)) => {
                self.events.compare_presence(old, &[]);
                return self.entries.remove(entry_id);
            }
            (Change::Status(status), Some(old)) if *old.status == status => return false,
            (Change::Status(status), old) => {
                // A restarted executable may report another name or type.
                let same = old.filter(|old| {
                    (&old.status.name, old.status.kind) == (&status.name, status.kind)
                });
                if let (Some(old), None) = (old, same) {
                    self.events.compare_presence(old, &[]);
                }
                let reported = same.map_or(Reported::Nothing, |old| old.reported.clone());
                Entry { status: Arc::new(status), reported }
            }
            (Change::Report(mut reported), Some(old)) => {
                if !self.events.compare(old, &mut reported) {
                    return false;
                }
                Entry { status: old.status.clone(), reported }
            }
            (Change::ReportAfter(changes, reported), Some(old)) => {
                if changes.is_empty() && old.reported.eq_ignoring_time(&reported) {
                    return false;
                }
                for DeviceHealthChange { group, device, description, .. } in changes {
                    self.events.emit_for_device(
                        &old.status.name,
                        (*group).into(),
                        device,
                        description,
                    );
                }
                Entry { status: old.status.clone(), reported }
            }
            (Change::Fault(why), Some(old)) => match self.events.fault(old, why) {
                Some(reported) => Entry { status: old.status.clone(), reported },
                None => return false,
            },
            (Change::Report(_) | Change::ReportAfter(..) | Change::Fault(_), None) => return false,
        };
        self.entries.insert(entry_id, new);
        true
    }

    pub(super) fn snapshot(&mut self) -> Node {
        let Events { kept, shared, .. } = &mut self.events;
        Node {
            machine: self.machine.clone(),
            entries: self.entries.clone(),
            events: shared.get_or_insert_with(|| kept.iter().cloned().collect()).clone(),
        }
    }

    /// Whether so many events wait to be taken that more might push some out.
    pub(super) fn has_many_events(&self) -> bool {
        self.events.fresh.is_half_full()
    }

    /// The events since the last call.
    pub(super) fn take_events(&mut self) -> Backlog {
        std::mem::take(&mut self.events.fresh)
    }

    pub(super) fn name(&self, EntryId(entry_id): EntryId) -> Option<String> {
        Some(self.entries.get(entry_id)?.status.name.clone())
    }
}

#[derive(Default)]
struct Events {
    limit: usize,
    /// Whether the first batch has been published.
    is_published: bool,
    kept: VecDeque<Arc<NodeEvent>>,
    /// `kept`, as snapshots share it until the next event.
    shared: Option<Arc<[Arc<NodeEvent>]>>,
    fresh: Backlog,
}

impl Events {
    /// Returns whether `new` differs from what the plugin last reported, and emits its transitions.
    fn compare(&mut self, old: &Entry, new: &mut Reported) -> bool {
        let name = &old.status.name;
        self.compare_presence(old, new.groups());
        match (&old.reported, new) {
            (Reported::Nothing, Reported::Nothing) => false,
            (Reported::Driver(old), Reported::Driver(new)) => {
                if (old.healthy, &old.health_description) != (new.healthy, &new.health_description)
                {
                    self.emit("Driver", &new.health_description, &[("driver", name)]);
                }
                !old.eq_ignoring_time(new)
            }
            (Reported::Devices(old), Reported::Devices(new)) => {
                for namesakes in new.chunk_by(|a, b| a.key() == b.key()) {
                    self.compare_devices(name, old, namesakes);
                }
                old != new
            }
            (Reported::Csi(old), Reported::Csi(new)) => {
                for (old, new) in old.iter().zip(new.iter_mut()) {
                    if (old.healthy, &old.health_description)
                        != (new.healthy, &new.health_description)
                    {
                        self.emit(
                            "CSI",
                            &new.health_description,
                            &[("plugin", name), ("type", new.kind().name())],
                        );
                    }
                    // Each of a monolith's records has its own time.
                    if old.eq_ignoring_time(new) {
                        new.update_time = old.update_time;
                    }
                }
                old != new
            }
            _ => true,
        }
    }

    /// Emits an event for each device that the plugin no longer has, and then for each new one.
    fn compare_presence(&mut self, old: &Entry, new: &[DeviceGroup]) {
        let is_start_up = !self.is_published && matches!(old.reported, Reported::Nothing);
        let (plugin, old) = (&old.status.name, old.reported.groups());
        if is_start_up || have_the_same_ids(old, new) {
            return;
        }
        let (old, new) = (device_ids(old), device_ids(new));
        for (kind, message, devices) in [
            (NodeEventKind::DeviceRemoved, "Device removed", old.difference(&new)),
            (NodeEventKind::DeviceAdded, "Device added", new.difference(&old)),
        ] {
            for ((vendor, device_type, name), id) in devices {
                let group = format!("{vendor}/{device_type}/{name}");
                self.push(
                    kind,
                    "Device",
                    message.into(),
                    device_details(plugin, group, (*id).into()),
                );
            }
        }
    }

    /// Emits the changes of health in `new`, the groups that have one key. An id may occur twice too.
    fn compare_devices(&mut self, plugin: &str, old: &[DeviceGroup], new: &[DeviceGroup]) {
        let devices = new.iter().flat_map(|group| &group.devices);
        let mut described = devices.filter(|it| !it.health_description.is_empty()).peekable();
        let (Some(group), Some(_)) = (new.first(), described.peek()) else { return };
        let old = &old[old.partition_point(|old| old.key() < group.key())..];
        let namesakes = old.iter().take_while(|old| old.key() == group.key());
        let mut before = Vec::from_iter(namesakes.flat_map(|group| &group.devices));
        before.sort();
        for device in described {
            let known = before.binary_search_by(|old| old.id.cmp(&device.id)).is_ok();
            let health = (&device.id, device.healthy, &device.health_description);
            let same = before.binary_search_by(|old| {
                (&old.id, old.healthy, &old.health_description).cmp(&health)
            });
            if known && same.is_err() {
                let description = device.health_description.clone();
                self.emit_for_device(plugin, group.id(), device.id.clone(), description);
            }
        }
    }

    fn emit_for_device(
        &mut self,
        plugin: &str,
        group: String,
        device: String,
        description: String,
    ) {
        self.push(
            NodeEventKind::Health,
            "Device",
            description,
            device_details(plugin, group, device),
        );
    }

    /// What the plugin's record becomes when it fails, if that differs. It is one event, however
    /// many devices it has.
    fn fault(&mut self, old: &Entry, why: String) -> Option<Reported> {
        match &old.reported {
            Reported::Devices(groups) => {
                let mut marked = groups.clone();
                for device in marked.iter_mut().flat_map(|group| &mut group.devices) {
                    device.healthy = false;
                    device.health_description.clone_from(&why);
                }
                DeviceGroup::sort(&mut marked);
                (marked != *groups).then(|| {
                    self.emit("Device", &why, &[("plugin", &old.status.name)]);
                    Reported::Devices(marked)
                })
            }
            Reported::Driver(info) => {
                let update_time = SystemTime::now();
                let new = DriverInfo {
                    healthy: false,
                    health_description: why,
                    update_time,
                    ..info.clone()
                };
                self.if_changed(old, Reported::Driver(new))
            }
            Reported::Csi(records) => self.if_changed(
                old,
                Reported::Csi(records.iter().map(|record| record.failed(&why)).collect()),
            ),
            Reported::Nothing if old.status.kind == Some(PluginKind::Driver) => {
                Some(Reported::Driver(DriverFingerprint::undetected(why).into()))
            }
            Reported::Nothing => None,
        }
    }

    fn if_changed(&mut self, old: &Entry, mut new: Reported) -> Option<Reported> {
        self.compare(old, &mut new).then_some(new)
    }

    /// Emits a change of health, unless `message` is empty.
    fn emit(&mut self, subsystem: &'static str, message: &str, details: &[(&'static str, &str)]) {
        if !message.is_empty() {
            let mut owned = Details::new();
            for (name, value) in details {
                owned.insert(name, cut((*value).into(), MAX_DETAIL));
            }
            self.push(NodeEventKind::Health, subsystem, message.into(), owned);
        }
    }

    fn push(
        &mut self,
        kind: NodeEventKind,
        subsystem: &'static str,
        message: String,
        details: Details,
    ) {
        let (message, time) = (cut(message, MAX_MESSAGE), SystemTime::now());
        let event = Arc::new(NodeEvent { kind, subsystem, message, details, time });
        self.fresh.push(event.clone());
        self.kept.push_back(event);
        if self.kept.len() > self.limit {
            self.kept.pop_front();
        }
        self.shared = None;
    }
}

fn cut(text: String, bytes: usize) -> String {
    if text.len() <= bytes { text } else { shorten(&text, bytes).into_owned() }
}

fn device_details(plugin: &str, group: String, device: String) -> Details {
    let mut details = Details::new();
    details.insert("device", cut(device, MAX_DETAIL));
    details.insert("group", cut(group, MAX_DETAIL));
    details.insert("plugin", cut(plugin.into(), MAX_DETAIL));
    details
}

fn have_the_same_ids(old: &[DeviceGroup], new: &[DeviceGroup]) -> bool {
    let is_same = |(old, new): (&DeviceGroup, &DeviceGroup)| {
        let ids = old.devices.iter().map(|device| &device.id);
        old.key() == new.key() && ids.eq(new.devices.iter().map(|device| &device.id))
    };
    old.len() == new.len() && old.iter().zip(new).all(is_same)
}

/// Each device's group and id. One that a plugin lists twice counts once.
fn device_ids(groups: &[DeviceGroup]) -> BTreeSet<((&str, &str, &str), &str)> {
    let mut ids = BTreeSet::new();
    for group in groups {
        ids.extend(group.devices.iter().map(|device| (group.key(), device.id.as_str())));
    }
    ids
}
