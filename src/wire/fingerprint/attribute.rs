//! The attribute maps of drivers and of device groups.

use super::fields::{Fields, Malformed, Wire, text};
use crate::model::{Attribute, Unit};

/// One entry of a map.
#[derive(Default, PartialEq)]
pub(super) struct Entry<'a> {
    pub(super) name: &'a str,
    value: Option<Value<'a>>,
    unit: &'a str,
}

#[derive(Clone, Copy, PartialEq)]
enum Value<'a> {
    /// Its bits, so that a NaN equals itself.
    Float(u64),
    Int(i64),
    String(&'a str),
    Bool(bool),
}

impl<'a> Entry<'a> {
    pub(super) fn view(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (mut entry, mut fields) = (Self::default(), Fields(bytes));
        while let Some(field) = fields.next()? {
            match field {
                (1, Wire::Bytes(name)) => entry.name = text(name)?,
                (2, Wire::Bytes(attribute)) => entry.merge(Fields(attribute))?,
                _ => {}
            }
        }
        Ok(entry)
    }

    fn merge(&mut self, mut attribute: Fields<'a>) -> Result<(), Malformed> {
        while let Some(field) = attribute.next()? {
            match field {
                (1, Wire::Fixed64(bits)) => self.value = Some(Value::Float(bits)),
                (2, Wire::Varint(number)) => self.value = Some(Value::Int(number as i64)),
                (3, Wire::Bytes(string)) => self.value = Some(Value::String(text(string)?)),
                (4, Wire::Varint(flag)) => self.value = Some(Value::Bool(flag != 0)),
                (5, Wire::Bytes(unit)) => self.unit = text(unit)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Says what Nomad would refuse a device's attribute for. A driver's ends up as text, so there
    /// it takes any unit, and no value as empty.
    pub(super) fn validate(&self) -> Result<(), String> {
        if !self.unit.is_empty() {
            self.unit.parse::<Unit>().map_err(|error| error.to_string())?;
        }
        match self.value {
            None => Err("it has no value".into()),
            Some(Value::String(_) | Value::Bool(_)) if !self.unit.is_empty() => {
                Err("only a number may have a unit".into())
            }
            Some(_) => Ok(()),
        }
    }

    /// A unit that the value cannot have becomes part of its text.
    pub(super) fn build(&self) -> (String, Attribute) {
        let unit = (!self.unit.is_empty()).then(|| self.unit.parse().ok()).flatten();
        let attribute = match self.value.unwrap_or(Value::String("")) {
            Value::Float(bits) => Attribute::Float(f64::from_bits(bits), unit),
            Value::Int(number) => Attribute::Int(number, unit),
            Value::String(string) => string.into(),
            Value::Bool(flag) => flag.into(),
        };
        let attribute = match attribute {
            Attribute::Float(_, Some(_)) | Attribute::Int(_, Some(_)) => attribute,
            plain if self.unit.is_empty() => plain,
            plain => format!("{plain}{}", self.unit).into(),
        };
        (self.name.to_owned(), attribute)
    }
}

/// Adds an entry. One that repeats a name at once takes no room, so a flood of empty ones is free.
pub(super) fn push<'a>(entries: &mut Vec<Entry<'a>>, entry: Entry<'a>) {
    entries.pop_if(|last| last.name == entry.name);
    entries.push(entry);
}

/// Go writes a map in a new order each time. Of two entries with one name, the later counts.
pub(super) fn sort(entries: &mut Vec<Entry<'_>>) {
    entries.sort_by_key(|entry| entry.name);
    entries.dedup_by(|later, kept| {
        (later.name == kept.name).then(|| std::mem::swap(later, kept)).is_some()
    });
}
