//! A serde reader that takes nil for the empty value of any type.

use serde::de::{self, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use crate::model::msgpack::{Head, big_endian};
use crate::rpc::error::RpcError;

/// A newtype of this name is given the bytes of its value, undecoded.
pub(super) const UNDECODED: &str = "$Undecoded";

/// What is left of a value whose nesting has been checked.
pub(super) struct Decoder<'de>(pub(super) &'de [u8]);

impl<'de> Decoder<'de> {
    fn take(&mut self, count: u64) -> Result<&'de [u8], RpcError> {
        let taken = usize::try_from(count).ok().and_then(|count| self.0.split_off(..count));
        taken.ok_or_else(|| RpcError::Malformed("it is cut short".into()))
    }

    pub(super) fn head(&mut self) -> Result<Head, RpcError> {
        Head::read(&mut |width| self.take(width as u64).map(big_endian))
    }

    /// The next head, with `empty` in place of nil.
    fn head_or(&mut self, empty: Head) -> Result<Head, RpcError> {
        self.head().map(|head| if let Head::Nil = head { empty } else { head })
    }

    /// Passes over `count` values, and returns their bytes.
    fn skip(&mut self, mut count: u64) -> Result<&'de [u8], RpcError> {
        let start = self.0;
        while count > 0 {
            let head = self.head()?;
            if let Head::Bytes(length) = head {
                self.take(length)?;
            }
            count = count - 1 + head.children();
        }
        Ok(&start[..start.len() - self.0.len()])
    }

    fn visit<V: Visitor<'de>>(&mut self, empty: Head, visitor: V) -> Result<V::Value, RpcError> {
        let head = self.head_or(empty)?;
        let mut items = Items { decoder: self, left: head.children() };
        let value = match head {
            Head::Nil => visitor.visit_unit(),
            Head::Bool(value) => visitor.visit_bool(value),
            Head::Unsigned(value) => visitor.visit_u64(value),
            Head::Signed(value) => visitor.visit_i64(value),
            Head::Float(value) => visitor.visit_f64(value),
            Head::Bytes(length) => {
                visitor.visit_str(&String::from_utf8_lossy(items.decoder.take(length)?))
            }
            Head::Array(_) => visitor.visit_seq(&mut items),
            Head::Map(_) => visitor.visit_map(&mut items),
        }?;
        items.decoder.skip(items.left)?;
        Ok(value)
    }
}

/// Methods that differ only in what nil stands for.
macro_rules! nil_is {
    ($empty:expr => $($method:ident $(($($unused:ty),+))?),+) => {$(
        fn $method<V: Visitor<'de>>(
            self,
            $($(_: $unused,)+)?
            visitor: V,
        ) -> Result<V::Value, RpcError> {
            self.visit($empty, visitor)
        }
    )+};
}

impl<'de> de::Deserializer<'de> for &mut Decoder<'de> {
    type Error = RpcError;

    nil_is!(Head::Nil => deserialize_any);
    nil_is!(Head::Bool(false) => deserialize_bool);
    nil_is!(Head::Unsigned(0) => deserialize_u8, deserialize_u16, deserialize_u32, deserialize_u64,
        deserialize_i8, deserialize_i16, deserialize_i32, deserialize_i64, deserialize_f32,
        deserialize_f64);
    nil_is!(Head::Bytes(0) => deserialize_char, deserialize_str, deserialize_string,
        deserialize_identifier);
    nil_is!(Head::Array(0) => deserialize_seq, deserialize_tuple(usize),
        deserialize_tuple_struct(&'static str, usize));
    nil_is!(Head::Map(0) => deserialize_map,
        deserialize_struct(&'static str, &'static [&'static str]));

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RpcError> {
        match self.head_or(Head::Bytes(0))? {
            Head::Bytes(length) => visitor.visit_bytes(self.take(length)?),
            _ => Err(RpcError::Malformed("another value stands where bytes belong".into())),
        }
    }

    fn deserialize_byte_buf<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RpcError> {
        self.deserialize_bytes(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RpcError> {
        if let Head::Nil = Decoder(self.0).head()? {
            self.skip(1)?;
            return visitor.visit_none();
        }
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, RpcError> {
        match name {
            UNDECODED => visitor.visit_bytes(self.skip(1)?),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    /// Go has only enums that are strings.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, RpcError> {
        visitor.visit_enum(<String as de::Deserialize>::deserialize(self)?.into_deserializer())
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RpcError> {
        self.skip(1)?;
        visitor.visit_unit()
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, RpcError> {
        self.deserialize_ignored_any(visitor)
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, RpcError> {
        self.deserialize_ignored_any(visitor)
    }
}

/// The values of an array, or the keys and values of a map.
struct Items<'a, 'de> {
    decoder: &'a mut Decoder<'de>,
    left: u64,
}

impl<'de> SeqAccess<'de> for Items<'_, 'de> {
    type Error = RpcError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, RpcError> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.decoder).map(Some)
    }
}

impl<'de> MapAccess<'de> for Items<'_, 'de> {
    type Error = RpcError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, RpcError> {
        self.next_element_seed(seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, RpcError> {
        self.next_element_seed(seed)?.ok_or_else(|| de::Error::custom("a key has no value"))
    }
}
