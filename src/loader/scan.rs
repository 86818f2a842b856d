//! Lists the plugin directory.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::Executable;
use super::candidate::FileStamp;
use crate::schema::ConfigError;
use crate::sys::shortage::is_shortage;

/// Each plugin costs a process and a thread. A directory with more was probably named by mistake.
const MAX_PLUGINS: usize = 1000;

#[derive(Default)]
pub(crate) struct Scan {
    /// With their labels, in order of file name, and with no arguments or pin yet.
    pub(crate) executables: Vec<(String, Executable)>,
    pub(crate) skipped: Vec<(PathBuf, String)>,
}

/// The files in `dir`, or `None` if there is no such directory. An error says what to do.
pub(crate) fn scan(dir: &Path) -> Result<Option<Scan>, ConfigError> {
    let list = || {
        let paths = fs::read_dir(std::path::absolute(dir)?)?.map(|entry| Ok(entry?.path()));
        Ok::<_, io::Error>((paths.collect::<io::Result<Vec<_>>>()?, fs::metadata(dir)?))
    };
    let mut paths = match list() {
        Ok((_, found)) if found.mode() & 0o002 != 0 => {
            return Err(ConfigError::new(format!(
                "anyone may write to the plugin directory {dir:?}, and so run code as this user: `chmod o-w` it"
            )));
        }
        Ok((paths, _)) => paths,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => {
            return Err(ConfigError::new(format!(
                "the plugin directory {dir:?} cannot be listed ({error}): name a directory that this user may read"
            )).with_cause(error));
        }
    };
    paths.sort();
    let mut scan = Scan::default();
    for path in paths {
        // Skipping the file would stop its running plugin, so the whole scan fails.
        if let Err(cause) = fs::metadata(&path)
            && is_shortage(&cause)
        {
            let message = format!("the plugin {path:?} cannot be looked at ({cause}): try again");
            return Err(ConfigError::new(message).with_cause(cause));
        }
        match examine(&path) {
            Ok((label, stamp)) => scan
                .executables
                .push((label, Executable { path, args: Vec::new(), sha256: None, stamp })),
            Err(reason) => scan.skipped.push((path, reason)),
        }
    }
    if scan.executables.len() > MAX_PLUGINS {
        return Err(ConfigError::new(format!(
            "the plugin directory {dir:?} has over {MAX_PLUGINS} executables: name one that holds only plugins"
        )));
    }
    Ok(Some(scan))
}

/// One executable and its label, as a scan would give them.
pub(crate) fn single(path: &Path) -> Result<(String, Executable), ConfigError> {
    let unusable = |why| {
        ConfigError::new(format!("{path:?} cannot be run as a plugin: {why}"))
            .with_help("name the executable of a driver or a device plugin")
    };
    fs::metadata(path).map_err(|cause| unusable(cause.to_string()).with_cause(cause))?;
    let (label, stamp) = examine(path).map_err(unusable)?;
    // A bare name would be looked for on PATH.
    let path = std::path::absolute(path).map_err(|cause| unusable(cause.to_string()))?;
    Ok((label, Executable { path, args: Vec::new(), sha256: None, stamp }))
}

fn examine(path: &Path) -> Result<(String, FileStamp), String> {
    let file = fs::metadata(path).map_err(|cause| format!("it cannot be followed: {cause}"))?;
    let name = path.file_name().and_then(|name| name.to_str()).ok_or("its name is not UTF-8")?;
    if file.is_dir() {
        Err("it is a directory".into())
    } else if !file.is_file() {
        Err("it is not a regular file".into())
    } else if file.mode() & 0o111 == 0 {
        Err("it is not executable: `chmod +x` it if it is a plugin".into())
    } else {
        Ok((name.to_owned(), FileStamp::of(&file)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directory_has_at_most_1000_executables() {
        let dir = tempfile::tempdir().unwrap();
        let add = |number: u32| {
            let path = dir.path().join(format!("p{number}"));
            fs::write(&path, "#!/bin/sh\n").unwrap();
            fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
        };
        (0..1000).for_each(add);
        assert_eq!(scan(dir.path()).unwrap().unwrap().executables.len(), 1000);
        add(1000);
        assert!(scan(dir.path()).err().unwrap().message().contains("over 1000 executables"));
    }
}
