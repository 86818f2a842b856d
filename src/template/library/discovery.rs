//! The functions that find services, Nomad's and Consul's, and those that group what they give.

use std::collections::{BTreeMap, BTreeSet};

use md5::{Digest, Md5};
use serde_json::Value as Json;

use super::outside::query;
use super::records::Shape::{Int, Strings, Tags, Text, TextMap, Uint};
use super::records::{Record, Shape, field, items, set_field, sorted, text};
use super::selector::Selector;
use crate::model::sort;
use crate::template::error::Result;
use crate::template::function::Type::{Any, Named, Str};
use crate::template::function::{Call, Function, function};
use crate::template::request::{ConsulResource, Request};
use crate::template::value::{ANY_LIST, Key, MapType, STRING_LIST, Struct, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("nomadService", &[Any], nomad_service).rest(Any),
    function("nomadServices", &[], nomad_services).rest(Str),
    function("service", &[], service).rest(Str),
    function("services", &[], services).rest(Str),
    function("byTag", &[Any], |c| {
        group(c, 0, ANY_LIST, |service| match field(service, "Tags") {
            Some(Value::List(tags)) => Ok(tags.items.iter().filter_map(Key::of).collect()),
            _ => Err("the argument must be a list of services".into()),
        })
    }),
    function("byPort", &[Any], |c| {
        group(c, 0, ANY_LIST, |service| {
            let port = field(service, "Port").and_then(Key::of);
            Ok(vec![port.ok_or("the argument must be a list of services with ports")?])
        })
    }),
    function("byMeta", &[Str, Named(HEALTH_LIST)], |c| {
        let keys = c.text(0)?;
        group(c, 1, HEALTH_LIST, |service| Ok(vec![meta_key(service, keys)?]))
    }),
];

const NOMAD_LIST: &str = "[]*dependency.NomadService";
const HEALTH_LIST: &str = "[]*dependency.HealthService";

const NOMAD_SERVICE: Record = Record {
    type_name: "*dependency.NomadService",
    fields: &[
        ("ID", "", Text),
        ("Name", "/ServiceName", Text),
        ("Node", "/NodeID", Text),
        ("Address", "", Text),
        ("Port", "", Int),
        ("Datacenter", "", Text),
        ("Tags", "", Tags),
        ("JobID", "", Text),
        ("AllocID", "", Text),
    ],
};

const HEALTH_SERVICE: Record = Record {
    type_name: "*dependency.HealthService",
    fields: &[
        ("Node", "/Node/Node", Text),
        ("NodeID", "/Node/ID", Text),
        ("NodeAddress", "/Node/Address", Text),
        ("NodeTaggedAddresses", "/Node/TaggedAddresses", TextMap),
        ("NodeMeta", "/Node/Meta", TextMap),
        ("ServiceMeta", "/Service/Meta", TextMap),
        ("Address", "/Service/Address", Text),
        ("ServiceTaggedAddresses", "/Service/TaggedAddresses", Shape::Map(&ADDRESS)),
        ("ID", "/Service/ID", Text),
        ("Name", "/Service/Service", Text),
        ("Tags", "/Service/Tags", Tags),
        ("Checks", "", Shape::List("api.HealthChecks", &CHECK)),
        ("Status", "", Text),
        ("Port", "/Service/Port", Int),
        ("Weights", "/Service/Weights", Shape::Record(&WEIGHTS)),
    ],
};
const ADDRESS: Record =
    Record { type_name: "api.ServiceAddress", fields: &[("Address", "", Text), ("Port", "", Int)] };
const WEIGHTS: Record =
    Record { type_name: "api.AgentWeights", fields: &[("Passing", "", Int), ("Warning", "", Int)] };
const CHECK: Record = Record {
    type_name: "*api.HealthCheck",
    fields: &[
        ("Node", "", Text),
        ("CheckID", "", Text),
        ("Name", "", Text),
        ("Status", "", Text),
        ("Notes", "", Text),
        ("Output", "", Text),
        ("ServiceID", "", Text),
        ("ServiceName", "", Text),
        ("ServiceTags", "", Strings),
        ("Type", "", Text),
        ("CreateIndex", "", Uint),
        ("ModifyIndex", "", Uint),
    ],
};

/// The arguments as one, with `separator` between them.
pub(super) fn joined(call: &Call, separator: &str) -> Result<String> {
    let parts = (0..call.args.len()).map(|at| call.text(at)).collect::<Result<Vec<_>>>()?;
    Ok(parts.join(separator))
}

