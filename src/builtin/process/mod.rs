//! Built-in drivers.

use crate::plugin::Plugin;

pub(super) fn plugins() -> Vec<Plugin> {
    Vec::new()
}
