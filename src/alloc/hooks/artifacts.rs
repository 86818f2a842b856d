//! Downloads a task's artifacts in the order written, each once for all its runs.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::paths::TaskPath;
use super::task_env::TaskEnv;
use super::{HookOutput, Start, TaskHook, check_cancel, user};
use crate::alloc::event::EventKind;
use crate::alloc::scope::TaskScope;
use crate::artifact::{self, Fetch, Owner, Progress};
use crate::job::Artifact;
use crate::model::{ArtifactSettings, FsIsolation, format_duration};
use crate::plugin::{Cancel, PluginError};
use crate::sys::beneath::Beneath;
use crate::sys::isolation::privileges::User;
use crate::sys::shortage::is_shortage;

/// The wait for the first event about a download's progress. It doubles up to the second.
const FIRST_REPORT_INTERVAL: Duration = Duration::from_secs(2);
const MAX_REPORT_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Artifacts;

impl TaskHook for Artifacts {
    fn set_up(&mut self, start: &Start<'_>) -> Result<HookOutput, PluginError> {
        let task = start.scope.snapshot();
        // A change to an artifact replaces the allocation, so its place in the list names it.
        let keyed =
            task.spec().artifacts.iter().zip(0..).map(|(it, at)| (format!("artifact {at}"), it));
        let missing = Vec::from_iter(keyed.filter(|(key, _)| !start.has_finished(key)));
        if missing.is_empty() {
            return Ok(HookOutput::default());
        }
        start
            .scope
            .add_event(EventKind::DownloadingArtifacts, "its artifacts are being downloaded");
        let env = start.env()?;
        for (key, artifact) in missing {
            let destination = env.destination(&artifact.destination)?;
            start.once(&key, &destination, || download(start, &env, artifact, &destination))?;
        }
        Ok(HookOutput::default())
    }

    fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        let task = scope.snapshot();
        if task.spec().artifacts.is_empty() || !task.dir().try_exists()? {
            return Ok(());
        }
        artifact::remove_unfinished(&Beneath::open(&task.dir())?)
    }

    fn failure_kind(&self) -> EventKind {
        EventKind::ArtifactDownloadFailed
    }
}

fn download(
    start: &Start<'_>,
    env: &TaskEnv,
    artifact: &Artifact,
    destination: &TaskPath,
) -> Result<(), PluginError> {
    let Start { scope, cancel, .. } = *start;
    let shown = artifact::without_credentials(&artifact.source);
    let mut filled = artifact.clone();
    let values = filled.options.values_mut().chain(filled.headers.values_mut());
    for text in values.chain([&mut filled.source]) {
        *text = env.fill(text)?;
    }
    let progress = &Progress::default();
    let fetch = || {
        let fetch = Fetch {
            artifact: &filled,
            task_dir: &Beneath::open(&scope.snapshot().dir())?,
            root: &destination.open_root()?,
            path: &destination.inside,
            owner: owner(start)?,
            settings: &ArtifactSettings::from(&scope.shared.host.client),
            cancel,
            progress,
        };
        std::thread::scope(|threads| {
            let (_running, ended) = Cancel::new();
            let (reporter, shown) =
                (std::thread::Builder::new().name("task-download".into()), &shown);
            reporter.spawn_scoped(threads, move || report(scope, shown, progress, &ended))?;
            fetch.run()
        })
    };
    let left_out: Vec<PathBuf> = fetch().or_else(|cause: io::Error| {
        check_cancel(cancel)?;
        let error = PluginError::other(format!("the artifact {shown:?} failed: {cause}"));
        // The host waits out a shortage at no cost in attempts. A full disk is not one of those
        // here, since the artifact itself may be what fills it.
        Err(if is_shortage(&cause) { error.caused_by(cause) } else { error }.recoverable())
    })?;
    if !left_out.is_empty() {
        scope.add_message(&format!(
            "of the artifact {shown:?}, {} links that lead out of it or special files are left out: {:?}",
            left_out.len(),
            &left_out[..left_out.len().min(5)]
        ));
    }
    Ok(())
}

fn report(scope: &TaskScope, shown: &str, progress: &Progress, ended: &Cancel) {
    let (began, mut pause) = (Instant::now(), FIRST_REPORT_INTERVAL);
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    while !ended.wait(pause) {
        let amount = match progress.bytes() {
            (0, None) => String::new(),
            (bytes, None) => format!(": {:.1} MiB", mib(bytes)),
            (bytes, Some(total)) => format!(": {:.1} of {:.1} MiB", mib(bytes), mib(total)),
        };
        let time = format_duration(Duration::from_secs(began.elapsed().as_secs()));
        scope.add_message(&format!("{shown:?} is still being downloaded after {time}{amount}"));
        pause = MAX_REPORT_INTERVAL.min(2 * pause);
    }
    // Otherwise the task's last message would go on saying that the download is under way.
    if pause > FIRST_REPORT_INTERVAL {
        scope.add_message(&format!("the download of {shown:?} has ended"));
    }
}

/// The ids that the task will run with. Only a host that is root can give files away.
fn owner(Start { scope, capabilities, .. }: &Start<'_>) -> io::Result<Owner> {
    let task = scope.snapshot();
    let named = task.spec().user.as_deref();
    let of = |user: Option<User>| Owner {
        uid: user.as_ref().map(|it| it.uid),
        gid: user.map(|it| it.gid),
    };
    Ok(match (capabilities.fs_isolation, named) {
        _ if !rustix::process::geteuid().is_root() => Owner::default(),
        (FsIsolation::Chroot, None) if task.record.dynamic_user.is_none() => {
            of(User::find("nobody")?)
        }
        // As in Nomad, a name is looked up on the host, though the image has users of its own.
        (FsIsolation::Image, Some(named)) => {
            let (user, group) = named.split_once(':').unwrap_or((named, ""));
            let found = of(User::find(user)?);
            Owner { gid: group.parse().ok().or(found.gid), ..found }
        }
        _ => of(user::other_than_hosts(&task)?),
    })
}
