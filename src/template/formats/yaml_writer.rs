//! Writes YAML as Go's `yaml.v2` does: in block style, with long scalars folded.

use std::cmp::Ordering;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::yaml_scalar::is_ambiguous;
use super::{cannot_write, short_escape};
use crate::model::sort;
use crate::template::error::Result;
use crate::template::limits::{Budget, Buffer, deeper};
use crate::template::strings::runes;
use crate::template::value::{IntType, Key, Value};
use crate::template::{print, time};

/// A scalar is folded at the first space past this column.
const WIDTH: usize = 80;
/// A longer key is written after a `?`.
const MAX_SIMPLE_KEY: usize = 128;

pub(crate) fn write(value: &Value, budget: &Budget) -> Result<Buffer> {
    let mut writer = Writer { out: Buffer::default(), column: 0, budget };
    writer.node(value, Place::Root, 0, 0)?;
    Ok(writer.out)
}

/// What stands before a node on its line.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Root,
    /// A `-`, a `?`, or the `:` that follows a `?`. A list or a map starts on the same line.
    Indicator,
    Key,
    Value,
}

struct Writer<'a> {
    budget: &'a Budget<'a>,
    out: Buffer,
    column: usize,
}

/// One piece of a key, in the order in which `a2` comes before `a10`, and `_` before both.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Piece {
    Other(char),
    /// The value of some digits, and how many they are.
    Number(u64, usize),
    Letter(char),
}

fn pieces(text: &[u8]) -> impl Iterator<Item = Piece> {
    let mut letters = runes(text).map(|it| it.0).peekable();
    std::iter::from_fn(move || {
        let (mut value, mut count) = (0_u64, 0);
        while let Some(digit) = letters.next_if(char::is_ascii_digit).and_then(|it| it.to_digit(10))
        {
            value = value.saturating_mul(10).saturating_add(digit.into());
            count += 1;
        }
        match count {
            0 => letters
                .next()
                .map(|it| if it.is_alphabetic() { Piece::Letter(it) } else { Piece::Other(it) }),
            _ => Some(Piece::Number(value, count)),
        }
    })
}

/// Numbers come before strings.
fn natural_order(a: &Key, b: &Key) -> Ordering {
    let rank = |key: &Key| match key.value() {
        Value::Bool(it) => (false, it.into()),
        Value::Float(it) => (false, it as i128),
        other => other.integer().map_or((true, 0), |it| (false, it)),
    };
    rank(a).cmp(&rank(b)).then_with(|| pieces(a.bytes()).cmp(pieces(b.bytes())))
}

/// Whether the character can stand outside double quotes.
fn is_printable(letter: char) -> bool {
    matches!(letter, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}')
        && !matches!(letter, '\u{feff}' | '\u{2028}' | '\u{2029}')
}

