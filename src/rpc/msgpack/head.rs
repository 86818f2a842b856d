//! The bytes that begin a value, and the limits on what a peer may send.

use crate::rpc::error::RpcError;

/// A job in a reply is about ten levels deep, before its tasks' `config`.
pub(super) const MAX_DEPTH: usize = 100;
/// One byte may decode to a large struct, so a limit on bytes alone does not bound memory.
pub(super) const MAX_VALUES: u64 = 1 << 20;

/// Appends exactly so many bytes of the input.
pub(in crate::rpc) type Fill<'a> = dyn FnMut(&mut Vec<u8>, usize) -> Result<(), RpcError> + 'a;

/// A whole scalar, or how much follows.
#[derive(Clone, Copy)]
pub(super) enum Head {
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
    pub(super) fn read(
        number: &mut dyn FnMut(usize) -> Result<u64, RpcError>,
    ) -> Result<Self, RpcError> {
        let marker = number(1)?;
        Ok(match marker {
            0x00..=0x7f => Self::Unsigned(marker),
            0x80..=0x8f => Self::Map(marker & 0x0f),
            0x90..=0x9f => Self::Array(marker & 0x0f),
            0xa0..=0xbf => Self::Bytes(marker & 0x1f),
            0xc0 => Self::Nil,
            0xc1 => return Err(RpcError::Malformed("it is not msgpack".into())),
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
    pub(super) fn children(self) -> u64 {
        match self {
            Self::Array(count) => count,
            Self::Map(count) => 2 * count,
            _ => 0,
        }
    }
}

pub(super) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, byte| (number << 8) | u64::from(*byte))
}

/// The bytes of one value. A length over a limit is refused before what it announces is read.
pub(super) fn read_value(max_bytes: usize, fill: &mut Fill<'_>) -> Result<Vec<u8>, RpcError> {
    let over = |limit: String| RpcError::Malformed(format!("it is over the limit of {limit}"));
    let mut bytes = Vec::new();
    // The values that are still to come at each level.
    let (mut levels, mut values) = (vec![1], 1);
    while let Some(left) = levels.last_mut() {
        if *left == 0 {
            levels.pop();
            continue;
        }
        *left -= 1;
        let head = Head::read(&mut |width| {
            fill(&mut bytes, width)?;
            Ok(big_endian(&bytes[bytes.len() - width..]))
        })?;
        let length = if let Head::Bytes(length) = head { length } else { 0 };
        if bytes.len() as u64 + length > max_bytes as u64 {
            return Err(over(format!("{max_bytes} bytes")));
        }
        fill(&mut bytes, length as usize)?;
        values += head.children();
        if values > MAX_VALUES {
            return Err(over(format!("{MAX_VALUES} values")));
        }
        if head.children() > 0 {
            if levels.len() > MAX_DEPTH {
                return Err(over(format!("{MAX_DEPTH} levels")));
            }
            levels.push(head.children());
        }
    }
    Ok(bytes)
}
