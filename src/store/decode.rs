//! Reads what `rmp_serde::to_vec_named` has written.
//!
//! `rmp_serde`'s own reader is compiled for every kind of value that might stand in the place of
//! each type and each field's name, which makes it the largest generic code in the executable. This
//! one takes only the kind that the type asks for.

use serde::de::value::Error;
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Error as _, IntoDeserializer,
    MapAccess, SeqAccess, VariantAccess, Visitor,
};

use crate::model::msgpack::{Head, big_endian};

/// As in `rmp_serde`.
const MAX_DEPTH: usize = 1024;

type Result<T> = std::result::Result<T, Error>;

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    T::deserialize(&mut Reader { rest: bytes, unread: Vec::new() })
}

struct Reader<'de> {
    rest: &'de [u8],
    /// How many values are yet to be read in each array or map that is open, from the outermost.
    unread: Vec<u64>,
}

fn expected(what: &str) -> Error {
    Error::custom(format_args!("another value stands where {what} belongs"))
}

impl<'de> Reader<'de> {
    fn take(&mut self, count: u64) -> Result<&'de [u8]> {
        let taken = usize::try_from(count).ok().and_then(|count| self.rest.split_off(..count));
        taken.ok_or_else(|| Error::custom("it is cut short"))
    }

    fn head(&mut self) -> Result<Head> {
        Head::read(&mut |width| self.take(width as u64).map(big_endian))
    }

    fn peek(&self) -> Result<Head> {
        Reader { rest: self.rest, unread: Vec::new() }.head()
    }

    fn text(&mut self) -> Result<&'de str> {
        match self.head()? {
            Head::Bytes(length) => str::from_utf8(self.take(length)?).map_err(Error::custom),
            _ => Err(expected("text")),
        }
    }

    fn skip_value(&mut self) -> Result<()> {
        let mut count = 1_u64;
        while count > 0 {
            let head = self.head()?;
            if let Head::Bytes(length) = head {
                self.take(length)?;
            }
            count = (count - 1).saturating_add(head.children());
        }
        Ok(())
    }

    fn open(&mut self, is_map: bool) -> Result<()> {
        match (self.head()?, is_map) {
            _ if self.unread.len() >= MAX_DEPTH => Err(Error::custom("it is nested too deeply")),
            (head @ Head::Map(_), true) | (head @ Head::Array(_), false) => {
                self.unread.push(head.children());
                Ok(())
            }
            _ => Err(expected(if is_map { "a map" } else { "an array" })),
        }
    }

    /// Counts off a value of the innermost array or map, if it has one left.
    fn next_value_exists(&mut self) -> bool {
        self.unread.last_mut().filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }

    fn close(&mut self) -> Result<()> {
        match self.unread.pop() {
            Some(0) => Ok(()),
            _ => Err(Error::custom("an array or a map has too many values")),
        }
    }

    fn scalar<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value> {
        match self.head()? {
            Head::Nil => visitor.visit_unit(),
            Head::Bool(value) => visitor.visit_bool(value),
            Head::Unsigned(value) => visitor.visit_u64(value),
            Head::Signed(value) => visitor.visit_i64(value),
            Head::Float(value) => visitor.visit_f64(value),
            _ => Err(expected("a number or a bool")),
        }
    }
}

/// Methods that each call the same one, and leave out their other arguments.
macro_rules! forward {
    ($target:ident: $($method:ident $(($($unused:ty),+))?),+) => {$(
        fn $method<V: Visitor<'de>>(self, $($(_: $unused,)+)? visitor: V) -> Result<V::Value> {
            self.$target(visitor)
        }
    )+};
}

