//! Attributes, as a plugin sends them. `wire/fingerprint` reads them.

use std::collections::{BTreeMap, HashMap};

use crate::model::Attribute;
use crate::wire::proto::shared::{self as pb, attribute::Value};

pub(in crate::wire) fn write_all(
    attributes: &BTreeMap<String, Attribute>,
) -> HashMap<String, pb::Attribute> {
    attributes.iter().map(|(name, attribute)| (name.clone(), write(attribute))).collect()
}

fn write(attribute: &Attribute) -> pb::Attribute {
    let (value, unit) = match attribute {
        Attribute::Bool(flag) => (Value::BoolVal(*flag), None),
        Attribute::Int(number, unit) => (Value::IntVal(*number), *unit),
        Attribute::Float(number, unit) => (Value::FloatVal(*number), *unit),
        Attribute::String(text) => (Value::StringVal(text.clone()), None),
    };
    let unit = unit.map(|unit| unit.as_str().to_owned()).unwrap_or_default();
    pb::Attribute { value: Some(value), unit, ..Default::default() }
}