fn has_tag(tags: &Json, wanted: Option<&str>) -> bool {
    wanted.is_none_or(|wanted| items(tags).iter().any(|tag| tag == wanted))
}

fn in_own_region<'a>(call: &Call, argument: &'a str) -> Result<Selector<'a>> {
    let selector = Selector::parse(argument, "@")?;
    let own = call.context.sources.env("NOMAD_REGION").unwrap_or_else(|| "global".into());
    match selector.get("dc") {
        Some(region) if region != own => {
            Err("the services of another region cannot be read".into())
        }
        _ => Ok(selector),
    }
}

/// Takes `SERVICE`, or `COUNT KEY SERVICE` to choose that many copies by rendezvous hashing.
fn nomad_service(call: &mut Call) -> Result<Value> {
    let (choice, argument) = match call.args {
        [Value::String(_)] => (None, call.text(0)?),
        [Value::Int(..), Value::String(key), Value::String(_)] if !key.is_empty() => {
            (Some((call.count(0)?, call.text(1)?)), call.text(2)?)
        }
        _ => return Err("it takes a service, or a count, a key and a service".into()),
    };
    let (tag, name) = in_own_region(call, argument)?.tag_and_service()?;
    let suffix = choice.map(|(count, key)| format!(":{count}|{key}")).unwrap_or_default();
    let (request, label) =
        (Request::NomadServices(Some(name.into())), format!("nomad.service({argument}{suffix})"));
    let found = query(call, &request, label, |answer| {
        let mut copies = Vec::from_iter(items(answer));
        if let Some((count, key)) = choice {
            sort::by_key(&mut copies, |copy| rank(copy, key));
            copies.truncate(count);
        }
        copies.retain(|copy| has_tag(&copy["Tags"], tag));
        let copies = copies.into_iter().map(|copy| NOMAD_SERVICE.read(copy).into());
        Some(Value::typed_list(NOMAD_LIST, copies.collect()))
    })?;
    Ok(found.unwrap_or_else(|| Value::nil_list(NOMAD_LIST)))
}

/// The hash by which Nomad's servers choose.
fn rank(copy: &Json, key: &str) -> [u8; 16] {
    let port = copy["Port"].as_u64().unwrap_or_default();
    let fields = ["AllocID", "ID", "Namespace", "Address", "ServiceName"].map(|name| &copy[name]);
    let parts = fields.into_iter().chain(items(&copy["Tags"])).map(text).chain([key]);
    parts.fold(Md5::new_with_prefix(port.to_be_bytes()), Md5::chain_update).finalize().into()
}

/// A list of names, each with the tags of all its copies.
fn summaries<'a>(
    [list_type, item_type]: [&'static str; 2],
    copies: impl Iterator<Item = (&'a str, &'a Json)>,
) -> Value {
    let mut by_name = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, tags) in copies {
        by_name.entry(name).or_default().extend(items(tags).iter().map(text));
    }
    let summary = |(name, tags): (&str, BTreeSet<&str>)| {
        let tags = Value::typed_list(STRING_LIST, tags.into_iter().map(Value::from).collect());
        Struct::new(item_type, vec![("Name", name.into()), ("Tags", tags)]).into()
    };
    Value::typed_list(list_type, by_name.into_iter().map(summary).collect())
}

fn nomad_services(call: &mut Call) -> Result<Value> {
    const TYPES: [&str; 2] =
        ["[]*dependency.NomadServicesSnippet", "*dependency.NomadServicesSnippet"];
    in_own_region(call, &joined(call, "")?)?.without_name()?;
    let found = query(call, &Request::NomadServices(None), "nomad.services".into(), |answer| {
        Some(summaries(
            TYPES,
            items(answer).iter().map(|it| (text(&it["ServiceName"]), &it["Tags"])),
        ))
    })?;
    Ok(found.unwrap_or_else(|| Value::nil_list(TYPES[0])))
}

fn services(call: &mut Call) -> Result<Value> {
    const TYPES: [&str; 2] = ["[]*dependency.CatalogSnippet", "*dependency.CatalogSnippet"];
    let argument = joined(call, "")?;
    let parameters = Selector::parse(&argument, "?@")?.without_name()?.parameters;
    let request = Request::Consul(ConsulResource::Services, parameters);
    let found = query(call, &request, label("catalog.services", &argument), |answer| {
        let by_name = answer.as_object().into_iter().flatten();
        Some(summaries(TYPES, by_name.map(|(name, tags)| (name.as_str(), tags))))
    })?;
    Ok(found.unwrap_or_else(|| Value::nil_list(TYPES[0])))
}

