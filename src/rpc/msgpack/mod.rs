//! msgpack as Nomad writes it.
//!
//! Go sends nil for whatever is empty, and bytes as strings that need not be UTF-8. So here nil
//! decodes to the empty value of any type, and text is converted with loss. serde's `flatten` and
//! `untagged` buffer what they read, and lose the first of these.

mod decode;
mod go;
mod limits;
#[cfg(test)]
mod tests;

use std::fmt;

pub(crate) use go::{Bytes, GoTime};
use limits::Fill;
use serde::de::DeserializeOwned;
pub(crate) use serde::de::IgnoredAny as Ignored;
use serde::{Deserialize, Deserializer, Serialize};

use super::error::RpcError;
use crate::model::msgpack::Head;

/// One value, not yet decoded, whose size and nesting are within the limits.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Message(Vec<u8>);

/// nil.
impl Default for Message {
    fn default() -> Self {
        Self(vec![0xc0])
    }
}

/// It may hold secrets.
impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Message({} bytes)", self.0.len())
    }
}

impl Message {
    pub(crate) fn encode(value: &impl Serialize) -> Result<Self, RpcError> {
        rmp_serde::to_vec_named(value).map(Self).map_err(serde::de::Error::custom)
    }

    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, RpcError> {
        T::deserialize(&mut decode::Decoder(&self.0))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// Reads exactly one value.
    pub(super) fn read(max_bytes: usize, fill: &mut Fill<'_>) -> Result<Self, RpcError> {
        limits::read_value(max_bytes, fill).map(Self)
    }

    /// The entries of two maps. nil is an empty one.
    pub(super) fn merge(&self, other: &Self) -> Result<Self, RpcError> {
        let (mut count, mut merged) = (0, vec![0xdf, 0, 0, 0, 0]);
        for Self(map) in [self, other] {
            let mut decoder = decode::Decoder(map);
            match decoder.head()? {
                Head::Map(entries) => count += entries as u32,
                Head::Nil => {}
                _ => return Err(RpcError::Malformed("a call's arguments are not a map".into())),
            }
            merged.extend(decoder.0);
        }
        merged[1..5].copy_from_slice(&count.to_be_bytes());
        Ok(Self(merged))
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(decode::UNDECODED, go::BytesVisitor).map(Self)
    }
}
