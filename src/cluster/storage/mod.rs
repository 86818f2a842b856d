//! A cluster's volumes on this node: the claims that it makes, and the calls that it answers.

#[cfg(feature = "csi")]
mod claims;
#[cfg(feature = "csi")]
mod controller;
mod host;
#[cfg(feature = "csi")]
mod node_service;
#[cfg(feature = "csi")]
mod shapes;

use std::sync::Arc;

pub(super) use host::describe as host_volumes;

use super::member::Member;
use crate::rpc::Calls;

/// Servers send these calls no token. They have checked their user's rights.
pub(super) fn add_calls(calls: &mut Calls, member: &Arc<Member>) {
    host::add_calls(calls, member);
    #[cfg(feature = "csi")]
    {
        controller::add_calls(calls, &member.shared().host.csi);
        node_service::add_calls(calls, member.shared());
    }
}
