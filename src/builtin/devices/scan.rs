//! Looks at the file system, and watches each name before it reads it.
//!
//! A path is followed one name at a time, through its links too. So the scan is repeated when any
//! part of it appears, vanishes or is replaced, and a directory need not exist yet.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use glob::Pattern;
use rustix::io::Errno;

use super::watcher::{Watches, matches};

/// The kernel's own limit on the links in one path.
const MAX_LINKS: u32 = 40;
/// The most directory entries that one scan lists.
const MAX_ENTRIES: usize = 100_000;

/// An absolute path that may have wildcards in any of its names.
#[derive(Clone, Debug)]
pub(super) struct Glob(Vec<Part>);

#[derive(Clone, Debug)]
enum Part {
    Name(String),
    Pattern(Pattern),
}

impl Glob {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if !text.starts_with('/') || text.contains('\0') {
            return Err(format!("{text:?} is not an absolute path: start it with \"/\""));
        }
        let part = |name: &str| match name {
            _ if name.contains("**") => Err(format!("{text:?} has \"**\": write each level")),
            _ if !name.contains(['*', '?', '[']) => Ok(Part::Name(name.into())),
            _ => Pattern::new(name).map(Part::Pattern).map_err(|cause| {
                format!("{text:?} is no pattern ({}): use *, ? and [a-z]", cause.msg)
            }),
        };
        text.split('/')
            .filter(|name| !name.is_empty())
            .map(part)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    pub(super) fn has_wildcard(&self) -> bool {
        self.0.iter().any(|part| matches!(part, Part::Pattern(_)))
    }
}

/// A file that exists.
#[derive(Clone, Debug)]
pub(super) struct Found {
    /// The path by which it was reached.
    pub(super) path: PathBuf,
    /// Its path with no link in it.
    pub(super) real: PathBuf,
    pub(super) metadata: Metadata,
}

impl Found {
    pub(super) fn is_device(&self) -> bool {
        let kind = self.metadata.file_type();
        kind.is_char_device() || kind.is_block_device()
    }
}

/// One look at the file system. The default one watches nothing.
#[derive(Default)]
pub(super) struct Scan<'a> {
    watches: Option<&'a mut Watches>,
    listed: usize,
}

impl<'a> Scan<'a> {
    pub(super) fn watching(watches: &'a mut Watches) -> Self {
        Self { watches: Some(watches), listed: 0 }
    }

    /// What an absolute path leads to.
    pub(super) fn find(&mut self, path: &Path) -> io::Result<Option<Found>> {
        self.follow(path.into(), "/".into(), path)
    }

    /// The matches of `glob`, in order of name. A link that leads nowhere is no match.
    pub(super) fn glob(&mut self, glob: &Glob) -> io::Result<Vec<Found>> {
        let mut level = Vec::from_iter(self.find(Path::new("/"))?);
        for part in &glob.0 {
            for dir in std::mem::take(&mut level).iter().filter(|it| it.metadata.is_dir()) {
                let names = match part {
                    Part::Name(name) => vec![name.into()],
                    Part::Pattern(pattern) => self.list(&dir.real, pattern)?,
                };
                for name in names {
                    level.extend(self.follow(
                        dir.path.join(&name),
                        dir.real.clone(),
                        name.as_ref(),
                    )?);
                }
            }
        }
        Ok(level)
    }

    /// Watches what a regular file holds. Call it before reading the file.
    pub(super) fn watch_content(&mut self, file: &Found) -> io::Result<()> {
        self.watches.as_mut().map_or(Ok(()), |watches| watches.add_content(&file.real))
    }

    fn list(&mut self, dir: &Path, pattern: &Pattern) -> io::Result<Vec<OsString>> {
        if let Some(watches) = &mut self.watches {
            watches.add_pattern(dir, pattern)?;
        }
        let mut names = Vec::new();
        for entry in if_present(dir, fs::read_dir(dir))?.into_iter().flatten() {
            self.listed += 1;
            if self.listed > MAX_ENTRIES {
                return Err(io::Error::other(format!(
                    "with {dir:?}, the directories to list hold over {MAX_ENTRIES} files: name smaller ones"
                )));
            }
            let Some(entry) = if_present(dir, entry)? else { break };
            names.extend(Some(entry.file_name()).filter(|name| matches(pattern, name)));
        }
        names.sort();
        Ok(names)
    }

    /// Follows `rest` from the directory `real`. `path` is what the result is called.
    fn follow(
        &mut self,
        path: PathBuf,
        mut real: PathBuf,
        rest: &Path,
    ) -> io::Result<Option<Found>> {
        let mut pending: Vec<OsString> = rest.iter().rev().map(Into::into).collect();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            match name.as_encoded_bytes() {
                b"/" => real = name.into(),
                b"." => {}
                b".." => _ = real.pop(),
                _ => {
                    if let Some(watches) = &mut self.watches {
                        watches.add_name(&real, &name)?;
                    }
                    let next = real.join(name);
                    match fs::read_link(&next) {
                        Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => real = next,
                        read => {
                            links += 1;
                            let target = if_present(&next, read)?.filter(|_| links <= MAX_LINKS);
                            let Some(target) = target else { return Ok(None) };
                            pending.extend(target.iter().rev().map(Into::into));
                        }
                    }
                }
            }
        }
        let metadata = if_present(&real, fs::metadata(&real))?;
        Ok(metadata.map(|metadata| Found { path, real, metadata }))
    }
}

/// `None` if `path` is not there for this user. Any other error, such as a lack of descriptors, is
/// returned: a device that seems to have gone stops its task.
pub(super) fn if_present<T>(path: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
    const ABSENT: [Errno; 7] = [
        Errno::NOENT,
        Errno::NOTDIR,
        Errno::NODEV,
        Errno::ACCESS,
        Errno::PERM,
        Errno::LOOP,
        Errno::NAMETOOLONG,
    ];
    match result {
        Ok(value) => Ok(Some(value)),
        Err(cause) if Errno::from_io_error(&cause).is_some_and(|it| ABSENT.contains(&it)) => {
            Ok(None)
        }
        Err(cause) => Err(io::Error::new(cause.kind(), format!("cannot read {path:?}: {cause}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_lists_at_most_100000_files() {
        let dir = tempfile::tempdir().unwrap();
        for number in 0..1000 {
            fs::write(dir.path().join(number.to_string()), "").unwrap();
        }
        let (mut scan, pattern) = (Scan::default(), Pattern::new("7").unwrap());
        for _ in 0..100 {
            assert_eq!(scan.list(dir.path(), &pattern).unwrap(), ["7"]);
        }
        let error = scan.list(dir.path(), &pattern).unwrap_err();
        assert!(error.to_string().contains("over 100000 files"), "{error}");
    }
}
