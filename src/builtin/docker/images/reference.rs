//! An image's name.

use std::fmt;

use crate::builtin::runtime::without_login;
use crate::model::shorten;
use crate::plugin::PluginError;

/// The registry of a name that has none.
pub(super) const DEFAULT_REGISTRY: &str = "docker.io";
const MAX_BYTES: usize = 1024;

/// `[REGISTRY/]PATH[:TAG][@DIGEST]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(in super::super) struct Reference(String);

impl Reference {
    /// `key` is the setting that `text` came from.
    pub(in super::super) fn parse(key: &str, text: &str) -> Result<Self, PluginError> {
        let name = text.strip_prefix("https://").unwrap_or(text);
        let shown = without_login(text);
        if shown != text {
            return Err(PluginError::invalid(format!(
                "{key} {:?} is written with a login before its registry: put that in auth",
                shorten(&shown, 200)
            )));
        }
        let fits = |part: &str| {
            part.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@[]".contains(c))
        };
        if name.len() > MAX_BYTES {
            return Err(PluginError::invalid(format!(
                "{key} is longer than the limit of {MAX_BYTES} bytes: shorten it"
            )));
        }
        // To the engine, an empty tag asks for every tag.
        if !name.split('/').all(fits) || name.ends_with([':', '@']) {
            return Err(PluginError::invalid(format!(
                "{key} {:?} is not an image's name: write [REGISTRY/]NAME[:TAG][@DIGEST]",
                shorten(text, 200)
            )));
        }
        Ok(Self(name.into()))
    }

    pub(in super::super) fn as_written(&self) -> &str {
        &self.0
    }

    /// The repository, and the digest or else the tag.
    pub(super) fn parts(&self) -> (&str, &str) {
        let (name, digest) = self.0.split_once('@').unzip();
        let name = name.unwrap_or(&self.0);
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = tagged.unwrap_or((name, "latest"));
        (repository, digest.unwrap_or(tag))
    }

    /// Whether what the engine has under this name is expected to go stale.
    pub(super) fn is_latest(&self) -> bool {
        self.parts().1 == "latest"
    }

    pub(super) fn registry(&self) -> &str {
        match self.0.split_once('/') {
            Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => canonical(host),
            _ => DEFAULT_REGISTRY,
        }
    }
}

/// The host of a registry's address, which may be a URL.
pub(super) fn canonical(address: &str) -> &str {
    let address = address.split_once("://").map_or(address, |(_, rest)| rest);
    match address.split_once('/').map_or(address, |(host, _)| host) {
        "index.docker.io" | "registry-1.docker.io" => DEFAULT_REGISTRY,
        host => host,
    }
}

/// In full, as the engine files it.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (repository, version) = self.parts();
        write!(f, "{repository}{}{version}", if self.0.contains('@') { '@' } else { ':' })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_name_comes_apart_as_it_was_put_together(
            registry in prop::option::of("localhost|r\\.test|r:[0-9]{1,4}"),
            path in "[a-k]{1,4}(/[a-z0-9]{1,4}){0,2}",
            tag in prop::option::of("[a-zA-Z0-9][a-z0-9._-]{0,4}"),
            digest in prop::option::of("sha256:[0-9a-f]{8}"),
        ) {
            let repository = registry.as_ref().map_or(path.clone(), |it| format!("{it}/{path}"));
            let suffix = |mark, it: &Option<String>| it.iter().map(|it| format!("{mark}{it}")).collect::<String>();
            let text = format!("{repository}{}{}", suffix(':', &tag), suffix('@', &digest));
            let reference = Reference::parse("image", &text).unwrap();
            let version = digest.or(tag).unwrap_or("latest".into());
            prop_assert_eq!(reference.parts(), (&*repository, &*version));
            prop_assert_eq!(reference.registry(), registry.as_deref().unwrap_or(DEFAULT_REGISTRY));
        }
    }

    #[test]
    fn what_is_no_name_is_refused() {
        for text in ["", "a:", "a@", "a/../b", "/a", "a//b", "a?x=1", "-a", "a\n"] {
            assert!(Reference::parse("image", text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_name_has_at_most_a_kibibyte() {
        assert!(Reference::parse("image", &"a".repeat(1024)).is_ok());
        let error = Reference::parse("image", &"a".repeat(1025)).unwrap_err();
        assert!(error.message().contains("limit of 1024 bytes"), "{error}");
    }
}
