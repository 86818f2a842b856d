//! The key that encrypts variables, tokens, and the handles of the tasks that were given either.
//!
//! Sealed bytes are the key's id, a nonce, and the text under AES-256-GCM. A key file that exists is
//! never written to.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use sha2::{Digest, Sha256};

use super::VariableError;
use crate::sys::files::private_file;
use crate::sys::thread::lock;

const KEY_BYTES: usize = 32;
const ID_BYTES: usize = 8;

pub(crate) struct Key {
    id: Vec<u8>,
    cipher: LessSafeKey,
}

fn random_bytes(count: usize) -> Vec<u8> {
    std::iter::repeat_with(|| crate::sys::random().to_ne_bytes()).flatten().take(count).collect()
}

impl Key {
    fn new(bytes: &[u8]) -> Option<Arc<Self>> {
        let cipher = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, bytes).ok()?);
        Some(Arc::new(Self { id: Sha256::digest(bytes)[..ID_BYTES].to_vec(), cipher }))
    }

    /// Encrypts `text`, which then opens only under the same `name`.
    pub(crate) fn seal(&self, name: &str, mut text: Vec<u8>) -> Result<Vec<u8>, VariableError> {
        let nonce = random_bytes(NONCE_LEN);
        Nonce::try_assume_unique_for_key(&nonce)
            .and_then(|it| self.cipher.seal_in_place_append_tag(it, Aad::from(name), &mut text))
            .map_err(|_| VariableError::Invalid("it is too large to encrypt".into()))?;
        Ok([&self.id[..], &nonce, &text].concat())
    }

    fn open(&self, name: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, text) = sealed.get(ID_BYTES..)?.split_at_checked(NONCE_LEN)?;
        let nonce = Nonce::try_assume_unique_for_key(nonce).ok()?;
        Some(self.cipher.open_in_place(nonce, Aad::from(name), &mut text.to_vec()).ok()?.to_vec())
    }

    fn has_sealed(&self, sealed: &[u8]) -> bool {
        sealed.starts_with(&self.id)
    }
}

/// A host's key. The file is read again while it is wrong, so it can be restored at any time.
pub(crate) struct KeyFile {
    path: Option<PathBuf>,
    /// The last key that has sealed or opened something.
    in_use: Mutex<Option<Arc<Key>>>,
    /// Sealed bytes that every later host must be able to open.
    pinned: OnceLock<Vec<u8>>,
}

impl KeyFile {
    /// With no path, nothing can be sealed.
    pub(crate) fn at(path: Option<PathBuf>) -> Self {
        Self { path, in_use: Mutex::default(), pinned: OnceLock::new() }
    }

    /// A key with no file, for a host whose state ends with it.
    pub(crate) fn in_memory() -> Self {
        Self { in_use: Mutex::new(Key::new(&random_bytes(KEY_BYTES))), ..Self::at(None) }
    }

    /// The key, if this host has used one. Otherwise no task can have got a variable's value from it.
    pub(crate) fn in_use(&self) -> Option<Arc<Key>> {
        lock(&self.in_use).clone()
    }

    pub(crate) fn open(&self, name: &str, sealed: &[u8]) -> Result<Vec<u8>, VariableError> {
        self.key_of(sealed)?.open(name, sealed).ok_or(VariableError::Damaged)
    }

    /// Encrypts a token with the key in use. A cluster's node has one from its start.
    pub(crate) fn seal_token(&self, name: &str, token: &str) -> Result<Vec<u8>, VariableError> {
        self.in_use().ok_or(VariableError::NoKeyFile)?.seal(name, token.into())
    }

    pub(crate) fn open_token(&self, name: &str, sealed: &[u8]) -> Result<String, VariableError> {
        String::from_utf8(self.open(name, sealed)?).map_err(|_| VariableError::Damaged)
    }

    /// Keeps this host from taking or making another key than that of `sealed`.
    pub(crate) fn pin(&self, sealed: &[u8]) {
        self.pinned.get_or_init(|| sealed.into());
    }

    pub(super) fn key_of(&self, sealed: &[u8]) -> Result<Arc<Key>, VariableError> {
        match self.in_use().filter(|key| key.has_sealed(sealed)) {
            Some(key) => Ok(key),
            None => self.load(Some(sealed)),
        }
    }

    /// The key for a put. It is checked against the file, or the value would be lost with this host.
    /// While a variable such as `stored` exists, no other key is taken or made.
    pub(super) fn key_to_write(&self, stored: Option<&[u8]>) -> Result<Arc<Key>, VariableError> {
        match self.path {
            Some(_) => self.load(stored.or(self.pinned.get().map(Vec::as_slice))),
            None => self.in_use().ok_or(VariableError::NoKeyFile),
        }
    }

    fn load(&self, sealed: Option<&[u8]>) -> Result<Arc<Key>, VariableError> {
        let path = self.path.as_ref().ok_or(VariableError::NoKeyFile)?;
        let wrong = |problem| VariableError::WrongKey { path: path.clone(), problem };
        let bytes = match read(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            Err(_) if sealed.is_some() => return Err(wrong("is missing")),
            Err(_) => create(path),
            found => found,
        };
        let failed = |source| VariableError::KeyFile { path: path.clone(), source };
        let key = Key::new(&bytes.map_err(failed)?).ok_or_else(|| {
            failed(io::Error::other("it does not hold 32 bytes in base64: restore it"))
        })?;
        if sealed.is_some_and(|sealed| !key.has_sealed(sealed)) {
            return Err(wrong("holds another key"));
        }
        *lock(&self.in_use) = Some(key.clone());
        Ok(key)
    }
}

/// The bytes that the file spells, or none if it is not base64.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut saved = Vec::new();
    File::open(path)?.take(1024).read_to_end(&mut saved)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&saved);
    Ok(BASE64_STANDARD.decode(text.trim()).unwrap_or_default())
}

/// Makes a key. The file gets its name only once it is complete, and is durable on return.
fn create(path: &Path) -> io::Result<Vec<u8>> {
    let bytes = random_bytes(KEY_BYTES);
    let partial = path.with_added_extension(format!("{:016x}", crate::sys::random()));
    let mut file = private_file(&partial)?;
    let named = writeln!(file, "{}", BASE64_STANDARD.encode(&bytes))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::hard_link(&partial, path));
    fs::remove_file(&partial)?;
    named?;
    File::open(std::path::absolute(path)?.with_file_name(""))?.sync_all()?;
    Ok(bytes)
}
