//! Regular expressions in Go's syntax.

use regex_lite::{Captures, Regex, RegexBuilder};

use crate::schema::go_regex::{describe, translate};
use crate::template::error::{Failure, Result, or_default};
use crate::template::function::Type::{Int, Str};
use crate::template::function::{Call, Function, function};
use crate::template::limits::{Buffer, check_items};
use crate::template::value::{STRING_LIST, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("regexMatch sprig_mustRegexMatch", &[Str, Str], is_match),
    function("sprig_regexMatch", &[Str, Str], |c| or_default(is_match(c), false.into())),
    function("regexReplaceAll", &[Str, Str, Str], |c| replace(c, 2, c.text(1)?)),
    function("sprig_regexReplaceAll sprig_mustRegexReplaceAll", &[Str, Str, Str], |c| {
        replace(c, 1, c.text(2)?)
    }),
    function(
        "sprig_regexReplaceAllLiteral sprig_mustRegexReplaceAllLiteral",
        &[Str, Str, Str],
        |c| replace(c, 1, &c.text(2)?.replace('$', "$$")),
    ),
    function("sprig_regexFind sprig_mustRegexFind", &[Str, Str], |c| {
        Ok(compile(c, 1)?.find(c.text(1)?).map_or("", |it| it.as_str()).into())
    }),
    function("sprig_regexFindAll sprig_mustRegexFindAll", &[Str, Str, Int], |c| {
        let (text, found) = (c.text(1)?, matches(c)?);
        match found.is_empty() {
            true => Ok(Value::nil_list(STRING_LIST)),
            false => Value::strings(found.into_iter().map(|it| &text[it])),
        }
    }),
    function("sprig_regexSplit sprig_mustRegexSplit", &[Str, Str, Int], split),
    function("sprig_regexQuoteMeta", &[Str], |c| {
        let escaped =
            |it: &u8| br"\.+*?()|[]{}^$".contains(it).then_some(b'\\').into_iter().chain([*it]);
        Ok(Vec::from_iter(c.bytes(0).iter().flat_map(escaped)).into())
    }),
];

const MAX_PATTERN_BYTES: usize = 64 << 10;
const MAX_COMPILED_BYTES: usize = 512 << 10;
const MAX_GROUPS: usize = 100;

/// Compiles the first argument, and pays for one search of the argument `text`.
fn compile(call: &Call, text: usize) -> Result<Regex> {
    if call.bytes(0).len() > MAX_PATTERN_BYTES {
        return Err(Failure::limit(format!(
            "the pattern passes the limit of {MAX_PATTERN_BYTES} bytes"
        )));
    }
    let pattern = translate(call.text(0)?).map_err(Failure::limit)?;
    // A search cannot be interrupted, and takes time for each byte of the compiled pattern. The
    // crate does not tell that size, but it refuses a pattern over a limit.
    let mut size = 2 << 10;
    let regex = loop {
        match RegexBuilder::new(&pattern).size_limit(size).build() {
            Ok(regex) => break regex,
            // The crate's messages quote nothing of the pattern.
            Err(cause) if size >= MAX_COMPILED_BYTES => {
                return Err(format!("bad pattern: {}", describe(&cause, size)).into());
            }
            Err(_) => size *= 4,
        }
    };
    // The whole match counts as a capture.
    if regex.captures_len() - 1 > MAX_GROUPS {
        return Err(Failure::limit(format!("the pattern passes the limit of {MAX_GROUPS} groups")));
    }
    call.context.budget.steps(call.bytes(text).len() * size / 4096)?;
    Ok(regex)
}

fn is_match(call: &mut Call) -> Result<Value> {
    Ok(compile(call, 1)?.is_match(call.text(1)?).into())
}

/// The places of the matches in the second argument. The third is their greatest number.
fn matches(call: &Call) -> Result<Vec<std::ops::Range<usize>>> {
    let mut places = Vec::new();
    for found in
        compile(call, 1)?.find_iter(call.text(1)?).take(call.count(2).unwrap_or(usize::MAX))
    {
        call.context.budget.check_clock()?;
        check_items(places.len())?;
        places.push(found.range());
    }
    Ok(places)
}

fn split(call: &mut Call) -> Result<Value> {
    let (text, places, most) = (call.text(1)?, matches(call)?, call.count(2).unwrap_or(usize::MAX));
    if most == 0 {
        return Ok(Value::nil_list(STRING_LIST));
    }
    if text.is_empty() && !call.bytes(0).is_empty() {
        return Value::strings([""]);
    }
    let (mut parts, mut start, mut end) = (Vec::new(), 0, 0);
    for place in places {
        if parts.len() == most - 1 {
            break;
        }
        parts.extend((place.end > 0).then(|| &text[start..place.start]));
        end = place.start;
        start = place.end;
    }
    parts.extend((end < text.len()).then(|| &text[start..]));
    Value::strings(parts)
}

fn replace(call: &Call, text: usize, replacement: &str) -> Result<Value> {
    let (regex, text) = (compile(call, text)?, call.text(text)?);
    let (mut out, mut done) = (Buffer::default(), 0);
    for groups in regex.captures_iter(text) {
        call.context.budget.check_clock()?;
        let whole = groups.get(0).map_or(done..done, |it| it.range());
        out.push(&text[done..whole.start])?;
        expand(&mut out, &groups, replacement)?;
        done = whole.end;
    }
    out.push(&text[done..])?;
    Ok(out.into())
}

/// Fills in `$1`, `${name}` and `$$`. The crate's own expansion has no limit on its size.
fn expand(out: &mut Buffer, groups: &Captures<'_>, mut replacement: &str) -> Result<()> {
    while let Some((before, after)) = replacement.split_once('$') {
        out.push(before)?;
        let inside = after.strip_prefix('{');
        let start = inside.unwrap_or(after);
        let (name, rest) = start.split_at(
            start.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(start.len()),
        );
        let rest = if inside.is_some() { rest.strip_prefix('}') } else { Some(rest) };
        match rest.filter(|_| !name.is_empty()) {
            Some(rest) => {
                let group =
                    name.parse().map_or_else(|_| groups.name(name), |index| groups.get(index));
                out.push(group.map_or("", |it| it.as_str()))?;
                replacement = rest;
            }
            None => {
                out.push("$")?;
                replacement = after.strip_prefix('$').unwrap_or(after);
            }
        }
    }
    out.push(replacement)
}
