//! Finds out what a serde type expects at one place in it, by starting to deserialize it.
//!
//! The type is given only the way to that place, and is stopped there. So no value is made up,
//! and a field that parses its text cannot hide the others.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::de::value::{Error, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error as _, MapAccess, SeqAccess, Visitor,
};

/// One step into a value.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    Key(&'a str),
    Item,
}

/// What a type asks its deserializer for.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum RequestedType {
    /// It takes anything, or does not say.
    #[default]
    Anything,
    Nothing,
    Bool,
    Number,
    Text,
    Enum,
    List,
    Map,
    /// With these names, aliases among them.
    Struct(&'static [&'static str]),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Found {
    pub(super) wants: RequestedType,
    /// The same for a struct's field and its aliases, if the last step names one.
    pub(super) field: u64,
}

pub(super) fn probe<C: DeserializeOwned>(path: &[Step<'_>]) -> Found {
    let found = Cell::default();
    let _ = C::deserialize(Probe { path, found: &found });
    found.get()
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    path: &'a [Step<'a>],
    found: &'a Cell<Found>,
}

impl Probe<'_> {
    fn asked<'de, V: Visitor<'de>>(
        self,
        wants: RequestedType,
        visitor: V,
    ) -> Result<V::Value, Error> {
        match (self.path.first(), wants) {
            (Some(Step::Key(_)), RequestedType::Map | RequestedType::Struct(_)) => {
                return visitor.visit_map(self);
            }
            (Some(Step::Item), RequestedType::List) => return visitor.visit_seq(self),
            (Some(_), _) => {}
            (None, _) => self.found.set(Found { wants, ..self.found.get() }),
        }
        Err(stop())
    }

    fn step<'de, S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        // A type that swallows the error must not ask again for ever.
        seed.deserialize(Self { path: &self.path[1..], ..self }).and(Err(stop()))
    }
}

fn stop() -> Error {
    Error::custom("the probe ends here")
}

impl<'de> MapAccess<'de> for Probe<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        let Some(Step::Key(name)) = self.path.first() else { return Ok(None) };
        let key = seed.deserialize(StrDeserializer::<Error>::new(name))?;
        // A derived struct reads its keys into an enum with one variant for each field.
        let field =
            BuildHasherDefault::<DefaultHasher>::new().hash_one(std::mem::discriminant(&key));
        self.found.set(Found { field, ..self.found.get() });
        Ok(Some(key))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        self.step(seed)
    }
}

impl<'de> SeqAccess<'de> for Probe<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        self.step(seed).map(Some)
    }
}

macro_rules! wants {
    ($($wants:ident: $($method:ident($($ty:ty),*))+;)+) => {
        $($(fn $method<V: Visitor<'de>>(self, $(_: $ty,)* visitor: V) -> Result<V::Value, Error> {
            self.asked(RequestedType::$wants, visitor)
        })+)+
    };
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Error;

    wants! {
        Anything: deserialize_any() deserialize_ignored_any() deserialize_bytes() deserialize_byte_buf();
        Nothing: deserialize_unit() deserialize_unit_struct(&'static str);
        Bool: deserialize_bool();
        Number: deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
            deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
            deserialize_f32() deserialize_f64();
        Text: deserialize_char() deserialize_str() deserialize_string() deserialize_identifier();
        Enum: deserialize_enum(&'static str, &'static [&'static str]);
        List: deserialize_seq() deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize);
        Map: deserialize_map();
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.asked(RequestedType::Struct(fields), visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }
}
