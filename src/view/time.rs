//! Times as Nomad's API writes them in numbers.

use std::time::SystemTime;

/// Since 1970, and within the range of Go's `int64`.
pub(crate) fn nanoseconds(time: SystemTime) -> u64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().min(i64::MAX as u128) as u64
}
