//! What the drivers share that work through a program of the host, such as `java` or `rkt`.

mod paths;
#[cfg(any(feature = "docker", feature = "rkt"))]
mod pins;
mod ports;

pub(super) use paths::{Location, TaskDirs, clean};
#[cfg(any(feature = "docker", feature = "rkt"))]
pub(super) use pins::Pins;
pub(super) use ports::{host_port, merged};

pub(super) use crate::model::glob;
pub(super) use crate::tool::{Call, Tool};

/// `text` without the user and password that a URL or an image's name may have before its host.
pub(super) fn without_login(text: &str) -> String {
    let (scheme, rest) = text.split_at(text.find("://").map_or(0, |at| at + "://".len()));
    let host_end = rest.find('/').unwrap_or(0);
    format!("{scheme}{}", &rest[rest[..host_end].rfind('@').map_or(0, |at| at + 1)..])
}

/// The version number that follows `marker` in a program's output, without what trails it.
pub(super) fn version_after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    text.match_indices(marker).find_map(|(at, _)| {
        let rest = text[at + marker.len()..].trim_start_matches([':', ' ']);
        let number = rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
        Some(number.trim_matches('.')).filter(|number| (1..=32).contains(&number.len()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_in_a_url_is_not_shown() {
        for (text, shown) in [
            ("https://me:p@ss@example.com/a@b.aci", "https://example.com/a@b.aci"),
            ("me:pass@example.com/a:1", "example.com/a:1"),
            ("docker://redis@sha256:12", "docker://redis@sha256:12"),
            ("local/a.aci", "local/a.aci"),
        ] {
            assert_eq!(without_login(text), shown);
        }
    }

    #[test]
    fn finds_a_version_among_other_words() {
        for (text, expected) in [
            ("QEMU emulator version 7.2.22 (Debian 1:7.2+dfsg-7)\nCopyright", Some("7.2.22")),
            ("warning: version mismatch\r\nversion: 1.30.0+git\r\n", Some("1.30.0")),
            ("version 2.5.0, Copyright", Some("2.5.0")),
            ("version 9.", Some("9")),
            ("version é", None),
            ("", None),
        ] {
            assert_eq!(version_after(text, "version"), expected, "{text}");
        }
    }
}
