//! Reads fingerprints, which are the hot path.
//!
//! Each message is checked and compared as a *view* that borrows its bytes. Only those that the
//! node needs are built into the model, which takes an allocation for every string.

mod attribute;
mod devices;
mod driver;
mod fields;
#[cfg(test)]
mod tests;

use crate::plugin::PluginError;

/// How a report differs from the one before it. Order does not count.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Difference {
    None,
    /// In nothing that makes an event.
    Attributes,
    /// In health, or in what there is to be healthy.
    Health,
}

/// What a fingerprint stream carries.
pub(crate) trait Report: Sized {
    /// A valid message.
    type View<'a>;

    /// Checks a message. What it has in common with the one `before` need not be checked again.
    fn view<'a>(
        bytes: &'a [u8],
        before: Option<&Self::View<'a>>,
    ) -> Result<Self::View<'a>, PluginError>;

    fn compare<'a>(old: &Self::View<'a>, new: &Self::View<'a>) -> Difference;

    fn build(view: &Self::View<'_>) -> Self;

    fn read(bytes: &[u8]) -> Result<Self, PluginError> {
        Self::view(bytes, None).map(|view| Self::build(&view))
    }
}

/// Thins a run of messages to those that the node needs: the last with each state of health. So
/// it ends as it would have with all of them, and has the same events.
pub(crate) struct Sieve<'a, R: Report> {
    latest: Option<(R::View<'a>, usize)>,
    /// Whether the latest message is news that has yet to be built.
    owed: bool,
    built: Vec<R>,
    built_bytes: usize,
}

impl<'a, R: Report> Sieve<'a, R> {
    /// Goes on after the message `before`, which the node has unless it is `owed`.
    pub(crate) fn after(before: Option<&'a [u8]>, owed: bool) -> Self {
        let latest = before.and_then(|bytes| Some((R::view(bytes, None).ok()?, bytes.len())));
        Self { latest, owed, built: Vec::new(), built_bytes: 0 }
    }

    /// Takes the next message, and says whether it changes anything.
    pub(crate) fn take(&mut self, bytes: &'a [u8]) -> Result<bool, PluginError> {
        let before = self.latest.as_ref().map(|(view, _)| view);
        let view = R::view(bytes, before)?;
        match before.map_or(Difference::Health, |old| R::compare(old, &view)) {
            Difference::None => return Ok(false),
            Difference::Attributes => {}
            Difference::Health => self.settle(),
        }
        (self.latest, self.owed) = (Some((view, bytes.len())), true);
        Ok(true)
    }

    /// How many messages have been built so far.
    pub(crate) fn built(&self) -> usize {
        self.built.len()
    }

    /// Their size on the wire.
    pub(crate) fn built_bytes(&self) -> usize {
        self.built_bytes
    }

    /// Builds the latest message, if the node needs it.
    pub(crate) fn settle(&mut self) {
        if let (Some((view, size)), true) = (&self.latest, std::mem::take(&mut self.owed)) {
            self.built.push(R::build(view));
            self.built_bytes += size;
        }
    }

    /// What has been built, and whether the latest message is still owed.
    pub(crate) fn finish(self) -> (Vec<R>, bool) {
        (self.built, self.owed)
    }
}
