//! `format` and `formatlist`.

use super::functions::affordable;
use crate::schema::value::Value;

/// Takes `%s`, `%d`, `%f`, `%q`, `%t`, `%v`, `%x`, `%X`, `%o`, `%b` and `%%`, with the flags `-`,
/// `+` and `0`, a width, a precision and an argument's `[index]`.
pub(super) fn format(args: &[Value]) -> Result<Value, String> {
    let pattern = args[0].to_text()?;
    let (mut rest, mut result) = (pattern.as_str(), String::new());
    let (mut next, mut highest, mut read) = (1, 0, 0);
    while let Some((before, after)) = rest.split_once('%') {
        result.push_str(before);
        let end = after
            .find(|c: char| c.is_ascii_alphabetic() || c == '%')
            .ok_or("the pattern ends inside a verb")?;
        let (mut options, verb) = (&after[..end], &after[end..=end]);
        rest = &after[end + 1..];
        if verb == "%" {
            result.push('%');
            continue;
        }
        if let Some((flags, index)) =
            options.strip_suffix(']').and_then(|options| options.split_once('['))
        {
            (options, next) = (flags, size(index)?.max(1));
        }
        let value =
            args.get(next).ok_or_else(|| format!("there is no argument for %{options}{verb}"))?;
        (highest, next) = (highest.max(next), next + 1);
        result.push_str(&one(options, verb, value)?);
        // `%.0[1]s` reads a whole argument, any number of times, and writes nothing.
        read += value.weight();
        affordable(result.len().max(read), 1)?;
    }
    if highest + 1 < args.len() {
        return Err("there are more arguments than verbs".into());
    }
    Ok(Value::String(result + rest))
}

/// Formats once for each member of its list arguments.
pub(super) fn format_list(args: &[Value]) -> Result<Value, String> {
    let mut lengths = args.iter().filter_map(|arg| arg.as_list().ok()).map(<[Value]>::len);
    let length = lengths.next().unwrap_or(1);
    if lengths.any(|other| other != length) {
        return Err("the lists differ in length".into());
    }
    let (mut lines, mut weight) = (Vec::new(), 0);
    for index in 0..length {
        let row: Vec<_> = args
            .iter()
            .map(|arg| if let Value::List(list) = arg { &list[index] } else { arg })
            .cloned()
            .collect();
        let line = format(&row)?;
        weight += line.weight() + row.iter().map(Value::weight).sum::<usize>();
        affordable(weight, 1)?;
        lines.push(line);
    }
    Ok(Value::List(lines))
}

fn size(digits: &str) -> Result<usize, String> {
    let size = if digits.is_empty() {
        Some(0)
    } else {
        digits.parse().ok().filter(|size| *size <= 10_000)
    };
    size.ok_or_else(|| format!("expected a number up to 10000 in a verb, found {digits:?}"))
}

fn one(options: &str, verb: &str, value: &Value) -> Result<String, String> {
    let (flags, sizes) =
        options.split_at(options.len() - options.trim_start_matches(['-', '+', '0']).len());
    let (width, precision) = match sizes.split_once('.') {
        Some((width, precision)) => (size(width)?, Some(size(precision)?)),
        None => (size(sizes)?, None),
    };
    let cut = || {
        value
            .to_text()
            .map(|text| text.chars().take(precision.unwrap_or(usize::MAX)).collect::<String>())
    };
    let magnitude = || value.to_int().map(i64::unsigned_abs);
    let digits = match verb {
        "s" => cut()?,
        "q" => serde_json::Value::from(cut()?).to_string(),
        "t" => value.to_bool()?.to_string(),
        "v" => value.to_text().unwrap_or_else(|_| value.to_json().to_string()),
        "d" => format!("{:01$}", magnitude()?, precision.unwrap_or(0)),
        "b" => format!("{:b}", magnitude()?),
        "o" => format!("{:o}", magnitude()?),
        "x" => format!("{:x}", magnitude()?),
        "X" => format!("{:X}", magnitude()?),
        "f" => format!("{:.*}", precision.unwrap_or(6), value.to_number()?.as_f64().abs()),
        _ => return Err(format!("the verb %{verb} is not supported")),
    };
    let sign = match verb {
        "s" | "q" | "t" | "v" => "",
        _ if value.to_number()?.as_f64() < 0.0 => "-",
        _ if flags.contains('+') => "+",
        _ => "",
    };
    let padding = width.saturating_sub(sign.len() + digits.chars().count());
    Ok(match (flags.contains('-'), flags.contains('0')) {
        (true, _) => format!("{sign}{digits}{}", " ".repeat(padding)),
        (false, true) => format!("{sign}{}{digits}", "0".repeat(padding)),
        (false, false) => format!("{}{sign}{digits}", " ".repeat(padding)),
    })
}
