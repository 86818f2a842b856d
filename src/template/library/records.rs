//! Makes the structs that consul-template gives a template from a server's JSON.

use serde_json::Value as Json;

use crate::model::sort;
use crate::template::value::{Key, MapType, STRING_LIST, Struct, Value};

/// A Go type. JSON that does not fit it gives its zero value.
#[derive(Clone, Copy)]
pub(super) enum Shape {
    Text,
    Int,
    Uint,
    Bool,
    /// Sorted strings.
    Tags,
    Strings,
    TextMap,
    Record(&'static Record),
    /// With the name of the list's type.
    List(&'static str, &'static Record),
    Map(&'static Record),
}

pub(super) struct Record {
    pub(super) type_name: &'static str,
    /// Each field's name, its JSON pointer unless that is its name, and its type.
    pub(super) fields: &'static [(&'static str, &'static str, Shape)],
}

pub(super) fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

pub(super) fn items(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

impl Shape {
    pub(super) fn read(self, json: &Json) -> Value {
        let entries = |shape: Self| {
            let entries = json.as_object().into_iter().flatten();
            entries.map(move |(key, value)| (Key::string(key), shape.read(value)))
        };
        match self {
            Self::Text => text(json).into(),
            Self::Int => Value::int(json.as_i64().unwrap_or_default()),
            Self::Uint => Value::Uint(json.as_u64().unwrap_or_default()),
            Self::Bool => json.as_bool().unwrap_or_default().into(),
            Self::Tags | Self::Strings => {
                let mut all = Vec::from_iter(items(json).iter().map(text));
                if matches!(self, Self::Tags) {
                    all.sort_unstable();
                }
                Value::typed_list(STRING_LIST, all.into_iter().map(Value::from).collect())
            }
            Self::TextMap => Value::map(MapType::Strings, entries(Self::Text)),
            Self::Record(record) => record.read(json).into(),
            Self::List(type_name, record) => Value::typed_list(
                type_name,
                items(json).iter().map(|item| record.read(item).into()).collect(),
            ),
            Self::Map(record) => Value::dict(entries(Self::Record(record))),
        }
    }
}

impl Record {
    pub(super) fn read(&self, json: &Json) -> Struct {
        let field = |&(name, pointer, shape): &(&'static str, &str, Shape)| {
            let found = if pointer.is_empty() { json.get(name) } else { json.pointer(pointer) };
            (name, shape.read(found.unwrap_or(&Json::Null)))
        };
        Struct::new(self.type_name, self.fields.iter().map(field).collect())
    }
}

/// Replaces a field that is computed from the JSON.
pub(super) fn set_field(record: &mut Struct, name: &str, value: Value) {
    if let Some((_, field)) = record.fields.iter_mut().find(|(field, _)| *field == name) {
        *field = value;
    }
}

/// A struct's field. Any other value has none.
pub(super) fn field<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    if let Value::Struct(record) = value { record.field(name) } else { None }
}

/// The text of a struct's field, to sort or to group by.
pub(super) fn field_bytes<'a>(value: &'a Value, name: &str) -> &'a [u8] {
    field(value, name).map_or(&[], Value::bytes)
}

/// A list that is sorted by those fields.
pub(super) fn sorted(type_name: &'static str, mut records: Vec<Value>, by: &[&str]) -> Value {
    sort::by(&mut records, |a, b| {
        by.iter().map(|name| field_bytes(a, name)).cmp(by.iter().map(|name| field_bytes(b, name)))
    });
    Value::typed_list(type_name, records)
}
