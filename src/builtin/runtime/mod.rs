//! What the drivers share that work through a program of the host: `qemu` and `rkt`.
