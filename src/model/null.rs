//! Reads a null as a default value.

use serde::{Deserialize, Deserializer};

/// For `deserialize_with`. Go writes an empty list or map as null, and JSON writes a NaN as null.
pub(crate) fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}
