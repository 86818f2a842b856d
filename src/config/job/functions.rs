//! The functions that job files have beyond a config's fifteen.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sha2::{Digest, Sha256, Sha512};

use super::format::{format, format_list};
use crate::model::Gather;
use crate::schema::eval::Budget;
use crate::schema::functions::{Function, MANY, round};
use crate::schema::value::{Number, Value};

type Outcome = Result<Value, String>;

const BASE64: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

pub(super) const TEXT: &[Function] = &[
    Function("base64decode", 1, 1, |args| from_base64(&args[0].to_text()?)),
    Function("base64encode", 1, 1, |args| Ok(base64(args[0].to_text()?.as_bytes()))),
    Function("basename", 1, 1, |args| {
        edit(args, |path, _| {
            Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path).into()
        })
    }),
    Function("chomp", 1, 1, |args| {
        edit(args, |text, _| text.trim_end_matches(['\r', '\n']).into())
    }),
    Function("dirname", 1, 1, |args| {
        edit(args, |path, _| match path.rsplit_once('/') {
            Some(("", _)) => "/".into(),
            Some((directory, _)) => directory.into(),
            None => ".".into(),
        })
    }),
    Function("format", 1, MANY, format),
    Function("formatlist", 1, MANY, format_list),
    Function("indent", 2, 2, |args| {
        let (spaces, text) = (index(&args[0])?, args[1].to_text()?);
        affordable(spaces, text.matches('\n').count() + 1)?;
        Ok(Value::String(text.replace('\n', &format!("\n{}", " ".repeat(spaces)))))
    }),
    Function("join", 2, MANY, |args| {
        let (separator, parts) = (args[0].to_text()?, texts(&joined(&args[1..])?)?);
        affordable(separator.len(), parts.len())?;
        Ok(Value::String(parts.join(&separator)))
    }),
    Function("replace", 3, 3, |args| {
        let (text, old, new) = (args[0].to_text()?, args[1].to_text()?, args[2].to_text()?);
        affordable(new.len(), text.matches(&old).count())?;
        Ok(Value::String(text.replace(&old, &new)))
    }),
    Function("sha256", 1, 1, |args| edit(args, |text, _| format!("{:x}", Sha256::digest(text)))),
    Function("sha512", 1, 1, |args| edit(args, |text, _| format!("{:x}", Sha512::digest(text)))),
    Function("split", 2, 2, |args| {
        let (separator, text) = (args[0].to_text()?, args[1].to_text()?);
        let parts = text.split(&separator).filter(|part| !separator.is_empty() || !part.is_empty());
        affordable(Value::WEIGHT, parts.clone().count())?;
        Ok(Value::List(parts.map(|part| Value::String(part.into())).collect()))
    }),
    Function("strrev", 1, 1, |args| edit(args, |text, _| text.chars().rev().collect())),
    Function("title", 1, 1, |args| {
        let capital = |word: &str| {
            let mut letters = word.chars();
            letters
                .next()
                .into_iter()
                .flat_map(char::to_uppercase)
                .chain(letters)
                .collect::<String>()
        };
        edit(args, |text, _| {
            text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_').map(capital).collect()
        })
    }),
    Function("trim", 2, 2, |args| {
        edit(args, |text, cut| {
            let cut: BTreeSet<char> = cut.chars().gather();
            text.trim_matches(|c| cut.contains(&c)).into()
        })
    }),
    Function("trimprefix", 2, 2, |args| {
        edit(args, |text, prefix| text.strip_prefix(prefix).unwrap_or(text).into())
    }),
    Function("trimspace", 1, 1, |args| edit(args, |text, _| text.trim().into())),
    Function("trimsuffix", 2, 2, |args| {
        edit(args, |text, suffix| text.strip_suffix(suffix).unwrap_or(text).into())
    }),
    Function("urlencode", 1, 1, |args| {
        let encode = |byte: u8| match byte {
            b' ' => "+".into(),
            _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => {
                char::from(byte).to_string()
            }
            _ => format!("%{byte:02X}"),
        };
        edit(args, |text, _| text.bytes().map(encode).collect())
    }),
];

