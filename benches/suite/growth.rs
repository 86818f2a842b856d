use crate::{Suite, table::Row};
pub fn rows(_: &Suite) -> Vec<Row> {
    Vec::new()
}
