//! Lets an observer see a connection's calls, and reads any message of the protocol as JSON.

use std::collections::HashMap;
use std::sync::Arc;

use protobuf::descriptor::field_descriptor_proto::{Label, Type};
use protobuf::descriptor::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorSet,
};
use protobuf::{CodedInputStream, Message};
use serde_json::{Map, Value};

use crate::plugin::PluginError;

/// A message that is larger is not read, and one that is deeper is cut off.
const MAX_BYTES: usize = 4 << 20;
const MAX_DEPTH: usize = 100;

/// One step of a call.
#[derive(Clone, Copy)]
pub(crate) enum CallEvent<'a> {
    Request(&'a [u8]),
    Reply(&'a [u8]),
    Error(&'a PluginError),
    End,
}

/// An observer. It gets a method's path and each step, on the thread that sends or reads the
/// message.
pub(crate) type Tap = Arc<dyn Fn(&'static str, CallEvent<'_>) + Send + Sync>;

/// The observer of one call, if it has one.
#[derive(Clone)]
pub(super) struct CallTap(pub(super) Option<Tap>, pub(super) &'static str);

impl CallTap {
    pub(super) fn see(&self, step: CallEvent<'_>) {
        self.0.iter().for_each(|tap| tap(self.1, step));
    }
}

/// What `proto/` defines, by full name.
#[derive(Default)]
pub(crate) struct Protocol {
    /// The types of each method's request and reply.
    methods: HashMap<String, [String; 2]>,
    messages: HashMap<String, DescriptorProto>,
    enums: HashMap<String, EnumDescriptorProto>,
}

impl Protocol {
    pub(crate) fn load() -> Self {
        let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
        let mut protocol = Self::default();
        for file in FileDescriptorSet::parse_from_bytes(bytes).unwrap_or_default().file {
            for service in &file.service {
                for it in &service.method {
                    let path = format!("/{}.{}/{}", file.package(), service.name(), it.name());
                    protocol
                        .methods
                        .insert(path, [it.input_type().into(), it.output_type().into()]);
                }
            }
            protocol.add(&format!(".{}", file.package()), &file.message_type, &file.enum_type);
        }
        protocol
    }

    fn add(&mut self, scope: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) {
        self.enums.extend(enums.iter().map(|it| (format!("{scope}.{}", it.name()), it.clone())));
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type, &message.enum_type);
            self.messages.insert(name, message.clone());
        }
    }

    /// A request or a reply of the method at `path`, with the fields that were sent. One that
    /// cannot be read is a string that says so.
    pub(crate) fn read(&self, path: &str, is_reply: bool, bytes: &[u8]) -> Value {
        let types = self.methods.get(path).filter(|_| bytes.len() <= MAX_BYTES);
        let read = types.and_then(|types| self.message(&types[usize::from(is_reply)], bytes, 0));
        read.unwrap_or_else(|| format!("{} bytes, not decoded", bytes.len()).into())
    }

    fn message(&self, name: &str, bytes: &[u8], depth: usize) -> Option<Value> {
        let message = self.messages.get(name).filter(|_| depth < MAX_DEPTH)?;
        let (mut input, mut object) = (CodedInputStream::from_bytes(bytes), Map::new());
        while let Some(tag) = input.read_raw_tag_or_eof().ok()? {
            let number = i32::try_from(tag >> 3).ok()?;
            let Some(field) = message.field.iter().find(|field| field.number() == number) else {
                protobuf::rt::skip_field_for_tag(tag, &mut input).ok()?;
                continue;
            };
            let is_number =
                !matches!(field.type_(), Type::TYPE_STRING | Type::TYPE_BYTES | Type::TYPE_MESSAGE);
            let mut values = Vec::new();
            if is_number && tag & 7 == 2 {
                let packed = input.read_bytes().ok()?;
                let mut packed = CodedInputStream::from_bytes(&packed);
                while !packed.eof().ok()? {
                    values.push(self.value(field, &mut packed, depth)?);
                }
            } else {
                values.push(self.value(field, &mut input, depth)?);
            }
            let slot = object.entry(field.name()).or_insert(Value::Null);
            values.into_iter().for_each(|value| self.put(field, slot, value));
        }
        Some(object.into())
    }

    fn put(&self, field: &FieldDescriptorProto, slot: &mut Value, mut value: Value) {
        let is_map = self.messages.get(field.type_name()).is_some_and(|it| it.options.map_entry());
        match slot {
            _ if is_map => {
                let key = value["key"].as_str().unwrap_or_default().to_owned();
                slot[key] = value["value"].take();
            }
            Value::Array(items) if field.label() == Label::LABEL_REPEATED => items.push(value),
            _ if field.label() == Label::LABEL_REPEATED => *slot = vec![value].into(),
            _ => *slot = value,
        }
    }

    fn value(
        &self,
        field: &FieldDescriptorProto,
        input: &mut CodedInputStream,
        depth: usize,
    ) -> Option<Value> {
        Some(match field.type_() {
            Type::TYPE_MESSAGE => {
                self.message(field.type_name(), &input.read_bytes().ok()?, depth + 1)?
            }
            Type::TYPE_STRING => input.read_string().ok()?.into(),
            Type::TYPE_BYTES => {
                let bytes = input.read_bytes().ok()?;
                let config = field.name().starts_with("msgpack").then(|| msgpack(&bytes)).flatten();
                config.unwrap_or_else(|| bytes.escape_ascii().to_string().into())
            }
            Type::TYPE_BOOL => input.read_bool().ok()?.into(),
            Type::TYPE_DOUBLE => input.read_double().ok()?.into(),
            Type::TYPE_FLOAT => input.read_float().ok()?.into(),
            Type::TYPE_UINT32 | Type::TYPE_UINT64 => input.read_uint64().ok()?.into(),
            Type::TYPE_ENUM => {
                let number = input.read_int32().ok()?;
                let values = &self.enums.get(field.type_name())?.value;
                let named = values.iter().find(|value| value.number() == number);
                named.map_or(number.into(), |value| value.name().into())
            }
            _ => input.read_int64().ok()?.into(),
        })
    }
}

fn msgpack(bytes: &[u8]) -> Option<Value> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
    reader.set_max_depth(MAX_DEPTH);
    serde::Deserialize::deserialize(&mut reader).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn any_bytes_give_an_object_or_say_that_they_do_not() {
        let protocol = Protocol::load();
        let mut paths: Vec<_> = protocol.methods.keys().cloned().collect();
        paths.sort();
        let bytes = prop::collection::vec(prop_oneof![0..40u8, any::<u8>()], 0..24);
        proptest!(crate::testing::seeded(), |(path in prop::sample::select(paths), bytes in bytes, is_reply: bool)| {
            let read = protocol.read(&path, is_reply, &bytes);
            prop_assert!(read.is_object() || read.as_str().is_some_and(|it| it.ends_with("not decoded")));
        });
    }
}
