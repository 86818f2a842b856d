//! The names that job files give to the variants of an enum.

/// Gives each variant of an enum its name in job files.
macro_rules! named {
    ($type:ty { $($variant:ident: $name:literal),* $(,)? }) => {
        impl $type {
            pub(crate) const NAMES: &[(&str, Self)] = &[$(($name, Self::$variant)),*];
        }

        /// As a job file spells it.
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }
    };
}

pub(super) use named;
