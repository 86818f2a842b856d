//! Reads an artifact's `source` and `options`, in go-getter's spellings.
//!
//! A source may hold credentials, so no error here quotes it.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::checksum::ExpectedChecksum;
use super::unpack::Format;
use crate::http::{Headers, Url, UrlCredentials, decode, encode};
use crate::job::{Artifact, ArtifactMode};
use crate::model::{check_name, shorten};

/// The hosts whose repositories may be named with no scheme.
const GIT_HOSTS: [&str; 3] = ["github.com/", "gitlab.com/", "bitbucket.org/"];

/// What an `artifact` block asks for.
pub(super) struct Source {
    /// Its query has only what is for the server.
    pub(super) url: Url,
    pub(super) headers: Headers,
    pub(super) checks_certificates: bool,
    pub(super) git: Option<GitOptions>,
    /// The components of what follows `//`. Each may be a pattern.
    pub(super) subdir: Vec<String>,
    pub(super) archive: Option<Format>,
    pub(super) checksum: Option<ExpectedChecksum>,
    /// What `filename` calls a single file.
    pub(super) filename: Option<String>,
}

#[derive(Default, PartialEq, Debug)]
pub(super) struct GitOptions {
    /// It does not begin with a dash.
    pub(super) reference: Option<String>,
    pub(super) depth: Option<u32>,
    pub(super) ssh_key: Option<Vec<u8>>,
}

/// The parts of a source's text.
struct Address<'a> {
    is_git: bool,
    /// With a scheme, and without the subdirectory.
    url: String,
    subdir: Vec<&'a str>,
}

fn unsupported(scheme: &str) -> String {
    let scheme = shorten(scheme, 16);
    format!(
        "the scheme {scheme:?} is not supported: use http, https, or git:: with http, https or ssh"
    )
}

impl<'a> Address<'a> {
    fn split(text: &'a str) -> Result<Self, String> {
        let is_word = |word: &str| word.bytes().all(|it| it.is_ascii_alphanumeric());
        let text = text.trim();
        let (forced, text) = text.split_once("::").filter(|it| is_word(it.0)).unwrap_or(("", text));
        if !matches!(forced, "" | "git" | "http" | "https") {
            return Err(unsupported(forced));
        }
        let (text, query) = text.split_at(text.find(['?', '#']).unwrap_or(text.len()));
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let (rest, subdir) = rest.split_once("//").unwrap_or((rest, ""));
        let mut subdir = Vec::from_iter(subdir.split('/'));
        let scp = rest.split_once(':').filter(|(host, _)| {
            !host.contains('/')
                && (host.starts_with("git@") || forced == "git" && host.contains('@'))
        });
        let (is_git, url) = match (&*scheme.to_ascii_lowercase(), forced, scp) {
            ("http" | "https", ..) => (forced == "git", format!("{scheme}://{rest}")),
            ("git", "" | "git", _) | ("ssh", "git", _) => (true, format!("{scheme}://{rest}")),
            ("", "" | "git", Some((host, path))) => {
                (true, format!("ssh://{host}/{}", path.trim_start_matches('/')))
            }
            ("", "" | "git", _) if GIT_HOSTS.iter().any(|host| rest.starts_with(host)) => {
                let parts = Vec::from_iter(rest.split('/'));
                let [host, owner, name, ref below @ ..] = parts[..] else {
                    return Err("it names no repository: write HOST/OWNER/NAME".into());
                };
                subdir = [below, &subdir].concat();
                (true, format!("https://{host}/{owner}/{}.git", name.trim_end_matches(".git")))
            }
            ("", ..) if rest.contains(".amazonaws.com/") => return Err(unsupported("s3")),
            ("", ..) if rest.contains(".googleapis.com/") => return Err(unsupported("gcs")),
            ("", ..) => {
                return Err("it has no scheme, and the host's own files are no source: begin it \
                            with https:// or git::https://"
                    .into());
            }
            (other, ..) if other.split('+').all(is_word) => return Err(unsupported(other)),
            _ => return Err("it has no valid scheme: begin it with https://".into()),
        };
        subdir.retain(|part| !matches!(*part, "" | "."));
        Ok(Self { is_git, url: url + query, subdir })
    }
}