pub(super) const COLLECTIONS: &[Function] = &[
    Function("chunklist", 2, 2, |args| {
        let size = Some(index(&args[1])?).filter(|size| *size > 0).unwrap_or(usize::MAX);
        Ok(Value::List(
            args[0].as_list()?.chunks(size).map(|chunk| Value::List(chunk.to_vec())).collect(),
        ))
    }),
    Function("coalescelist", 1, MANY, |args| {
        let first = args.iter().find(|list| list.as_list().is_ok_and(|list| !list.is_empty()));
        first.cloned().ok_or_else(|| "every list is empty".into())
    }),
    Function("compact", 1, 1, |args| {
        let present: Vec<_> =
            args[0].as_list()?.iter().filter(|item| **item != Value::Null).cloned().collect();
        Ok(Value::List(
            texts(&present)?
                .into_iter()
                .filter(|text| !text.is_empty())
                .map(Value::String)
                .collect(),
        ))
    }),
    Function("contains", 2, 2, |args| Ok(Value::Bool(args[0].as_list()?.contains(&args[1])))),
    Function("distinct", 1, 1, |args| {
        let mut seen = BTreeSet::new();
        Ok(Value::List(
            args[0].as_list()?.iter().filter(|item| seen.insert(item.to_hcl())).cloned().collect(),
        ))
    }),
    Function("element", 2, 2, |args| {
        let list = args[0].as_list()?;
        Ok(list[index(&args[1])?.checked_rem(list.len()).ok_or("the list is empty")?].clone())
    }),
    Function("flatten", 1, 1, |args| {
        Ok(Value::List(args[0].as_list()?.iter().flat_map(leaves).collect()))
    }),
    Function("keys", 1, 1, |args| {
        Ok(Value::List(args[0].as_map()?.keys().cloned().map(Value::String).collect()))
    }),
    Function("lookup", 3, 3, |args| {
        Ok(args[0].as_map()?.get(&args[1].to_text()?).unwrap_or(&args[2]).clone())
    }),
    Function("merge", 0, MANY, |args| {
        let mut merged = BTreeMap::new();
        for map in args.iter().filter(|map| **map != Value::Null) {
            merged.extend(map.as_map()?.clone());
        }
        Ok(Value::Map(merged))
    }),
    Function("range", 1, 3, range),
    Function("setintersection", 1, MANY, |args| {
        let mut common = args[0].as_list()?.to_vec();
        for other in args {
            let other: BTreeSet<_> = other.as_list()?.iter().map(Value::to_hcl).gather();
            common.retain(|item| other.contains(&item.to_hcl()));
            common.sort_by(Value::compare);
            common.dedup();
        }
        Ok(Value::List(common))
    }),
    Function("setunion", 1, MANY, |args| joined(args).map(Value::set)),
    Function("slice", 3, 3, |args| {
        let part = args[0].as_list()?.get(index(&args[1])?..index(&args[2])?);
        Ok(Value::List(part.ok_or("the indexes are outside the list")?.to_vec()))
    }),
    Function("sort", 1, 1, |args| {
        let mut sorted = texts(args[0].as_list()?)?;
        sorted.sort();
        Ok(Value::List(sorted.into_iter().map(Value::String).collect()))
    }),
    Function("values", 1, 1, |args| Ok(Value::List(args[0].as_map()?.values().cloned().collect()))),
    Function("zipmap", 2, 2, |args| match (texts(args[0].as_list()?)?, args[1].as_list()?) {
        (keys, values) if keys.len() == values.len() => {
            Ok(Value::Map(keys.into_iter().zip(values.to_vec()).gather()))
        }
        _ => Err("the lists differ in length".into()),
    }),
];

pub(super) const OTHER: &[Function] = &[
    Function("ceil", 1, 1, |args| round(&args[0], f64::ceil)),
    Function("floor", 1, 1, |args| round(&args[0], f64::floor)),
    Function("log", 2, 2, |args| float(args, f64::log)),
    Function("parseint", 2, 2, |args| {
        let base = index(&args[1])
            .ok()
            .filter(|base| (2..=36).contains(base))
            .ok_or("expected a base from 2 to 36")?;
        let int = i128::from_str_radix(&args[0].to_text()?, base as u32);
        int.map(|int| Value::Number(Number::Int(int)))
            .map_err(|_| args[0].expected("digits in that base"))
    }),
    Function("pow", 2, 2, |args| float(args, f64::powf)),
    Function("signum", 1, 1, |args| {
        Ok(Value::Number(Number::Int(args[0].to_int()?.signum().into())))
    }),
    // The evaluator passes these two only the arguments that it could evaluate.
    Function("can", 0, 1, |args| Ok(Value::Bool(!args.is_empty()))),
    Function("try", 0, 0, |_| Err("no argument could be evaluated".into())),
    // The scope answers for these, since it knows the job's directory.
    Function("file", 1, 1, no_directory),
    Function("filebase64", 1, 1, no_directory),
    Function("fileexists", 1, 1, no_directory),
];

