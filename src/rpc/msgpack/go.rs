//! Go's `[]byte` and `time.Time`.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::msgpack::big_endian;

/// Seconds from the start of year 1 to 1970.
const EPOCH: u64 = 62_135_596_800;
/// Seconds from 1970 to the year 10000. Later times are taken as that, so that they can be printed.
const LATEST: u64 = 253_402_300_799;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bytes(pub(crate) Vec<u8>);

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(BytesVisitor).map(Self)
    }
}

pub(super) struct BytesVisitor;

impl Visitor<'_> for BytesVisitor {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("bytes")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.to_vec())
    }
}

/// `None` is Go's zero time, and stands for any other before 1970 too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct GoTime(pub(crate) Option<SystemTime>);

impl From<SystemTime> for GoTime {
    fn from(time: SystemTime) -> Self {
        Self(Some(time))
    }
}

impl Serialize for GoTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // The version, seconds, nanoseconds, and the zone, of which -1 is UTC.
        let mut bytes = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];
        if let Some(since) = self.0.and_then(|time| time.duration_since(UNIX_EPOCH).ok()) {
            bytes[1..9].copy_from_slice(&(since.as_secs().min(LATEST) + EPOCH).to_be_bytes());
            bytes[9..13].copy_from_slice(&since.subsec_nanos().to_be_bytes());
        }
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for GoTime {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Bytes(bytes) = Bytes::deserialize(deserializer)?;
        match (bytes.first(), bytes.len()) {
            (None, _) => return Ok(Self(None)),
            // Version 2 has a byte more for the zone.
            (Some(1), 15) | (Some(2), 16) => {}
            _ => return Err(de::Error::custom("a time is not in Go's binary form")),
        }
        let seconds = (big_endian(&bytes[1..9]) as i64).max(0).unsigned_abs().checked_sub(EPOCH);
        let nanos = big_endian(&bytes[9..13]).min(999_999_999) as u32;
        Ok(Self(seconds.map(|seconds| UNIX_EPOCH + Duration::new(seconds.min(LATEST), nanos))))
    }
}
