//! Downloads and unpacks artifacts. It never knows tasks, events or restarts.

mod checksum;
mod compression;
mod download;
mod fetch;
mod git;
mod install;
mod limited;
mod source;
#[cfg(test)]
mod tests;
mod unpack;

pub(crate) use download::Progress;
pub(crate) use fetch::{Fetch, remove_unfinished};
pub(crate) use install::Owner;
pub(crate) use source::{check, without_credentials};
#[cfg(feature = "cluster")]
pub(crate) use unpack::unpack_snapshot;