/// The pairs of a query, still encoded.
struct Query(Vec<String>);

impl Query {
    /// Removes each pair of that name, and gives the first value unless it is empty.
    fn take(&mut self, name: &str) -> Option<String> {
        let is_it = |pair: &mut String| pair.split('=').next().is_some_and(|it| decode(it) == name);
        let taken = Vec::from_iter(self.0.extract_if(.., is_it));
        let (_, value) = taken.first()?.split_once('=')?;
        Some(decode(&value.replace('+', " "))).filter(|it| !it.is_empty())
    }
}

impl Source {
    pub(super) fn parse(artifact: &Artifact) -> Result<Self, String> {
        let Address { is_git, url, subdir } = Address::split(&artifact.source)?;
        let mut url = Url::parse(&url)?;
        let subdir = Vec::from_iter(subdir.into_iter().map(decode));
        if subdir.iter().any(|part| part == ".." || part.contains('/')) {
            return Err("its subdirectory has a `..`: name one inside it".into());
        }
        let is_kept = |pair: &&str| {
            let name = decode(pair.split('=').next().unwrap_or_default());
            !pair.is_empty() && !artifact.options.contains_key(&name)
        };
        let written = url.query.split('&').filter(is_kept).map(String::from);
        let options = artifact.options.iter();
        let options = options.map(|(name, value)| format!("{}={}", encode(name), encode(value)));
        let mut query = Query(written.chain(options).collect());

        let archive = match query.take("archive").as_deref() {
            None => Format::of_name(&decode(&url.path)).map(|(format, _)| format),
            // go-getter knows no format "true", so that leaves an archive packed too.
            Some("0" | "f" | "F" | "false" | "False" | "FALSE" | "true") => None,
            Some(name) => Some(Format::parse(name)?),
        };
        let checksum =
            query.take("checksum").map(|text| ExpectedChecksum::parse(&text)).transpose()?;
        let names_the_file = !is_git
            && artifact.mode == ArtifactMode::Any
            && archive.is_none_or(Format::is_one_file);
        let filename = names_the_file.then(|| query.take("filename")).flatten();
        if filename.iter().flat_map(|path| path.split('/')).any(|it| check_name(it).is_err()) {
            return Err("filename is not a relative path of plain names: correct it".into());
        }
        let git = is_git.then(|| GitOptions::take(&mut query, &url)).transpose()?;
        url.query = query.0.join("&");
        let mut headers = Headers::default();
        artifact.headers.iter().try_for_each(|(name, value)| headers.set(name, value))?;
        Ok(Self {
            url,
            headers,
            checks_certificates: !artifact.insecure,
            git,
            subdir,
            archive,
            checksum,
            filename,
        })
    }
}

impl GitOptions {
    fn take(query: &mut Query, url: &Url) -> Result<Self, String> {
        let reference = query.take("ref");
        if reference.as_ref().is_some_and(|it| it.starts_with('-') || it.contains(char::is_control))
        {
            return Err(
                "ref begins with a dash, or has a control character: name a branch, a tag \
                        or a commit"
                    .into(),
            );
        }
        let depth = query.take("depth").map(|depth| depth.parse()).transpose();
        let depth = depth.map_err(|_| "depth is not a number of commits: write one such as 1")?;
        // A `+` in a query reads as a space, and `base64` breaks its output into lines.
        let key = query.take("sshkey").map(|key| key.replace(' ', "+").replace(['\n', '\r'], ""));
        let ssh_key = key.map(|key| BASE64_STANDARD.decode(key)).transpose();
        let ssh_key = ssh_key.map_err(|_| "sshkey is not base64: encode it with base64encode")?;
        if let Some(pair) = query.0.first() {
            // What is no plain word may be a part of a password that has a question mark.
            let (name, _) = pair.split_once('=').unwrap_or_default();
            let name = if name.bytes().all(|it| it.is_ascii_lowercase()) { name } else { "..." };
            return Err(format!("git has no option {name:?}: it takes ref, depth and sshkey"));
        }
        let is_name = |user: &str| {
            user.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
                && !user.starts_with('-')
        };
        match (&url.login, &*url.scheme) {
            (Some(UrlCredentials { user, password }), "ssh")
                if !is_name(user) || !password.is_empty() =>
            {
                Err("ssh takes a plain user name and no password: give the option sshkey".into())
            }
            (Some(_), "git") => Err("the scheme git has no login: use https or ssh".into()),
            (Some(it), _)
                if [&it.user, &it.password].iter().any(|it| it.contains(char::is_control)) =>
            {
                Err("its login has a control character: remove that".into())
            }
            _ => Ok(Self { reference, depth: depth.filter(|&depth| depth > 0), ssh_key }),
        }
    }
}

