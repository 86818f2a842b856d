//! Messages generated from `proto/`, in one module for each file.

// A generated accessor panics only if the field that it has just set is not set.
#![allow(clippy::panic)]

include!(concat!(env!("OUT_DIR"), "/proto/mod.rs"));
