//! Agent and job files.
