//! Whether the disk that holds the allocations is too full to keep finished ones.

use std::path::Path;

use crate::config::cluster::ClusterConfig;

/// Nomad's defaults, in percent.
const DISK_THRESHOLD: f64 = 80.0;
const INODE_THRESHOLD: f64 = 70.0;

pub(super) fn is_too_full(dir: &Path, settings: &ClusterConfig) -> bool {
    let Ok(space) = rustix::fs::statvfs(dir) else { return false };
    let percent = |used: u64, free: u64| 100.0 * used as f64 / (used + free).max(1) as f64;
    let blocks = percent(space.f_blocks.saturating_sub(space.f_bfree), space.f_bavail);
    let inodes = percent(space.f_files.saturating_sub(space.f_ffree), space.f_ffree);
    blocks > settings.gc_disk_threshold.unwrap_or(DISK_THRESHOLD)
        || inodes > settings.gc_inode_threshold.unwrap_or(INODE_THRESHOLD)
}
