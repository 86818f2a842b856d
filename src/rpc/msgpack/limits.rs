//! Reads one value, within the limits on what a peer may send.

use crate::model::msgpack::{Head, big_endian};
use crate::rpc::error::RpcError;

/// A job in a reply is about ten levels deep, before its tasks' `config`.
pub(super) const MAX_DEPTH: usize = 100;
/// One byte may decode to a large struct, so a limit on bytes alone does not bound memory.
pub(super) const MAX_VALUES: u64 = 1 << 20;

/// Appends exactly so many bytes of the input.
pub(in crate::rpc) type Fill<'a> = dyn FnMut(&mut Vec<u8>, usize) -> Result<(), RpcError> + 'a;

/// The bytes of one value. A length over a limit is refused before what it announces is read.
pub(super) fn read_value(max_bytes: usize, fill: &mut Fill<'_>) -> Result<Vec<u8>, RpcError> {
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
            return Err(RpcError::OverLimit(format!("{max_bytes} bytes")));
        }
        fill(&mut bytes, length as usize)?;
        values += head.children();
        if values > MAX_VALUES {
            return Err(RpcError::OverLimit(format!("{MAX_VALUES} values")));
        }
        if head.children() > 0 {
            if levels.len() > MAX_DEPTH {
                return Err(RpcError::OverLimit(format!("{MAX_DEPTH} levels")));
            }
            levels.push(head.children());
        }
    }
    Ok(bytes)
}
