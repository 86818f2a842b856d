//! The cases recorded from Nomad.

use serde_json::Value as Json;

use super::{load, unpack};
use crate::schema::{Spec, SpecKind};

pub(super) fn cases() -> Vec<Json> {
    let file: Json =
        serde_json::from_str(include_str!("../../../tests/config/cases.json")).unwrap();
    file["cases"].as_array().unwrap().clone()
}

/// Reads the file's notation for a schema.
pub(super) fn spec(notation: &Json) -> Option<Spec> {
    let (kind, fields) = notation.as_object()?.iter().next().unwrap();
    let text = |key: &str| fields[key].as_str().unwrap_or_default().to_owned();
    let inner = |key: &str| Box::new(spec(&fields[key]).unwrap());
    let count = |key: &str| fields[key].as_u64().unwrap_or(0);
    let (name, ty, required) = (text("name"), text("type"), fields["required"] == true);
    let (min_items, max_items) = (count("min_items"), count("max_items"));
    Some(Spec::from_kind(match kind.as_str() {
        "object" => SpecKind::Object(
            fields.as_object()?.iter().map(|(k, v)| (k.clone(), spec(v).unwrap())).collect(),
        ),
        "array" => SpecKind::Array(fields.as_array()?.iter().map(|v| spec(v).unwrap()).collect()),
        "attr" => SpecKind::Attr { name, ty, required },
        "block" => SpecKind::Block { name, required, nested: inner("nested") },
        "block_attrs" => SpecKind::BlockAttrs { name, ty, required },
        "block_list" => SpecKind::BlockList { name, min_items, max_items, nested: inner("nested") },
        "block_set" => SpecKind::BlockSet { name, min_items, max_items, nested: inner("nested") },
        "block_map" => {
            let labels = serde_json::from_value(fields["labels"].clone()).unwrap();
            SpecKind::BlockMap { name, labels, nested: inner("nested") }
        }
        "default" => SpecKind::Default { primary: inner("primary"), default: inner("default") },
        "literal" => SpecKind::Literal(fields.as_str()?.to_owned()),
        other => panic!("unknown kind {other}"),
    }))
}

#[test]
fn every_case_gives_what_nomad_sent() {
    let cases = cases();
    assert!(cases.len() > 30);
    for case in cases {
        let (name, file) = (&case["name"], case["file"].as_str().unwrap());
        let schema = spec(&case["schema"]);
        schema.iter().for_each(|schema| schema.check(32).unwrap());
        let sent = load(file, case["text"].as_str().unwrap())
            .and_then(|agent| agent.plugins["probe"].config.decode(schema.as_ref()));
        match sent {
            Ok(msgpack) => assert_eq!(Some(&unpack(&msgpack)), case.get("sent"), "{name}"),
            Err(error) => {
                assert_eq!(case["refused"], true, "{name}: {error}");
                assert!(error.to_string().starts_with(&format!("{file}:")), "{name}: {error}");
                assert!(
                    error.message().contains(case["field"].as_str().unwrap_or("")),
                    "{name}: {error}"
                );
            }
        }
    }
}
