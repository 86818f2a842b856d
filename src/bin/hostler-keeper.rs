//! Keeps a task.

fn main() {}
