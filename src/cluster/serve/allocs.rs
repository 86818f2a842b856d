//! The short calls about one allocation.

use serde::Deserialize;
use serde_json::{Value, json};

use super::acl::Caller;
use crate::rpc::{CallError, Ignored};
use crate::task::RestartOptions;
use crate::view::CheckJson;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Signal {
    /// Empty for all that run.
    task: String,
    signal: String,
}

pub(super) fn signal(caller: &Caller<'_>, request: Signal) -> Result<Value, CallError> {
    let alloc = caller.alloc(&["alloc-lifecycle"])?;
    match &*request.task {
        "" => alloc.signal(&request.signal)?,
        name => alloc.task(Some(name))?.signal(&request.signal)?,
    }
    Ok(json!({}))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Restart {
    task_name: String,
    all_tasks: bool,
}

pub(super) fn restart(caller: &Caller<'_>, request: Restart) -> Result<Value, CallError> {
    let tasks = Vec::from_iter(Some(request.task_name).filter(|name| !name.is_empty()));
    let options = RestartOptions { tasks, all_tasks: request.all_tasks, ..Default::default() };
    caller.alloc(&["alloc-lifecycle"])?.restart(&options)?;
    Ok(json!({}))
}

/// Consul's checks are asked of Consul.
pub(super) fn checks(caller: &Caller<'_>, _: Ignored) -> Result<Value, CallError> {
    let results = caller.alloc(&["read-job"])?.view().check_results();
    let own = results.iter().filter(|result| !result.is_from_consul);
    let by_id = own.map(|result| (result.id.clone(), json!(CheckJson::from(result))));
    Ok(json!({ "Results": Value::from_iter(by_id) }))
}

pub(super) fn collect(caller: &Caller<'_>, _: Ignored) -> Result<Value, CallError> {
    let alloc = caller.alloc(&["submit-job", "gc-allocation"])?;
    let (member, id) = (caller.node_of(&alloc), alloc.view().id.clone());
    // An allocation that is held is not collected.
    drop(alloc);
    member.collect(&id).map_err(|why| CallError::new(400, why))?;
    Ok(json!({}))
}
