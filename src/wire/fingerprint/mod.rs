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

    fn view(bytes: &[u8]) -> Result<Self::View<'_>, PluginError>;

    fn compare<'a>(old: &Self::View<'a>, new: &Self::View<'a>) -> Difference;

    fn build(view: &Self::View<'_>) -> Self;

    fn read(bytes: &[u8]) -> Result<Self, PluginError> {
        Self::view(bytes).map(|view| Self::build(&view))
    }
}

/// Thins a run of messages to those that the node needs: the last with each state of health. So
/// it ends as it would have with all of them, and has the same events.
pub(crate) struct Sieve<'a, R: Report> {
    latest: Option<R::View<'a>>,
    /// The size of the latest message, if it is news that has yet to be built.
    owed: Option<usize>,
    built: Vec<R>,
    built_bytes: usize,
}

impl<'a, R: Report> Sieve<'a, R> {
    /// Goes on after the message `before`, which the node has.
    pub(crate) fn after(before: Option<&'a [u8]>) -> Self {
        let latest = before.and_then(|bytes| R::view(bytes).ok());
        Self { latest, owed: None, built: Vec::new(), built_bytes: 0 }
    }

    /// Takes the next message, and says whether it changes anything.
    pub(crate) fn take(&mut self, bytes: &'a [u8]) -> Result<bool, PluginError> {
        let view = R::view(bytes)?;
        match self.latest.as_ref().map_or(Difference::Health, |old| R::compare(old, &view)) {
            Difference::None => return Ok(false),
            Difference::Attributes => {}
            Difference::Health => self.settle(),
        }
        (self.latest, self.owed) = (Some(view), Some(bytes.len()));
        Ok(true)
    }

    /// The size of the messages that have been built so far.
    pub(crate) fn built_bytes(&self) -> usize {
        self.built_bytes
    }

    pub(crate) fn finish(mut self) -> Vec<R> {
        self.settle();
        self.built
    }

    fn settle(&mut self) {
        if let (Some(view), Some(size)) = (&self.latest, self.owed.take()) {
            self.built.push(R::build(view));
            self.built_bytes += size;
        }
    }
}
