//! What the hooks of a cluster's allocations reach: the servers' variables, services and identities.

mod identities;
mod queries;
pub(super) mod registrations;
mod service;

use std::sync::{Arc, OnceLock, Weak};

use self::identities::Identities;
use self::queries::{Queries, Reader};
use self::registrations::Registrations;
use super::credentials::Credentials;
use super::member::Member;
use crate::alloc::{AllocRecord, Backend, ReadError, SignedIdentity, VariableReader, Workload};
use crate::model::{ClientSettings, ServiceRegistration};
use crate::plugin::Cancel;
use crate::variables::Identity;
use crate::watch::Subscriber;

/// The node, from its start on. That comes after the allocations are loaded, and before any runs.
#[derive(Clone, Default)]
pub(super) struct LateMember(Arc<OnceLock<Weak<Member>>>);

impl LateMember {
    pub(super) fn set(&self, member: &Arc<Member>) {
        self.0.get_or_init(|| Arc::downgrade(member));
    }

    pub(super) fn get(&self) -> Result<Arc<Member>, String> {
        self.0.get().and_then(Weak::upgrade).ok_or_else(|| "the host has ended".into())
    }
}

pub(super) struct ClusterBackend {
    pub(super) member: LateMember,
    pub(super) registrations: Arc<Registrations>,
    identities: Identities,
    queries: Arc<Queries>,
}

impl ClusterBackend {
    pub(super) fn new(credentials: &Credentials, node: &ClientSettings) -> Self {
        let member = LateMember::default();
        Self {
            registrations: Arc::new(Registrations::new(&credentials.id)),
            identities: Identities::default(),
            queries: Arc::new(Queries::new(member.clone(), node)),
            member,
        }
    }
}

impl Backend for ClusterBackend {
    #[cfg(feature = "csi")]
    fn csi_claims(&self) -> &dyn crate::csi_volumes::Claims {
        &self.member
    }

    fn variables(&self, task: Identity) -> Box<dyn VariableReader> {
        Box::new(Reader::new(self.queries.clone(), task))
    }

    fn identity(
        &self,
        alloc: &AllocRecord,
        of: Workload<'_>,
        name: &str,
    ) -> Result<Option<SignedIdentity>, ReadError> {
        let member = self.member.get().map_err(ReadError::Unavailable)?;
        self.identities.get(&member, alloc, of, name)
    }

    fn set_services(&self, workload: &str, services: Vec<ServiceRegistration>) -> Cancel {
        self.registrations.set(workload, services)
    }

    fn read_services(
        &self,
        task: &Identity,
        name: Option<&str>,
        subscriber: &mut Subscriber,
    ) -> Result<Option<Vec<ServiceRegistration>>, ReadError> {
        self.queries.services(task, name, subscriber)
    }
}
