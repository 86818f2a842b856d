//! Starts, reloads and ends the threads that make a host a node.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{bounded, unbounded};

use super::Cluster;
use super::allocs::report::Reported;
use super::allocs::{follow, report, watch};
use super::backend::ClusterBackend;
use super::backend::registrations::Registered;
use super::credentials::Credentials;
use super::member::{LastHeartbeat, Member};
use super::meta::DynamicMeta;
use super::node::record::Listener;
use super::node::{heartbeat, registration};
use super::serve::{self, BoundHttp, SnapshotClient};
use crate::alloc::ClusterLink;
use crate::host::{HostError, HostIdentity, Join, Membership};
use crate::listener::HttpServer;
use crate::model::TlsConfig;
use crate::plugin::{Cancel, Canceller};
use crate::rpc::Client;
use crate::schema::ConfigError;
use crate::sys::thread::{Thread, lock};
use crate::task::Jobs;

/// How long a host has to reach a server before `stop_on_client_after` can take effect.
const START_GRACE: Duration = Duration::from_secs(10);
const JOIN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Session {
    settings: Cluster,
    client: Client,
    credentials: Arc<Credentials>,
    backend: Arc<ClusterBackend>,
    link: Arc<ClusterLink>,
    /// Until the start, which hands it to the thread that takes the servers' list.
    first_listing: Mutex<Option<Canceller>>,
    /// Until the start too.
    sockets: Mutex<Option<BoundHttp>>,
    /// As it was at the last reload.
    tls: Arc<Mutex<TlsConfig>>,
    running: Mutex<Option<Running>>,
}

struct Running {
    member: Arc<Member>,
    end: Canceller,
    http: HttpServer,
    threads: Vec<Thread>,
}

fn setting(error: impl ToString) -> HostError {
    HostError::Setting(ConfigError::new(error.to_string()))
}

impl Join for Cluster {
    fn prepare(&self, place: &HostIdentity<'_>) -> Result<Arc<dyn Membership>, HostError> {
        let servers = self.addresses().map_err(HostError::Setting)?;
        let consul = place.settings.consul.as_ref();
        if servers.is_empty() && consul.is_none_or(|consul| consul.client_auto_join == Some(false))
        {
            let error = ConfigError::new("no server is named, so the node cannot join a cluster");
            let help = "set servers in the agent file's client block, give -servers, or add a consul block that finds them";
            return Err(HostError::Setting(error.with_help(help)));
        }
        if consul.is_none() {
            log::info!(
                "the servers will place no Consul services on this node: to change that, add a consul block to the agent file"
            );
        }
        let region = place.settings.region.as_deref().unwrap_or("global");
        let client = Client::new(servers, region, &self.tls).map_err(setting)?;
        // First, since Nomad's client may be what has the listener's port.
        let credentials = Arc::new(Credentials::load(place, self)?);
        let sockets = BoundHttp::new(self).map_err(HostError::Setting)?;
        let backend = Arc::new(ClusterBackend::new(&credentials, place.settings));
        let (first_listing, is_listed) = Cancel::new();
        let properties = BTreeMap::from([("node.unique.id".into(), Some(credentials.id.clone()))]);
        let tls = Arc::new(Mutex::new(self.tls.clone()));
        let link = ClusterLink {
            earlier_data: Arc::new(SnapshotClient {
                client: client.clone(),
                credentials: credentials.clone(),
                region: region.to_owned(),
                tls: tls.clone(),
            }),
            backend: backend.clone(),
            properties: Mutex::new(properties),
            first_listing: is_listed,
        };
        link.set_meta(&DynamicMeta::load(&*place.store)?.values);
        Ok(Arc::new(Session {
            settings: self.clone(),
            client,
            credentials,
            backend,
            link: Arc::new(link),
            first_listing: Mutex::new(Some(first_listing)),
            sockets: Mutex::new(Some(sockets)),
            tls,
            running: Mutex::default(),
        }))
    }
}

