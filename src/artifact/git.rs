//! Clones a repository with the host's `git`.
//!
//! git has none of the host's configuration, keys or variables, and speaks only to servers. Where
//! the kernel has Landlock, it can use no files but the system's and those of its own directory.
//! Credentials reach it through its environment, since any user can read a command line.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use rustix::fs::Mode;

use super::source::{GitOptions, Source};
use crate::http::{PROXY_VARIABLES, Url, UrlCredentials};
use crate::model::{ArtifactSettings, format_duration};
use crate::plugin::{Cancel, ErrorKind};
use crate::sys::beneath::{Access, Beneath};
use crate::sys::files::pinned;
use crate::sys::isolation::Doing;
use crate::sys::isolation::landlock::{CREATE, EXECUTE, READ, Ruleset, WRITE};
use crate::sys::isolation::privileges::User;
use crate::sys::spawn::Setup;
use crate::tool::{Call, Tool};

/// The names of the clone and of the key in the directory that git works in.
const CLONE: &str = "clone";
const KEY: &str = "key";

/// Reads no configuration, offers no key of the host's, asks nothing, and trusts only known hosts.
const SSH: &str = "ssh -F /dev/null -o IdentityFile=none -o BatchMode=yes \
    -o StrictHostKeyChecking=yes -o UpdateHostKeys=no -o LogLevel=ERROR";
const CREDENTIAL_HELPER: &str =
    r#"!printf 'username=%s\npassword=%s\n' "$HOSTLER_GIT_USER" "$HOSTLER_GIT_PASSWORD"; :"#;

const PROGRAMS: &str = "/bin /lib /lib32 /lib64 /nix/store /sbin /usr";
/// What programs read to resolve names and users, and to check certificates and host keys.
const SYSTEM_FILES: &str = "/dev/random /dev/urandom /etc/ca-certificates /etc/crypto-policies \
    /etc/gai.conf /etc/gnutls /etc/group /etc/host.conf /etc/hosts /etc/ld.so.cache /etc/localtime \
    /etc/nsswitch.conf /etc/passwd /etc/pki/ca-trust /etc/pki/tls/certs /etc/resolv.conf \
    /etc/services /etc/ssh/ssh_known_hosts /etc/ssl/certs /etc/ssl/openssl.cnf";
/// The variables that say where the system's roots are, and git's names for them.
const ROOTS: [(&str, &str); 2] =
    [("SSL_CERT_FILE", "GIT_SSL_CAINFO"), ("SSL_CERT_DIR", "GIT_SSL_CAPATH")];

/// Clones `url` and its submodules below `work`, which is the host's own, and opens the clone.
pub(super) fn clone(
    source: &Source,
    url: &Url,
    options: &GitOptions,
    work: &Beneath,
    settings: &ArtifactSettings,
    cancel: &Cancel,
) -> io::Result<Beneath> {
    let address = match &url.login {
        Some(UrlCredentials { user, .. }) if url.scheme == "ssh" => {
            format!("ssh://{user}@{}{}", url.address(), url.path)
        }
        _ => url.to_string(),
    };
    if let Some(key) = &options.ssh_key {
        // ssh refuses a key whose last line has no end.
        let key = [key.trim_ascii_end(), b"\n"].concat();
        work.write(KEY.as_ref(), &key[..], Access::mode(0o600))?;
    }
    let mut hidden = Vec::from_iter(source.headers.iter().map(|(_, value)| value));
    if let Some(UrlCredentials { user, password }) =
        url.login.clone().filter(|_| url.scheme != "ssh")
    {
        // A user with no password is a token.
        hidden.push(if password.is_empty() { user } else { password });
    }
    let git = Git {
        tool: Tool::find("git")
            .map_err(|error| io::Error::other(format!("{error}: install it")))?,
        env: environment(source, options, &fs::read_link(pinned(&work.as_fd()))?, settings),
        ruleset: if settings.isolates_git { ruleset(work, settings)? } else { None },
        address: &address,
        hidden,
        began: Instant::now(),
        timeout: settings.git_timeout,
        cancel,
    };

    let depth = options.depth.map(|depth| format!("--depth={depth}"));
    let branch = options.reference.as_ref().filter(|_| depth.is_some());
    let branch = branch.map(|name| format!("--branch={name}"));
    let flags = depth.iter().chain(&branch).map(String::as_str);
    git.run(work, ["clone", "--quiet"].into_iter().chain(flags).chain(["--", &address, CLONE]))?;
    let clone = work.dir(CLONE.as_ref())?;
    if let Some(reference) = options.reference.as_ref().filter(|_| branch.is_none()) {
        git.run(&clone, ["checkout", "--quiet", reference, "--"])?;
    }
    if clone.symlink_metadata(".gitmodules".as_ref()).is_ok() {
        let update = ["submodule", "update", "--quiet", "--init", "--recursive"];
        git.run(&clone, update.into_iter().chain(depth.as_deref()))?;
    }
    Ok(clone)
}

struct Git<'a> {
    tool: Tool,
    env: BTreeMap<String, OsString>,
    ruleset: Option<Ruleset>,
    /// Its path may hold a secret that the job has filled in.
    address: &'a str,
    /// What a server may repeat, and an error must not.
    hidden: Vec<String>,
    began: Instant,
    timeout: Duration,
    cancel: &'a Cancel,
}

