//! Sends the node to a client.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::view::UpdateView;
use super::{Connection, ControlError};
use crate::Host;

/// How soon a client that has gone is noticed.
const TICK: Duration = Duration::from_millis(200);

/// A line of the answer to [`Request::Status`](super::Request::Status).
#[derive(Debug, Serialize, Deserialize)]
pub enum Status {
    /// The first batch is not out, and waits for these plugins.
    Waiting(Vec<String>),
    Update(Box<UpdateView>),
}

pub(super) fn serve(host: &Host, watch: bool, connection: &Connection) -> Result<(), ControlError> {
    let mut updates = host.subscribe();
    let mut published = false;
    while !connection.is_closed() && (watch || !published) {
        match updates.next_within(TICK) {
            Some(update) => {
                published = true;
                connection.send(&Status::Update(Box::new((&update).into())))?;
            }
            None if published => {}
            None => connection.send(&Status::Waiting(host.waiting_for()))?,
        }
    }
    Ok(())
}
