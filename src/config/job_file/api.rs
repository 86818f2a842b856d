//! Rewrites a job in the JSON of Nomad's API as the tree that its HCL would give.

use std::collections::HashMap;

use super::keys;
use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::job::api_json::{LIMITS_RAW_EXEC, PARENT_ID, PAYLOAD};
use crate::schema::tree::{Entry, Node, NodeKind};
use crate::schema::value::{Number, Value};

/// `API:hcl`, where the two differ by more than case, underscores and a plural `s`.
const RENAMED: &str = "affinities:affinity audience:aud portlabel:port taskname:task \
    csipluginconfig:csi_plugin diskmb:disk dynamicports:port \
    identities:identity logconfig:logs ltarget:attribute maxfilesizemb:max_file_size \
    memorymaxmb:memory_max memorymb:memory operand:operator parameterizedjob:parameterized \
    reschedulepolicy:reschedule reservedports:port restartpolicy:restart rtarget:value \
    scalingpolicies:scaling secrets:secret secretsmb:secrets sizemb:size taskgroups:group \
    getterheaders:headers getterinsecure:insecure gettermode:mode getteroptions:options \
    gettersource:source relativedest:destination destpath:destination embeddedtmpl:data envvars:env \
    errmissingkey:error_on_missing_key leftdelim:left_delimiter rightdelim:right_delimiter \
    sourcepath:source spec:cron specs:crons";

/// What a server records about a job. It says nothing about how to run it.
const RECORDS: &str = "consulnamespace createindex dispatched dispatchidempotencytoken jobmodifyindex \
    modifyindex nomadtokenid stable status statusdescription submittime \
    vaultnamespace version versiontag";

/// The keys for which 0 is not the default.
const ZERO_IS_A_VALUE: &str =
    "attempts count delay gid interval kill_timeout max max_delay min splay timeout uid";

/// The blocks in which every number and flag counts, because the API has `null` for an unset one.
const NULL_IS_UNSET: [&str; 5] = ["check_restart", "disconnect", "migrate", "update", "vault"];

/// The fields of a request to register a job. Those that `request` does not read need a cluster.
const REQUEST: &str = "AuthToken EnforceIndex EvalPriority Headers Job JobModifyIndex Namespace \
    PolicyOverride PreserveCounts PreserveResources Region SecretID Submission";

pub(super) fn rewrite(root: &Node) -> Parsed<Node> {
    let job = field(root, "Job").map_or(root, |entry| &entry.value);
    let Some(id) = field(job, "ID").or_else(|| field(job, "Name")) else {
        let error = job.place.error("expected a job with an \"ID\"");
        return Err(error.with_help(
            "write {\"job\": {\"NAME\": ...}}, or what `nomad job run -output` prints",
        ));
    };
    if let Some(stop) = field(job, "Stop").filter(|stop| !is_unset("stop", &stop.value)) {
        let error = stop.place.error("\"Stop\" is set, so Nomad would not run this job");
        return Err(error.with_help("set it to false to run the job"));
    }
    let request_namespace = field(root, "Job").map(|_| request(root)).transpose()?.flatten();
    let plurals = keys::all().map(|key| (format!("{}s", normalized(key)), key));
    let renamed = RENAMED
        .split_whitespace()
        .filter_map(|pair| pair.split_once(':'))
        .map(|(api, hcl)| (api.to_owned(), hcl));
    let names = Names(
        plurals.chain(keys::all().map(|key| (normalized(key), key))).chain(renamed).collect(),
    );
    let mut body = names.block("job", job)?;
    if let Some(namespace) = request_namespace {
        let default = Entry { key: "namespace".into(), ..namespace.clone() };
        let entries = [default].into_iter().chain(body.entries().cloned()).collect();
        body = Node::object(entries, body.place);
    }
    let value = labelled(id, body)?;
    Ok(Node::object(
        vec![Entry { key: "job".into(), place: job.place.clone(), value }],
        root.place.clone(),
    ))
}

/// Checks the fields beside `Job`, and returns the namespace among them.
fn request(root: &Node) -> Parsed<Option<&Entry>> {
    let mut namespace = None;
    for entry in root.entries().filter(|entry| !is_unset("", &entry.value)) {
        match normalized(&entry.key).as_str() {
            "namespace" => namespace = Some(entry),
            "enforceindex" => {
                let error = entry.place.error("\"EnforceIndex\" is not supported");
                return Err(error.with_help("remove it: hostler keeps no versions of a job"));
            }
            key if REQUEST.split_whitespace().any(|known| known.eq_ignore_ascii_case(key)) => {}
            _ => {
                let top = Section { name: "", node: root };
                return Err(top.unknown(entry, REQUEST.split_whitespace()));
            }
        }
    }
    Ok(namespace)
}

/// Go matches JSON keys in any case.
fn normalized(key: &str) -> String {
    key.to_lowercase().replace('_', "")
}

fn field<'a>(object: &'a Node, name: &str) -> Option<&'a Entry> {
    object.entries().find(|entry| entry.key.eq_ignore_ascii_case(name) && !entry.value.is_null())
}

fn labelled(label: &Entry, body: Node) -> Parsed<Node> {
    let place = label.value.place.clone();
    let key = label
        .value
        .to_value()
        .to_text()
        .map_err(|message| place.error(format!("{}: {message}", label.key)))?;
    Ok(Node::object(vec![Entry { key, place: place.clone(), value: body }], place))
}