impl Git<'_> {
    fn run<'a>(&self, dir: &Beneath, args: impl IntoIterator<Item = &'a str>) -> io::Result<()> {
        let env = Vec::from_iter(self.env.iter().map(|(name, value)| (&**name, &**value)));
        let umask = Some(Mode::WGRP | Mode::WOTH);
        let args = Vec::from_iter(args);
        let what = format!("git {}", args[0]);
        let call = Call {
            dir: &pinned(&dir.as_fd()),
            max_output: 1 << 20,
            timeout: self.timeout.saturating_sub(self.began.elapsed()),
            cancel: self.cancel.clone(),
            inherits_env: false,
            env: &env,
            setup: Setup { umask, ruleset: self.ruleset.as_ref(), ..Setup::default() },
            ..Call::new(&what)
        };
        self.tool.run(&args, &call).map(drop).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => io::Error::other(format!(
                "it takes over {}: raise git_timeout in client {{ artifact }}",
                format_duration(self.timeout)
            )),
            _ => {
                // To hide a shorter word would garble the message, and so show that word.
                let words = self.hidden.iter().flat_map(|text| text.split_whitespace());
                let words = words.filter(|word| word.len() > 3);
                let hide = |message: String, word| message.replace(word, "<hidden>");
                io::Error::other(words.fold(error.message().replace(self.address, "URL"), hide))
            }
        })
    }
}

fn environment(
    source: &Source,
    options: &GitOptions,
    home: &Path,
    settings: &ArtifactSettings,
) -> BTreeMap<String, OsString> {
    let mut all = BTreeMap::<String, OsString>::new();
    let mut set = |name: &str, value: OsString| _ = all.insert(name.into(), value);
    set("HOME", home.into());
    set("TMPDIR", home.into());
    set("GIT_CONFIG_NOSYSTEM", "1".into());
    set("GIT_TERMINAL_PROMPT", "0".into());
    set("GIT_SSH_COMMAND", SSH.into());
    // curl reads `http_proxy` only in lower case.
    let proxies =
        PROXY_VARIABLES.into_iter().flat_map(|[upper, lower]| [(lower, lower), (upper, lower)]);
    let chosen = settings.inherited_env.iter().map(|name| (name.as_str(), name.as_str()));
    for (ours, gits) in proxies.chain(ROOTS).chain([("PATH", "PATH")]).chain(chosen) {
        if let Some(value) = env::var_os(ours).filter(|value| !value.is_empty()) {
            set(gits, value);
        }
    }
    // It holds for submodules and redirects too.
    set("GIT_ALLOW_PROTOCOL", "http:https:ssh:git".into());

    let origin = source.url.origin();
    let mut config = vec![("core.hooksPath".to_owned(), "/dev/null".to_owned())];
    if let Some(UrlCredentials { user, password }) = &source.url.login {
        set("HOSTLER_GIT_USER", user.into());
        set("HOSTLER_GIT_PASSWORD", password.into());
        config.push((format!("credential.{origin}.helper"), CREDENTIAL_HELPER.into()));
    }
    for (name, value) in source.headers.iter() {
        config.push((format!("http.{origin}.extraHeader"), format!("{name}: {value}")));
    }
    if source.headers.iter().count() > source.headers.public().iter().count() {
        // git would send the headers to wherever a redirect leads.
        config.push(("http.followRedirects".into(), "false".into()));
    }
    if !source.checks_certificates {
        config.push(("http.sslVerify".into(), "false".into()));
    }
    set("GIT_CONFIG_COUNT", config.len().to_string().into());
    for (index, (key, value)) in config.into_iter().enumerate() {
        set(&format!("GIT_CONFIG_KEY_{index}"), key.into());
        set(&format!("GIT_CONFIG_VALUE_{index}"), value.into());
    }
    if options.ssh_key.is_some() {
        set("HOSTLER_SSH_KEY", home.join(KEY).into());
        all.entry("GIT_SSH_COMMAND".into()).or_default().push(r#" -i "$HOSTLER_SSH_KEY""#);
    }
    all
}

fn ruleset(work: &Beneath, settings: &ArtifactSettings) -> io::Result<Option<Ruleset>> {
    let Some(ruleset) = Ruleset::new().doing("confine git")? else { return Ok(None) };
    ruleset.allow(work, READ | WRITE | CREATE)?;
    let account =
        User::find(&rustix::process::geteuid().as_raw().to_string())?.and_then(|it| it.account);
    let known_hosts = account.map(|it| Path::new(&it.home).join(".ssh/known_hosts"));
    let roots = ROOTS.iter().filter_map(|(name, _)| env::var_os(name));
    let roots = Vec::from_iter(roots.flat_map(|paths| Vec::from_iter(env::split_paths(&paths))));
    let readable =
        SYSTEM_FILES.split_whitespace().map(PathBuf::from).chain(known_hosts).chain(roots);
    let programs = PROGRAMS.split(' ').map(|dir| (dir.into(), READ | EXECUTE));
    let usual = readable.map(|path| (path, READ)).chain(programs);
    for (path, rights) in usual.chain([("/dev/null".into(), READ | WRITE)]) {
        match ruleset.allow_path(&path, rights) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                ) => {}
            other => other.doing(format_args!("let git use {path:?}"))?,
        }
    }
    for (path, letters) in &settings.extra_paths {
        let all = [('r', READ), ('w', WRITE), ('c', CREATE), ('x', EXECUTE)];
        let rights = all.iter().filter(|it| letters.contains(it.0)).fold(0, |sum, it| sum | it.1);
        let what =
            format_args!("let git use {path:?}, which filesystem_isolation_extra_paths names");
        ruleset.allow_path(path, rights).doing(what)?;
    }
    Ok(Some(ruleset))
}
