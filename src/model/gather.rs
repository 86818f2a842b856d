//! A smaller `collect` for ordered maps and sets.

/// `collect` into a `BTreeMap` or `BTreeSet` compiles a sort for each type of iterator, at 4 KB a
/// copy. Inserting one by one gives the same value, and shares its code.
pub(crate) trait Gather: Iterator + Sized {
    fn gather<C: Default + Extend<Self::Item>>(self) -> C {
        let mut all = C::default();
        all.extend(self);
        all
    }
}

impl<I: Iterator> Gather for I {}
