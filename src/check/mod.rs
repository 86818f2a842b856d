//! The conformance run: does one plugin work under Nomad? It needs no agent.
//!
//! In a plugin's own integration test:
//!
//! ```no_run
//! use hostler::check::Check;
//!
//! // There, the path is env!("CARGO_BIN_EXE_my-plugin").
//! let report = Check::new("target/debug/my-plugin").run()?;
//! assert!(report.passed(), "{report}");
//! # Ok::<(), hostler::check::CheckError>(())
//! ```
//!
//! A job needs the feature `tasks`, and a CSI plugin's socket needs `csi`. The plugin runs for real:
//! with a job, Nomad's Docker driver pulls its `infra_image` for `task-network`.
//!
//! # The checks
//!
//! ## Every plugin
//!
//! For an [attached](Check::attach) plugin, `cookie`, `config-struct`, `task-recover`, `shutdown`
//! and `leftovers` are skipped.
//!
//! | check | failure | warning |
//! |---|---|---|
//! | `handshake` | the first line on stdout is no gRPC handshake of version 2, or does not come | |
//! | `cookie` | | without the cookie it serves, hangs or exits with 0 |
//! | `health` | | it does not say `SERVING` |
//! | `info` | it is neither driver nor device, or is a driver with no name | its name is empty, long or unprintable |
//! | `versions` | a version cannot be parsed, or the API is not `v0.1.0` | |
//! | `schema` | the config schema is invalid | |
//! | `config-validation` | it does not take `SetConfig` twice with no agent config, which is how Nomad validates a plugin that has a schema | |
//! | `config-struct` | it logs `config mismatch: `, as `hostler::serve` does where the schema and the config struct disagree | |
//! | `config` | it refuses its config, or does not start again | |
//! | `cancellation` | | it dies or spins once its streams are cancelled |
//! | `reattach` | it hangs on a second client, or is a driver and gives that client no fingerprint | it exits with its first client |
//! | `shutdown` | | it does not exit on request, or a driver's `Shutdown` fails |
//! | `leftovers` | | it leaves a process or its socket |
//!
//! ## A device plugin
//!
//! | check | failure | warning |
//! |---|---|---|
//! | `fingerprint` | the first is an error or lacks a name or an id | none comes, or the plugin is disabled |
//! | `device-attributes` | one has no value, or a unit that Nomad lacks | |
//! | `fingerprint-stream` | it ends after the first report | |
//! | `device-ids` | a vendor, type or name has a `/`, or one id is in two groups | a group or a device is there twice |
//! | `device-stats` | the plugin dies | the stream ends, or names a device that was not reported. If it is silent, the check is skipped |
//! | `reserve` | a healthy device is refused, or its reservation is missing or cannot work | |
//! | `reserve-unknown`, `reserve-none` | | it grants something, dies or hangs |
//!
//! `reserve` tries up to 32 devices, one at a time and each group's first. A reservation cannot
//! work if it has a path that is empty or relative, a host path that does not exist, a device node
//! that is none, permissions other than one or more of `r`, `w` and `m`, or a variable whose name
//! is not letters, digits, `_` and `.`, with no digit first.
//!
//! A plugin that ends its fingerprint stream cleanly with no report has no hardware on this
//! machine. `fingerprint` passes, and the other checks of this table are skipped.
//!
//! ## A driver
//!
//! | check | failure | warning |
//! |---|---|---|
//! | `init` | `Init` is implemented and fails | |
//! | `capabilities` | the call fails | it must make a group's network, and cannot join one |
//! | `task-schema` | there is none, or it is invalid | |
//! | `fingerprint` | none comes | |
//! | `driver-health` | | it is not healthy on this machine |
//! | `fingerprint-stream` | it ends with an error | it ends cleanly |
//! | `task-events` | the plugin dies | the stream ends |
//!
//! ## A task
//!
//! Give a task that runs until it is stopped and has `echo`. If it ends early, the checks that need
//! it are skipped. It gets directories, logs and an environment as under `hostler run`, and no
//! devices.
//!
//! | check | failure | warning |
//! |---|---|---|
//! | `task-start` | it does not start | |
//! | `task-handle` | the handle lacks the task's config | |
//! | `task-wait` | the wait fails, or returns while the task runs | |
//! | `task-inspect` | | it fails, or shows the task as ended. If the state is unknown, the check is skipped |
//! | `task-stats` | the plugin dies, or a sample has no total | no sample comes |
//! | `task-signal`, `task-exec`, `task-exec-stream`, `task-network` | the ability is claimed, and the call is not implemented, hangs or kills the plugin | the call gives another error, or `echo` prints nothing |
//! | `task-recover` | after SIGKILL, a new launch does not find the task running | |
//! | `task-stop` | the stop fails, or the wait does not then give a result | the wait gives an error |
//! | `task-destroy` | | it fails, or the task is still known |
//!
//! ## A CSI plugin
//!
//! It is never stopped, and no volume is touched.
//!
//! | check | failure | warning |
//! |---|---|---|
//! | `csi-info` | it has no name | |
//! | `csi-probe` | it is not ready within the timeout | |
//! | `csi-capabilities` | the call fails | |
//! | `csi-controller` | it claims a controller, whose call fails | that call is not implemented |
//! | `csi-node` | it is not a controller only, and gives no node id or capabilities | |
//! | `reattach` | a second client is refused | |
//!
//! # What the checks cannot see
//!
//! - A stream is watched for a tenth of a second, so a fault that comes later is not seen.
//! - In a plugin that is not built on [`serve`](crate::serve), a mismatch between the schema and the
//!   struct shows only if the given config is refused.
//! - A task's output is not checked.

