//! A schema, held against the struct that it is read into.

// The structs are only ever probed.
#![allow(dead_code)]

use std::collections::BTreeMap;
use std::net::IpAddr;

use hostler::schema::{Spec, Type};
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    address: IpAddr,
    #[serde(alias = "old_mode")]
    mode: Option<Mode>,
    labels: BTreeMap<String, String>,
    mount: Vec<Mount>,
    #[serde(rename = "retired")]
    unused: IgnoredAny,
}

#[derive(Deserialize)]
enum Mode {
    Fast,
}

#[derive(Deserialize)]
struct Mount {
    size: f64,
    flags: Option<Vec<bool>>,
}

fn mount(size: Type, flag: Type) -> Spec {
    Spec::block_list(Spec::object([
        ("size", Spec::attr(size)),
        ("flags", Spec::attr(Type::list(flag))),
    ]))
}

/// The mismatches of the right schema after `change`.
fn after(change: impl FnOnce(&mut BTreeMap<&str, Spec>) -> Option<Spec>) -> Vec<String> {
    let mut fields = BTreeMap::from([
        ("address", Spec::attr(Type::String).required()),
        ("mode", Spec::attr(Type::String).default("Fast")),
        ("labels", Spec::block_attrs(Type::String)),
        ("mount", mount(Type::Number, Type::Bool)),
        ("retired", Spec::attr(Type::Bool)),
    ]);
    change(&mut fields);
    Spec::object(fields).mismatches::<Config>()
}

#[track_caller]
fn assert_found(found: Vec<String>, starts: &[&str]) {
    let same = found.iter().zip(starts).all(|(found, start)| found.starts_with(start));
    assert!(same && found.len() == starts.len(), "{found:#?}");
}

#[test]
fn a_schema_that_fits_has_none() {
    assert_found(after(|_| None), &[]);
    assert_found(after(|it| it.insert("labels", Spec::attr(Type::Any))), &[]);
}

#[test]
fn a_field_on_one_side_only_is_named() {
    let extra = after(|it| it.insert("extra", Spec::attr(Type::Bool)));
    assert_found(extra, &["\"extra\" is in the schema, and the struct ignores it"]);
    assert_found(
        after(|it| it.remove("mode")),
        &["\"mode\" is in the struct and not in the schema"],
    );
    let nested = Spec::block_list(Spec::object([("size", Spec::attr(Type::Number))]));
    assert_found(after(|it| it.insert("mount", nested)), &["\"mount[].flags\" is in the struct"]);
}

#[test]
fn a_type_that_does_not_fit_is_named_at_any_depth() {
    assert_found(
        after(|it| it.insert("mount", mount(Type::String, Type::Number))),
        &[
            "\"mount[].flags[]\" is a number in the schema and a bool in the struct",
            "\"mount[].size\" is a string in the schema and a number in the struct",
        ],
    );
    assert_found(
        after(|it| it.insert("labels", Spec::attr(Type::list(Type::map(Type::String))))),
        &["\"labels\" is a list(map(string)) in the schema and a map in the struct"],
    );
    let schema = Spec::object([("a", Spec::attr(Type::Bool))]);
    assert_found(schema.mismatches::<()>(), &["the config is a block in the schema and () in"]);
}

#[test]
fn the_built_in_plugins_have_none() {
    let found: Vec<_> = hostler::builtin::all()
        .iter()
        .map(|plugin| (plugin.info().name.clone(), plugin.mismatches()))
        .filter(|(_, found)| !found.is_empty())
        .collect();
    assert!(found.is_empty(), "{found:#?}");
}
