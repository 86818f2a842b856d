//! A reader that stops at a cancellation or at a limit, with an error and not with an early end.

use std::cell::Cell;
use std::io::{self, Read, Seek, SeekFrom};

use crate::plugin::Cancel;

/// How many bytes may still be read, and what the error says after that.
pub(super) struct ByteLimit<'a> {
    pub(super) left: Cell<u64>,
    exceeded: String,
    cancel: &'a Cancel,
}

pub(super) fn check_cancel(cancel: &Cancel) -> io::Result<()> {
    if cancel.is_cancelled() { Err(io::Error::other("it was cancelled")) } else { Ok(()) }
}

impl<'a> ByteLimit<'a> {
    pub(super) fn new(bytes: u64, exceeded: String, cancel: &'a Cancel) -> Self {
        Self { left: Cell::new(bytes), exceeded, cancel }
    }

    /// What would be left after `bytes` more.
    pub(super) fn after(&self, bytes: u64) -> io::Result<u64> {
        check_cancel(self.cancel)?;
        self.left.get().checked_sub(bytes).ok_or_else(|| io::Error::other(self.exceeded.clone()))
    }

    pub(super) fn limit<R>(&'a self, inner: R) -> Limited<'a, R> {
        Limited { budget: self, inner }
    }
}

pub(super) struct Limited<'a, R> {
    budget: &'a ByteLimit<'a>,
    inner: R,
}

impl<R: Read> Read for Limited<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.budget.left.set(self.budget.after(count as u64)?);
        Ok(count)
    }
}

impl<R: Seek> Seek for Limited<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}
