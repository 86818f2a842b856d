//! How a task waits for many outside sources at once, and how tasks share the queries to one.
//!
//! A task reads in rounds, with one [`Subscriber`]. Each source adds the subscriber to a [`Topic`]
//! before it answers, and notifies the topic when the answer may have changed.

mod queries;
mod retry;
mod subscriber;

pub(crate) use queries::SharedQueries;
pub(crate) use retry::{QueryError, retry_pause};
pub(crate) use subscriber::{Subscriber, Topic};
