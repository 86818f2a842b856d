//! The short calls about the node.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::acl::Caller;
use crate::cluster::member::MetaReply;
use crate::rpc::{CallError, Ignored};

pub(super) fn collect_all(caller: &Caller<'_>, _: Ignored) -> Result<Value, CallError> {
    caller.node("write")?.collect_all();
    Ok(json!({}))
}

pub(super) fn read_meta(caller: &Caller<'_>, _: Ignored) -> Result<Value, CallError> {
    Ok(meta_json(caller.node("read")?.read_meta()))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct ApplyMeta {
    /// `None` removes a key.
    meta: BTreeMap<String, Option<String>>,
}

pub(super) fn apply_meta(caller: &Caller<'_>, request: ApplyMeta) -> Result<Value, CallError> {
    let applied = caller.node("write")?.apply_meta(request.meta);
    applied.map(meta_json).map_err(|why| CallError::new(400, why))
}

fn meta_json(meta: MetaReply) -> Value {
    json!({ "Meta": meta.meta, "Dynamic": meta.dynamic, "Static": meta.static_ })
}

pub(super) fn identity(caller: &Caller<'_>, _: Ignored) -> Result<Value, CallError> {
    let none = || CallError::new(404, "the servers have given the node no identity");
    Ok(json!({ "Claims": caller.node("read")?.identity_claims().ok_or_else(none)? }))
}

pub(super) fn renew_identity(caller: &Caller<'_>, _: Ignored) -> Result<Value, CallError> {
    caller.node("write")?.renew_identity();
    Ok(json!({}))
}
