//! Puts an agent config into a host builder.
