//! Reads and watches the servers' variables and services, with a task's own identity.
//!
//! The copies of a task have the same rights, so they share each query.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::Receiver;
use serde::Deserialize;
use serde_json::json;

use super::LateMember;
use super::service::WireService;
use crate::alloc::{AllocEntry, ReadError, VariableReader};
use crate::cluster::member::Member;
use crate::model::{ClientSettings, ServiceRegistration};
use crate::plugin::Cancel;
use crate::rpc::Call;
use crate::sys::thread::lock;
use crate::variables::{Identity, Variable, VariableMetadata};
use crate::watch::{SharedQueries, Subscriber};

/// A server that has just started refuses every identity until it has its keys. So a refusal fails
/// a task only when it has lasted this long.
const REFUSAL_GRACE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug)]
enum QueryKey {
    Variable(String),
    Variables { prefix: String },
    Service(String),
    Services,
}

/// What any of the four calls gives, or that the task may not have it.
#[derive(Default, PartialEq)]
struct Answer {
    variables: Vec<Variable>,
    services: Vec<ServiceRegistration>,
    is_refused: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Reply<T> {
    index: u64,
    #[serde(alias = "Services")]
    data: T,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct WireVariable {
    namespace: String,
    path: String,
    create_index: u64,
    modify_index: u64,
    create_time: i64,
    modify_time: i64,
    items: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct WireNamespace {
    services: Vec<WireService>,
}

pub(super) struct Queries {
    member: LateMember,
    shared: SharedQueries<Answer>,
    /// How long a server holds a query. It has a limit of its own.
    wait: Duration,
}

impl Queries {
    pub(super) fn new(member: LateMember, node: &ClientSettings) -> Self {
        let wait = node.block_query_wait.unwrap_or(Duration::MAX);
        Self { member, shared: SharedQueries::new(node.nomad_retry), wait }
    }

    pub(super) fn services(
        &self,
        task: &Identity,
        name: Option<&str>,
        subscriber: &mut Subscriber,
    ) -> Result<Option<Vec<ServiceRegistration>>, ReadError> {
        let question = name.map_or(QueryKey::Services, |name| QueryKey::Service(name.into()));
        Ok(self.ask(task, &task.namespace, &question, subscriber)?.map(|it| it.services.clone()))
    }

    fn ask(
        &self,
        task: &Identity,
        namespace: &str,
        question: &QueryKey,
        subscriber: &mut Subscriber,
    ) -> Result<Option<Arc<Answer>>, ReadError> {
        let key = format!(
            "{:?}",
            (&task.namespace, &task.job, &task.group, &task.task, namespace, question)
        );
        let answer = subscriber.read_soon(|subscriber| {
            let mut query = Query {
                member: self.member.clone(),
                task: task.clone(),
                namespace: namespace.to_owned(),
                question: question.clone(),
                wait: self.wait,
                refused_since: None,
            };
            self.shared.read(&key, subscriber, move |index, cancel| query.fetch(index, cancel))
        });
        match answer? {
            Some(answer) if answer.is_refused => Err(ReadError::Refused(refusal(task))),
            answer => Ok(answer),
        }
    }
}

fn refusal(task: &Identity) -> String {
    format!(
        "the servers refuse the task's identity: use a path such as {}, or grant it with `nomad acl policy apply -job`",
        task.own_paths()[1]
    )
}

struct Query {
    member: LateMember,
    task: Identity,
    namespace: String,
    question: QueryKey,
    wait: Duration,
    refused_since: Option<Instant>,
}

impl Query {
    fn fetch(&mut self, index: u64, cancel: &Cancel) -> Result<(u64, Answer), String> {
        let member = self.member.get()?;
        let token =
            self.token(&member).ok_or("the servers have signed no identity for the task")?;
        let client = member.client.clone();
        drop(member);
        let call = |method| {
            Call::new(method, &token).namespace(&self.namespace).blocking(index).max_wait(self.wait)
        };
        let variables = |index, all: Vec<WireVariable>| {
            (
                index,
                Answer { variables: all.into_iter().map(variable).collect(), ..Answer::default() },
            )
        };
        let services = |index, all: Vec<WireService>| {
            (
                index,
                Answer { services: all.into_iter().map(Into::into).collect(), ..Answer::default() },
            )
        };
        let answer = match &self.question {
            QueryKey::Variable(path) => client
                .call(call("Variables.Read"), &json!({"Path": path}), cancel)
                .map(|it: Reply<Option<_>>| variables(it.index, Vec::from_iter(it.data))),
            QueryKey::Variables { prefix } => client
                .call(call("Variables.List"), &json!({"Prefix": prefix}), cancel)
                .map(|it: Reply<_>| variables(it.index, it.data)),
            QueryKey::Service(name) => client
                .call(call("ServiceRegistration.GetService"), &json!({"ServiceName": name}), cancel)
                .map(|it: Reply<_>| services(it.index, it.data)),
            QueryKey::Services => client
                .call(call("ServiceRegistration.List"), &json!({}), cancel)
                .map(|it: Reply<Vec<WireNamespace>>| {
                    services(it.index, it.data.into_iter().flat_map(|it| it.services).collect())
                }),
        };
        let since = self.refused_since.take().unwrap_or_else(Instant::now);
        match answer {
            Err(error) if error.is_permission_denied() => {
                self.refused_since = Some(since);
                let refused = Answer { is_refused: true, ..Answer::default() };
                let has_lasted = since.elapsed() > REFUSAL_GRACE;
                has_lasted.then_some((0, refused)).ok_or_else(|| refusal(&self.task))
            }
            other => other.map_err(|error| error.to_string()),
        }
    }

    /// The default identity of a copy of the task. The servers refuse one whose allocation has ended.
    fn token(&self, member: &Member) -> Option<String> {
        let Identity { namespace, job, group, task, .. } = &self.task;
        let token = |alloc: &Arc<AllocEntry>| {
            let (record, is_wanted) = (alloc.record(), !lock(&member.unwanted).contains(&alloc.id));
            let spec = &record.spec;
            let is_copy = spec.job.id.namespace == *namespace
                && spec.parent_job_id().unwrap_or(&spec.job.id.id) == job
                && spec.group.name == *group
                && !record.is_finished();
            let token = spec
                .cluster
                .as_ref()
                .filter(|_| is_copy)?
                .token(task, &member.shared().host.key)?;
            Some((is_wanted, record.serial, token))
        };
        member.cluster_allocs().iter().filter_map(token).max().map(|(.., token)| token)
    }
}

fn variable(wire: WireVariable) -> Variable {
    let time = |nanos: i64| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.max(0) as u64);
    let metadata = VariableMetadata {
        namespace: wire.namespace,
        path: wire.path,
        create_index: wire.create_index,
        modify_index: wire.modify_index,
        create_time: time(wire.create_time),
        modify_time: time(wire.modify_time),
    };
    Variable { metadata, items: wire.items }
}

/// One task's variables.
pub(super) struct Reader {
    queries: Arc<Queries>,
    task: Identity,
    subscriber: Subscriber,
}

impl Reader {
    pub(super) fn new(queries: Arc<Queries>, task: Identity) -> Self {
        Self { queries, task, subscriber: Subscriber::default() }
    }

    fn ask(&mut self, namespace: &str, question: &QueryKey) -> Result<Arc<Answer>, ReadError> {
        let answer = self.queries.ask(&self.task, namespace, question, &mut self.subscriber)?;
        answer.ok_or_else(|| ReadError::Unavailable("the servers have not answered yet".into()))
    }
}

impl VariableReader for Reader {
    fn get(&mut self, namespace: &str, path: &str) -> Result<Option<Variable>, ReadError> {
        Ok(self.ask(namespace, &QueryKey::Variable(path.into()))?.variables.first().cloned())
    }

    fn list(&mut self, namespace: &str, prefix: &str) -> Result<Vec<VariableMetadata>, ReadError> {
        let answer = self.ask(namespace, &QueryKey::Variables { prefix: prefix.into() })?;
        Ok(answer.variables.iter().map(|variable| variable.metadata.clone()).collect())
    }

    fn changed(&self) -> &Receiver<()> {
        &self.subscriber.woken
    }

    fn forget(&mut self) {
        self.subscriber.begin_round();
    }

    fn can_change(&self) -> bool {
        true
    }
}
