//! Unpacks an archive into an empty directory of the host's own, within limits.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use tar::EntryType;

use super::compression::Compression::{self, Bzip2, Gzip, Xz, Zstd};
use super::limited::{ByteLimit, check_cancel};
use crate::model::ArtifactSettings;
use crate::plugin::Cancel;
use crate::sys::beneath::{Access, Beneath};
use crate::sys::isolation::Doing;

/// The most directories that a path may go through.
pub(super) const MAX_DEPTH: usize = 100;
/// The most bytes that describe one entry of a tar archive, and all the entries of a zip archive.
/// Both are held in memory.
const MAX_TAR_HEADER: u64 = 1 << 20;
const MAX_ZIP_DIRECTORY: u64 = 64 << 20;
const MAX_LINK: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Tar(Option<Compression>),
    Zip,
    OneFile(Compression),
}

/// A name comes before any other that it ends with.
const FORMATS: [(&str, Format); 14] = [
    ("tar", Format::Tar(None)),
    ("tar.bz2", Format::Tar(Some(Bzip2))),
    ("tar.gz", Format::Tar(Some(Gzip))),
    ("tar.xz", Format::Tar(Some(Xz))),
    ("tar.zst", Format::Tar(Some(Zstd))),
    ("tbz2", Format::Tar(Some(Bzip2))),
    ("tgz", Format::Tar(Some(Gzip))),
    ("txz", Format::Tar(Some(Xz))),
    ("tzst", Format::Tar(Some(Zstd))),
    ("zip", Format::Zip),
    ("bz2", Format::OneFile(Bzip2)),
    ("gz", Format::OneFile(Gzip)),
    ("xz", Format::OneFile(Xz)),
    ("zst", Format::OneFile(Zstd)),
];

impl Format {
    pub(super) fn parse(name: &str) -> Result<Self, String> {
        FORMATS.iter().find(|it| it.0 == name).map(|it| it.1).ok_or_else(|| {
            let known = FORMATS.map(|it| it.0).join(", ");
            format!("archive is {name:?}: use false, or one of {known}")
        })
    }

    /// The format that a file's name ends with, and the name without that ending.
    pub(super) fn of_name(name: &str) -> Option<(Self, &str)> {
        FORMATS.iter().find_map(|it| Some((it.1, name.strip_suffix(it.0)?.strip_suffix('.')?)))
    }

    pub(super) fn is_one_file(self) -> bool {
        matches!(self, Self::OneFile(_))
    }
}

/// The bytes that one archive may unpack to.
pub(super) fn size_budget<'a>(settings: &ArtifactSettings, cancel: &'a Cancel) -> ByteLimit<'a> {
    let most = settings.max_unpacked_size;
    let exceeded = format!(
        "it unpacks to over {most} bytes: raise decompression_size_limit in client {{ artifact }}"
    );
    ByteLimit::new(most, exceeded, cancel)
}

enum Entry<'a> {
    Dir,
    File {
        contents: &'a mut dyn Read,
        size: u64,
        modified: Option<SystemTime>,
    },
    Symlink(Vec<u8>),
    HardLink(Vec<u8>),
    /// A device node or a FIFO.
    Special,
}

/// What an archive held.
#[derive(Default)]
pub(super) struct Contents {
    entries: u64,
    pub(super) files: u64,
    pub(super) last_file: PathBuf,
    /// The entries that are no files, directories or links.
    pub(super) left_out: Vec<PathBuf>,
}

pub(super) struct Unpacker<'a> {
    tree: &'a Beneath,
    max_entries: u64,
    size: ByteLimit<'a>,
    cancel: &'a Cancel,
    contents: Contents,
    /// Whether it unpacks another node's data, whose files keep their owners.
    is_snapshot: bool,
    /// The user and the group of the entry at hand, if it keeps them.
    owner: (Option<u32>, Option<u32>),
}

impl<'a> Unpacker<'a> {
    pub(super) fn new(tree: &'a Beneath, settings: &ArtifactSettings, cancel: &'a Cancel) -> Self {
        let (max_entries, size) = (settings.max_unpacked_files, size_budget(settings, cancel));
        let (contents, owner) = Default::default();
        Self { tree, max_entries, size, cancel, contents, is_snapshot: false, owner }
    }

