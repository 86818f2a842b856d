//! `hostler agent`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, after, bounded, never, select, unbounded};
use hostler::Host;
use hostler::config::AgentConfig;
use hostler::control::{Reloaded, Server};
use hostler::metrics::Endpoint;
use hostler::plugin::Cancel;
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR2};

use crate::background::{self, Launcher, Side};
use crate::client::{self, Client};
use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::job_dir::JobDirectory;
use crate::session::HOW_TO_ADD_A_PLUGIN;
use crate::signals;

/// Stay up, supervise the plugins, keep state and serve the control socket
#[derive(clap::Args)]
#[command(after_help = "\
Signals:
  SIGTERM, SIGINT  stop the plugins and exit; stop the tasks too if the machine shuts down
  SIGHUP           read the config, the plugin directory and the job directory again
  SIGUSR2          exit, and leave the plugins running for the next agent

Examples:
  hostler agent --config /etc/hostler.d --data-dir /var/lib/hostler
  hostler agent -client -servers=10.0.0.1")]
pub struct Args {
    /// Return when the agent is ready, and leave it running
    #[arg(long)]
    background: bool,
    /// Declare the job files in DIR, now and at each reload [default: job_dir in the config]
    #[arg(long, value_name = "DIR")]
    job_dir: Option<PathBuf>,
    #[command(flatten)]
    client: Client,
}

/// From the signal that ends the agent to its exit. Plugins are killed long before this.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(50);

/// The agent is ready once it has applied its job directory, or has been at that for this long.
const JOB_DIR_WAIT: Duration = Duration::from_secs(10);

const NO_SERVER: &str = "no server has answered within server_join's retry_max: check the servers' \
    addresses, or remove retry_max to try without end";

enum Ending {
    Stop,
    Detach,
}

pub fn run(args: Args, common: &Common) -> Outcome {
    let mut launcher = None;
    if args.background {
        // SAFETY: no thread has been started yet.
        match unsafe { background::split() } {
            Ok(Side::Launcher(code)) => return Ok(code),
            Ok(Side::Agent(waiting)) => launcher = Some(waiting),
            Err(why) => return Err(Failure::failed(format!("cannot fork the agent: {why}"))),
        }
    }
    enlarge_futex_table();
    // Before the host starts, so that a signal during the start waits in the channel.
    let (sender, signals) = unbounded();
    let (canceller, ended) = Cancel::new();
    let (second_canceller, ended_twice) = Cancel::new();
    let mut cancellers = vec![second_canceller, canceller];
    signals::catch(&[SIGTERM, SIGINT, SIGHUP, SIGUSR2], move |signal| {
        let _ = sender.send(signal);
        cancellers.pop_if(|_| signal != SIGHUP);
    })?;
    let settings = common.settings()?;
    let data_dir = settings.data_dir()?;
    // Not interrupted: only a host that has started can stop the drivers that it found running.
    let host = args.client.builder(&settings).start()?;
    let ending = Server::bind(&host, &data_dir).map_err(Failure::from).and_then(|server| {
        let metrics = Endpoint::bind(&host, &settings.config)?;
        let agent = Agent {
            host: &host,
            metrics: &metrics,
            data_dir: &data_dir,
            common,
            job_dir_flag: args.job_dir,
            job_files: JobDirectory::start(&host, server.job_file_errors.clone())?,
            ended: &ended,
            ended_twice: &ended_twice,
            client: &args.client,
            config: &settings.config,
        };
        let job_dir = settings.config.job_dir().map(Into::into);
        let served = metrics.serve_during(|| agent.serve(server, job_dir, &signals, launcher));
        served.map_err(|why| Failure::failed(format!("cannot serve the metrics: {why}")))?
    });
    match ending {
        Ok(Ending::Stop) => host.shutdown(),
        // An agent that cannot serve is no reason to take down the drivers that it found running.
        Ok(Ending::Detach) | Err(_) => host.detach(),
    }
    ending.map(|_| ExitCode::SUCCESS)
}

