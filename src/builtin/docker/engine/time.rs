//! The times in the engine's answers.

use std::time::{Duration, SystemTime};

/// Reads RFC 3339 in any zone. Go's "never" is the year 1, and gives `None`.
pub(in super::super) fn parse_time(text: &str) -> Option<SystemTime> {
    // humantime takes only UTC.
    let Some((local, zone)) = text.rsplit_once(['+', '-']).filter(|_| !text.ends_with('Z')) else {
        return humantime::parse_rfc3339(text).ok();
    };
    let (hours, minutes) = zone.split_once(':')?;
    let minutes =
        60 * u64::from(hours.parse::<u8>().ok()?) + u64::from(minutes.parse::<u8>().ok()?);
    let time = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    match text[local.len()..].starts_with('+') {
        true => time.checked_sub(Duration::from_mins(minutes)),
        false => time.checked_add(Duration::from_mins(minutes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_instant_is_read_in_every_zone() {
        let instant = SystemTime::UNIX_EPOCH + Duration::from_millis(86_400_500);
        for text in [
            "1970-01-02T00:00:00.5Z",
            "1970-01-02T00:00:00.500000000+00:00",
            "1970-01-02T05:30:00.5+05:30",
            "1970-01-01T16:00:00.5-08:00",
        ] {
            assert_eq!(parse_time(text), Some(instant), "{text}");
        }
        for text in ["0001-01-01T00:00:00Z", "0001-01-01T00:53:28+00:53", "1970-01-02T00:00:00", ""]
        {
            assert_eq!(parse_time(text), None, "{text}");
        }
    }
}
