//! The functions that a schema's literals and a config's templates may call.

use std::cmp::Ordering;

use super::value::{Number, Value};

/// A name, the fewest and most arguments, and the body, which may rely on that count.
pub(crate) struct Function(
    pub(crate) &'static str,
    pub(crate) usize,
    pub(crate) usize,
    pub(crate) fn(&[Value]) -> Result<Value, String>,
);

/// No limit on the number of arguments.
pub(crate) const MANY: usize = usize::MAX;

/// Nomad's fifteen. No result is more than a few times the size of its arguments.
pub(crate) const STANDARD: &[Function] = &[
    Function("abs", 1, 1, |args| {
        Ok(Value::Number(match args[0].to_number()? {
            Number::Int(int) => Number::Int(int.saturating_abs()),
            Number::Float(float) => Number::Float(float.abs()),
        }))
    }),
    Function("coalesce", 1, MANY, |args| {
        args.iter()
            .find(|arg| **arg != Value::Null)
            .cloned()
            .ok_or_else(|| "every argument is null".into())
    }),
    Function("concat", 1, MANY, |args| {
        let lists: Vec<_> = args.iter().map(Value::as_list).collect::<Result<_, _>>()?;
        Ok(Value::List(lists.concat()))
    }),
    Function("hasindex", 2, 2, |args| {
        Ok(Value::Bool(match (&args[0], &args[1]) {
            (Value::List(items), Value::Number(Number::Int(index))) => {
                (0..items.len() as i128).contains(index)
            }
            (Value::Map(map), Value::String(key)) => map.contains_key(key),
            (Value::List(_) | Value::Map(_), _) => false,
            (other, _) => return Err(other.expected("a list or a map")),
        }))
    }),
    Function("int", 1, 1, |args| round(&args[0], f64::trunc)),
    Function("jsondecode", 1, 1, |args| {
        serde_json::from_str(&args[0].to_text()?)
            .map(Value::from_json)
            .map_err(|error| error.to_string())
    }),
    Function("jsonencode", 1, 1, |args| {
        // Go's encoder escapes these for HTML.
        let json = args[0].to_json().to_string();
        Ok(Value::String(
            json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026"),
        ))
    }),
    Function("length", 1, 1, |args| match &args[0] {
        Value::List(items) => Ok(Value::count(items.len())),
        Value::Map(map) => Ok(Value::count(map.len())),
        other => Err(other.expected("a list or a map")),
    }),
    Function("lower", 1, 1, |args| Ok(Value::String(args[0].to_text()?.to_lowercase()))),
    Function("max", 1, MANY, |args| extreme(args, Ordering::Greater)),
    Function("min", 1, MANY, |args| extreme(args, Ordering::Less)),
    Function("reverse", 1, 1, |args| Ok(Value::String(args[0].to_text()?.chars().rev().collect()))),
    Function("strlen", 1, 1, |args| Ok(Value::count(args[0].to_text()?.chars().count()))),
    Function("substr", 3, 3, |args| {
        let (text, offset, length) = (args[0].to_text()?, args[1].to_int()?, args[2].to_int()?);
        let from_end = || text.chars().count().saturating_sub(offset.unsigned_abs() as usize);
        let rest = text.chars().skip(usize::try_from(offset).unwrap_or_else(|_| from_end()));
        Ok(Value::String(rest.take(usize::try_from(length).unwrap_or(usize::MAX)).collect()))
    }),
    Function("upper", 1, 1, |args| Ok(Value::String(args[0].to_text()?.to_uppercase()))),
];

pub(crate) fn round(value: &Value, how: fn(f64) -> f64) -> Result<Value, String> {
    Ok(Value::Number(match value.to_number()? {
        number @ Number::Float(float) => Number::from_f64(how(float)).unwrap_or(number),
        whole => whole,
    }))
}

fn extreme(args: &[Value], wanted: Ordering) -> Result<Value, String> {
    let mut best = args[0].to_number()?;
    for arg in args {
        let number = arg.to_number()?;
        if number.compare(best) == wanted {
            best = number;
        }
    }
    Ok(Value::Number(best))
}
