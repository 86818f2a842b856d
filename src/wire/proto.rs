//! Messages generated from `proto/`, in one module for each file.

include!(concat!(env!("OUT_DIR"), "/proto/mod.rs"));
