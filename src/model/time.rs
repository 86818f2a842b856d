//! Durations and times as Go writes them.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Text that is not a duration.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{0:?} is not a duration: write a number that is not negative and a unit, such as \"500ms\", \"5s\" or \"1h30m\""
)]
pub struct DurationError(String);

/// Reads a duration such as `1m30s` or `0`.
///
/// ```
/// use hostler::model::parse_duration;
///
/// assert_eq!(parse_duration("1m30s")?.as_secs(), 90);
/// assert!(parse_duration("90").is_err());
/// # Ok::<(), hostler::model::DurationError>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, DurationError> {
    let error = || DurationError(super::shorten(text, 80).into_owned());
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let nanos = go_duration::parse_go_duration(text).map_err(|_| error())?.nanoseconds();
    // The parser saturates where Go reports an overflow.
    let nanos = u64::try_from(nanos).ok().filter(|_| nanos < i64::MAX);
    nanos.map(Duration::from_nanos).ok_or_else(error)
}

/// Writes a duration in a form that [`parse_duration`] and Go read.
pub fn format_duration(duration: Duration) -> String {
    let nanos = i64::try_from(duration.as_nanos()).unwrap_or(i64::MAX);
    go_duration::GoDuration::from(nanos).to_string()
}

/// Writes a time in RFC 3339, in UTC. One outside the years 1970 to 9999 becomes the nearest inside.
#[doc(hidden)] // For the `hostler` command.
pub fn format_time(time: SystemTime) -> String {
    let last = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339(time.clamp(UNIX_EPOCH, last)).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_go_reads() {
        for (text, millis) in [("0", 0), ("1.5s", 1500), ("1m30s", 90_000), ("+5ms", 5)] {
            assert_eq!(parse_duration(text).unwrap(), Duration::from_millis(millis), "{text}");
        }
        for text in
            ["", "5", "5 s", "5sx", "-1s", "soon", "9999999999h", "99999999999999999999999s"]
        {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }
}
