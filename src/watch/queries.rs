//! Blocking queries that their readers share: one thread for each, for as long as it has a reader.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::retry::QueryError;
use super::subscriber::{Subscriber, Topic};
use crate::model::RetrySettings;
use crate::plugin::{Cancel, Canceller};
use crate::sys::thread::{Thread, lock};

/// The most queries to one server.
const MAX_QUERIES: usize = 2048;
/// The least time between two requests of a query, after a change and after none.
const INTERVAL_AFTER_CHANGE: Duration = Duration::from_millis(100);
const INTERVAL_WITHOUT_CHANGE: Duration = Duration::from_secs(1);

type Fetch<V> = Box<dyn FnMut(u64, &Cancel) -> Result<(u64, V), String> + Send>;

struct Latest<V> {
    answer: Mutex<Result<Option<Arc<V>>, QueryError>>,
    topic: Topic,
}

/// Dropping it ends the query's thread.
struct Query<V> {
    latest: Arc<Latest<V>>,
    _canceller: Canceller,
}

pub(crate) struct SharedQueries<V> {
    queries: Mutex<BTreeMap<String, Weak<Query<V>>>>,
    retry: RetrySettings,
}

impl<V: PartialEq + Send + Sync + 'static> SharedQueries<V> {
    pub(crate) fn new(retry: Option<RetrySettings>) -> Self {
        Self { queries: Mutex::default(), retry: retry.unwrap_or_default() }
    }

    /// The latest answer to the query `key`, if it has had one, or why its last request has failed.
    ///
    /// If the query is new, `fetch` makes its requests. It is given the index of the last answer, or
    /// 0, and blocks until the server has a later one.
    pub(crate) fn read(
        &self,
        key: &str,
        subscriber: &mut Subscriber,
        fetch: impl FnMut(u64, &Cancel) -> Result<(u64, V), String> + Send + 'static,
    ) -> Result<Option<Arc<V>>, QueryError> {
        let query = self.find_or_start(key, Box::new(fetch)).map_err(QueryError::Failed)?;
        subscriber.watch(&query.latest.topic);
        let answer = lock(&query.latest.answer).clone();
        subscriber.hold(query);
        answer
    }

    fn find_or_start(&self, key: &str, fetch: Fetch<V>) -> Result<Arc<Query<V>>, String> {
        let mut queries = lock(&self.queries);
        if let Some(query) = queries.get(key).and_then(Weak::upgrade) {
            return Ok(query);
        }
        queries.retain(|_, query| query.strong_count() > 0);
        if queries.len() >= MAX_QUERIES {
            return Err(format!(
                "the node's templates pass the limit of {MAX_QUERIES} different queries to one server"
            ));
        }
        let latest = Arc::new(Latest { answer: Mutex::new(Ok(None)), topic: Topic::default() });
        let ((canceller, cancel), own, retry) = (Cancel::new(), latest.clone(), self.retry);
        Thread::spawn("hostler-query", move || follow(&own, fetch, retry, &cancel))
            .map_err(|cause| format!("no thread can be started for a query: {cause}"))?;
        let query = Arc::new(Query { latest, _canceller: canceller });
        queries.insert(key.into(), Arc::downgrade(&query));
        Ok(query)
    }
}

fn follow<V: PartialEq>(
    latest: &Latest<V>,
    mut fetch: Fetch<V>,
    retry: RetrySettings,
    cancel: &Cancel,
) {
    let (mut index, mut failures) = (0, 0_u32);
    loop {
        let began = Instant::now();
        let fetched = fetch(index, cancel);
        let pause = match &fetched {
            Ok((new, _)) => {
                let interval =
                    if *new > index { INTERVAL_AFTER_CHANGE } else { INTERVAL_WITHOUT_CHANGE };
                // A server that has lost its state counts from the start.
                index = if *new < index { 0 } else { *new };
                failures = 0;
                interval.saturating_sub(began.elapsed())
            }
            Err(_) => {
                index = 0;
                failures = failures.saturating_add(1);
                retry.pause(failures)
            }
        };
        let answer = match fetched {
            Ok((_, value)) => Ok(Some(Arc::new(value))),
            Err(why) if retry.is_out_of_attempts(failures) => Err(QueryError::OutOfAttempts(why)),
            Err(why) => Err(QueryError::Failed(why)),
        };
        if *lock(&latest.answer) != answer {
            *lock(&latest.answer) = answer;
            latest.topic.notify();
        }
        if cancel.wait(pause) {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_beyond_the_limit_is_refused_until_another_has_no_reader() {
        let queries = SharedQueries::<u8>::new(None);
        let read = |number: usize, subscriber: &mut Subscriber| {
            queries.read(&number.to_string(), subscriber, |_, cancel| {
                cancel.wait(Duration::from_hours(1));
                Ok((1, 0))
            })
        };
        let (mut one, mut rest) = (Subscriber::default(), Subscriber::default());
        read(0, &mut one).unwrap();
        for number in 1..2048 {
            read(number, &mut rest).unwrap();
        }
        let refusal = read(2048, &mut rest).unwrap_err();
        assert!(matches!(refusal, QueryError::Failed(why) if why.contains("limit of 2048")));
        read(1, &mut rest).unwrap();
        drop(one);
        read(2048, &mut rest).unwrap();
    }
}
