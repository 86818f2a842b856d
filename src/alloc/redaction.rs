//! Keeps the values of variables out of a task's events, in which a driver may quote its config.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Mutex;

use super::event::EventKind;
use crate::model::sort;
use crate::sys::thread::lock;

/// A shorter value would be found in most texts, and is no secret.
const MIN_SECRET_BYTES: usize = 4;

/// The values that a task's config or environment may have, by their variable.
#[derive(Default)]
pub(super) struct Redaction(Mutex<BTreeMap<String, Vec<String>>>);

impl Redaction {
    pub(super) fn hide<'a>(&self, variable: String, values: impl Iterator<Item = &'a String>) {
        // A message may have a value as it is, or quoted.
        let spellings =
            values.map(|value| value.trim()).filter(|value| value.len() >= MIN_SECRET_BYTES);
        let spellings = spellings.flat_map(|value| {
            let quoted = format!("{value:?}");
            [value.to_owned(), quoted[1..quoted.len() - 1].to_owned()]
        });
        lock(&self.0).insert(variable, spellings.collect());
    }

    /// The text of an event. Only some kinds have text that comes from the task's config.
    pub(super) fn apply<'a>(&self, kind: EventKind, text: &'a str) -> Cow<'a, str> {
        use EventKind::*;
        if !matches!(
            kind,
            Driver | DriverFailure | SetupFailure | ArtifactDownloadFailed | Terminated | Message
        ) {
            return text.into();
        }
        let hidden = lock(&self.0);
        let mut found = Vec::from_iter(hidden.values().flatten().filter(|it| text.contains(*it)));
        // One value may be a part of another.
        sort::by_key(&mut found, |value| std::cmp::Reverse(value.len()));
        found.into_iter().fold(text.into(), |text, value| text.replace(value, "[redacted]").into())
    }
}
