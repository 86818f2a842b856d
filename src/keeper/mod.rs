//! The process that outlives the host beside each task.
