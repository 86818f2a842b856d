//! Cutting, joining and laying out strings.

use std::collections::BTreeSet;

use crate::model::sort;
use crate::sys::random;
use crate::template::error::Result;
use crate::template::function::Type::{Any, Int, Str, Strings};
use crate::template::function::{Call, Function, function};
use crate::template::limits::{self, Buffer};
use crate::template::print;
use crate::template::strings::{self, join, runes, split, trim_space};
use crate::template::value::{Bytes, Key, MapType, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("trimSpace sprig_trim", &[Str], |c| Ok(trim_space(c.bytes(0)).into())),
    function("trim sprig_trimAll sprig_trimall", &[Str, Str], |c| {
        let cut: BTreeSet<char> = runes(c.bytes(0)).map(|it| it.0).collect();
        Ok(strings::trim(c.bytes(1), |it| cut.contains(&it)).into())
    }),
    function("trimPrefix sprig_trimPrefix", &[Str, Str], |c| {
        Ok(c.bytes(1).strip_prefix(c.bytes(0)).unwrap_or(c.bytes(1)).into())
    }),
    function("trimSuffix sprig_trimSuffix", &[Str, Str], |c| {
        Ok(c.bytes(1).strip_suffix(c.bytes(0)).unwrap_or(c.bytes(1)).into())
    }),
    function("replaceAll sprig_replace", &[Str, Str, Str], |c| {
        Ok(strings::replace(c.bytes(2), c.bytes(0), c.bytes(1))?.into())
    }),
    function("sprig_contains", &[Str, Str], |c| {
        Ok(strings::contains(c.bytes(1), c.bytes(0)).into())
    }),
    function("sprig_hasPrefix", &[Str, Str], |c| Ok(c.bytes(1).starts_with(c.bytes(0)).into())),
    function("sprig_hasSuffix", &[Str, Str], |c| Ok(c.bytes(1).ends_with(c.bytes(0)).into())),
    function("split", &[Str, Str], |c| Value::strings(split_trimmed(c.bytes(1), c.bytes(0))?)),
    function("splitToMap", &[Str, Str, Str], |c| {
        let pairs = split_trimmed(c.bytes(2), c.bytes(0))?.into_iter();
        let pairs = pairs.filter_map(|it| strings::cut(it, c.bytes(1)));
        Ok(Value::map(MapType::Strings, pairs.map(|(key, value)| (Key::string(key), value.into()))))
    }),
    function("sprig_splitList", &[Str, Str], |c| {
        Value::strings(split(c.bytes(1), c.bytes(0), usize::MAX)?)
    }),
    function("sprig_split", &[Str, Str], |c| {
        Ok(numbered(split(c.bytes(1), c.bytes(0), usize::MAX)?))
    }),
    function("sprig_splitn", &[Str, Int, Str], |c| {
        Ok(numbered(split(c.bytes(2), c.bytes(0), c.count(1).unwrap_or(usize::MAX))?))
    }),
    function("join", &[Str, Strings], join_second),
    function("sprig_join", &[Str, Any], join_second),
    function("sprig_cat", &[], |c| Ok(join(printed(c.args), b" ")?.into())).rest(Any),
    function("sprig_quote", &[], |c| {
        Ok(join(printed(c.args).map(|it| print::quote(&it?)), b" ")?.into())
    })
    .rest(Any),
    function("sprig_squote", &[], |c| {
        Ok(join(printed(c.args).map(|it| Ok([b"'", &*it?, b"'"].concat())), b" ")?.into())
    })
    .rest(Any),
    function("sprig_toString", &[Any], |c| print::to_bytes(&c.args[0]).map(Value::String)),
    function("sprig_toStrings", &[Any], |c| {
        Value::strings(all_printed(c)?.into_iter().map(Value::String))
    }),
    function("sprig_sortAlpha", &[Any], |c| {
        let mut texts =
            if c.args[0].is_nil() { vec![print::to_bytes(&c.args[0])?] } else { all_printed(c)? };
        texts.sort();
        Value::strings(texts.into_iter().map(Value::String))
    }),
    function("sprig_repeat", &[Int, Str], |c| Ok(repeat(c.bytes(1), c.count(0)?)?.into())),
    function("indent", &[Int, Str], |c| {
        let mut out = Buffer::default();
        for line in c.bytes(1).split_inclusive(|it| *it == b'\n') {
            out.repeat(b" ", if line == b"\n" { 0 } else { c.count(0)? })?;
            out.push(line)?;
        }
        Ok(out.into())
    }),
    function("sprig_indent", &[Int, Str], |c| Ok(indent_on_new_line(c)?.bytes()[1..].into())),
    function("sprig_nindent", &[Int, Str], |c| Ok(indent_on_new_line(c)?.into())),
    function("sprig_wrap", &[Int, Str], |c| wrap(c.bytes(1), c.int(0), b"\n", false)),
    function("sprig_wrapWith", &[Int, Str, Str], |c| wrap(c.bytes(2), c.int(0), c.bytes(1), true)),
    function("sprig_trunc", &[Int, Str], |c| {
        let (text, kept) = (c.bytes(1), c.bytes(1).len().min(c.int(0).unsigned_abs() as usize));
        Ok(if c.int(0) < 0 { &text[text.len() - kept..] } else { &text[..kept] }.into())
    }),
    function("sprig_substr", &[Int, Int, Str], |c| {
        let text = c.bytes(2);
        let range = match c.count(0) {
            Ok(start) => start..c.count(1).unwrap_or(usize::MAX).min(text.len()),
            Err(_) => 0..c.count(1)?,
        };
        Ok(text.get(range).ok_or("an index is out of range")?.into())
    }),
    function("sprig_abbrev", &[Int, Str], |c| {
        Ok(abbreviate(c.bytes(1), 0, c.count(0).unwrap_or(0)).into())
    }),
    function("sprig_abbrevboth", &[Int, Int, Str], |c| {
        Ok(abbreviate(c.bytes(2), c.count(0).unwrap_or(0), c.count(1).unwrap_or(0)).into())
    }),
    // These two take each byte for a character.
    function("sprig_nospace", &[Str], |c| {
        let letters = c.bytes(0).iter().map(|it| char::from(*it));
        let has_space = letters.clone().any(char::is_whitespace);
        let kept = || String::from_iter(letters.filter(|it| !it.is_whitespace())).into();
        Ok(if has_space { kept() } else { c.args[0].clone() })
    }),
    function("sprig_initials", &[Str], |c| {
        let words = c.bytes(0).split(|it| char::from(*it).is_whitespace());
        Ok(String::from_iter(words.filter_map(|word| word.first().copied().map(char::from))).into())
    }),
    function("sprig_plural", &[Str, Str, Int], |c| Ok(c.args[usize::from(c.int(2) != 1)].clone())),
    function("sprig_shuffle", &[Str], |c| {
        let mut letters = limits::collect(runes(c.bytes(0)).map(|it| it.0))?;
        sort::by_key(&mut letters, |_| random());
        Ok(String::from_iter(letters).into())
    }),
    function("sprig_hello", &[], |_| Ok("Hello!".into())),
];

