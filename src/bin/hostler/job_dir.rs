//! The agent's job directory: each new or changed file is declared as `job run -detach` would.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use hostler::Host;
use hostler::config::{ConfigError, JobFile, JobVariables};
use hostler::control::JobFileErrors;
use hostler::control::view::JobFileErrorView;
use hostler::task::{Job, JobId, Jobs, TaskError};

use crate::failure::{Failure, InvalidRequest};
use crate::signals;

/// The wait before a job that the node could not take is tried again. It doubles up to the second.
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(10));

const WORLD_WRITABLE: &str =
    "any user can write to it, and so could run tasks as the agent's user: `chmod o-w` it";

/// What is called with the errors once each file has had its first try.
type Report = Box<dyn FnOnce(&[JobFileErrorView]) + Send>;

/// The handle of the thread that applies the directory. The thread ends when this is dropped.
pub struct JobDirectory(Sender<(Option<PathBuf>, Report)>);

impl JobDirectory {
    pub fn start(host: &Host, published: JobFileErrors) -> Result<Self, Failure> {
        let (sender, requests) = unbounded();
        let (jobs, mut updates) = (host.jobs(), host.subscribe());
        signals::spawn("job-dir", move || {
            // A job is judged against the node, so the plugins must have reported.
            drop(updates.next_within(Duration::MAX));
            drop(updates);
            serve(&jobs, &requests, &published);
        })?;
        Ok(Self(sender))
    }

    /// Has `dir` read and applied, and does not wait.
    pub fn apply(
        &self,
        dir: Option<PathBuf>,
        report: impl FnOnce(&[JobFileErrorView]) + Send + 'static,
    ) {
        let _ = self.0.send((dir, Box::new(report)));
    }
}

/// A file whose job has not been declared.
struct Unapplied {
    error: JobFileErrorView,
    /// The job, if it is worth another try.
    retry: Option<(PathBuf, Job)>,
}

fn serve(jobs: &Jobs, requests: &Receiver<(Option<PathBuf>, Report)>, published: &JobFileErrors) {
    let (mut unapplied, mut delay) = (Vec::<Unapplied>::new(), RETRY_DELAYS.0);
    loop {
        let has_retries = unapplied.iter().any(|it| it.retry.is_some());
        let report = match requests.recv_timeout(if has_retries { delay } else { Duration::MAX }) {
            Ok((dir, report)) => {
                unapplied = dir.map(|dir| apply_dir(jobs, &dir)).unwrap_or_default();
                for file in &unapplied {
                    log::error!("a job file has not been applied: {}", file.error);
                }
                delay = RETRY_DELAYS.0;
                Some(report)
            }
            Err(RecvTimeoutError::Timeout) => {
                unapplied = unapplied.into_iter().filter_map(|file| retry(jobs, file)).collect();
                delay = (delay * 2).min(RETRY_DELAYS.1);
                None
            }
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let errors: Vec<_> = unapplied.iter().map(|file| file.error.clone()).collect();
        published.set(errors.clone());
        if let Some(report) = report {
            report(&errors);
        }
    }
}

fn retry(jobs: &Jobs, file: Unapplied) -> Option<Unapplied> {
    let Some((path, job)) = file.retry else { return Some(file) };
    let again = declare(jobs, path, job)?;
    if again.error != file.error {
        log::error!("a job file has not been applied: {}", again.error);
    }
    Some(again)
}

fn apply_dir(jobs: &Jobs, dir: &Path) -> Vec<Unapplied> {
    if is_world_writable(dir) {
        return vec![refused(dir, WORLD_WRITABLE.into())];
    }
    let paths = match job_files(dir) {
        Ok(paths) => paths,
        Err(cause) => return vec![refused(dir, format!("the job_dir cannot be read: {cause}"))],
    };
    let (mut by_id, mut unapplied) = (BTreeMap::<JobId, Vec<(PathBuf, Job)>>::new(), Vec::new());
    for path in paths {
        // To open a FIFO would block.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            unapplied.push(refused(&path, "it is not a regular file: remove it".into()));
            continue;
        } else if is_world_writable(&path) {
            unapplied.push(refused(&path, WORLD_WRITABLE.into()));
            continue;
        }
        match JobFile::load(&path, &JobVariables::from_env()) {
            Ok(JobFile { job, warnings, .. }) => {
                warnings.iter().for_each(|warning| log::warn!("{warning}"));
                by_id.entry(JobId::from(&job)).or_default().push((path, job));
            }
            Err(error) => unapplied.push(invalid(&path, &error)),
        }
    }
    for (id, mut files) in by_id {
        if files.len() == 1 {
            unapplied.extend(files.pop().and_then(|(path, job)| declare(jobs, path, job)));
            continue;
        }
        for (place, (path, _)) in files.iter().enumerate() {
            let (other, _) = &files[(place + 1) % files.len()];
            let why =
                format!("{other:?} has the job {:?} too: remove one, or rename its job", id.id);
            unapplied.push(refused(path, why));
        }
    }
    unapplied.sort_by(|a, b| a.error.file.cmp(&b.error.file));
    unapplied
}

fn is_world_writable(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.permissions().mode() & 0o002 != 0)
}

/// Editors' backups, locks and swap files are hidden, or have another ending.
fn job_files(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_job = [".hcl", ".nomad", ".json"].iter().any(|ending| name.ends_with(ending));
        if is_job && !name.starts_with(['.', '#']) && !entry.path().is_dir() {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn declare(jobs: &Jobs, path: PathBuf, job: Job) -> Option<Unapplied> {
    match jobs.run_from_file(&job) {
        Ok(Some(submitted)) if submitted.changed => {
            log::info!("job {:?} of {path:?} is now at version {}", job.id, submitted.version);
            None
        }
        Ok(_) | Err(TaskError::HostEnded) => None,
        Err(TaskError::Invalid(error)) => Some(invalid(&path, &error)),
        Err(error) => {
            let error =
                JobFileErrorView { retrying: true, ..refused(&path, error.to_string()).error };
            Some(Unapplied { error, retry: Some((path, job)) })
        }
    }
}

fn invalid(path: &Path, error: &ConfigError) -> Unapplied {
    let mut file = refused(error.file().unwrap_or(path), InvalidRequest::from(error).to_string());
    file.error.line = error.line();
    file
}

fn refused(path: &Path, message: String) -> Unapplied {
    let file = path.display().to_string();
    Unapplied {
        error: JobFileErrorView { file, line: None, message, retrying: false },
        retry: None,
    }
}