/// Refuses what is wrong with an artifact whatever its `${...}` come to stand for.
pub(crate) fn check(artifact: &Artifact) -> Result<(), String> {
    let mut known = artifact.clone();
    known.options.retain(|_, value| !value.contains("${"));
    match artifact.source.split_once("${") {
        None => Source::parse(&known).map(drop),
        Some((start, _)) if start.contains("://") => Address::split(start).map(drop),
        // A forced getter is judged with a URL that each supported one takes.
        Some((start, _)) => match start.split_once("::") {
            Some((forced, _)) => Address::split(&format!("{forced}::https://")).map(drop),
            None => Ok(()),
        },
    }
}

/// A source as it was written, less all that may be a login or a token.
pub(crate) fn without_credentials(source: &str) -> String {
    let (scheme, rest) = match source.split_once("://") {
        Some((scheme, _)) if !scheme.contains(['?', '@']) => source.split_at(scheme.len() + 3),
        _ => ("", source),
    };
    // A password may hold a slash or a question mark, and a query may hold an `@`.
    let (start, end) = (rest.rfind('@').map_or(0, |at| at + 1), rest.find(['?', '#']));
    let shown = rest.get(start..end.unwrap_or(rest.len())).unwrap_or("...");
    shorten(&format!("{scheme}{shown}"), 300).into_owned()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(source: &str) -> Result<Source, String> {
        Source::parse(&Artifact::new(source))
    }

    #[test]
    fn go_getters_spellings_are_rewritten() {
        for (source, expected) in [
            ("https://a.test/b c.txt?x=1&archive=false", "http https://a.test/b%20c.txt x=1 "),
            ("http::http://a.test/b.zip//c/*/?ref=x", "http http://a.test/b.zip ref=x c/*"),
            ("github.com/o/r", "git https://github.com/o/r.git  "),
            ("github.com/o/r.git//a/b?ref=v1/x", "git https://github.com/o/r.git  a/b"),
            ("gitlab.com/o/r/a//b", "git https://gitlab.com/o/r.git  a/b"),
            ("git::bitbucket.org/o/r", "git https://bitbucket.org/o/r.git  "),
            ("git@a.test:o/r.git//a?depth=1", "git ssh://a.test/o/r.git  a"),
            ("git::me@a.test:/r", "git ssh://a.test/r  "),
            ("git::ssh://git@a.test:2222/r", "git ssh://a.test:2222/r  "),
            ("git://a.test/r", "git git://a.test/r  "),
            ("git::https://me:pw@[::1]/r", "git https://[::1]/r  "),
        ] {
            let Source { git, url, subdir, .. } = parse(source).unwrap();
            let getter = if git.is_some() { "git" } else { "http" };
            assert_eq!(format!("{getter} {url} {} {}", url.query, subdir.join("/")), expected);
        }
    }

    #[test]
    fn options_replace_those_of_the_source() {
        let mut artifact = Artifact::new("git::https://a.test/r?ref=old&sshkey=+/8=");
        artifact.options =
            [("ref", "a+b&c"), ("depth", "3")].map(|(k, v)| (k.into(), v.into())).into();
        let git = Source::parse(&artifact).unwrap().git.unwrap();
        let ssh_key = Some(vec![0xfb, 0xff]);
        assert_eq!(git, GitOptions { reference: Some("a+b&c".into()), depth: Some(3), ssh_key });
    }

    #[test]
    fn what_cannot_be_fetched_is_refused_with_its_cause() {
        for (source, cause) in [
            ("s3://bucket/key", "\"s3\""),
            ("s3::https://a.test/${NOMAD_META_key}", "\"s3\""),
            ("gcs::${meta.url}", "\"gcs\""),
            ("bucket.s3.amazonaws.com/key", "\"s3\""),
            ("hg::https://a.test/r", "\"hg\""),
            ("ftp://${attr.unique.hostname}/a", "\"ftp\""),
            ("git::file:///srv/r", "\"file\""),
            ("git::/srv/r", "no scheme"),
            ("git::ext::sh -c id", "no scheme"),
            ("./local", "no scheme"),
            ("github.com/o", "no repository"),
            ("git::ssh://-oProxyCommand=id/r", "no valid host"),
            ("git::ssh://-oProxyCommand@a.test/r", "plain user name"),
            ("git::https://a.test/r?ref=--upload-pack=id", "begins with a dash"),
            ("git::https://a.test/r?branch=main", "no option \"branch\""),
            ("git::https://a%0Ahost=b@a.test/r", "control character"),
            ("https://a.test/a.zip//../b", "`..`"),
            ("https://a.test/a?filename=../b", "filename"),
            ("https://a.test/a?archive=rar", "\"rar\""),
            ("https://a.test/a?checksum=sha1:12", "40"),
            ("https://a.test/a?checksum=file:/etc/passwd", "http"),
        ] {
            let error = check(&Artifact::new(source)).unwrap_err();
            assert!(error.contains(cause), "{source}: {error}");
        }
        for source in ["${NOMAD_META_url}", "git::${meta.url}", "github.com/${a}", "http://${a}/b"]
        {
            assert_eq!(check(&Artifact::new(source)), Ok(()));
        }
    }

    const PIECES: &str = "(git::|s3::|ext::|https://|ssh://|git://|git@|github\\.com/|a\\.test|//|/|:|@|\
        \\?|&|#|-|\\.\\.|%2e|%0a|ref=|depth=|filename=|archive=|checksum=|file:|\\[::1\\]|é| |\n|1){0,10}";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1500, ..crate::testing::seeded() })]

        #[test]
        fn no_source_gives_git_an_option_or_another_transport(
            start in "(|https://a\\.test/|git::ssh://|git::https://a\\.test/r\\?|git@)",
            rest in PIECES,
        ) {
            if let Ok(Source { url, git, subdir, filename, .. }) = parse(&(start + &rest)) {
                let schemes = &["http", "https", "ssh", "git"][..if git.is_some() { 4 } else { 2 }];
                prop_assert!(schemes.contains(&&*url.scheme) && !url.host.starts_with('-'));
                prop_assert!(url.to_string().bytes().all(|it| it.is_ascii_graphic()));
                prop_assert!(!git.and_then(|it| it.reference).is_some_and(|it| it.starts_with('-')));
                let mut parts = subdir.iter().chain(&filename).flat_map(|it| it.split('/'));
                prop_assert!(parts.all(|it| it != ".."));
            }
        }

        #[test]
        fn credentials_are_never_shown(
            getter in "(|git::|s3::)",
            odd in "[/?#@:% ]{0,2}",
            rest in PIECES,
        ) {
            for source in [
                format!("{getter}https://me:{odd}SECRET{odd}@a.test/{rest}"),
                format!("{getter}https://a.test/{rest}?token={odd}SECRET"),
            ] {
                prop_assert!(!without_credentials(&source).contains("SECRET"), "{source}");
            }
            let source = format!("{getter}https://me:{odd}SECRET{odd}@a.test/a?token=SECRET");
            prop_assert!(!parse(&source).err().unwrap_or_default().contains("SECRET"), "{source}");
        }
    }
}
