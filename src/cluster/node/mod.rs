//! Keeps the servers' record of the node true, and the node alive in their eyes.

pub(super) mod drain;
pub(super) mod heartbeat;
pub(super) mod record;
pub(super) mod registration;
