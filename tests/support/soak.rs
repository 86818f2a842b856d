//! The length of a soak test.

/// `full` when `HOSTLER_SOAK` is set, as `scripts/release-check` does, and else a tenth of it.
///
/// Call it in the test's own function: that script finds the soak tests by this call.
pub fn soak_rounds(full: u32) -> u32 {
    if std::env::var_os("HOSTLER_SOAK").is_some() { full } else { full.div_ceil(10) }
}
