//! The shape of the crate: what its types promise, and which module may know which.

mod layers;
mod threads;
