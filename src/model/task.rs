//! Tasks, as drivers see them.