fn split_trimmed<'a>(text: &'a [u8], separator: &[u8]) -> Result<Vec<&'a [u8]>> {
    match trim_space(text) {
        [] => Ok(Vec::new()),
        text => split(text, separator, usize::MAX),
    }
}

/// A map with the keys `_0`, `_1` and so on.
fn numbered(parts: Vec<&[u8]>) -> Value {
    let entry = |(index, part): (usize, &[u8])| (Key::string(format!("_{index}")), part.into());
    Value::map(MapType::Strings, parts.into_iter().enumerate().map(entry))
}

/// The text of each value that is not nil.
fn printed(values: &[Value]) -> impl Iterator<Item = Result<Bytes>> {
    values.iter().filter(|it| !it.is_nil()).map(print::to_bytes)
}

/// A list's items, or else the value alone.
fn items(value: &Value) -> &[Value] {
    if let Value::List(list) = value { &list.items } else { std::slice::from_ref(value) }
}

fn all_printed(call: &Call) -> Result<Vec<Bytes>> {
    let charged = |text: Bytes| call.context.budget.allocate(text.len()).map(|()| text);
    printed(items(&call.args[0])).map(|it| charged(it?)).collect()
}

fn join_second(call: &mut Call) -> Result<Value> {
    Ok(join(printed(items(&call.args[1])), call.bytes(0))?.into())
}

fn repeat(text: &[u8], count: usize) -> Result<Buffer> {
    let mut out = Buffer::default();
    out.repeat(text, count)?;
    Ok(out)
}

fn indent_on_new_line(call: &Call) -> Result<Buffer> {
    let start = [b"\n", repeat(b" ", call.count(0)?)?.bytes()].concat();
    strings::replace(&[b"\n", call.bytes(1)].concat(), b"\n", &start)
}

fn wrap(mut text: &[u8], width: i64, line_end: &[u8], breaks_words: bool) -> Result<Value> {
    let (width, mut out) = (width.max(1) as usize, Buffer::default());
    while text.len() > width {
        if text[0] == b' ' {
            text = &text[1..];
            continue;
        }
        let (end, next) = match memchr::memrchr(b' ', &text[..=width]) {
            Some(space) => (space, space + 1),
            None if breaks_words => (width, width),
            None => match memchr::memchr(b' ', text) {
                Some(space) => (space, space + 1),
                None => break,
            },
        };
        out.push(&text[..end])?;
        out.push(if line_end.is_empty() { b"\n" } else { line_end })?;
        text = &text[next..];
    }
    out.push(text)?;
    Ok(out.into())
}

/// At most `width` bytes from around `start`, with dots for what is left out.
fn abbreviate(text: &[u8], start: usize, width: usize) -> Vec<u8> {
    if text.len() <= width || width < if start > 0 { 7 } else { 4 } {
        return text.into();
    }
    match start.min(text.len() - (width - 3)) {
        ..=4 => [&text[..width - 3], b"..."].concat(),
        start => [b"...", &*abbreviate(&text[start..], 0, width - 3)].concat(),
    }
}
