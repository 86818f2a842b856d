//! Functions on strings.

use std::collections::BTreeSet;

use regex_lite::RegexBuilder;
use unicode_segmentation::UnicodeSegmentation;

use super::format::{format, format_list};
use super::{edit, index, joined, texts};
use crate::schema::eval::{Budget, Outcome};
use crate::schema::functions::{Function, MANY, substring, upper_case};
use crate::schema::go_regex;
use crate::schema::value::Value;

/// `reverse`, `strlen` and `substr` replace a config's own, which count code points: here a
/// character is a grapheme cluster, as in Nomad.
pub(super) const FUNCTIONS: &[Function] = &[
    Function("chomp", 1, 1, |args, _| {
        edit(args, |text, _| text.trim_end_matches(['\r', '\n']).into())
    }),
    Function("format", 1, MANY, format),
    Function("formatlist", 1, MANY, format_list),
    Function("indent", 2, 2, |args, budget| {
        let (spaces, text) = (index(&args[0])?, args[1].to_text()?);
        budget.spend_times(spaces, text.matches('\n').count() + 1)?;
        Ok(Value::String(text.replace('\n', &format!("\n{}", " ".repeat(spaces)))))
    }),
    Function("join", 2, MANY, |args, budget| {
        let (separator, parts) = (args[0].to_text()?, texts(&joined(&args[1..])?)?);
        budget.spend_times(separator.len(), parts.len())?;
        Ok(Value::String(parts.join(&separator)))
    }),
    Function("regex_replace", 3, 3, regex_replace),
    Function("replace", 3, 3, |args, budget| {
        let (text, old, new) = (args[0].to_text()?, args[1].to_text()?, args[2].to_text()?);
        budget.spend_times(new.len(), text.matches(&old).count())?;
        Ok(Value::String(text.replace(&old, &new)))
    }),
    Function("reverse", 1, 1, reverse),
    Function("split", 2, 2, |args, budget| {
        let (separator, text) = (args[0].to_text()?, args[1].to_text()?);
        let parts = text.split(&separator).filter(|part| !separator.is_empty() || !part.is_empty());
        budget.spend_times(Value::WEIGHT, parts.clone().count())?;
        Ok(Value::List(parts.map(|part| Value::String(part.into())).collect()))
    }),
    Function("strlen", 1, 1, |args, _| {
        Ok(Value::count(args[0].to_text()?.graphemes(true).count()))
    }),
    Function("strrev", 1, 1, reverse),
    Function("substr", 3, 3, |args, _| {
        substring(args[0].to_text()?.graphemes(true), &args[1], &args[2])
    }),
    Function("title", 1, 1, |args, _| edit(args, |text, _| title(text))),
    Function("trim", 2, 2, |args, _| {
        edit(args, |text, cut| {
            let cut: BTreeSet<char> = cut.chars().collect();
            text.trim_matches(|c| cut.contains(&c)).into()
        })
    }),
    Function("trimprefix", 2, 2, |args, _| {
        edit(args, |text, prefix| text.strip_prefix(prefix).unwrap_or(text).into())
    }),
    Function("trimspace", 1, 1, |args, _| edit(args, |text, _| text.trim().into())),
    Function("trimsuffix", 2, 2, |args, _| {
        edit(args, |text, suffix| text.strip_suffix(suffix).unwrap_or(text).into())
    }),
];

fn reverse(args: &[Value], _: &Budget) -> Outcome {
    let text = args[0].to_text()?;
    // Finding the clusters backwards takes time by the square of a run of flags.
    let (mut reversed, mut end) = (vec![0; text.len()], text.len());
    for cluster in text.graphemes(true) {
        reversed[end - cluster.len()..end].copy_from_slice(cluster.as_bytes());
        end -= cluster.len();
    }
    Ok(Value::String(String::from_utf8_lossy(&reversed).into_owned()))
}

/// As in Go, a word ends at white space, or at ASCII punctuation other than `_`.
fn title(text: &str) -> String {
    let capital = |letter| match letter {
        'Ǆ'..='ǆ' => 'ǅ',
        'Ǉ'..='ǉ' => 'ǈ',
        'Ǌ'..='ǌ' => 'ǋ',
        'Ǳ'..='ǳ' => 'ǲ',
        // Georgian has capitals, but starts no word with one.
        'ა'..='ჿ' => letter,
        _ => upper_case(letter),
    };
    let ends_word =
        |c: char| c.is_whitespace() || (c.is_ascii() && !c.is_ascii_alphanumeric() && c != '_');
    let before = std::iter::once(' ').chain(text.chars());
    before
        .zip(text.chars())
        .map(|(before, c)| if ends_word(before) { capital(c) } else { c })
        .collect()
}

/// A search may read all the remaining text once for each state of the pattern. Few do, so those
/// after the first pay an eighth of that.
fn regex_replace(args: &[Value], budget: &Budget) -> Outcome {
    let (text, pattern, template) = (args[0].to_text()?, args[1].to_text()?, args[2].to_text()?);
    let pattern = go_regex::translate(&pattern)?;
    // The crate does not tell a pattern's size, but it does refuse one over a limit.
    let mut size = 512;
    let regex = loop {
        budget.spend(size + pattern.len())?;
        match RegexBuilder::new(&pattern).size_limit(size).build() {
            Ok(regex) => break regex,
            Err(error) if size >= 128 << 10 => {
                return Err(go_regex::describe(&error, size).into());
            }
            Err(_) => size *= 4,
        }
    };
    let cost_per_byte = size / 256 * regex.captures_len().div_ceil(16);
    // The table of every state's groups.
    budget.spend_times(size, regex.captures_len())?;
    budget.spend_times(text.len(), cost_per_byte)?;
    let (mut result, mut done) = (String::new(), 0);
    for groups in regex.captures_iter(&text) {
        let whole = groups.get(0).ok_or("a match has no text")?;
        budget.spend(template.len())?;
        budget.spend_times(whole.len(), template.matches('$').count())?;
        result.push_str(&text[done..whole.start()]);
        groups.expand(&template, &mut result);
        done = whole.end();
        budget.spend_times((text.len() - done) / 8 + 1, cost_per_byte)?;
    }
    Ok(Value::String(result + &text[done..]))
}
