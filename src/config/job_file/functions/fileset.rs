//! `fileset`: the files whose paths match a pattern.

use std::path::{Component, Path, PathBuf};

use regex_lite::Regex;

use crate::schema::eval::{Budget, Outcome};
use crate::schema::value::Value;

/// What one look at the file system costs, so that a search ends after about 100,000.
const LOOKUP_COST: usize = 512;

/// The part of a pattern between two slashes.
enum Segment {
    Name(String),
    Pattern(Regex),
    /// `**`.
    AnyDepth,
}

/// The regular files that match `pattern` in the absolute path `dir`, by their paths from there.
pub(super) fn find(dir: &Path, pattern: &str, budget: &Budget) -> Outcome {
    let (dir, mut found) = (path_clean::clean(dir), Vec::new());
    for pattern in alternatives(pattern, budget)? {
        let pattern = path_clean::clean(pattern.trim_start_matches('/'));
        let names = pattern.iter().map(|name| segment(&name.to_string_lossy(), budget));
        let segments = names.collect::<Outcome<Vec<_>>>()?;
        let mut pending = vec![(dir.clone(), &segments[..])];
        while let Some((path, segments)) = pending.pop() {
            budget.spend(LOOKUP_COST + path.as_os_str().len())?;
            match segments {
                [] if path.is_file() => found.push(relative(&path, &dir)),
                [] => {}
                [Segment::Name(name), rest @ ..] => {
                    pending.push((path_clean::clean(path.join(name)), rest));
                }
                [Segment::Pattern(regex), rest @ ..] => {
                    for name in names_in(&path, budget)? {
                        budget.spend_times(name.len(), regex.as_str().len() / 8)?;
                        pending.extend(regex.is_match(&name).then(|| (path.join(name), rest)));
                    }
                }
                [Segment::AnyDepth, rest @ ..] => {
                    let below = names_in(&path, budget)?.into_iter();
                    pending.extend(below.map(|name| (path.join(name), segments)));
                    pending.push((path, rest));
                }
            }
        }
    }
    Ok(Value::set(found))
}

/// As in Nomad, what cannot be listed has no files.
fn names_in(dir: &Path, budget: &Budget) -> Outcome<Vec<String>> {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
    names.map(|name| budget.spend(LOOKUP_COST / 4 + dir.as_os_str().len()).map(|()| name)).collect()
}

fn relative(path: &Path, dir: &Path) -> Value {
    let shared = path.components().zip(dir.components()).take_while(|(a, b)| a == b).count();
    let up = dir.components().skip(shared).map(|_| Component::ParentDir);
    let path = PathBuf::from_iter(up.chain(path.components().skip(shared)));
    Value::String(path.to_string_lossy().into_owned())
}

/// The patterns that `{a,b}` stands for.
fn alternatives(pattern: &str, budget: &Budget) -> Outcome<Vec<String>> {
    let (mut pending, mut plain) = (vec![pattern.to_owned()], Vec::new());
    while let Some(pattern) = pending.pop() {
        let unescaped = |(at, _): &(usize, &str)| !pattern[..*at].ends_with('\\');
        // The last brace to open has no other inside it.
        let Some((open, _)) = pattern.rmatch_indices('{').find(unescaped) else {
            plain.push(pattern);
            continue;
        };
        let (choices, after) =
            pattern[open + 1..].split_once('}').ok_or("a `{` is never closed")?;
        for choice in choices.split(',') {
            budget.spend(LOOKUP_COST + pattern.len())?;
            pending.push([&pattern[..open], choice, after].concat());
        }
    }
    Ok(plain)
}

fn segment(pattern: &str, budget: &Budget) -> Outcome<Segment> {
    if pattern == "**" {
        return Ok(Segment::AnyDepth);
    }
    if !pattern.contains(['*', '?', '[', '\\']) {
        return Ok(Segment::Name(pattern.into()));
    }
    budget.spend_times(pattern.len(), LOOKUP_COST)?;
    let literal = |c: char| format!("\\x{{{:x}}}", u32::from(c));
    let (mut regex, mut in_class) = (String::from("(?s)^"), false);
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        match (c, in_class) {
            ('\\', _) => regex += &literal(chars.next().ok_or("the pattern ends in a backslash")?),
            ('*', false) => regex += ".*",
            ('?', false) => regex += ".",
            ('[', false) | (']', true) => {
                in_class = !in_class;
                regex.push(c);
            }
            ('^', true) if regex.ends_with('[') => regex.push(c),
            ('-', true) => regex.push(c),
            _ => regex += &literal(c),
        }
    }
    let regex = Regex::new(&(regex + "$"));
    Ok(Segment::Pattern(regex.map_err(|_| "the pattern has a `[ ]` that is not valid")?))
}
