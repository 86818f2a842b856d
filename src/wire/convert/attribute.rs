//! Attributes.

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

/// A device's attribute, or what Nomad would refuse it for.
#[cfg(feature = "host")]
pub(in crate::wire) fn read(message: pb::Attribute) -> Result<Attribute, String> {
    let unit = (!message.unit.is_empty()).then(|| message.unit.parse::<crate::model::Unit>());
    match (message.value, unit.transpose().map_err(|error| error.to_string())?) {
        (Some(Value::IntVal(number)), unit) => Ok(Attribute::Int(number, unit)),
        (Some(Value::FloatVal(number)), unit) => Ok(Attribute::Float(number, unit)),
        (Some(Value::BoolVal(flag)), None) => Ok(Attribute::Bool(flag)),
        (Some(Value::StringVal(text)), None) => Ok(Attribute::String(text)),
        (Some(_), Some(_)) => Err("only a number may have a unit".into()),
        (None, _) => Err("it has no value".into()),
    }
}

/// A driver's attribute. It ends up as text, so Nomad takes any unit, and no value as empty.
#[cfg(feature = "host")]
pub(in crate::wire) fn read_loosely(mut message: pb::Attribute) -> Attribute {
    let unit = std::mem::take(&mut message.unit);
    let plain = read(message).unwrap_or_else(|_| "".into());
    match (plain, unit.parse().ok()) {
        (plain, _) if unit.is_empty() => plain,
        (Attribute::Int(number, _), known @ Some(_)) => Attribute::Int(number, known),
        (Attribute::Float(number, _), known @ Some(_)) => Attribute::Float(number, known),
        (plain, _) => format!("{plain}{unit}").into(),
    }
}
