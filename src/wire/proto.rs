//! Messages generated from `proto/`.