    pub(super) fn tar(self, file: File, compression: Option<Compression>) -> io::Result<Contents> {
        let packed = BufReader::new(file);
        self.tar_stream(match compression {
            Some(compression) => compression.decode(packed),
            None => Box::new(packed),
        })
    }

    fn tar_stream(mut self, stream: Box<dyn Read>) -> io::Result<Contents> {
        let exceeded = format!("the archive has over {MAX_TAR_HEADER} bytes between two files");
        let headers = ByteLimit::new(MAX_TAR_HEADER, exceeded, self.cancel);
        let mut archive = tar::Archive::new(headers.limit(stream));
        for found in archive.entries()? {
            let mut found = found.doing("read it as a tar archive")?;
            let (name, header) = (found.path_bytes().into_owned(), found.header());
            let (mode, size) = (header.mode().unwrap_or(0o644), found.size());
            let seconds = header.mtime().ok().filter(|&it| it > 0).map(Duration::from_secs);
            let modified = seconds.and_then(|it| SystemTime::UNIX_EPOCH.checked_add(it));
            if self.is_snapshot && rustix::process::geteuid().is_root() {
                let id = |id: io::Result<u64>| u32::try_from(id.ok()?).ok();
                self.owner = (id(header.uid()), id(header.gid()));
            }
            let target = found.link_name_bytes().unwrap_or_default().into_owned();
            let entry = match header.entry_type() {
                EntryType::XGlobalHeader | EntryType::XHeader => continue,
                EntryType::Directory => Entry::Dir,
                EntryType::Symlink => Entry::Symlink(target),
                EntryType::Link => Entry::HardLink(target),
                EntryType::Block | EntryType::Char | EntryType::Fifo => Entry::Special,
                _ if name.ends_with(b"/") => Entry::Dir,
                _ => Entry::File { contents: &mut found, size, modified },
            };
            headers.left.set(u64::MAX);
            self.add(&name, mode, entry)?;
            headers.left.set(MAX_TAR_HEADER);
        }
        // A compressed stream has its checksum at its end, after the archive's padding.
        headers.left.set(u64::MAX);
        io::copy(&mut archive.into_inner().take(MAX_TAR_HEADER), &mut io::sink())?;
        self.finish()
    }

    pub(super) fn zip(mut self, file: File) -> io::Result<Contents> {
        let exceeded = format!("its list of files takes over {MAX_ZIP_DIRECTORY} bytes");
        let directory = ByteLimit::new(MAX_ZIP_DIRECTORY, exceeded, self.cancel);
        let archive = zip::ZipArchive::new(directory.limit(BufReader::new(file)));
        let mut archive = archive.doing("read it as a zip archive")?;
        directory.left.set(u64::MAX);
        self.check_count(archive.len() as u64)?;
        for index in 0..archive.len() {
            let mut found = archive.by_index(index).doing("read it as a zip archive")?;
            let (name, size) = (found.name_raw().to_vec(), found.size());
            let mode = found.unix_mode().filter(|mode| mode & 0o777 != 0).unwrap_or(0o644);
            if found.is_dir() {
                self.add(&name, 0o755, Entry::Dir)?;
            } else if found.is_symlink() {
                let mut target = Vec::new();
                found.take(MAX_LINK).read_to_end(&mut target)?;
                self.add(&name, mode, Entry::Symlink(target))?;
            } else {
                self.add(&name, mode, Entry::File { contents: &mut found, size, modified: None })?;
            }
        }
        self.finish()
    }

    fn check_count(&self, entries: u64) -> io::Result<()> {
        if entries <= self.max_entries {
            return Ok(());
        }
        let help = match self.is_snapshot {
            true => "",
            false => ": raise decompression_file_count_limit in client { artifact }",
        };
        Err(io::Error::other(format!("it has over {} files{help}", self.max_entries)))
    }

