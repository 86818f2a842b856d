//! Reads the `NAME=value` lines of a template with `env`, as Nomad does.
//!
//! A value mixes bare text, `'literal text'` and `"JSON strings"`, and ends at a bare `#`. Nothing in
//! it is interpolated.

use crate::alloc::task_runner::interpolate::Map;

/// It quotes nothing of the file, which is secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} of its output {problem}")]
pub(super) struct EnvError {
    line: usize,
    problem: &'static str,
}

pub(super) fn parse(bytes: &[u8]) -> Result<Map, EnvError> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut env = Map::new();
    for (line, number) in bytes.split(|&byte| byte == b'\n').zip(1..) {
        env.extend(assignment(line).map_err(|problem| EnvError { line: number, problem })?);
    }
    Ok(env)
}

fn assignment(line: &[u8]) -> Result<Option<(String, String)>, &'static str> {
    // A file whose lines end in CR alone may read as one comment.
    if line.trim_ascii().contains(&b'\r') {
        return Err(
            "has a carriage return: end lines with LF or CRLF, and pass a value through toJSON",
        );
    }
    if line.trim_ascii_start().starts_with(b"#") {
        return Ok(None);
    }
    let line = str::from_utf8(line).map_err(|_| "is not UTF-8 text")?.trim();
    if line.is_empty() {
        return Ok(None);
    }
    let (name, text) = line
        .split_once('=')
        .ok_or("has no `=`: write NAME=value, and pass a value with line breaks through toJSON")?;
    let name = match name.trim_end().split_once([' ', '\t']) {
        Some(("export", name)) => name.trim_start(),
        _ => name.trim_end(),
    };
    let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_./".contains(c));
    if !is_name {
        return Err(
            "has a bad name: begin with a letter or _, and go on with those, digits, . or /",
        );
    }
    let value = value(text.trim_start())?;
    if value.contains('\0') {
        return Err("has a NUL character, which an environment cannot hold");
    }
    Ok(Some((name.into(), value)))
}

fn value(mut rest: &str) -> Result<String, &'static str> {
    const UNMATCHED: &str = "has a quote that is not closed: pass the value through toJSON";
    if rest.contains(|c| c < ' ' && c != '\t') {
        return Err("has a control character: pass the value through toJSON");
    }
    // Bare blanks before a comment are dropped, which `kept` leaves out.
    let (mut value, mut kept) = (String::new(), 0);
    while let Some(first) = rest.chars().next() {
        let before = value.len();
        match first {
            '#' => {
                value.truncate(kept);
                break;
            }
            '\'' => {
                let (literal, after) = rest[1..].split_once('\'').ok_or(UNMATCHED)?;
                value.push_str(literal);
                rest = after;
            }
            '"' => {
                let (string, after) = rest.split_at(string_length(rest).ok_or(UNMATCHED)?);
                let string = serde_json::from_str::<String>(&string.replace('\t', "\\t"));
                value.push_str(
                    &string.map_err(|_| "has an escape that JSON lacks: write \\\\ for \\")?,
                );
                rest = after;
            }
            bare => {
                value.push(bare);
                rest = &rest[bare.len_utf8()..];
            }
        }
        if value.len() > before && !matches!(first, ' ' | '\t') {
            kept = value.len();
        }
    }
    Ok(value)
}

/// The length of the string at the start of `text`, with both its quotes.
fn string_length(text: &str) -> Option<usize> {
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (_, b'\\') => _ = bytes.next(),
            (at, b'"') => return Some(at + 1),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let env = parse("\u{feff}A=1\r\nexport\tB = a\tb\t# c\r\n".as_bytes()).unwrap();
        assert_eq!(env, Map::from([("A".into(), "1".into()), ("B".into(), "a\tb".into())]));
    }

    #[test]
    fn lines_that_end_in_a_carriage_return_are_not_taken_for_one_comment() {
        assert!(parse(b"# settings\rA=1\r").unwrap_err().to_string().contains("LF or CRLF"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_value_survives_as_json(value in "[^\\x00]{0,30}") {
            let line = format!("A = {} # comment", serde_json::to_string(&value).unwrap());
            prop_assert_eq!(&parse(line.as_bytes()).unwrap()["A"], &value);
        }

        #[test]
        fn an_error_names_a_line_and_quotes_nothing(text in r#"(zq|=|"|'|\\|u|#| |\t|\n|é|export){0,14}"#) {
            if let Err(error) = parse(text.as_bytes()) {
                prop_assert!(error.line <= text.lines().count() && !error.to_string().contains("zq"));
            }
        }
    }
}
