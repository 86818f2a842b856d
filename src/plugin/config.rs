//! Reads a config, as a host sends it, into a serde struct.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use serde_json::{Error, Value};

use super::PluginError;

/// Far above any schema's depth, and far below the stack's.
const MAX_DEPTH: usize = 128;

/// Decodes plugin or task config from msgpack.
///
/// Hosts send nil for what the user left out, which here is a missing field, so that
/// `#[serde(default)]` applies. They send a fraction such as 0.1 as a string, which is taken
/// for a float.
pub(crate) fn decode<C: DeserializeOwned>(msgpack: &[u8]) -> Result<C, PluginError> {
    let mut value = Value::Null;
    if !msgpack.is_empty() {
        let mut reader = rmp_serde::Deserializer::from_read_ref(msgpack);
        reader.set_max_depth(MAX_DEPTH);
        value = Value::deserialize(&mut reader).map_err(|cause| {
            PluginError::invalid(format!("the config is not msgpack: {cause}")).caused_by(cause)
        })?;
    }
    C::deserialize(Lenient(value)).map_err(|cause| {
        PluginError::invalid(format!("the config does not fit the plugin's config struct: {cause}"))
            .caused_by(cause)
    })
}

struct Lenient(Value);

impl IntoDeserializer<'_, Error> for Lenient {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Lenient {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => {
                SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor)
            }
            Value::Object(fields) => {
                let given = fields.into_iter().filter(|(_, value)| !value.is_null());
                MapDeserializer::new(given.map(|(name, value)| (name, Self(value))))
                    .deserialize_any(visitor)
            }
            // `Value`'s own method would compile each struct a second time, for its arrays and maps.
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(value),
            Value::Number(number) => number.deserialize_any(visitor),
            Value::String(text) => visitor.visit_string(text),
        }
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::String(text) => visitor.visit_f64(text.parse().map_err(Error::custom)?),
            other => other.deserialize_f64(visitor),
        }
    }

    fn deserialize_f32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_f64(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let value = if self.0.is_null() { Value::Object(Default::default()) } else { self.0 };
        Self(value).deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default)]
    struct Config {
        ratio: f64,
        whole: f32,
        name: String,
        nested: Vec<Option<f64>>,
    }

    #[test]
    fn takes_what_hosts_send() {
        let sent = serde_json::json!({"ratio": "0.1", "whole": 2, "name": null, "nested": ["0.3"]});
        let config: Config = decode(&rmp_serde::to_vec(&sent).unwrap()).unwrap();
        let expected =
            Config { ratio: 0.1, whole: 2.0, name: String::new(), nested: vec![Some(0.3)] };
        assert_eq!(config, expected);
        assert_eq!(decode::<Config>(&[]).unwrap(), Config::default());
        decode::<()>(&[]).unwrap();
    }

    #[test]
    fn refuses_deep_nesting() {
        assert!(decode::<Value>(&[0x91; 100_000]).is_err());
    }
}
