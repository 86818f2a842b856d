//! Has the servers sign workload identities, and keeps each until it is due for renewal.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::json;

use crate::alloc::{AllocRecord, ReadError, SignedIdentity, Workload};
use crate::cluster::member::Member;
use crate::job::Identity;
use crate::rpc::Call;
use crate::sys::thread::lock;

/// A hook's thread waits for the call, and cannot be cancelled meanwhile.
const TIMEOUT: Duration = Duration::from_secs(5);

/// The allocation, whether the workload is a service, the workload and the identity's name.
type Key = (String, bool, String, String);

#[derive(Default)]
pub(super) struct Identities(Mutex<BTreeMap<Key, SignedIdentity>>);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reply {
    signed_identities: Vec<Signed>,
    rejections: Vec<Rejection>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Signed {
    #[serde(rename = "JWT")]
    jwt: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Rejection {
    reason: String,
}

impl Identities {
    pub(super) fn get(
        &self,
        member: &Member,
        alloc: &AllocRecord,
        of: Workload<'_>,
        name: &str,
    ) -> Result<Option<SignedIdentity>, ReadError> {
        let (Some(given), group) = (&alloc.spec.cluster, &alloc.spec.group) else {
            return Ok(None);
        };
        let is_named = |identity: &Identity| identity.name == name;
        let (is_service, workload, is_in_job) = match of {
            Workload::Task(task) if name == Identity::DEFAULT => {
                return Ok(given.token(task, &member.shared().host.key).map(SignedIdentity::of));
            }
            Workload::Task(task) => {
                let tasks = group.tasks.iter().filter(|it| it.name == task);
                (false, task, tasks.flat_map(|it| &it.identities).any(is_named))
            }
            Workload::Service(service, _) => {
                (true, service, group.all_services().flat_map(|it| &it.identity).any(is_named))
            }
        };
        if !is_in_job {
            return Ok(None);
        }
        let key = (alloc.id.clone(), is_service, workload.to_owned(), name.to_owned());
        let is_fresh = |it: &SignedIdentity| it.renew_at.is_none_or(|due| due > SystemTime::now());
        if let Some(known) = lock(&self.0).get(&key).filter(|known| is_fresh(known)) {
            return Ok(Some(known.clone()));
        }
        let filled = if let Workload::Service(_, filled) = of { filled } else { "" };
        let signed = sign(member, &key, filled, given.create_index)?;
        let is_live =
            |id: &str| member.cluster_alloc(id).is_some_and(|it| !it.record().is_finished());
        let mut known = lock(&self.0);
        known.insert(key, signed.clone());
        if known.len().is_power_of_two() {
            known.retain(|(id, ..), _| is_live(id));
        }
        Ok(Some(signed))
    }
}

/// `filled` is the name by which Consul's binding rules know a service.
fn sign(
    member: &Member,
    key: &Key,
    filled: &str,
    create_index: u64,
) -> Result<SignedIdentity, ReadError> {
    let (alloc_id, is_service, workload, name) = key;
    let arguments = json!({"Identities": [{
        "AllocID": alloc_id,
        "WorkloadIdentifier": workload,
        "InterpolatedWorkloadIdentifier": filled,
        "WorkloadType": u8::from(*is_service),
        "IdentityName": name,
    }]});
    let token = member.token();
    let call = Call::new("Alloc.SignIdentities", &token).blocking(create_index.saturating_sub(1));
    let answer =
        member.client.call(call.max_wait(TIMEOUT).timeout(TIMEOUT), &arguments, &member.ended);
    let Reply { mut signed_identities, mut rejections } =
        answer.map_err(|error| ReadError::Unavailable(error.to_string()))?;
    match (signed_identities.pop(), rejections.pop()) {
        (Some(signed), _) => Ok(SignedIdentity::of(signed.jwt)),
        (None, Some(it)) => {
            Err(ReadError::Refused(format!("the servers refuse it: {}", it.reason)))
        }
        (None, None) => Err(ReadError::Unavailable("the servers have signed nothing".into())),
    }
}