/// The API prints every field, and a zero value stands for one that was never written.
fn is_unset(key: &str, node: &Node) -> bool {
    match &node.kind {
        NodeKind::Scalar(Value::String(text)) => text.is_empty(),
        NodeKind::Scalar(Value::Bool(flag)) => {
            !flag && !matches!(key, "enabled" | "render_templates" | "unlimited" | LIMITS_RAW_EXEC)
        }
        NodeKind::Scalar(Value::Number(number)) => {
            *number == Number::Int(0) && !ZERO_IS_A_VALUE.split_whitespace().any(|name| name == key)
        }
        NodeKind::Scalar(_) => true,
        NodeKind::List(items) => items.is_empty(),
        // These turn a feature on even when they are empty.
        NodeKind::Object(entries) => {
            entries.is_empty()
                && !matches!(
                    key,
                    "check_restart"
                        | "parameterized"
                        | "periodic"
                        | "schedule"
                        | "vault"
                        | "weights"
                )
        }
    }
}

/// Whether a job's `Update` is what a server keeps of it: two fields, and zeros for the others. Each
/// of that job's groups has its whole strategy.
fn is_servers_summary(update: &Node) -> bool {
    field(update, "HealthyDeadline").is_some_and(|it| is_unset("", &it.value))
}

/// HCL's keys, by the squashed keys of the API.
struct Names(HashMap<String, &'static str>);

impl Names {
    fn block(&self, kind: &str, object: &Node) -> Parsed<Node> {
        let is_dispatched = field(object, "Dispatched").is_some_and(|it| !is_unset("", &it.value));
        let mut entries = Vec::new();
        for entry in object.entries() {
            let api = normalized(&entry.key);
            let key = match (kind, api.as_str()) {
                ("job", "stop") => continue,
                ("job", _) if RECORDS.split_whitespace().any(|record| record == api) => continue,
                // A dispatched job keeps its parent's block, but runs.
                ("job", "parameterizedjob") if is_dispatched => continue,
                ("job", "update") if is_servers_summary(&entry.value) => continue,
                // A server derives it from the job's namespace, or from the group's `consul`.
                ("service", "namespace") => continue,
                ("job", "parentid") => PARENT_ID,
                ("job", "payload") => PAYLOAD,
                ("periodic", "spectype") => {
                    Section { name: kind, node: object }.one_of(&entry.key, &["cron"])?;
                    continue;
                }
                ("action" | "device" | "group" | "secret" | "task" | "volume", "name")
                | ("port" | "dynamicports", "label") => {
                    continue;
                }
                // Nomad picks a dynamic port anew, whatever number it has.
                ("dynamicports", "value") => continue,
                ("port", "value") => "static",
                _ => self.0.get(&api).copied().unwrap_or(&entry.key),
            };
            let is_explicit = NULL_IS_UNSET.contains(&kind)
                && matches!(entry.value.kind, NodeKind::Scalar(Value::Bool(_) | Value::Number(_)));
            if is_explicit || !is_unset(key, &entry.value) {
                entries.push(Entry {
                    key: key.to_owned(),
                    place: entry.place.clone(),
                    value: self.value(kind, key, entry)?,
                });
            }
        }
        Ok(Node::object(entries, object.place.clone()))
    }

    /// The value of `entry`, whose key in HCL is `key`, in a block of the kind `parent`.
    fn value(&self, parent: &str, key: &str, entry: &Entry) -> Parsed<Node> {
        let label = match key {
            "volume" if parent == "group" => return self.volumes(&entry.value),
            "port" | "task" if matches!(parent, "service" | "check") => {
                return Ok(entry.value.clone());
            }
            "migrate" if parent == "ephemeral_disk" => return Ok(entry.value.clone()),
            "check" | "check_restart" | "cni" | "consul" | "disconnect" | "dns" | "migrate"
            | "mount_options" | "service" | "update" | "vault" | "weights" => None,
            "action" | "device" | "group" | "secret" | "task" => Some("Name"),
            "port" => Some("Label"),
            "affinity" | "artifact" | "change_script" | "constraint" | "csi_plugin"
            | "dispatch_payload" | "ephemeral_disk" | "identity" | "lifecycle" | "logs"
            | "network" | "parameterized" | "periodic" | "reschedule" | "resources" | "restart"
            | "scaling" | "template" | "volume_mount" | "wait" => None,
            _ => return Ok(entry.value.clone()),
        };
        let kind = if normalized(&entry.key) == "dynamicports" { "dynamicports" } else { key };
        let mut blocks = Vec::new();
        for object in entry.value.blocks(&entry.key)? {
            let body = self.block(kind, object)?;
            let missing = |label| {
                object
                    .place
                    .error(format!("{}: the required field {label:?} is missing", entry.key))
            };
            blocks.push(match label {
                Some(label) => labelled(field(object, label).ok_or_else(|| missing(label))?, body)?,
                None => body,
            });
        }
        Ok(Node { kind: NodeKind::List(blocks), place: entry.value.place.clone() })
    }

    /// A group's volumes are a map, whose keys are their labels.
    fn volumes(&self, map: &Node) -> Parsed<Node> {
        if !matches!(map.kind, NodeKind::Object(_)) {
            return Err(map.place.error("Volumes: expected an object with a key for each volume"));
        }
        let volume = |entry: &Entry| {
            Ok(Entry { value: self.block("volume", &entry.value)?, ..entry.clone() })
        };
        Ok(Node::object(map.entries().map(volume).collect::<Parsed<_>>()?, map.place.clone()))
    }
}
