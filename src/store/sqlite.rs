//! State in a SQLite file.

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;
use std::{fs, io};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use super::{StateStore, StoreError};
use crate::sys::files;
use crate::sys::thread::lock;

/// Entry N takes a file from format N to N + 1. The format is the file's `user_version`.
/// Entries are only ever added.
const MIGRATIONS: &[&str] = &["CREATE TABLE records (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (kind, key)
) WITHOUT ROWID, STRICT"];

/// A [`StateStore`] in a SQLite file, which only its owner can read.
#[derive(Debug)]
pub struct SqliteStore {
    path: PathBuf,
    pub(super) connection: Mutex<Connection>,
}

enum Refusal {
    Newer(u32),
    Damaged(String),
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Refusal {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            // `Unknown` is SQLite's plain error: here, a table that is not what the format says.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown) => {
                Self::Damaged(error.to_string())
            }
            // The same, where SQLite can point at the column that is missing.
            None if matches!(error, rusqlite::Error::SqlInputError { .. }) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Sqlite(error),
        }
    }
}

impl SqliteStore {
    /// Opens the file, or creates it, and brings an older format up to date.
    ///
    /// A file of a newer format is refused untouched. A damaged one is renamed to
    /// `NAME.damaged-N`, with an error in the log, and an empty one takes its place.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        Self::open_with(path.as_ref(), MIGRATIONS)
    }

    pub(super) fn open_with(path: &Path, migrations: &[&str]) -> Result<Self, StoreError> {
        let attempt = || {
            // SQLite gives its other files the mode of this one. Closing a second descriptor of a
            // database drops the process's locks on it, so only a new file is opened here.
            if !path.exists() {
                files::private_file(path).map_err(|cause| StoreError::io(path, cause))?;
            }
            Ok::<_, StoreError>(connect(path, migrations))
        };
        let mut connected = attempt()?;
        if let Err(Refusal::Damaged(why)) = &connected {
            let kept = set_aside(path).map_err(|cause| StoreError::io(path, cause))?;
            log::error!(
                "the state in {path:?} is damaged ({why}): it is kept as {kept:?}, and the host starts with none"
            );
            connected = attempt()?;
        }
        let path = path.to_owned();
        match connected {
            Ok(connection) => Ok(Self { path, connection: Mutex::new(connection) }),
            Err(Refusal::Newer(found)) => {
                Err(StoreError::Newer { path, found, supported: migrations.len() as u32 })
            }
            Err(Refusal::Damaged(why)) => Err(StoreError::File { path, source: why.into() }),
            Err(Refusal::Sqlite(cause)) => Err(explain(&path, cause)),
        }
    }

    fn run<T>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, StoreError> {
        query(&lock(&self.connection)).map_err(|cause| explain(&self.path, cause))
    }
}

const LIST: &str = "SELECT key, value FROM records WHERE kind = ?1 ORDER BY key";

fn connect(path: &Path, migrations: &[&str]) -> Result<Connection, Refusal> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    // An absolute path cannot be taken for a URI.
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let mut connection = Connection::open_with_flags(path, flags)?;
    // Closing would otherwise write the log into a file that we go on to refuse.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let format: i32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let missing = migrations.get(format as u32 as usize..).ok_or(Refusal::Newer(format as u32))?;
    let verdict: String = connection.pragma_query_value(None, "quick_check", |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Refusal::Damaged(verdict.replace('\n', " ")));
    }
    // One sync for each write, and none while idle. Task handles hold secrets, so what is
    // removed is overwritten: `FAST` would skip the overflow pages of a record over 1 KB. The log
    // keeps copies until it is reused, or closed.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON",
    )?;
    if !missing.is_empty() {
        let transaction = connection.transaction()?;
        missing.iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
        transaction.commit()?;
    }
    connection.prepare_cached(LIST)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok(connection)
}

/// Renames the file and SQLite's files beside it, and gives its new name.
fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let with = |path: &Path, suffix: &str| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        PathBuf::from(name)
    };
    let mut number = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let kept = loop {
        match with(path, &format!(".damaged-{number}")) {
            taken if taken.exists() => number += 1,
            free => break free,
        }
    };
    for suffix in ["-wal", "-shm", "-journal", ""] {
        match fs::rename(with(path, suffix), with(&kept, suffix)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(kept)
}

fn explain(path: &Path, cause: rusqlite::Error) -> StoreError {
    // SQLite reports some of these as plain I/O errors, so ask the disk too.
    let disk = rustix::fs::statvfs(path).ok();
    let read_only = disk
        .as_ref()
        .is_some_and(|disk| disk.f_flag.contains(rustix::fs::StatVfsMountFlags::RDONLY));
    let (code, path, source) = (cause.sqlite_error_code(), path.to_owned(), cause.into());
    if code == Some(ErrorCode::ReadOnly) || read_only {
        StoreError::ReadOnly { path, source }
    } else if code == Some(ErrorCode::DiskFull) || disk.is_some_and(|disk| disk.f_bavail == 0) {
        StoreError::Full { path, source }
    } else {
        StoreError::File { path, source }
    }
}

impl StateStore for SqliteStore {
    fn put(&self, kind: &str, key: &str, value: &[u8]) -> Result<(), StoreError> {
        let statement = "INSERT OR REPLACE INTO records (kind, key, value) VALUES (?1, ?2, ?3)";
        self.run(|db| db.prepare_cached(statement)?.execute((kind, key, value)).map(drop))
    }

    fn remove(&self, kind: &str, key: &str) -> Result<(), StoreError> {
        let statement = "DELETE FROM records WHERE kind = ?1 AND key = ?2";
        self.run(|db| db.prepare_cached(statement)?.execute((kind, key)).map(drop))
    }

    fn list(&self, kind: &str) -> Result<Vec<(String, Vec<u8>)>, StoreError> {
        self.run(|db| {
            db.prepare_cached(LIST)?
                .query_map([kind], |row| Ok((row.get(0)?, row.get(1)?)))?
                .collect()
        })
    }
}
