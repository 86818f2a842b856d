//! Jobs, as plain data.