/// Since Linux 6.17, a process's waiting threads are in a hash table of 16 slots, or 4 for each core.
/// Each allocation has threads, so the cost of waking one would grow with their number.
///
/// A fork resets the table, and the call is slow once there is a second thread.
fn enlarge_futex_table() {
    const PR_FUTEX_HASH: libc::c_int = 78;
    const SET_SLOTS: libc::c_ulong = 1;
    /// Each takes 64 bytes of the kernel's.
    const SLOTS: libc::c_ulong = 4096;
    const UNUSED: libc::c_ulong = 0;
    // SAFETY: the call takes no pointer. An older kernel refuses it, and has a larger table.
    unsafe { libc::prctl(PR_FUTEX_HASH, SET_SLOTS, SLOTS, UNUSED, UNUSED) };
}

/// What the agent's loop acts on.
struct Agent<'a> {
    host: &'a Host,
    metrics: &'a Endpoint<'a>,
    data_dir: &'a Path,
    common: &'a Common,
    /// `--job-dir`, which overrides the files.
    job_dir_flag: Option<PathBuf>,
    job_files: JobDirectory,
    /// Cancelled by a signal that ends the agent.
    ended: &'a Cancel,
    /// Cancelled by a second one.
    ended_twice: &'a Cancel,
    client: &'a Client,
    /// As it was at the start.
    config: &'a AgentConfig,
}

impl Agent<'_> {
    fn serve(
        &self,
        server: Server<'_>,
        job_dir: Option<PathBuf>,
        signals: &Receiver<i32>,
        mut launcher: Option<Launcher>,
    ) -> Result<Ending, Failure> {
        let (applying, applied) = bounded::<()>(0);
        self.job_files.apply(self.job_dir_flag.clone().or(job_dir), move |_| drop(applying));
        let (sender, mut started) = bounded(1);
        let mut updates = self.host.subscribe();
        signals::spawn("first-batch", move || {
            updates.next_within(Duration::MAX);
            let _ = applied.recv_timeout(JOB_DIR_WAIT);
            let _ = sender.send(());
        })?;
        let (mut ready, reloads) = (false, server.reloads.clone());
        let join_deadline = client::join_timeout(self.config).map_or_else(never, after);
        let ending = server.serve_during(|| {
            loop {
                select! {
                    recv(started) -> _ => {
                        ready = true;
                        started = never();
                        announce(self.host, self.data_dir);
                        if let Some(launcher) = launcher.take() {
                            launcher.report_ready();
                        }
                    }
                    recv(join_deadline) -> _ => if !client::has_reached_a_server(self.host) {
                        exit_after(SHUTDOWN_TIMEOUT);
                        break Err(Failure::failed(NO_SERVER));
                    },
                    recv(reloads) -> client => self.reload(ready, client.ok()),
                    recv(signals) -> signal => {
                        // Many SIGHUPs are one reload, and none is worth making before an end.
                        let mut pending = signal.into_iter().chain(signals.try_iter());
                        match pending.find(|&signal| signal != SIGHUP) {
                            Some(signal) => break Ok(self.end(signal)),
                            None => self.reload(ready, None),
                        }
                    }
                }
            }
        });
        ending?
    }

    fn end(&self, signal: i32) -> Ending {
        notify(&[NotifyState::Stopping]);
        client::drain_if_due(self.host, self.config, signal, self.ended_twice);
        #[cfg(feature = "tasks")]
        if signal != SIGUSR2 {
            crate::machine_shutdown::stop_tasks_if_due(self.host);
        }
        exit_after(SHUTDOWN_TIMEOUT);
        if signal == SIGUSR2 {
            log::info!("exiting, and leaving the plugins running for the next agent");
            Ending::Detach
        } else {
            log::info!("stopping the plugins");
            Ending::Stop
        }
    }

    /// To systemd a reload ends with `READY`, so one during the start is not announced.
    fn reload(&self, ready: bool, client: Option<Sender<Reloaded>>) {
        log::info!("reloading");
        if ready {
            let now = NotifyState::monotonic_usec_now();
            notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
        }
        let answer = move |errors| {
            if let Some(client) = client {
                let _ = client.send(Reloaded { errors });
            }
        };
        let status = match self.reload_config() {
            Ok(job_dir) => {
                log::info!("reloaded");
                self.job_files.apply(job_dir, move |errors| {
                    answer(errors.iter().map(ToString::to_string).collect());
                });
                ""
            }
            Err(_) if self.ended.is_cancelled() => return,
            Err(failure) => {
                let why = match failure {
                    Failure::Config(errors) => hostler::HostError::Config(errors).to_string(),
                    Failure::Failed(why) | Failure::Usage(why) => why,
                    other => format!("{other:?}"),
                };
                let error = format!("the reload has failed, and the old config stays: {why}");
                log::error!("{error}");
                answer(vec![error]);
                "The last reload has failed, and the old config stays"
            }
        };
        if ready {
            notify(&[NotifyState::Ready, NotifyState::Status(status)]);
        }
    }

    /// Gives the job directory of the new config.
    fn reload_config(&self) -> Result<Option<PathBuf>, Failure> {
        let (settings, data_dir) = (self.common.settings()?, self.data_dir);
        if settings.data_dir()? != data_dir {
            log::warn!("a new data_dir counts only after a restart: {data_dir:?} stays in use");
        }
        // The default plugin directory must stay that of the data directory in use.
        let builder = self.client.builder(&settings);
        self.host.reload(builder.data_dir(data_dir).interrupt_on(self.ended.clone()))?;
        self.metrics.reload(&settings.config)?;
        Ok(self.job_dir_flag.clone().or(settings.config.job_dir().map(Into::into)))
    }
}