impl<'de> Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    forward!(scalar: deserialize_unit, deserialize_bool, deserialize_u8, deserialize_u16,
        deserialize_u32, deserialize_u64, deserialize_i8, deserialize_i16, deserialize_i32,
        deserialize_i64, deserialize_f32, deserialize_f64);
    forward!(deserialize_str: deserialize_char, deserialize_string, deserialize_identifier);
    forward!(deserialize_seq: deserialize_tuple(usize),
        deserialize_tuple_struct(&'static str, usize));
    forward!(deserialize_map: deserialize_struct(&'static str, &'static [&'static str]));
    forward!(deserialize_bytes: deserialize_byte_buf);
    forward!(deserialize_ignored_any: deserialize_unit_struct(&'static str));

    fn is_human_readable(&self) -> bool {
        false
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.peek()? {
            Head::Bytes(_) => self.deserialize_str(visitor),
            Head::Array(_) => self.deserialize_seq(visitor),
            Head::Map(_) => self.deserialize_map(visitor),
            _ => self.scalar(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_borrowed_str(self.text()?)
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.head()? {
            Head::Bytes(length) => visitor.visit_borrowed_bytes(self.take(length)?),
            _ => Err(expected("a string of bytes")),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.open(false)?;
        let value = visitor.visit_seq(&mut *self)?;
        self.close().map(|()| value)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.open(true)?;
        let value = visitor.visit_map(&mut *self)?;
        self.close().map(|()| value)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Head::Nil = self.peek()? {
            self.skip_value()?;
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    /// A variant is its name, or a map from its name to its content.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        let has_content = matches!(self.peek()?, Head::Map(1));
        if has_content {
            self.open(true)?;
        }
        let name = self.text()?;
        let value =
            visitor.visit_enum(Variant { name, content: has_content.then_some(&mut *self) });
        if has_content {
            self.unread.pop();
        }
        value
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.skip_value()?;
        visitor.visit_unit()
    }
}

impl<'de> SeqAccess<'de> for Reader<'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        if !self.next_value_exists() {
            return Ok(None);
        }
        seed.deserialize(self).map(Some)
    }
}

impl<'de> MapAccess<'de> for Reader<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        // A map has a value for each key.
        self.next_value_exists();
        seed.deserialize(self)
    }
}

struct Variant<'a, 'de> {
    name: &'de str,
    content: Option<&'a mut Reader<'de>>,
}

impl<'a, 'de> Variant<'a, 'de> {
    fn content(self) -> Result<&'a mut Reader<'de>> {
        self.content.ok_or_else(|| expected("a variant with content"))
    }
}

impl<'de> EnumAccess<'de> for Variant<'_, 'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        let variant: Result<_> = seed.deserialize(self.name.into_deserializer());
        Ok((variant?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        self.content.map_or(Ok(()), serde::Deserialize::deserialize)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self.content()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.content()?.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        self.content()?.deserialize_map(visitor)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};
    use std::ffi::OsString;
    use std::net::IpAddr;
    use std::path::PathBuf;
    use std::time::{Duration, SystemTime};

    use proptest::prelude::*;
    use serde::{Deserialize, Serialize};
    use serde_json::{Value, json};

    use super::decode;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Unit,
        Newtype(Option<Box<Shape>>),
        Tuple(u8, String),
        Struct { time: SystemTime },
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Newtype(Vec<u8>);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Unit;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Everything {
        numbers: (u64, i64, i8, f32, f64, bool),
        texts: (char, PathBuf, OsString),
        shapes: Vec<Shape>,
        by_number: BTreeMap<u32, BTreeSet<(String, u16)>>,
        addresses: [IpAddr; 2],
        duration: Option<Duration>,
        wrapped: (Newtype, Unit, (), Result<u8, String>),
        json: Value,
    }

    fn everything() -> Everything {
        Everything {
            numbers: (u64::MAX, i64::MIN, -1, 0.1, f64::INFINITY, true),
            texts: ('é', "/".repeat(70_000).into(), "name".into()),
            shapes: vec![
                Shape::Unit,
                Shape::Newtype(None),
                Shape::Newtype(Some(Shape::Tuple(200, String::new()).into())),
                Shape::Struct { time: SystemTime::now() },
            ],
            by_number: (0..20).map(|key| (key, [("a".into(), 300)].into())).collect(),
            addresses: [[10, 0, 0, 1].into(), [0xfe80, 0, 0, 0, 0, 0, 0, 1].into()],
            duration: Some(Duration::from_millis(1500)),
            wrapped: (Newtype((0..=255).collect()), Unit, (), Err("failed".into())),
            json: json!({"a": [1, -2, 0.5, null, "b", {"c": false}]}),
        }
    }

    fn encode(value: &impl Serialize) -> Vec<u8> {
        rmp_serde::to_vec_named(value).unwrap()
    }

    #[test]
    fn every_shape_is_read_back_and_an_unknown_field_is_passed_over() {
        #[derive(Deserialize)]
        struct Last {
            json: Value,
        }
        let written = everything();
        assert_eq!(decode::<Last>(&encode(&written)).unwrap().json, written.json);
        assert_eq!(decode(&encode(&written)), Ok(written));
    }

    #[test]
    fn what_does_not_fit_is_an_error() {
        assert!(decode::<(u8,)>(&encode(&[1, 2])).is_err());
        assert!(decode::<u8>(&encode(&256)).is_err());
        assert!(decode::<String>(&encode(&())).is_err());
        assert!(decode::<String>(&[0xa1, 0xff]).is_err());
        assert!(decode::<Shape>(&encode(&"Tuple")).is_err());
        assert!(decode::<Shape>(&encode(&json!({"Unit": 1}))).is_err());
        assert!(decode::<Vec<()>>(&[0xdd, 0xff, 0xff, 0xff, 0xff]).is_err());
    }

    #[test]
    fn nesting_has_a_limit() {
        let read = || decode::<Value>(&[0x91; 100_000]).unwrap_err().to_string();
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn(read).unwrap();
        assert_eq!(thread.join().unwrap(), "it is nested too deeply");
    }

    proptest! {
        #[test]
        fn a_damaged_record_is_refused_or_read_as_by_rmp_serde(
            position: prop::sample::Index,
            byte: u8,
        ) {
            let short = Everything { texts: Default::default(), ..everything() };
            let mut bytes = encode(&short);
            let position = position.index(bytes.len());
            prop_assert!(decode::<Everything>(&bytes[..position]).is_err());
            bytes[position] = byte;
            if let (Ok(read), Ok(expected)) =
                (decode::<Everything>(&bytes), rmp_serde::from_slice::<Everything>(&bytes))
            {
                prop_assert_eq!(encode(&read), encode(&expected));
            }
        }
    }
}