fn no_directory(_: &[Value]) -> Outcome {
    Err("there is no directory to look in".into())
}

/// Refuses, before it is built, a result that the budget could never pay for.
pub(super) fn affordable(size: usize, times: usize) -> Result<(), String> {
    if size.saturating_mul(times) > Budget::TOTAL { Err(Budget::exceeded()) } else { Ok(()) }
}

/// Applies `change` to one string, or two.
fn edit(args: &[Value], change: impl Fn(&str, &str) -> String) -> Outcome {
    let second = args.get(1).map(Value::to_text).transpose()?.unwrap_or_default();
    Ok(Value::String(change(&args[0].to_text()?, &second)))
}

fn float(args: &[Value], compute: fn(f64, f64) -> f64) -> Outcome {
    let result = compute(args[0].to_number()?.as_f64(), args[1].to_number()?.as_f64());
    Number::from_f64(result)
        .map(Value::Number)
        .ok_or_else(|| "the result is not a finite number".into())
}

fn index(value: &Value) -> Result<usize, String> {
    usize::try_from(value.to_int()?).map_err(|_| value.expected("a number that is not negative"))
}

fn texts(items: &[Value]) -> Result<Vec<String>, String> {
    items.iter().map(Value::to_text).collect()
}

fn joined(lists: &[Value]) -> Result<Vec<Value>, String> {
    Ok(lists.iter().map(Value::as_list).collect::<Result<Vec<_>, _>>()?.concat())
}

fn leaves(value: &Value) -> Vec<Value> {
    match value {
        Value::List(items) => items.iter().flat_map(leaves).collect(),
        leaf => vec![leaf.clone()],
    }
}

fn range(args: &[Value]) -> Outcome {
    const LONGEST: usize = 1024;
    let numbers = args
        .iter()
        .map(|arg| arg.to_number().map(Number::as_f64))
        .collect::<Result<Vec<_>, _>>()?;
    let (start, end) =
        if let [start, end, ..] = numbers[..] { (start, end) } else { (0.0, numbers[0]) };
    let step = numbers.get(2).copied().unwrap_or(if end < start { -1.0 } else { 1.0 });
    let count = ((end - start) / step).ceil();
    if !(0.0..=LONGEST as f64).contains(&count) {
        return Err(format!("the step must reach the end within {LONGEST} values"));
    }
    let items =
        (0..count as usize).filter_map(|index| Number::from_f64(start + step * index as f64));
    Ok(Value::List(items.map(Value::Number).collect()))
}

pub(super) fn utf8(bytes: Vec<u8>) -> Outcome {
    String::from_utf8(bytes).map(Value::String).map_err(|_| "the result is not UTF-8 text".into())
}

pub(super) fn base64(bytes: &[u8]) -> Value {
    let mut text = String::new();
    for chunk in bytes.chunks(3) {
        let bits = (0..3)
            .fold(0, |bits, index| bits << 8 | usize::from(chunk.get(index).copied().unwrap_or(0)));
        text.extend((0..4).map(|index| {
            if index > chunk.len() { '=' } else { BASE64[bits >> (18 - 6 * index) & 63].into() }
        }));
    }
    Value::String(text)
}

fn from_base64(text: &str) -> Outcome {
    let (mut bytes, mut bits, mut held) = (Vec::new(), 0, 0);
    for digit in
        text.trim_end().trim_end_matches('=').bytes().filter(|digit| !b"\r\n".contains(digit))
    {
        bits = (bits << 6
            | BASE64.iter().position(|known| *known == digit).ok_or("the text is not base64")?)
            & 0xffff;
        held += 6;
        if held >= 8 {
            held -= 8;
            bytes.push((bits >> held) as u8);
        }
    }
    utf8(bytes)
}
