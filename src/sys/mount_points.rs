//! Finds out what is mounted where.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Dir, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// A larger tree is not searched, so that the cost does not grow with a task's files.
const MAX_SEARCHED: usize = 1000;
const LOCATE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A line of `/proc/self/mounts`.
pub(crate) struct Mounted {
    pub(crate) source: PathBuf,
    pub(crate) point: PathBuf,
    pub(crate) file_system: OsString,
}

/// The mounts, in the order in which they were made.
pub(crate) fn mounts() -> io::Result<Vec<Mounted>> {
    let mount = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ').map(unescape);
        let (source, point) = (fields.next()?, fields.next()?);
        Some(Mounted { source, point, file_system: fields.next()?.into() })
    };
    Ok(fs::read("/proc/self/mounts")?.split(|&byte| byte == b'\n').filter_map(mount).collect())
}

/// The mount points at or under `path`, in the order in which they were mounted.
pub(crate) fn mounts_under(path: &Path) -> io::Result<Vec<PathBuf>> {
    let path = fs::canonicalize(path)?;
    let points = mounts()?.into_iter().map(|mount| mount.point);
    Ok(points.filter(|point| point.starts_with(&path)).collect())
}

/// The mount points at or under `path`. Those that lie in or below another may be left out.
///
/// Every task adds to the kernel's table, so to read it for each would cost the square of their
/// number. It serves only if the tree is large, or cannot be searched.
pub(crate) fn outermost_under(path: &Path) -> io::Result<Vec<PathBuf>> {
    search(&fs::canonicalize(path)?).map_or_else(|| mounts_under(path), Ok)
}

fn search(path: &Path) -> Option<Vec<PathBuf>> {
    let parent = path.parent()?;
    let start = rustix::fs::open(parent, LOCATE, Mode::empty()).ok()?;
    let mut unvisited = vec![(PathBuf::from(path.file_name()?), true)];
    let (mut points, mut room) = (Vec::new(), MAX_SEARCHED);
    while let Some((inside, is_dir)) = unvisited.pop() {
        let flags = if is_dir { OFlags::DIRECTORY | OFlags::CLOEXEC } else { LOCATE };
        let rules = ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS;
        match rustix::fs::openat2(&start, &inside, flags, Mode::empty(), rules) {
            Ok(dir) if is_dir => unvisited.extend(entries(dir, &inside, &mut room)?),
            Ok(_) => {}
            Err(Errno::XDEV) => points.push(parent.join(inside)),
            Err(_) => return None,
        }
    }
    Some(points)
}

/// The paths in `dir`, which is at `path`, and whether each is a directory. Each takes one of `room`.
fn entries(dir: OwnedFd, path: &Path, room: &mut usize) -> Option<Vec<(PathBuf, bool)>> {
    let mut found = Vec::new();
    for entry in Dir::new(dir).ok()? {
        *room = room.checked_sub(1)?;
        let entry = entry.ok().filter(|it| it.file_type() != FileType::Unknown)?;
        let name = entry.file_name().to_bytes();
        if !matches!(name, b"." | b"..") {
            found.push((path.join(OsStr::from_bytes(name)), entry.file_type().is_dir()));
        }
    }
    Some(found)
}

/// Whether something is mounted at `inside`, a path below `dir` that leads through no link.
#[cfg(feature = "tasks")]
pub(crate) fn is_mount_point(dir: &OwnedFd, inside: &Path) -> bool {
    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags};

    rustix::fs::openat2(dir, inside, LOCATE, Mode::empty(), ResolveFlags::NO_SYMLINKS)
        .and_then(|it| rustix::fs::statx(it, "", AtFlags::EMPTY_PATH, StatxFlags::empty()))
        .is_ok_and(|found| found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// The device that holds `path`, which must have no link in it.
#[cfg(feature = "host")]
pub(crate) fn mount_source(path: &Path) -> io::Result<PathBuf> {
    let above = mounts()?.into_iter().filter(|mount| path.starts_with(&mount.point));
    let nearest = above.max_by_key(|mount| mount.point.as_os_str().len());
    nearest.map(|mount| mount.source).ok_or(io::ErrorKind::NotFound.into())
}

/// The kernel writes a space, a tab, a newline and a backslash in a path as `\` and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    while let [first, rest @ ..] = field {
        let digits =
            rest.get(..3).filter(|_| *first == b'\\').and_then(|octal| str::from_utf8(octal).ok());
        let escaped = digits.and_then(|digits| u8::from_str_radix(digits, 8).ok());
        bytes.push(escaped.unwrap_or(*first));
        field = if escaped.is_some() { &rest[3..] } else { rest };
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mount_points_are_unescaped() {
        assert_eq!(unescape(br"/a\040b\134c"), Path::new(r"/a b\c"));
    }

    #[test]
    #[cfg(feature = "tasks")]
    fn a_bound_file_and_a_bound_directory_are_found_in_a_tree_of_any_size() {
        use rustix::mount::{UnmountFlags, mount_bind, unmount};

        let dir = tempfile::tempdir().unwrap();
        let top = dir.path().canonicalize().unwrap();
        let points = [top.join("a/dir"), top.join("a/file")];
        fs::create_dir_all(&points[0]).unwrap();
        fs::write(&points[1], "").unwrap();
        std::os::unix::fs::symlink("/proc", top.join("link")).unwrap();
        assert_eq!(search(&top), Some(Vec::new()));

        // A bind has the device number of its surroundings.
        points.iter().for_each(|point| mount_bind(point, point).unwrap());
        let (searched, itself) = (search(&top), search(&points[0]));
        let opened = fs::File::open(&top).unwrap().into();
        let are_points =
            ["a/dir", "a/file", "a", "link"].map(|it| is_mount_point(&opened, it.as_ref()));
        (0..MAX_SEARCHED).for_each(|name| fs::write(top.join(name.to_string()), "").unwrap());
        let (too_large, listed) = (search(&top), outermost_under(&top));
        points.iter().for_each(|point| unmount(point, UnmountFlags::DETACH).unwrap());

        let mut searched = searched.unwrap();
        searched.sort();
        assert_eq!(searched, points);
        assert_eq!(itself.unwrap(), points[..1]);
        assert_eq!(are_points, [true, true, false, false]);
        assert_eq!((too_large, listed.unwrap()), (None, points.to_vec()));
    }
}
