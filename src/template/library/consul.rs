//! The functions that only Consul can answer: its keys, nodes and datacenters.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use super::dicts::nest;
use super::discovery::{joined, label};
use super::outside::query;
use super::records::Shape::{Bool, Int, Tags, Text, TextMap, Uint};
use super::records::{Record, field_bytes, items, set_field, sorted, text};
use super::selector::{Selector, is_word};
use crate::template::error::Result;
use crate::template::function::Type::{self, Named, Str};
use crate::template::function::{Call, Function, function};
use crate::template::request::{ConsulResource, Request};
use crate::template::value::{Key, STRING_LIST, Struct, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("key", &[Str], |c| Ok(key(c, true)?.unwrap_or_else(|| "".into()))),
    function("keyExists", &[Str], |c| Ok(key(c, false)?.is_some().into())),
    function("keyOrDefault", &[Str, Str], |c| {
        Ok(key(c, false)?.filter(Value::is_true).unwrap_or_else(|| c.args[1].clone()))
    }),
    function("ls", &[Str], |c| list(c, "kv.list", is_direct_child, false)),
    function("safeLs", &[Str], |c| list(c, "kv.safeLs", is_direct_child, true)),
    function("tree", &[Str], |c| list(c, "kv.tree", is_no_folder, false)),
    function("safeTree", &[Str], |c| list(c, "kv.safeTree", is_no_folder, true)),
    function("node", &[], node).rest(Str),
    function("nodes", &[], nodes).rest(Str),
    function("datacenters", &[], datacenters).rest(Type::Bool),
    function("peerings", &[], peerings).rest(Str),
];

/// Those that work on what `ls` and `tree` give.
pub(super) const PAIR_FUNCTIONS: &[Function] = &[
    function("byKey", &[Named(PAIR_LIST)], by_key),
    function("explode", &[Named(PAIR_LIST)], |c| {
        let entry =
            |pair| (Key::string(field_bytes(pair, "Key")), field_bytes(pair, "Value").into());
        nest(c.context, c.list(0)?.iter().map(entry).collect())
    }),
];

const PAIR_LIST: &str = "[]*dependency.KeyPair";
const PAIR: Record = Record {
    type_name: "*dependency.KeyPair",
    fields: &[
        ("Path", "/Key", Text),
        ("Key", "", Text),
        ("Value", "", Text),
        ("CreateIndex", "", Uint),
        ("ModifyIndex", "", Uint),
        ("LockIndex", "", Uint),
        ("Flags", "", Uint),
        ("Session", "", Text),
    ],
};
const NODE: Record = Record {
    type_name: "*dependency.Node",
    fields: &[
        ("ID", "", Text),
        ("Node", "", Text),
        ("Address", "", Text),
        ("Datacenter", "", Text),
        ("TaggedAddresses", "", TextMap),
        ("Meta", "", TextMap),
    ],
};
const NODE_SERVICE: Record = Record {
    type_name: "*dependency.CatalogNodeService",
    fields: &[
        ("ID", "", Text),
        ("Service", "", Text),
        ("Tags", "", Tags),
        ("Meta", "", TextMap),
        ("Port", "", Int),
        ("Address", "", Text),
        ("EnableTagOverride", "", Bool),
    ],
};
const PEERING: Record = Record {
    type_name: "*dependency.Peering",
    fields: &[
        ("ID", "", Text),
        ("Name", "", Text),
        ("Partition", "", Text),
        ("Meta", "", TextMap),
        ("PeeringState", "/State", Text),
        ("PeerID", "", Text),
        ("PeerServerName", "", Text),
        ("PeerServerAddresses", "", super::records::Shape::Strings),
        ("CreateIndex", "", Uint),
        ("ModifyIndex", "", Uint),
    ],
};

fn value_of(pair: &Json) -> Value {
    BASE64_STANDARD.decode(text(&pair["Value"])).unwrap_or_default().into()
}

/// The path in the first argument, without a leading slash.
fn path<'c>(call: &Call<'c, '_>) -> Result<Selector<'c>> {
    let mut selector = Selector::parse(call.text(0)?, "?@")?;
    selector.name = selector.name.strip_prefix('/').unwrap_or(selector.name);
    Ok(selector)
}

fn key(call: &mut Call, waits: bool) -> Result<Option<Value>> {
    let Selector { name, parameters, .. } = path(call)?;
    if name.is_empty() {
        return Ok(None);
    }
    let label = label(if waits { "kv.block" } else { "kv.get" }, call.text(0)?);
    let request = Request::Consul(ConsulResource::Key(name.into()), parameters);
    let found = query(call, &request, label, |answer| {
        items(answer).first().map(value_of).or((!waits).then_some(Value::Nil))
    })?;
    let found = found.filter(|value| !value.is_nil());
    call.context.has_read_secret |= found.is_some();
    Ok(found)
}

fn is_direct_child(key: &str) -> bool {
    !key.is_empty() && !key.contains('/')
}