/// How an event names a query whose argument may be empty.
pub(super) fn label(kind: &str, argument: &str) -> String {
    if argument.is_empty() { kind.into() } else { format!("{kind}({argument})") }
}

fn service(call: &mut Call) -> Result<Value> {
    const STATUSES: [&str; 5] = ["any", "passing", "warning", "critical", "maintenance"];
    let none = || Value::typed_list(HEALTH_LIST, Vec::new());
    if call.args.first().is_none_or(|name| name.bytes().is_empty()) {
        return Ok(none());
    }
    let argument = joined(call, "|")?;
    let mut selector = Selector::parse(&argument, "?@~|")?;
    let (tag, name) = selector.tag_and_service()?;
    let filter = selector.filter.unwrap_or("passing");
    let wanted = Vec::from_iter(filter.split(',').filter(|status| !status.is_empty()));
    if wanted.is_empty() || wanted.iter().any(|status| !STATUSES.contains(status)) {
        return Err(format!("a filter can have only {}", STATUSES.join(", ")).into());
    }
    let order: &[&str] = if selector.get("near").is_some() { &[] } else { &["Node", "ID"] };
    if wanted == ["passing"] {
        selector.parameters.push(("passing", "1".into()));
    }
    let label = format!("health.service({}|{filter})", argument.split('|').next().unwrap_or(""));
    let request = Request::Consul(ConsulResource::Service(name.into()), selector.parameters);
    let found = query(call, &request, label, |answer| {
        let tagged = items(answer).iter().filter(|it| has_tag(&it["Service"]["Tags"], tag));
        let copies = tagged.filter_map(|entry| {
            let status = status_of(items(&entry["Checks"]));
            let mut copy = HEALTH_SERVICE.read(entry);
            set_field(&mut copy, "Status", status.into());
            if text(&entry["Service"]["Address"]).is_empty() {
                set_field(&mut copy, "Address", text(&entry["Node"]["Address"]).into());
            }
            (wanted.contains(&status) || wanted.contains(&"any")).then(|| copy.into())
        });
        Some(sorted(HEALTH_LIST, copies.collect(), order))
    })?;
    Ok(found.unwrap_or_else(none))
}

fn status_of(checks: &[Json]) -> &'static str {
    let is_maintenance =
        |id: &str| id == "_node_maintenance" || id.starts_with("_service_maintenance:");
    if checks.iter().any(|check| is_maintenance(text(&check["CheckID"]))) {
        return "maintenance";
    }
    let is_there = |status: &&str| checks.iter().any(|check| check["Status"] == *status);
    ["critical", "warning"].into_iter().find(is_there).unwrap_or("passing")
}

/// Puts each item of the list at `index` under each of its keys.
fn group(
    call: &Call,
    index: usize,
    list_type: &'static str,
    keys_of: impl Fn(&Value) -> Result<Vec<Key>>,
) -> Result<Value> {
    let mut groups = BTreeMap::<Key, Vec<Value>>::new();
    for item in if call.args[index].is_nil() { &[] } else { call.list(index)? } {
        for key in keys_of(item)? {
            call.context.budget.step()?;
            groups.entry(key).or_default().push(item.clone());
        }
    }
    let groups = groups.into_iter().map(|(key, items)| (key, Value::typed_list(list_type, items)));
    Ok(Value::map(MapType::Dict, groups))
}

/// Joins the values of a list of meta keys. One that ends in `|int` is padded, so that it sorts.
fn meta_key(service: &Value, keys: &str) -> Result<Key> {
    let Some(Value::Map(meta)) = field(service, "ServiceMeta") else {
        return Err("the argument must be a list that `service` has given".into());
    };
    let part = |key: &str| -> Result<String> {
        let name = key.trim_end_matches("|int");
        let value = meta.get(&Key::string(name)).unwrap_or(Value::Nil);
        Ok(match (&*String::from_utf8_lossy(value.bytes()), name != key) {
            ("", false) => format!("_no_{name}_"),
            ("", true) => "00000".into(),
            (value, false) => value.into(),
            (value, true) => {
                format!("{:05}", value.parse::<i64>().map_err(|_| "a value is no number")?)
            }
        })
    };
    let whole = keys.split(',').map(part).collect::<Result<Vec<_>>>()?.join("_");
    Ok(Key::string(whole.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_")))
}
