//! The protocol.

mod proto;
