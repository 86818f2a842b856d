//! What the readers of a job's blocks share.

use std::collections::BTreeSet;

use super::keys::Keys;
use crate::config::cursor::Parsed;
use crate::config::section::Section;
use crate::model::check_name;
use crate::schema::ConfigError;
use crate::schema::tree::Entry;
use crate::schema::value::Value;

pub(super) fn at_most_one<'a>(parent: Section<'a>, key: &'a str) -> Parsed<Option<Section<'a>>> {
    match parent.blocks(key)?[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        [_, second, ..] => Err(second
            .node
            .place
            .error(format!("a {} can have one `{key}` block only", parent.name))
            .with_help("merge them")),
    }
}

/// The one `key { }`, of a kind that has no keys to warn of.
pub(super) fn single<'a>(
    parent: Section<'a>,
    key: &'a str,
    keys: &Keys,
) -> Parsed<Option<Section<'a>>> {
    at_most_one(parent, key)?.map(|block| keys.only(block).map(|()| block)).transpose()
}

/// A label that is safe in a path, and that no earlier block of its kind has.
pub(super) fn unique<'a>(
    names: &mut BTreeSet<&'a str>,
    kind: &str,
    label: &'a Entry,
) -> Parsed<&'a str> {
    let problem = match check_name(&label.key) {
        Ok(()) if names.insert(&label.key) => return Ok(&label.key),
        Ok(()) => "the name is used twice",
        Err(problem) => problem,
    };
    Err(label.place.error(format!("{kind} {:?}: {problem}", label.key)).with_help("rename it"))
}

pub(super) fn flag(block: Section<'_>, key: &str) -> Parsed<bool> {
    Ok(block.get(key, Value::to_bool)?.unwrap_or(false))
}

pub(super) fn required_text(block: Section<'_>, key: &str) -> Parsed<String> {
    block.text(key)?.ok_or_else(|| block.missing(key))
}

/// The value that `choices` has for the word at `key`.
pub(in crate::config) fn choice<T: Copy>(
    block: Section<'_>,
    key: &str,
    choices: &[(&str, T)],
) -> Parsed<Option<T>> {
    let word = block.one_of(key, &Vec::from_iter(choices.iter().map(|(word, _)| *word)))?;
    Ok(choices.iter().find(|(name, _)| Some(*name) == word.as_deref()).map(|(_, value)| *value))
}

/// An error of the block as a whole.
pub(super) fn refuse(block: Section<'_>, problem: String) -> ConfigError {
    block.node.place.error(format!("{}: {problem}", block.name))
}
