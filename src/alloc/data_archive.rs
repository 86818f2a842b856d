//! Writes the data of a sticky disk as the tar archive that Nomad calls a snapshot.

use std::fs::Metadata;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use tar::{Builder, EntryType, Header};

use super::hooks::sticky::{INHERITED, parts};
use super::record::AllocRecord;
use crate::sys::beneath::{self, Beneath};
use crate::sys::isolation::Doing;
use crate::sys::untrusted;

type Archive<'a> = Builder<&'a mut dyn Write>;

/// The entry by which a sender says that the archive is not whole. It holds the reason.
pub(super) fn error_entry(alloc_id: &str) -> String {
    format!("NOMAD-{alloc_id}-ERROR.log")
}

/// Writes `alloc/data` and each task's `local`, with modes and owners. Links are not followed, and
/// sockets, FIFOs, devices and mounted trees are left out.
pub(crate) fn write_data_archive(record: &AllocRecord, out: &mut dyn Write) -> io::Result<()> {
    let mut archive = Builder::new(out);
    if let Err(error) = add_parts(&mut archive, record) {
        log::warn!("the data of allocation {} cannot be sent: {error}", record.id);
        let (mut header, text) = (Header::new_gnu(), error.to_string());
        header.set_mode(0o600);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, error_entry(&record.id), text.as_bytes())?;
    }
    archive.finish()
}

fn add_parts(archive: &mut Archive<'_>, record: &AllocRecord) -> io::Result<()> {
    let open = |parent: &str, name: &str| match Beneath::open(&record.dir)
        .and_then(|root| root.child(parent)?.child(name))
    {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).doing(format_args!("use {parent}/{name} as a directory")),
    };
    for (owner, name) in parts(record) {
        // A task that never started has left its part where it was put for it.
        let dir = match open(INHERITED, owner)? {
            None => open(owner, name)?,
            unclaimed => unclaimed,
        };
        if let Some(dir) = dir {
            add_tree(archive, &dir, &Path::new(owner).join(name))?;
        }
    }
    Ok(())
}

fn add_tree(archive: &mut Archive<'_>, tree: &Beneath, top: &Path) -> io::Result<()> {
    let mut header = header_of(&tree.resolve(Path::new(""))?.metadata()?, EntryType::Directory);
    archive.append_data(&mut header, top, io::empty())?;
    let mut left = vec![PathBuf::new()];
    while let Some(path) = left.pop() {
        let dir = tree.dir(&path).doing(format_args!("list {:?}", top.join(&path)))?;
        for name in dir.names()? {
            let name = PathBuf::from(name?);
            let entry = top.join(&path).join(&name);
            if add_entry(archive, &dir, &name, &entry).doing(format_args!("send {entry:?}"))? {
                left.push(path.join(name));
            }
        }
    }
    Ok(())
}

/// Returns whether it is a directory.
fn add_entry(
    archive: &mut Archive<'_>,
    dir: &Beneath,
    name: &Path,
    entry: &Path,
) -> io::Result<bool> {
    let found = match dir.symlink_metadata(name) {
        Err(error) if beneath::leads_out(&error) => return Ok(false),
        other => other?,
    };
    if found.is_dir() {
        archive.append_data(&mut header_of(&found, EntryType::Directory), entry, io::empty())?;
    } else if found.is_symlink() {
        let target = rustix::fs::readlinkat(dir, name, Vec::new())?;
        let target = std::ffi::OsStr::from_bytes(target.as_bytes());
        archive.append_link(&mut header_of(&found, EntryType::Symlink), entry, target)?;
    } else if let Some(file) = untrusted::open_if(dir, name, OFlags::RDONLY, Metadata::is_file)? {
        // A file with a second hard link keeps its owner and its mode, so nobody gains by the copy.
        let found = file.metadata()?;
        let mut header = header_of(&found, EntryType::Regular);
        header.set_size(found.len());
        let mut contents = Padded { file, error: None };
        archive.append_data(&mut header, entry, contents.by_ref().take(found.len()))?;
        return contents.error.map_or(Ok(false), Err);
    }
    Ok(found.is_dir())
}

fn header_of(found: &Metadata, kind: EntryType) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    // On a directory, the set-group-id and sticky bits give no privilege.
    header.set_mode(found.mode() & if kind.is_dir() { 0o3777 } else { 0o777 });
    header.set_uid(found.uid().into());
    header.set_gid(found.gid().into());
    header.set_mtime(found.mtime().max(0).unsigned_abs());
    header.set_size(0);
    header
}

/// Gives zeros after an error or the file's end. An entry must have the size that its header
/// states, or the receiver would not find the entry that reports the error.
struct Padded {
    file: std::fs::File,
    error: Option<io::Error>,
}

impl Read for Padded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.error.is_none() && !buffer.is_empty() {
            match self.file.read(buffer) {
                Ok(0) => self.error = Some(io::Error::other("it has become shorter meanwhile")),
                Ok(count) => return Ok(count),
                Err(error) => self.error = Some(error),
            }
        }
        buffer.fill(0);
        Ok(buffer.len())
    }
}
