//! Whatever an archive holds, unpacking it stays inside the destination and within the limits.

use std::fs::{self, File};
use std::io::{self, Cursor, Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use tar::EntryType;

use super::compression::Compression;
use super::install::{Installer, Owner, Ownership};
use super::unpack::{Format, Unpacker};
use crate::model::{ArtifactSettings, ClientSettings};
use crate::plugin::Cancel;
use crate::sys::beneath::Beneath;

const MAX_BYTES: u64 = 4000;
const MAX_FILES: u64 = 6;

/// A type, a name, and a link's target or a file's contents.
type Entry = (EntryType, String, String);

fn tar_of(entries: &[Entry]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (kind, name, text) in entries {
        let mut header = tar::Header::new_gnu();
        let contents = if kind.is_file() { text.as_bytes() } else { b"" };
        // The setters refuse the names that matter here.
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if !kind.is_file() {
            header.as_old_mut().linkname[..text.len()].copy_from_slice(text.as_bytes());
        }
        header.set_entry_type(*kind);
        header.set_mode(0o7777);
        header.set_size(contents.len() as u64);
        header.set_cksum();
        archive.append(&header, contents).unwrap();
    }
    archive.into_inner().unwrap()
}

fn zip_of(entries: &[Entry]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let options = zip::write::SimpleFileOptions::default();
    for (kind, name, text) in entries {
        // It refuses a name that it has already.
        let _ = match kind {
            EntryType::Directory => archive.add_directory(name, options),
            EntryType::Symlink => archive.add_symlink(name, text, options),
            _ => archive
                .start_file(name, options)
                .and_then(|()| Ok(archive.write_all(text.as_bytes())?)),
        };
    }
    archive.finish().unwrap().into_inner()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn all_below(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(Result::unwrap);
    let with_children = |entry: fs::DirEntry| {
        let below = entry.file_type().unwrap().is_dir().then(|| all_below(&entry.path()));
        [entry.path()].into_iter().chain(below.into_iter().flatten())
    };
    entries.flat_map(with_children).collect()
}

/// Unpacks `bytes` to a destination in which a task has left a link that leads out, and checks
/// all that must hold even after an error. Gives the destination's files.
fn unpack(format: Format, bytes: &[u8]) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
    let top = tempfile::tempdir().unwrap();
    let [archive, tree, to, out] = ["archive", "tree", "to", "out"].map(|it| top.path().join(it));
    [&tree, &to, &out].iter().for_each(|dir| fs::create_dir(dir).unwrap());
    fs::write(&archive, bytes).unwrap();
    fs::write(out.join("a"), "kept").unwrap();
    symlink(&out, to.join("b")).unwrap();
    let settings = ArtifactSettings {
        max_unpacked_size: MAX_BYTES,
        max_unpacked_files: MAX_FILES,
        ..ArtifactSettings::from(&ClientSettings::default())
    };
    let (from, cancel) = (Beneath::open(&tree).unwrap(), &Cancel::never());
    let (unpacker, file) = (Unpacker::new(&from, &settings, cancel), File::open(archive).unwrap());
    let unpacked = match format {
        Format::Tar(compression) => unpacker.tar(file, compression),
        _ => unpacker.zip(file),
    };
    let ownership = Ownership { owner: Owner::default(), chown: false };
    let mut installer = Installer { ownership, inspects_links: true, cancel, left_out: Vec::new() };
    let installed =
        unpacked.and_then(|_| installer.merge(&from, &Beneath::open(&to)?, "".as_ref()));

    assert_eq!(fs::read_dir(top.path()).unwrap().count(), 4);
    assert_eq!(all_below(&out), [out.join("a")]);
    assert_eq!(fs::read_to_string(out.join("a")).unwrap(), "kept");
    assert_eq!(fs::metadata(out.join("a")).unwrap().nlink(), 1);
    if fs::read_link(to.join("b")).is_ok_and(|target| target == out) {
        fs::remove_file(to.join("b")).unwrap();
    }
    let mut files = Vec::new();
    for path in all_below(&to) {
        let found = fs::symlink_metadata(&path).unwrap();
        // Only a tar archive's directories are open to all, and they have the sticky bit there.
        let is_open = found.is_dir() && found.mode() & 0o002 != 0;
        assert_eq!(found.mode() & 0o7000, if is_open { 0o1000 } else { 0 }, "{path:?}");
        assert!(found.len() <= MAX_BYTES.max(4096), "{path:?}");
        assert!(path.canonicalize().ok().is_none_or(|real| real.starts_with(&to)), "{path:?}");
        if found.is_file() {
            files.push((path.strip_prefix(&to).unwrap().into(), fs::read(&path).unwrap()));
        }
    }
    files.sort();
    installed.map(|()| files)
}

fn file(name: &str, text: &str) -> Entry {
    (EntryType::Regular, name.into(), text.into())
}

fn entries() -> impl Strategy<Value = Vec<Entry>> {
    use EntryType::{Directory, Fifo, Link, Regular, Symlink};
    let kind =
        prop::sample::select(vec![Regular, Regular, Directory, Symlink, Symlink, Link, Fifo]);
    let name = prop_oneof![9 => "[ab](/[ab]){0,2}", 1 => "(/|\\./|\\.\\./out/)[ab]"];
    let target = "(\\.\\./){0,3}(\\.|a|b|a/\\.\\.|out|out/a)|/";
    prop::collection::vec((kind, name, target), 1..6)
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn no_entries_lead_out(entries in entries()) {
        let _ = unpack(Format::Tar(None), &tar_of(&entries));
        let _ = unpack(Format::Zip, &zip_of(&entries));
    }

    #[test]
    fn a_damaged_archive_is_refused_or_unpacks_unchanged(at: prop::sample::Index, bits in 1u8.., cut: bool) {
        let entries = [file("a", &"text ".repeat(200)), file("c/d", "more")];
        let tgz = (Format::Tar(Some(Compression::Gzip)), gzip(&tar_of(&entries)));
        for (format, mut bytes) in [tgz, (Format::Zip, zip_of(&entries))] {
            let (whole, at) = (unpack(format, &bytes).unwrap(), at.index(bytes.len()));
            if cut { bytes.truncate(at) } else { bytes[at] ^= bits }
            // No checksum covers a zip archive's names and types.
            for (_, contents) in unpack(format, &bytes).unwrap_or_default() {
                prop_assert!(whole.iter().any(|it| it.1 == contents));
            }
        }
    }

    #[test]
    fn noise_after_a_magic_number_is_an_error(noise in prop::collection::vec(any::<u8>(), 20..200)) {
        for (compression, magic) in [
            (Compression::Bzip2, &b"BZh91AY&SY"[..]),
            (Compression::Xz, b"\xfd7zXZ\0\0\x04\xe6\xd6\xb4\x46"),
            (Compression::Zstd, b"\x28\xb5\x2f\xfd\x04\x00"),
        ] {
            let bytes = [magic, &noise].concat();
            let mut decoded = compression.decode(&bytes[..]).take(1 << 26);
            prop_assert!(io::copy(&mut decoded, &mut io::sink()).is_err());
        }
    }
}

#[test]
fn the_limits_are_exact() {
    let many = |count| Vec::from_iter((0..count).map(|it| file(&format!("f{it}"), "")));
    let large = |bytes: u64| vec![file("a", "x"), file("c", &"x".repeat(bytes as usize - 1))];
    for (format, pack) in [(Format::Tar(None), tar_of as fn(&[Entry]) -> _), (Format::Zip, zip_of)]
    {
        let error =
            |entries: Vec<_>| unpack(format, &pack(&entries)).err().map(|it| it.to_string());
        assert_eq!((error(many(MAX_FILES)), error(large(MAX_BYTES))), (None, None));
        assert!(error(many(MAX_FILES + 1)).unwrap().contains("decompression_file_count_limit"));
        assert!(error(large(MAX_BYTES + 1)).unwrap().contains("decompression_size_limit"));
    }
}

#[test]
fn a_tar_archive_that_is_cut_short_or_has_an_endless_name_is_refused() {
    let whole = tar_of(&[file("a", &"x".repeat(1024))]);
    let error = unpack(Format::Tar(None), &whole[..1024]).unwrap_err();
    assert!(error.to_string().contains("cut short"), "{error}");

    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut tar::Header::new_gnu(), "x".repeat(2 << 20), io::empty()).unwrap();
    let error = unpack(Format::Tar(None), &archive.into_inner().unwrap()).unwrap_err();
    assert!(error.to_string().contains("between two files"), "{error}");
}

#[test]
fn a_path_has_at_most_100_levels_however_it_begins() {
    for start in ["", "./"] {
        let unpack_levels = |levels: usize| {
            let name = format!("{start}{}f", "a/".repeat(levels - 1));
            unpack(Format::Zip, &zip_of(&[file(&name, "x")]))
        };
        assert_eq!(unpack_levels(100).unwrap().len(), 1);
        assert!(unpack_levels(101).unwrap_err().to_string().contains("over 100 directories"));
    }
}