    fn add(&mut self, name: &[u8], mode: u32, entry: Entry<'_>) -> io::Result<()> {
        check_cancel(self.cancel)?;
        self.contents.entries += 1;
        self.check_count(self.contents.entries)?;
        let path = relative(name)?;
        // A directory without its sticky bit would let any user remove another's files. One with the
        // set-group-id bit needs its own group, which only a snapshot keeps.
        let kept = match entry {
            Entry::Dir if self.is_snapshot => 0o3777,
            Entry::Dir => 0o1777,
            _ => 0o777,
        };
        self.make(&path, mode & kept, entry).doing(format_args!("unpack {path:?}"))
    }

    fn make(&mut self, path: &Path, mode: u32, entry: Entry<'_>) -> io::Result<()> {
        let Some(parent) = path.parent() else {
            // The archive's own top stands for the destination, which keeps its mode.
            return matches!(entry, Entry::Dir)
                .then_some(())
                .ok_or(io::ErrorKind::IsADirectory.into());
        };
        self.tree.make_dirs(parent, Access::mode(0o755))?;
        let (uid, gid) = self.owner;
        let access = |mode| Access { mode, uid, gid };
        match entry {
            Entry::Dir => {
                if self.tree.symlink_metadata(path).is_ok_and(|found| !found.is_dir()) {
                    self.tree.remove(path)?;
                }
                access(mode | 0o700).apply(self.tree.make_dirs(path, Access::mode(0o700))?)
            }
            Entry::File { contents, size, modified } => {
                self.size.after(size)?;
                let left = self.size.left.get();
                let file =
                    self.tree.write(path, self.size.limit(contents), access(mode | 0o400))?;
                if left - self.size.left.get() < size {
                    return Err(io::Error::other("the archive is cut short"));
                }
                self.contents.files += 1;
                self.contents.last_file = path.into();
                modified.map_or(Ok(()), |time| file.set_modified(time))
            }
            Entry::Symlink(target) => {
                self.tree.symlink(path, OsStr::from_bytes(&target).as_ref(), access(0))
            }
            Entry::HardLink(existing) => self.tree.hard_link(path, &relative(&existing)?),
            Entry::Special if self.is_snapshot => Ok(()),
            Entry::Special => {
                self.contents.left_out.push(path.into());
                Ok(())
            }
        }
    }

    fn finish(self) -> io::Result<Contents> {
        match self.contents.entries {
            0 => Err(io::Error::other("the archive is empty")),
            _ => Ok(self.contents),
        }
    }
}

/// Unpacks the data that another node sends. It may fill the disk, but no file in it is set-id.
#[cfg(feature = "cluster")]
pub(crate) fn unpack_snapshot(
    archive: Box<dyn Read>,
    tree: &Beneath,
    cancel: &Cancel,
) -> io::Result<()> {
    const MAX_ENTRIES: u64 = 10_000_000;
    let space = rustix::fs::fstatvfs(tree)?;
    let free = space.f_bavail.saturating_mul(space.f_frsize);
    let size = ByteLimit::new(free, format!("it is over the {free} bytes that are free"), cancel);
    let (contents, owner) = Default::default();
    let unpacker = Unpacker {
        tree,
        max_entries: MAX_ENTRIES,
        size,
        cancel,
        contents,
        is_snapshot: true,
        owner,
    };
    unpacker.tar_stream(archive).map(drop)
}

/// An entry's name, without any leading slash.
fn relative(name: &[u8]) -> io::Result<PathBuf> {
    let name = Path::new(OsStr::from_bytes(name));
    let refused = |why: &str| {
        let shown = name.to_string_lossy();
        Err(io::Error::other(format!("its entry {:?} {why}", crate::model::shorten(&shown, 200))))
    };
    if name.components().any(|part| part == Component::ParentDir) {
        return refused("has a `..` in its name");
    }
    let parts = name.components().filter(|part| matches!(part, Component::Normal(_)));
    if parts.clone().count() > MAX_DEPTH {
        return refused(&format!("is over {MAX_DEPTH} directories deep"));
    }
    Ok(parts.collect())
}
