//! The thread that keeps the servers' catalog true to the services of the node's allocations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use crossbeam_channel::select;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::service::WireService;
use crate::cluster::member::{Member, Wake};
use crate::cluster::retry::Retry;
use crate::model::ServiceRegistration;
use crate::plugin::{Cancel, Canceller};
use crate::rpc::{Call, Ignored, RpcError};
use crate::store::{Record, StateStore, StoreError};
use crate::sys::thread::lock;

const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// The most registrations in one call.
const BATCH: usize = 256;

/// A registration that the servers may have, by its id. It is stored before they are sent it, so
/// that the next host can withdraw what no workload claims.
#[derive(Serialize, Deserialize)]
pub(in crate::cluster) struct Registered {
    namespace: String,
}

impl Record for Registered {
    const KIND: &'static str = "cluster_service";
}

impl Registered {
    pub(in crate::cluster) fn load(store: &dyn StateStore) -> Result<Stored, StoreError> {
        Ok(Self::load_all(store)?.into_iter().map(|(id, it)| (id, (it, None))).collect())
    }
}

/// Each registration that the servers may have, with what they are known to have.
pub(in crate::cluster) type Stored = BTreeMap<String, (Registered, Option<WireService>)>;

#[derive(Default)]
struct WantedServices {
    by_workload: BTreeMap<String, Vec<WireService>>,
    /// Dropped when the next attempt has ended.
    waiting: Vec<Canceller>,
    must_send_all: bool,
    has_ended: bool,
}

pub(in crate::cluster) struct Registrations {
    node_id: String,
    wanted: Mutex<WantedServices>,
    changed: Wake,
}

impl Registrations {
    pub(super) fn new(node_id: &str) -> Self {
        Self { node_id: node_id.into(), wanted: Mutex::default(), changed: Wake::default() }
    }

    /// The result is cancelled once the servers have been asked, whatever came of it.
    pub(super) fn set(&self, workload: &str, services: Vec<ServiceRegistration>) -> Cancel {
        let entry = |service| WireService::new(service, &self.node_id);
        let ((canceller, asked), mut wanted) = (Cancel::new(), lock(&self.wanted));
        match services.is_empty() {
            true => wanted.by_workload.remove(workload),
            false => wanted
                .by_workload
                .insert(workload.into(), services.into_iter().map(entry).collect()),
        };
        if !wanted.has_ended {
            wanted.waiting.push(canceller);
        }
        self.changed.notify();
        asked
    }

    /// The servers delete the services of a node that they take for down.
    pub(in crate::cluster) fn send_all_again(&self) {
        lock(&self.wanted).must_send_all = true;
        self.changed.notify();
    }

    pub(in crate::cluster) fn run(&self, member: &Member, mut stored: Stored) {
        let mut retry = Retry::new("register services", log::Level::Warn, LONGEST_PAUSE);
        let mut pause = Duration::ZERO;
        loop {
            select! {
                recv(member.ended.channel()) -> _ => break,
                recv(self.changed.woken) -> _ => {}
                default(pause) => {}
            }
            let mut wanted = lock(&self.wanted);
            let entries = Vec::from_iter(wanted.by_workload.values().flatten().cloned());
            let _waiting = std::mem::take(&mut wanted.waiting);
            if std::mem::take(&mut wanted.must_send_all) {
                stored.values_mut().for_each(|(_, sent)| *sent = None);
            }
            drop(wanted);
            // One that the servers refuse must not keep another from being withdrawn.
            let withdrawn = withdraw(member, &entries, &mut stored);
            pause = match register(member, entries, &mut stored).and(withdrawn) {
                Ok(()) => {
                    retry.succeeded();
                    Duration::MAX
                }
                Err(_) if member.ended.is_cancelled() => break,
                Err(why) => retry.failed(&why),
            };
        }
        *lock(&self.wanted) = WantedServices { has_ended: true, ..WantedServices::default() };
    }
}

fn withdraw(member: &Member, wanted: &[WireService], stored: &mut Stored) -> Result<(), String> {
    let wanted = BTreeSet::from_iter(wanted.iter().map(|entry| &entry.id));
    let stale = stored.iter().filter(|(id, _)| !wanted.contains(id));
    for (id, namespace) in
        Vec::from_iter(stale.map(|(id, it)| (id.clone(), it.0.namespace.clone())))
    {
        // Whatever comes of the call, it is no longer known what the servers have.
        stored.entry(id.clone()).and_modify(|(_, sent)| *sent = None);
        let token = member.token();
        let call = Call::new("ServiceRegistration.DeleteByID", &token).namespace(&namespace);
        match member.client.call::<Ignored>(call, &json!({"ID": id}), &member.ended) {
            Err(error) if !error.mentions("not found") => return Err(error.to_string()),
            _ => stored.remove(&id),
        };
        // A removal that fails is made again.
        let _ = member.shared().writer.remove::<Registered>(&id);
    }
    Ok(())
}

fn register(
    member: &Member,
    mut entries: Vec<WireService>,
    stored: &mut Stored,
) -> Result<(), String> {
    entries.retain(|entry| stored.get(&entry.id).is_none_or(|it| it.1.as_ref() != Some(entry)));
    for WireService { id, namespace, .. } in &entries {
        let registered = Registered { namespace: namespace.clone() };
        if !stored.contains_key(id)
            && let Err(error) = member.shared().writer.put(id, &registered)
        {
            log::warn!("service {id:?}: {error}");
        }
        stored.insert(id.clone(), (registered, None));
    }
    let mut upsert = |batch: &[WireService]| {
        member.call::<Ignored>("ServiceRegistration.Upsert", &json!({"Services": batch}))?;
        for entry in batch {
            stored.entry(entry.id.clone()).and_modify(|(_, sent)| *sent = Some(entry.clone()));
        }
        Ok(())
    };
    let mut result = Ok(());
    for batch in entries.chunks(BATCH) {
        match upsert(batch) {
            Ok(()) => {}
            // The servers take a call whole or not at all.
            Err(RpcError::Refused(_)) if batch.len() > 1 => {
                result = batch.chunks(1).map(&mut upsert).fold(result, Result::and);
            }
            Err(error) => result = Err(error),
        }
    }
    result.map_err(|error| error.to_string())
}