mod base;
#[cfg(feature = "csi")]
mod csi;
mod device;
mod driver;
mod ending;
#[cfg(feature = "tasks")]
mod lifecycle;
mod observer;
mod processes;
mod report;
mod reservation;
mod subject;

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use observer::Trace;
use report::ReportBuilder;
pub use report::{Finding, Report, Verdict};
use serde::Serialize;
use subject::Subject;

use crate::config::AgentConfig;
use crate::loader::Executable;
use crate::plugin::Cancel;
use crate::schema::{Config, ConfigError};
use crate::wire::handshake::Address;
use crate::{Host, HostBuilder, HostError};

/// Why a run has no verdict. What is wrong with the plugin itself is in its [`Report`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CheckError {
    /// The path, the handshake line, the job or a setting cannot be used.
    #[error(transparent)]
    Usage(ConfigError),
    /// The config does not fit the plugin's schema, or a task's does not fit its driver's.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The machine lacks something that the run needs.
    #[error(transparent)]
    Host(#[from] HostError),
    /// See [`Check::interrupt_on`].
    #[error("the check was interrupted")]
    Interrupted,
}

impl CheckError {
    fn usage(message: impl Into<String>) -> Self {
        Self::Usage(ConfigError::new(message))
    }
}

/// One conformance run, yet to be made.
#[must_use]
pub struct Check {
    given: Given,
    host: HostBuilder,
    args: Option<Vec<String>>,
    config: Option<Result<Config, ConfigError>>,
    #[cfg(feature = "tasks")]
    job: Option<crate::task::Job>,
    timeout: Duration,
    grace: Duration,
    trace: Option<Trace>,
    interrupt: Cancel,
}

enum Given {
    Path(PathBuf),
    Handshake(String),
}

/// How the plugin is reached.
#[derive(Clone)]
enum Target {
    Launched(Executable),
    Attached(Address),
}