/// Whether a line of printable characters needs no quotes.
fn can_be_plain(text: &str) -> bool {
    let is_indicator = |it: &str| {
        text.strip_prefix(it).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    !(text.starts_with(|it| " #,[]{}&*!|>'\"%@`".contains(it))
        || ["---", "..."].iter().any(|it| text.starts_with(it))
        || is_indicator("-")
        || is_indicator("?")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #"))
}

impl Writer<'_> {
    fn push(&mut self, text: &str) -> Result<()> {
        self.column += text.chars().count();
        self.out.push(text)
    }

    fn end_line(&mut self) -> Result<()> {
        self.column = 0;
        self.out.push("\n")
    }

    /// Goes to the column `indent`, on a new line unless this one holds only indicators.
    fn start_line(&mut self, indent: usize, follows_indicator: bool) -> Result<()> {
        if self.column > 0 && !follows_indicator {
            self.end_line()?;
        }
        self.out.repeat(b" ", indent.saturating_sub(self.column))?;
        self.column = indent;
        Ok(())
    }

    /// `indent` is that of the list or the map that holds the node.
    fn node(&mut self, value: &Value, place: Place, indent: usize, depth: usize) -> Result<()> {
        let inner = if place == Place::Root { 0 } else { indent + 2 };
        let entries: Vec<(Key, Value)> = match value {
            Value::List(list) if !list.items.is_empty() => {
                let inner = if place == Place::Value { indent } else { inner };
                for (index, item) in list.items.iter().enumerate() {
                    self.start_line(inner, index == 0 && place == Place::Indicator)?;
                    self.push("-")?;
                    self.node(item, Place::Indicator, inner, deeper(depth)?)?;
                }
                return Ok(());
            }
            Value::Map(map) => {
                let mut entries = map.snapshot(self.budget)?;
                sort::by(&mut entries, |(a, _), (b, _)| natural_order(a, b));
                entries
            }
            Value::Struct(it) if !it.fields.is_empty() => it
                .fields
                .iter()
                .map(|(name, it)| (Key::string(name.to_lowercase()), it.clone()))
                .collect(),
            _ => Vec::new(),
        };
        for (index, (key, item)) in entries.iter().enumerate() {
            self.start_line(inner, index == 0 && place == Place::Indicator)?;
            let is_simple = key.bytes().len() <= MAX_SIMPLE_KEY && !key.bytes().contains(&b'\n');
            if is_simple {
                self.scalar(&key.value(), Place::Key, inner)?;
            } else {
                self.push("?")?;
                self.scalar(&key.value(), Place::Indicator, inner)?;
                self.start_line(inner, false)?;
            }
            self.push(":")?;
            let place = if is_simple { Place::Value } else { Place::Indicator };
            self.node(item, place, inner, deeper(depth)?)?;
        }
        if entries.is_empty() { self.scalar(value, place, indent) } else { Ok(()) }
    }

    fn scalar(&mut self, value: &Value, place: Place, indent: usize) -> Result<()> {
        if matches!(place, Place::Indicator | Place::Value) {
            self.push(" ")?;
        }
        let text = match value {
            Value::String(text) => return self.string(text, place != Place::Key, indent + 2),
            Value::Struct(it) if it.is_json_string() => {
                return self.string(it.text.as_deref().unwrap_or_default(), true, indent + 2);
            }
            Value::Absent | Value::Nil => "null".into(),
            Value::Bool(it) => it.to_string(),
            Value::Int(it, IntType::Duration) => {
                time::integer_text(*it, IntType::Duration).unwrap_or_default()
            }
            Value::Int(..) | Value::Byte(_) | Value::Uint(_) => {
                value.integer().unwrap_or_default().to_string()
            }
            Value::Float(it) if it.is_finite() => print::shortest(*it),
            Value::Float(it) => it.to_string().replace("inf", ".inf").replace("NaN", ".nan"),
            Value::Time(it) => {
                String::from_utf8_lossy(&time::format(it, time::RFC_3339_NANO)).into()
            }
            Value::List(_) => "[]".into(),
            Value::Map(_) | Value::Struct(_) => "{}".into(),
            Value::Complex(..) | Value::Channel(_) => return Err(cannot_write(value, "YAML")),
        };
        self.push(&text)
    }

    fn string(&mut self, bytes: &[u8], can_fold: bool, indent: usize) -> Result<()> {
        let Ok(text) = str::from_utf8(bytes) else {
            self.push("!!binary ")?;
            let lines: Vec<_> =
                BASE64_STANDARD.encode(bytes).as_bytes().chunks(70).map(Vec::from).collect();
            let end: &[u8] = if lines.len() > 1 { b"\n" } else { b"" };
            return self.string(&[&lines.join(&b'\n'), end].concat(), can_fold, indent);
        };
        let (folding, is_printable) = (can_fold.then_some(indent), text.chars().all(is_printable));
        match text.contains('\n') {
            true if is_printable && !text.ends_with(' ') && !text.contains(" \n") => {
                self.literal(text, indent)
            }
            false if is_printable && !is_ambiguous(text) => match can_be_plain(text) {
                true => self.folded(text, "", folding),
                false => self.folded(&text.replace('\'', "''"), "'", folding),
            },
            _ => self.folded(&escape(text), "\"", folding),
        }
    }

    /// Writes one line of text, which is broken at spaces if `indent` is given.
    fn folded(&mut self, text: &str, quote: &str, indent: Option<usize>) -> Result<()> {
        self.push(quote)?;
        for (at, letter) in text.char_indices() {
            let (before, after) = (&text[..at], &text[at + letter.len_utf8()..]);
            let can_break = letter == ' '
                && self.column > WIDTH
                && !(before.is_empty() || before.ends_with(' ') || after.is_empty())
                && (quote == "\"" || !after.starts_with(' '));
            match indent.filter(|_| can_break) {
                Some(indent) => {
                    self.start_line(indent, false)?;
                    self.push(if after.starts_with(' ') { "\\" } else { "" })?;
                }
                None => self.push(letter.encode_utf8(&mut [0; 4]))?,
            }
        }
        self.push(quote)
    }

    fn literal(&mut self, text: &str, indent: usize) -> Result<()> {
        self.push(if text.starts_with([' ', '\n']) { "|2" } else { "|" })?;
        let keeps_ends = text == "\n" || text.ends_with("\n\n");
        self.push(if keeps_ends {
            "+"
        } else if text.ends_with('\n') {
            ""
        } else {
            "-"
        })?;
        for line in text.split('\n') {
            self.end_line()?;
            if !line.is_empty() {
                self.start_line(indent, false)?;
                self.push(line)?;
            }
        }
        Ok(())
    }
}

/// The text as it stands between double quotes.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for letter in text.chars() {
        let mut own = "\0\x07\x0b\x1b\u{85}\u{2028}\u{2029}".chars().zip(*b"0aveNLP");
        match short_escape(letter).or_else(|| own.find(|it| it.0 == letter).map(|it| it.1)) {
            Some(name) => escaped.extend(['\\', name.into()]),
            None if is_printable(letter) => escaped.push(letter),
            None => escaped.push_str(&match u32::from(letter) {
                code @ ..=0xff => format!("\\x{code:02X}"),
                code @ ..=0xffff => format!("\\u{code:04X}"),
                code => format!("\\U{code:08X}"),
            }),
        }
    }
    escaped
}
