//! A plugin's config schema.