impl Check {
    /// Checks the executable at `path`, or the CSI plugin that listens there.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self::of(Given::Path(path.into()))
    }

    /// Checks a plugin that runs already, and has printed `handshake`. It is left running.
    pub fn attach(handshake: impl Into<String>) -> Self {
        Self::of(Given::Handshake(handshake.into()))
    }

    fn of(given: Given) -> Self {
        Self {
            given,
            host: Host::builder(),
            args: None,
            config: None,
            #[cfg(feature = "tasks")]
            job: None,
            timeout: Duration::from_secs(50),
            grace: Duration::from_secs(2),
            trace: None,
            interrupt: Cancel::never(),
        }
    }

    /// The executable's arguments. Default: those of its `plugin` block.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args = Some(args.into_iter().map(Into::into).collect());
        self
    }

    /// The plugin's config, as a struct or a map. Default: that of its `plugin` block.
    pub fn config(mut self, config: impl Serialize) -> Self {
        self.config = Some(Config::from_value(&config));
        self
    }

    /// Takes the `plugin` block that has the executable's file name as its label. For an attached
    /// plugin that is the only block, or else the one with the name that it reports.
    pub fn agent_config(mut self, config: &AgentConfig) -> Self {
        self.host = self.host.config(config);
        self
    }

    /// Takes the driver's first task in `job` through its whole lifecycle. The task should run
    /// until it is stopped. Default: no task is started.
    #[cfg(feature = "tasks")]
    pub fn job(mut self, job: crate::task::Job) -> Self {
        self.job = Some(job);
        self
    }

    /// Says where `hostler-keeper` is, which a [`job`](Self::job) needs. By default it is beside
    /// the running executable, or on `PATH`.
    #[cfg(feature = "tasks")]
    pub fn keeper(mut self, path: impl Into<PathBuf>) -> Self {
        self.host = self.host.keeper(path);
        self
    }

    /// How long to wait for what must come: the handshake, a reply, the first fingerprint.
    /// `StartTask` and `CreateNetwork` get six times this. Default: 50 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How long to wait for what should be prompt, such as the exit after a shutdown. A task's
    /// statistics get three times this, and a device plugin's a quarter. Default: 2 s.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Gives `each` a line for every request, reply and line of output, on any thread.
    pub fn trace(mut self, each: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.trace = Some(Arc::new(each));
        self
    }

    /// Ends the run early, and clears up, when `cancel` is cancelled.
    pub fn interrupt_on(mut self, cancel: Cancel) -> Self {
        self.interrupt = cancel;
        self
    }

    /// Makes the run. Every process that it starts has ended when it returns.
    pub fn run(self) -> Result<Report, CheckError> {
        let limits = Duration::from_millis(1)..=Duration::from_hours(8760);
        if let Some(time) = [self.timeout, self.grace].iter().find(|time| !limits.contains(time)) {
            return Err(CheckError::usage(format!("a wait of {time:?}: give from 1ms to 8760h")));
        }
        let (label, target) = self.target()?;
        let is_csi = matches!((&self.given, &target), (Given::Path(_), Target::Attached(_)));
        let mut results = ReportBuilder::new(&label);
        let mut subject = Subject::new(&self, label, target)?;
        let outcome = match is_csi {
            #[cfg(feature = "csi")]
            true => self.refuse_job().map(|()| csi::run(&mut subject, &mut results)),
            #[cfg(not(feature = "csi"))]
            true => Err(CheckError::usage("to check a socket, build with the feature `csi`")),
            false => base::run(&self, &mut subject, &mut results),
        };
        drop(subject);
        if self.interrupt.is_cancelled() {
            return Err(CheckError::Interrupted);
        }
        outcome.map(|()| results.report)
    }

    fn target(&self) -> Result<(String, Target), CheckError> {
        let path = match &self.given {
            Given::Path(path) => path,
            Given::Handshake(line) => {
                let address = line.parse::<Address>().map_err(|_| {
                    CheckError::usage(format!(
                        "{line:?} is not a handshake line such as \"1|2|unix|/tmp/plugin123|grpc\": copy the first line that the plugin prints, in quotes"
                    ))
                })?;
                return Ok((address.to_string(), Target::Attached(address)));
            }
        };
        let unusable = |why: std::io::Error| {
            let error = ConfigError::new(format!(
                "{path:?} cannot be checked: {why}: name a plugin's executable, or a CSI plugin's socket"
            ));
            CheckError::Usage(error.with_cause(why))
        };
        let kind = path.metadata().map_err(unusable)?.file_type();
        // A bare name would be looked for on PATH.
        let path = std::path::absolute(path).map_err(unusable)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let label = name.into_owned();
        if kind.is_socket() {
            return Ok((label, Target::Attached(Address::Unix(path))));
        } else if !kind.is_file() {
            return Err(unusable(std::io::Error::other("it is not a file")));
        }
        let block = self.host.blocks.get(&label).cloned().unwrap_or_default();
        let (args, sha256) = (self.args.clone().unwrap_or(block.args), block.sha256);
        Ok((label, Target::Launched(Executable { path, args, sha256, stamp: Default::default() })))
    }

    /// The config of the plugin that is reached as `subject`, and calls itself `name`.
    fn config_of(&self, subject: &Subject, name: &str) -> Result<Config, ConfigError> {
        let blocks = &self.host.blocks;
        let block = match subject.is_attached() {
            true if blocks.len() == 1 => blocks.values().next(),
            true => blocks.get(name),
            false => blocks.get(&subject.label),
        };
        self.config.clone().unwrap_or_else(|| Ok(block.cloned().unwrap_or_default().config))
    }

    /// For a plugin that is no driver.
    fn refuse_job(&self) -> Result<(), CheckError> {
        #[cfg(feature = "tasks")]
        if self.job.is_some() {
            return Err(CheckError::usage("only a driver runs a job: leave the job out"));
        }
        Ok(())
    }
}

impl std::fmt::Debug for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Check").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
