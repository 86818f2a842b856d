//! What the node's threads, and the calls that it answers, share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Cluster;
use super::credentials::Credentials;
use super::meta::DynamicMeta;
use crate::alloc::{AllocEntry, ClusterLink, Shared, jwt};
use crate::listener::Pages;
use crate::plugin::Cancel;
use crate::rpc::{Call, Client, RpcError};
use crate::sys::thread::lock;
use crate::task::Jobs;

/// Wakes one thread. Any number of wakes before it looks are one.
pub(super) struct Wake {
    sender: Sender<()>,
    pub(super) woken: Receiver<()>,
}

impl Default for Wake {
    fn default() -> Self {
        let (sender, woken) = bounded(1);
        Self { sender, woken }
    }
}

impl Wake {
    pub(super) fn notify(&self) {
        let _ = self.sender.try_send(());
    }
}

/// The last heartbeat that was answered, or the host's start.
#[derive(Clone, Copy)]
pub(super) struct LastHeartbeat {
    pub(super) time: Instant,
    /// Within this long, the next is due.
    pub(super) ttl: Duration,
}

pub(super) struct MetaReply {
    pub(super) meta: BTreeMap<String, String>,
    pub(super) dynamic: BTreeMap<String, Option<String>>,
    pub(super) static_: BTreeMap<String, String>,
}

pub(super) struct Member {
    pub(super) settings: Cluster,
    pub(super) client: Client,
    pub(super) credentials: Arc<Credentials>,
    pub(super) link: Arc<ClusterLink>,
    pub(super) jobs: Jobs,
    /// The way by which the HTTP listener gets the metrics.
    pub(super) pages: Arc<Pages>,
    /// Cancelled when the host ends.
    pub(super) ended: Cancel,
    pub(super) meta: Mutex<DynamicMeta>,
    pub(super) contact: Mutex<LastHeartbeat>,
    /// Cancelled when the first heartbeat has been answered.
    pub(super) first_heartbeat: Cancel,
    /// The allocations that the servers have said to stop, or no longer list.
    pub(super) unwanted: Mutex<BTreeSet<String>>,
    /// The finished allocations whose end the servers have been told of.
    pub(super) reported: Mutex<BTreeSet<String>>,

    /// The node's record may have changed.
    pub(super) record_changed: Wake,
    /// The servers do not know the node.
    pub(super) must_register: Wake,
    pub(super) must_beat: Wake,
    /// The servers may have lost what they were told of the allocations.
    pub(super) must_report_all: Wake,
    pub(super) wants_new_identity: AtomicBool,
}

impl Member {
    pub(super) fn node_id(&self) -> &str {
        &self.credentials.id
    }

    pub(super) fn secret(&self) -> &str {
        &self.credentials.secret
    }

    /// The node's own token. It reads no variable and no service.
    pub(super) fn token(&self) -> String {
        self.credentials.token()
    }

    pub(super) fn jobs(&self) -> Jobs {
        self.jobs.clone()
    }

    pub(super) fn shared(&self) -> &Arc<Shared> {
        &self.jobs.0.manager.shared
    }

    /// Makes a call that does not block, with the node's token.
    pub(super) fn call<R: DeserializeOwned>(
        &self,
        method: &'static str,
        arguments: &impl Serialize,
    ) -> Result<R, RpcError> {
        self.client.call(Call::new(method, &self.token()), arguments, &self.ended)
    }

    /// Asks Consul for servers, if `error` says that none of the known ones can be reached.
    pub(super) fn look_for_servers(&self, error: &RpcError) {
        let consul = self.shared().host.consul.as_ref().filter(|consul| consul.finds_servers());
        if let Some(consul) = consul.filter(|_| matches!(error, RpcError::Unreachable(_))) {
            match consul.nomad_servers(&self.ended) {
                Ok(found) => self.client.set_servers([found, self.client.servers()].concat()),
                Err(why) => log::debug!("Consul names no server: {why}"),
            }
        }
    }

    /// Returns false if the host has ended first.
    pub(super) fn wait_for_heartbeat(&self) -> bool {
        crossbeam_channel::select! {
            recv(self.first_heartbeat.channel()) -> _ => !self.ended.is_cancelled(),
            recv(self.ended.channel()) -> _ => false,
        }
    }

    /// An allocation of the cluster's. The servers never reach a local one.
    pub(super) fn cluster_alloc(&self, id: &str) -> Option<Arc<AllocEntry>> {
        self.shared().alloc(id).filter(|alloc| alloc.record().spec.cluster.is_some())
    }

    pub(super) fn cluster_allocs(&self) -> Vec<Arc<AllocEntry>> {
        let mut all = self.shared().allocs();
        all.retain(|alloc| alloc.record().spec.cluster.is_some());
        all
    }

    /// Has the node's record made again, and sent if it differs.
    pub(super) fn node_changed(&self) {
        self.record_changed.notify();
    }

    pub(super) fn read_meta(&self) -> MetaReply {
        let (dynamic, of_file) = (lock(&self.meta).clone(), &self.shared().host.client.meta);
        MetaReply { meta: dynamic.over(of_file), dynamic: dynamic.values, static_: of_file.clone() }
    }

    pub(super) fn apply_meta(
        &self,
        changes: BTreeMap<String, Option<String>>,
    ) -> Result<MetaReply, String> {
        let (host, mut meta) = (&self.shared().host, lock(&self.meta));
        meta.apply(changes, &host.client.meta, &*host.store)?;
        self.link.set_meta(&meta.values);
        drop(meta);
        self.node_changed();
        Ok(self.read_meta())
    }

    pub(super) fn identity_claims(&self) -> Option<serde_json::Value> {
        jwt::claims(&self.credentials.identity()?)
    }

    pub(super) fn renew_identity(&self) {
        self.wants_new_identity.store(true, Ordering::SeqCst);
        self.must_beat.notify();
    }

    /// Removes a finished allocation's files.
    pub(super) fn collect(&self, id: &str) -> Result<(), String> {
        let alloc = self.cluster_alloc(id).ok_or_else(|| format!("Unknown allocation {id:?}"))?;
        if !alloc.record().is_finished() || !lock(&self.reported).contains(id) {
            return Err(format!("allocation {id} has not ended: stop it first"));
        }
        match self.jobs.0.manager.remove(vec![id.to_owned()]) {
            true => Ok(()),
            false => Err(format!("allocation {id} could not be removed: its events say why")),
        }
    }

    pub(super) fn collect_all(&self) {
        let reported = lock(&self.reported).iter().cloned().collect();
        self.jobs.0.manager.remove(reported);
    }
}