fn is_no_folder(key: &str) -> bool {
    !key.is_empty() && !key.ends_with('/')
}

fn list(call: &mut Call, kind: &str, is_wanted: fn(&str) -> bool, waits: bool) -> Result<Value> {
    let none = || Value::typed_list(PAIR_LIST, Vec::new());
    if call.bytes(0).is_empty() {
        return Ok(none());
    }
    let Selector { name: prefix, parameters, .. } = path(call)?;
    let request = Request::Consul(ConsulResource::Tree(prefix.into()), parameters);
    let found = query(call, &request, label(kind, call.text(0)?), |answer| {
        let pairs = items(answer).iter().filter_map(|json| {
            let path = text(&json["Key"]);
            let key = path.strip_prefix(prefix).unwrap_or(path).trim_start_matches('/');
            let mut pair = is_wanted(key).then(|| PAIR.read(json))?;
            set_field(&mut pair, "Key", key.into());
            set_field(&mut pair, "Value", value_of(json));
            Some(pair.into())
        });
        Some(Value::typed_list(PAIR_LIST, pairs.collect())).filter(|it| it.is_true() || !waits)
    })?;
    call.context.has_read_secret = true;
    Ok(found.unwrap_or_else(none))
}

/// Groups pairs by their first folder, and takes that off their keys.
fn by_key(call: &mut Call) -> Result<Value> {
    let mut folders = BTreeMap::<Key, Vec<(Key, Value)>>::new();
    for pair in call.list(0)? {
        call.context.budget.step()?;
        let mut parts = field_bytes(pair, "Key").splitn(2, |it| *it == b'/');
        if let (Some(folder), Some(key @ [_, ..]), Value::Struct(pair)) =
            (parts.next(), parts.next(), pair)
        {
            let mut pair = Struct::new(pair.type_name, pair.fields.clone());
            set_field(&mut pair, "Key", key.into());
            folders.entry(Key::string(folder)).or_default().push((Key::string(key), pair.into()));
        }
    }
    Ok(Value::dict(folders.into_iter().map(|(name, pairs)| (name, Value::dict(pairs)))))
}

fn node(call: &mut Call) -> Result<Value> {
    let argument = joined(call, "")?;
    let Selector { name, parameters, .. } = Selector::parse(&argument, "?@")?;
    if !argument.is_empty() && !is_word(name, ".") {
        return Err("the argument must begin with a node's name".into());
    }
    let resource = ConsulResource::Node((!name.is_empty()).then(|| name.into()));
    let request = Request::Consul(resource, parameters);
    let found = query(call, &request, label("catalog.node", &argument), |answer| {
        let node = answer.get("Node").map_or(Value::Nil, |node| NODE.read(node).into());
        let services = answer["Services"].as_object().into_iter().flatten();
        let services = services.map(|(_, service)| NODE_SERVICE.read(service).into()).collect();
        let services = sorted("[]*dependency.CatalogNodeService", services, &["Service", "ID"]);
        let fields = vec![("Node", node), ("Services", services)];
        Some(Struct::new("*dependency.CatalogNode", fields).into())
    })?;
    Ok(found.unwrap_or(Value::Nil))
}

fn nodes(call: &mut Call) -> Result<Value> {
    const TYPE: &str = "[]*dependency.Node";
    let argument = joined(call, "")?;
    let selector = Selector::parse(&argument, "?@~")?.without_name()?;
    let order: &[&str] = if selector.get("near").is_some() { &[] } else { &["Node", "Address"] };
    let request = Request::Consul(ConsulResource::Nodes, selector.parameters);
    let found = query(call, &request, label("catalog.nodes", &argument), |answer| {
        Some(sorted(TYPE, items(answer).iter().map(|it| NODE.read(it).into()).collect(), order))
    })?;
    Ok(found.unwrap_or_else(|| Value::nil_list(TYPE)))
}

fn datacenters(call: &mut Call) -> Result<Value> {
    let only_reachable = match call.args {
        [] => false,
        [flag] => flag.is_true(),
        _ => return Err("it takes at most 1 argument".into()),
    };
    let request = Request::Consul(ConsulResource::Datacenters(only_reachable), Vec::new());
    let label = label("catalog.datacenters", if only_reachable { "true" } else { "" });
    let found = query(call, &request, label, |answer| Some(Tags.read(answer)))?;
    Ok(found.unwrap_or_else(|| Value::nil_list(STRING_LIST)))
}

fn peerings(call: &mut Call) -> Result<Value> {
    const TYPE: &str = "[]*dependency.Peering";
    let argument = joined(call, "")?;
    let parameters = Selector::parse(&argument, "?")?.without_name()?.parameters;
    let request = Request::Consul(ConsulResource::Peerings, parameters);
    let found = query(call, &request, label("list.peerings", &argument), |answer| {
        let all = items(answer).iter().map(|it| PEERING.read(it).into());
        Some(sorted(TYPE, all.collect(), &["Name"]))
    })?;
    Ok(found.unwrap_or_else(|| Value::nil_list(TYPE)))
}
