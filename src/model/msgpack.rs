//! The bytes that begin a value in msgpack.

use serde::de::Error;

/// A whole scalar, or how much follows.
#[derive(Clone, Copy)]
pub(crate) enum Head {
    Nil,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    /// A string, binary data or an extension.
    Bytes(u64),
    Array(u64),
    Map(u64),
}

impl Head {
    /// `number` reads a big-endian number of so many bytes.
    pub(crate) fn read<E: Error>(
        number: &mut dyn FnMut(usize) -> Result<u64, E>,
    ) -> Result<Self, E> {
        let marker = number(1)?;
        Ok(match marker {
            0x00..=0x7f => Self::Unsigned(marker),
            0x80..=0x8f => Self::Map(marker & 0x0f),
            0x90..=0x9f => Self::Array(marker & 0x0f),
            0xa0..=0xbf => Self::Bytes(marker & 0x1f),
            0xc0 => Self::Nil,
            0xc1 => return Err(E::custom("it is not msgpack")),
            0xc2 | 0xc3 => Self::Bool(marker == 0xc3),
            0xc4..=0xc6 => Self::Bytes(number(1 << (marker - 0xc4))?),
            // An extension has a byte for its type.
            0xc7..=0xc9 => Self::Bytes(number(1 << (marker - 0xc7))? + 1),
            0xca => Self::Float(f32::from_bits(number(4)? as u32).into()),
            0xcb => Self::Float(f64::from_bits(number(8)?)),
            0xcc..=0xcf => Self::Unsigned(number(1 << (marker - 0xcc))?),
            0xd0..=0xd3 => {
                let width = 1 << (marker - 0xd0);
                let unused = 64 - 8 * width;
                Self::Signed(((number(width)? << unused) as i64) >> unused)
            }
            0xd4..=0xd8 => Self::Bytes((1 << (marker - 0xd4)) + 1),
            0xd9..=0xdb => Self::Bytes(number(1 << (marker - 0xd9))?),
            0xdc | 0xdd => Self::Array(number(2 << (marker - 0xdc))?),
            0xde | 0xdf => Self::Map(number(2 << (marker - 0xde))?),
            _ => Self::Signed((marker as u8 as i8).into()),
        })
    }

    /// How many values it contains directly.
    pub(crate) fn children(self) -> u64 {
        match self {
            Self::Array(count) => count,
            Self::Map(count) => 2 * count,
            _ => 0,
        }
    }
}

pub(crate) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| (number << 8) | u64::from(*byte))
}