impl Session {
    pub(super) fn member(&self) -> Option<Arc<Member>> {
        lock(&self.running).as_ref().map(|running| running.member.clone())
    }
}

impl Running {
    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(Arc<Member>) + Send + 'static,
    ) -> Result<(), HostError> {
        let member = self.member.clone();
        self.threads.push(Thread::spawn(name, move || work(member)).map_err(HostError::Thread)?);
        Ok(())
    }
}

impl Membership for Session {
    fn link(&self) -> Arc<ClusterLink> {
        self.link.clone()
    }

    fn start(&self, jobs: Jobs) -> Result<(), HostError> {
        let store = jobs.0.manager.shared.host.store.clone();
        let ((end, ended), (first_heartbeat, has_beaten)) = (Cancel::new(), Cancel::new());
        let member = Arc::new(Member {
            settings: self.settings.clone(),
            client: self.client.clone(),
            credentials: self.credentials.clone(),
            link: self.link.clone(),
            jobs,
            pages: Arc::default(),
            ended,
            meta: Mutex::new(DynamicMeta::load(&*store)?),
            contact: Mutex::new(LastHeartbeat { time: Instant::now(), ttl: START_GRACE }),
            first_heartbeat: has_beaten,
            unwanted: Mutex::default(),
            reported: Mutex::new(Reported::load(&*store)?),
            record_changed: Default::default(),
            must_register: Default::default(),
            must_beat: Default::default(),
            must_report_all: Default::default(),
            wants_new_identity: false.into(),
        });
        self.backend.member.set(&member);
        let (registered, services) = (Registered::load(&*store)?, &self.backend.registrations);
        let sockets = lock(&self.sockets).take();
        let sockets = sockets.ok_or_else(|| setting("the node has been started already"))?;
        let listener = Listener { address: sockets.address.clone(), tls: self.tls.clone() };
        let http = sockets.serve(&member).map_err(HostError::Thread)?;
        self.client.serve(serve::calls(&member));

        let mut running = lock(&self.running);
        let running = running.insert(Running { member, end, http, threads: Vec::new() });
        let (services, resent) = (services.clone(), services.clone());
        running.spawn("cluster-node", move |member| registration::run(&member, listener))?;
        running.spawn("cluster-beat", move |member| {
            heartbeat::run(&member, first_heartbeat, || {
                member.must_report_all.notify();
                resent.send_all_again();
            });
        })?;
        running.spawn("cluster-catalog", move |member| services.run(&member, registered))?;
        let ((news, to_follow), (reports, to_report)) = (bounded(1), unbounded());
        running.spawn("cluster-watch", move |member| watch::run(&member, news))?;
        running.spawn("cluster-report", move |member| report::run(&member, &to_report))?;
        let first_listing = lock(&self.first_listing).take();
        running.spawn("cluster-allocs", move |member| {
            follow::run(member, &to_follow, reports, first_listing);
        })
    }

    fn reload(&self, settings: &dyn Join) -> Result<(), HostError> {
        let settings: &dyn Any = settings;
        let Some(settings) = settings.downcast_ref::<Cluster>() else { return Ok(()) };
        self.client.reload_tls(&settings.tls).map_err(setting)?;
        if let Some(Running { http, member, .. }) = &*lock(&self.running) {
            http.reload(&settings.telemetry, &settings.tls).map_err(HostError::Setting)?;
            *lock(&self.tls) = settings.tls.clone();
            member.node_changed();
        }
        Ok(())
    }

    fn end(&self) {
        let running = lock(&self.running).take();
        let threads = running.map(|Running { end, threads, .. }| {
            drop(end);
            threads
        });
        self.client.close();
        let deadline = Instant::now() + JOIN_TIMEOUT;
        threads.into_iter().flatten().for_each(|thread| _ = thread.join(deadline));
    }
}
