//! The services of a machine with no cluster. It is in memory: a new host fills it from the records
//! of its allocations before any of them runs.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::model::{CheckResult, ServiceRegistration};
use crate::sys::thread::lock;
use crate::watch::{Subscriber, Topic};

/// A namespace, a service's name and a registration's id.
type Place = [String; 3];
/// Names are spread over this many topics, so that a change wakes few other readers.
const TOPICS: usize = 32;

#[derive(Default)]
struct Entries {
    registrations: BTreeMap<Place, ServiceRegistration>,
    by_workload: BTreeMap<String, Vec<Place>>,
    by_id: BTreeMap<String, Place>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    entries: Mutex<Entries>,
    by_name: [Topic; TOPICS],
    /// Notified when a registration comes, changes or goes, but not when its health changes.
    listing: Topic,
}

impl Catalog {
    fn topic(&self, name: &str) -> &Topic {
        &self.by_name[name.bytes().map(usize::from).sum::<usize>() % TOPICS]
    }

    /// Replaces all that a workload has registered.
    pub(crate) fn set(&self, workload: &str, services: Vec<ServiceRegistration>) {
        let mut entries = lock(&self.entries);
        let old = entries.by_workload.remove(workload).unwrap_or_default();
        for place in &old {
            entries.registrations.remove(place);
            entries.by_id.remove(&place[2]);
        }
        let mut new = Vec::new();
        for service in services {
            let place = [&service.namespace, &service.name, &service.id].map(String::clone);
            entries.by_id.insert(service.id.clone(), place.clone());
            entries.registrations.insert(place.clone(), service);
            new.push(place);
        }
        for [_, name, _] in old.iter().chain(&new) {
            self.topic(name).notify();
        }
        self.listing.notify();
        if !new.is_empty() {
            entries.by_workload.insert(workload.into(), new);
        }
    }

    /// Takes a check's new status. `index` is the check's place in its service.
    pub(crate) fn note_check(&self, service_id: &str, index: usize, result: &CheckResult) {
        let Entries { registrations, by_id, .. } = &mut *lock(&self.entries);
        if let Some(service) = by_id.get(service_id).and_then(|place| registrations.get_mut(place))
            && let Some(check) = service.checks.get_mut(index)
        {
            check.clone_from(result);
            self.topic(&service.name).notify();
        }
    }

    /// Has `subscriber` woken when the copies of that service change, or with no name the listing.
    pub(crate) fn watch(&self, name: Option<&str>, subscriber: &mut Subscriber) {
        subscriber.watch(name.map_or(&self.listing, |name| self.topic(name)));
    }

    /// In the order of their namespaces, names and ids. The namespace may be `*`.
    pub(crate) fn find(&self, namespace: &str, name: Option<&str>) -> Vec<ServiceRegistration> {
        let entries = lock(&self.entries);
        let has_name = |it: &&ServiceRegistration| name.is_none_or(|name| it.name == name);
        if namespace == "*" {
            return entries.registrations.values().filter(has_name).cloned().collect();
        }
        let first = [namespace, name.unwrap_or_default(), ""].map(String::from);
        let from_there = entries.registrations.range(first..).map(|(_, service)| service);
        from_there.take_while(|it| it.namespace == namespace && has_name(it)).cloned().collect()
    }
}
