//! The client of a CSI plugin.
