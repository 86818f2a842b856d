//! Linux for tasks.
