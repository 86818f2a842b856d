//! A variable, and Nomad's rules for its path and its size.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use super::VariableError;
use crate::model::{check_name, shorten};

const LONGEST_PATH: usize = 128;
/// The most bytes in the keys and values of one variable.
const MAX_BYTES: usize = 64 << 10;

/// A variable. Its `Debug` form leaves out the values.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable {
    /// Its name and its history.
    pub metadata: VariableMetadata,
    /// Its keys and values.
    pub items: BTreeMap<String, String>,
}

/// The part of a variable that is not encrypted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct VariableMetadata {
    /// Its namespace.
    pub namespace: String,
    /// Its path, such as `nomad/jobs/web`.
    pub path: String,
    /// The index of its first put. The index rises with each change to any variable.
    pub create_index: u64,
    /// The index of its last put.
    pub modify_index: u64,
    /// The time of its first put.
    pub create_time: SystemTime,
    /// The time of its last put.
    pub modify_time: SystemTime,
}

impl VariableMetadata {
    /// `create_time` and `modify_time` as Nomad gives them, in nanoseconds since 1970.
    pub(crate) fn unix_times(&self) -> [i64; 2] {
        [self.create_time, self.modify_time].map(|time| {
            let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            since.as_nanos().try_into().unwrap_or(i64::MAX)
        })
    }
}

impl fmt::Debug for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Variable");
        shown.field("metadata", &self.metadata).field("keys", &self.items.keys()).finish()
    }
}

pub(super) fn check_namespace(namespace: &str) -> Result<(), VariableError> {
    let checked = match namespace {
        "*" => Err("it stands for every namespace, which only a list can take"),
        name => check_name(name),
    };
    checked.map_err(|problem| {
        VariableError::Invalid(format!("namespace {:?}: {problem}", shorten(namespace, 200)))
    })
}

pub(super) fn check_path(path: &str) -> Result<(), VariableError> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_~/".contains(c);
    // The path is not quoted, since it may be an item that was given in its place.
    if !(1..=LONGEST_PATH).contains(&path.len()) || !path.chars().all(is_allowed) {
        return Err(VariableError::Invalid(format!(
            "a variable's path has 1 to {LONGEST_PATH} letters, digits and any of - _ ~ /"
        )));
    }
    match Vec::from_iter(path.split('/'))[..] {
        ["nomad", "jobs", ..] | ["nomad", "job-templates", _] => Ok(()),
        ["nomad", ..] => Err(VariableError::Invalid(format!(
            "the path {path:?} is reserved: under nomad/, use nomad/jobs or a path below it"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn check_items(items: &BTreeMap<String, String>) -> Result<(), VariableError> {
    let bytes: usize = items.iter().map(|(key, value)| key.len() + value.len()).sum();
    if items.is_empty() {
        Err(VariableError::Invalid("a variable needs an item: add one, or purge it".into()))
    } else if bytes > MAX_BYTES {
        Err(VariableError::Invalid(format!(
            "the items have {bytes} bytes, and the limit is {MAX_BYTES}: split the variable"
        )))
    } else {
        Ok(())
    }
}