/// Ends the process with status 1 after `timeout`.
fn exit_after(timeout: Duration) {
    let _ = signals::spawn("ending", move || {
        std::thread::sleep(timeout);
        log::error!("the agent has not ended within {timeout:?}, and exits as it is");
        std::process::exit(1);
    });
}

fn announce(host: &Host, data_dir: &Path) {
    if host.node().plugins().is_empty() {
        log::warn!("there is no plugin to run: {HOW_TO_ADD_A_PLUGIN}");
    }
    log::info!("the agent is ready (pid {}, data directory {data_dir:?})", std::process::id());
    notify(&[NotifyState::Ready]);
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        log::warn!("the service manager cannot be notified at NOTIFY_SOCKET: {error}");
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;
    use std::time::Duration;
    use std::{env, io, thread};

    #[test]
    fn the_futex_table_is_enlarged_where_a_process_has_its_own() {
        // SAFETY: the call, which is PR_FUTEX_HASH_GET_SLOTS, takes no pointer.
        let slots = || unsafe { libc::prctl(78, 2_usize, 0_usize, 0_usize, 0_usize) };
        let expected = if slots() < 0 { -1 } else { 4096 };
        super::enlarge_futex_table();
        assert_eq!(slots(), expected);
    }

    /// The test runs itself again, to exit in a process of its own.
    #[test]
    fn a_blocked_log_does_not_hold_up_the_exit() {
        const IS_CHILD: &str = "HOSTLER_TEST_BLOCKED_LOG";
        if env::var_os(IS_CHILD).is_some() {
            crate::logging::install_for_agent(log::LevelFilter::Error);
            log::error!("{}", "more than a pipe holds ".repeat(100_000));
            super::exit_after(Duration::ZERO);
            thread::sleep(Duration::from_secs(20));
            return;
        }
        let mut child = Command::new(env::current_exe().unwrap());
        let (_unread, stderr) = io::pipe().unwrap();
        child.arg(thread::current().name().unwrap()).env(IS_CHILD, "1").stderr(stderr);
        assert_eq!(child.output().unwrap().status.code(), Some(1));
    }
}
