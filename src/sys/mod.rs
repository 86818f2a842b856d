//! Linux: processes, files and facts about the machine.

#[cfg(feature = "host")]
pub(crate) mod address;
#[cfg(feature = "host")]
pub(crate) mod address_selection;
#[cfg(feature = "host")]
pub(crate) mod attributes;
#[cfg(feature = "host")]
pub(crate) mod backoff;
#[cfg(feature = "tasks")]
pub(crate) mod beneath;
#[cfg(feature = "host")]
pub(crate) mod descriptors;
#[cfg(feature = "host")]
pub(crate) mod exec;
pub(crate) mod files;
#[cfg(feature = "host")]
pub(crate) mod interface;
#[cfg(feature = "tasks")]
pub(crate) mod isolation;
#[cfg(any(feature = "cli", feature = "cluster"))]
pub(crate) mod load;
#[cfg(feature = "host")]
pub(crate) mod machine;
pub(crate) mod mount_points;
#[cfg(feature = "host")]
pub(crate) mod process;
pub(crate) mod shortage;
#[cfg(feature = "host")]
mod sockaddr;
#[cfg(feature = "host")]
pub(crate) mod socket;
#[cfg(feature = "host")]
pub(crate) mod spawn;
#[cfg(feature = "host")]
pub(crate) mod tail;
pub(crate) mod thread;
#[cfg(feature = "tasks")]
pub(crate) mod throttle;
#[cfg(feature = "tasks")]
pub(crate) mod unmount;
#[cfg(feature = "tasks")]
pub(crate) mod untrusted;
#[cfg(feature = "host")]
pub(crate) mod watcher;

use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

/// A number from the kernel's random source.
#[expect(clippy::expect_used, reason = "no input can cause it, and std panics here too")]
pub(crate) fn random() -> u64 {
    let mut bytes = [0; 8];
    // A read of up to 256 bytes is never short. Only a seccomp filter can make it fail.
    retry_on_intr(|| getrandom(&mut bytes, GetRandomFlags::empty()))
        .expect("the getrandom system call is not allowed");
    u64::from_ne_bytes(bytes)
}

/// A random UUID in its usual spelling.
#[cfg(feature = "host")]
pub(crate) fn uuid() -> String {
    let hex = format!("{:016x}{:016x}", random(), random());
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
