//! Checksums: as a job states them, as a file lists them, and of a download as it is read.

use std::io::{self, Read};

use sha2::digest::DynDigest;

use crate::http::{Url, decode};

/// Each type, with the number of its hexadecimal digits and its hash function.
type Type = (&'static str, usize, fn() -> Box<dyn DynDigest>);
const TYPES: [Type; 4] = [
    ("md5", 32, || Box::new(md5::Md5::default())),
    ("sha1", 40, || Box::new(sha1::Sha1::default())),
    ("sha256", 64, || Box::new(sha2::Sha256::default())),
    ("sha512", 128, || Box::new(sha2::Sha512::default())),
];

/// What the option `checksum` says.
pub(super) enum ExpectedChecksum {
    Stated(Checksum),
    /// The file at that address has it.
    Listed(Url),
}

impl ExpectedChecksum {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        match text.trim().split_once(':') {
            Some(("file", address)) => match Url::parse(address) {
                Ok(url) if matches!(&*url.scheme, "http" | "https") => Ok(Self::Listed(url)),
                _ => {
                    Err("checksum names no file on a server: write file: and an http or https URL"
                        .into())
                }
            },
            Some((name, digits)) => Checksum::new(Some(name), digits).map(Self::Stated),
            None => Checksum::new(None, text.trim()).map(Self::Stated),
        }
    }
}

#[derive(Clone)]
pub(super) struct Checksum {
    kind: Type,
    /// In lower case.
    digits: String,
}

impl Checksum {
    /// With no name, the number of digits tells the type.
    fn new(name: Option<&str>, digits: &str) -> Result<Self, String> {
        let is_it =
            |it: &Type| name.map_or(it.1 == digits.len(), |name| name.eq_ignore_ascii_case(it.0));
        let kind = TYPES.into_iter().find(is_it).ok_or(
            "checksum has no known type: write TYPE:VALUE, where TYPE is md5, sha1, sha256, sha512 or file",
        )?;
        if digits.len() != kind.1 || !digits.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Err(format!(
                "checksum is not of {}: that has {} hexadecimal digits",
                kind.0, kind.1
            ));
        }
        Ok(Self { kind, digits: digits.to_ascii_lowercase() })
    }

    /// The checksum of `file` in the `list` that was found at `list_url`. A line is in GNU's or BSD's
    /// style, or has only the digits.
    pub(super) fn find(list: &str, list_url: &Url, file: &Url) -> Option<Self> {
        let (path, name) = (decode(&file.path), decode(file.split_path().1));
        let relative = path.strip_prefix(&format!("{}/", decode(list_url.split_path().0)));
        list.lines().map(str::trim).find_map(|line| {
            let bsd = line.split_once(" (").and_then(|(kind, rest)| {
                let (listed, digits) = rest.rsplit_once(") = ")?;
                Some((Some(kind), digits, listed))
            });
            let (digits, listed) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let (kind, digits, listed) = bsd.unwrap_or((None, digits, listed));
            let listed =
                listed.trim_start().trim_start_matches(['*', '?']).trim_start_matches("./");
            let is_it = ["", &name, &path].contains(&listed) || Some(listed) == relative;
            is_it.then(|| Self::new(kind, digits).ok())?
        })
    }

    /// Reads as `inner` does, but its end is an error if the checksum is another.
    pub(super) fn verify<R: Read>(self, inner: R) -> Verified<R> {
        Verified { hasher: self.kind.2(), expected: self, inner }
    }
}

pub(super) struct Verified<R> {
    expected: Checksum,
    hasher: Box<dyn DynDigest>,
    inner: R,
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        if count == 0 && !buffer.is_empty() {
            let found = self.hasher.box_clone().finalize();
            let found: String = found.iter().map(|byte| format!("{byte:02x}")).collect();
            let Checksum { kind: (name, ..), digits } = &self.expected;
            if found != *digits {
                return Err(io::Error::other(format!(
                    "its {name} checksum is {found}, and not {digits}: check the source and the checksum"
                )));
            }
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_in_each_style() {
        let (ours, other) = ("ab".repeat(16), "cd".repeat(16));
        let [list_url, file] =
            ["http://a/v1/SUMS", "http://a/v1/x/my%20app"].map(|url| Url::parse(url).unwrap());
        let find = |line: &str| {
            let list = format!("# sums\r\n{other}  app\r\n{line}\r\n");
            Checksum::find(&list, &list_url, &file).map(|it| it.digits)
        };
        for line in ["# ", "#  my app", "# *my app", "#\t./x/my app", "MD5 (my app) = #"] {
            assert_eq!(find(&line.replace('#', &ours)).as_ref(), Some(&ours), "{line}");
        }
        assert_eq!(find(&format!("{ours}  not my app")), None);
    }
}
