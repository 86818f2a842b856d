//! The lines that a plugin logs: hclog's JSON, plain text, and Go's panics.

use std::time::SystemTime;

use log::Level;

/// A log record as one line of hclog's JSON.
pub(super) fn format(level: Level, module: &str, message: &str) -> String {
    let record = serde_json::json!({
        "@level": level.as_str().to_ascii_lowercase(),
        "@message": message,
        "@module": module,
        // go-plugin takes a line for plain text unless its time has exactly six decimals.
        "@timestamp": humantime::format_rfc3339_micros(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string(),
    });
    format!("{record}\n")
}

/// Reads one stream's lines in order.
#[cfg(feature = "host")]
#[derive(Default)]
pub(crate) struct LineParser {
    /// The plain lines after a panic's first are its stack.
    panicking: bool,
}

#[cfg(feature = "host")]
impl LineParser {
    /// The line's level, and its message with its fields as `key=value`, safe to print.
    pub(crate) fn parse(&mut self, line: &[u8]) -> (Level, String) {
        let line = String::from_utf8_lossy(line);
        let (level, text) = parse_json(&line).unwrap_or_else(|| self.parse_plain(&line));
        (level, crate::model::printable(&text.trim_end().replace('\t', "  ")).into_owned())
    }

    fn parse_plain(&mut self, line: &str) -> (Level, String) {
        self.panicking |= line.starts_with("panic: ") || line.starts_with("fatal error: ");
        // Go's `log` puts the date and time first.
        let undated =
            line.trim_start_matches(|c: char| c.is_ascii_digit() || "/-:.+TZ ".contains(c));
        let tag = undated.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        match tag.and_then(|(level, text)| Some((level.parse().ok()?, text))) {
            Some((level, text)) => (level, text.trim_start().to_owned()),
            None => (if self.panicking { Level::Error } else { Level::Debug }, line.to_owned()),
        }
    }
}

#[cfg(feature = "host")]
fn parse_json(line: &str) -> Option<(Level, String)> {
    use serde_json::{Map, Value};

    if !line.starts_with('{') {
        return None;
    }
    let fields: Map<String, Value> = serde_json::from_str(line).ok()?;
    let level = fields.get("@level").and_then(|level| level.as_str()?.parse().ok());
    let mut text = fields.get("@message")?.as_str()?.to_owned();
    text.extend(
        fields
            .iter()
            .filter(|(key, _)| !key.starts_with('@'))
            .map(|(key, value)| format!(" {key}={value}")),
    );
    Some((level.unwrap_or(Level::Debug), text))
}

#[cfg(all(test, feature = "host"))]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn levels_come_from_json_tags_and_panics() {
        let mut parser = LineParser::default();
        for (line, level, text) in [
            (r#"{"@level":"warn","@message":"hot","celsius":90}"#, Level::Warn, "hot celsius=90"),
            (r#"{"@level":7,"@message":"odd"}"#, Level::Debug, "odd"),
            (r#"{"other":1}"#, Level::Debug, r#"{"other":1}"#),
            ("[ERROR] broke\r", Level::Error, "broke"),
            ("2024/01/02 03:04:05 [INFO] up", Level::Info, "up"),
            ("[note] plain \x1b[2J", Level::Debug, r"[note] plain \u{1b}[2J"),
            ("panic: nil map", Level::Error, "panic: nil map"),
            ("\tmain.go:12", Level::Error, "  main.go:12"),
        ] {
            assert_eq!(parser.parse(line.as_bytes()), (level, text.to_owned()));
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn what_the_sdk_writes_is_read_back(message in "[!-~]([ -~]*[!-~])?", level in 0..5usize) {
            let level = Level::iter().nth(level).unwrap();
            let line = format(level, "module", &message);
            prop_assert_eq!(LineParser::default().parse(line.as_bytes()), (level, message));
        }

        #[test]
        fn no_line_reaches_the_terminal_raw(bytes: Vec<u8>, message in "(?s:.)*") {
            for line in [bytes, format(Level::Info, "", &message).into_bytes()] {
                prop_assert!(!LineParser::default().parse(&line).1.contains(char::is_control));
            }
        }
    }
}
