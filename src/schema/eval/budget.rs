//! The limit on what an evaluation may cost.

use std::cell::Cell;

use super::Failure;
use crate::schema::value::Value;

/// The remaining evaluation budget of one schema, config or job file, in roughly the bytes that it
/// allocates.
pub(crate) struct Budget(Cell<usize>);

impl Budget {
    pub(crate) const TOTAL: usize = 64 << 20;

    pub(crate) fn spend(&self, cost: usize) -> Result<(), Failure> {
        let left = self.0.get().checked_sub(cost);
        self.0.set(left.unwrap_or(0));
        left.map(drop).ok_or_else(|| Self::exceeded().into())
    }

    pub(crate) fn spend_times(&self, cost: usize, times: usize) -> Result<(), Failure> {
        self.spend(cost.saturating_mul(times))
    }

    pub(super) fn left(&self) -> usize {
        self.0.get()
    }

    pub(crate) fn exceeded() -> String {
        format!("evaluation passes the limit of {} MiB of values", Self::TOTAL >> 20)
    }

    /// Charges for parsing `source`. A syntax tree is many times larger than its text.
    pub(crate) fn spend_on_source(&self, source: &str) -> Result<(), Failure> {
        self.spend_on_one(source.len().saturating_mul(64), "1 MiB")
    }

    /// Charges for parsing an expression that may come from a plugin. The parser compares each key
    /// of an object with every earlier one, so this allows about 2,000 keys.
    pub(crate) fn spend_on_expression(&self, source: &str) -> Result<(), Failure> {
        let keys = source.matches(['=', ':']).count();
        self.spend_on_one(keys.saturating_mul(keys).saturating_mul(16), "2048 keys")?;
        self.spend_on_source(source)
    }

    /// Names `limit` if one expression costs more than the whole budget.
    fn spend_on_one(&self, cost: usize, limit: &str) -> Result<(), Failure> {
        self.spend(cost).map_err(|failure| match cost {
            ..=Self::TOTAL => failure,
            _ => format!("the expression passes the limit of {limit}").into(),
        })
    }

    pub(crate) fn copy(&self, value: &Value) -> Result<Value, Failure> {
        self.spend(value.weight()).map(|()| value.clone())
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self(Cell::new(Self::TOTAL))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_expression_has_at_most_a_mebibyte_and_2048_keys() {
        for (piece, most, words) in
            [(" ", 1 << 20, "limit of 1 MiB"), ("=", 2048, "limit of 2048 keys")]
        {
            let parse = |count| Budget::default().spend_on_expression(&piece.repeat(count));
            assert!(parse(most - 2).is_ok());
            assert!(parse(most + 1).unwrap_err().message.contains(words));
        }
    }
}
