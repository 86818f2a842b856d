//! The plugin's side: makes a [`Plugin`] an executable that a host can launch.

mod base;
mod call;
mod device;
mod logger;
mod routes;
mod served;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, fs};

use crossbeam_channel::{Receiver, bounded, select};
use grpcio::{ChannelBuilder, Environment, ServerBuilder, ServerCredentials};

pub(super) use call::{Abort, Call, Incoming};
pub(super) use routes::Routes;
use served::Served;

use super::handshake::{Address, COOKIE, COOKIE_KEY, MAX_SOCKET_PATH, SOCKET_DIR_KEY};
use crate::model::PluginKind;
use crate::plugin::{Plugin, PluginError};

/// The largest request, as for a plugin written in Go.
const MAX_REQUEST: i32 = 4 << 20;

/// Serves `plugin` to the host that launched this process, hostler or Nomad, until that shuts it
/// down. Return the result from `main`.
///
/// It takes the process over. It installs a [`log`] logger that the host reads, reports panics
/// there and exits after one, and outlasts SIGINT, which is meant for the host. Stdout is for the
/// handshake: print nothing before this call.
///
/// - Started by hand, it says what the plugin is, and exits with 1.
/// - It logs at every level, as hclog JSON on stderr. The host filters.
/// - Each call runs on a thread of its own, so one that blocks delays no other.
/// - A second config that differs constructs the plugin anew. If that fails, the old plugin stays.
///   Otherwise the old one is shut down, and the new one answers the open streams.
/// - At a shutdown it calls a driver's `shutdown`, removes its socket and exits with 0.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     hostler::serve(hostler::builtin::example_fs_device())
/// }
/// ```
pub fn serve(plugin: Plugin) -> ExitCode {
    if env::var_os(COOKIE_KEY).is_none_or(|cookie| cookie != COOKIE) {
        let info = plugin.info();
        let _ = writeln!(
            io::stderr(),
            "This is the {} plugin {:?} {}. A host launches it.\n\
             Put it in the plugin directory of Nomad or hostler, and try:\n\n    \
             hostler fingerprint --plugin-dir DIR",
            info.kind,
            plugin.served_name(),
            info.version,
        );
        return ExitCode::FAILURE;
    }
    logger::install(plugin.served_name());
    ignore_interrupts();
    match run(plugin) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error}");
            ExitCode::FAILURE
        }
    }
}

fn run(plugin: Plugin) -> Result<(), PluginError> {
    let path = socket_path()?;
    let address = Address::Unix(path.clone());
    let kind = plugin.info().kind;
    let served = Arc::new(Served::new(plugin));
    let (stop, stopped) = bounded(1);
    let mut routes = Routes::new(served.clone());
    base::register(&mut routes, stop);
    match kind {
        PluginKind::Driver => super::driver_rpc::register(&mut routes),
        _ => device::register(&mut routes),
    }

    let unable = |cause| PluginError::other(format!("cannot listen at {path:?}: {cause}"));
    let environment = Arc::new(Environment::new(1));
    let arguments =
        ChannelBuilder::new(environment.clone()).max_receive_message_len(MAX_REQUEST).build_args();
    let builder = ServerBuilder::new(environment).channel_args(arguments).requests_slot_per_cq(16);
    let mut server = builder.register_service(routes.build()).build().map_err(unable)?;
    server.add_listening_port(address.target(), ServerCredentials::insecure()).map_err(unable)?;
    server.start();
    let outcome = handshake_and_wait(&address, &served, &stopped);
    // Dropping the server would wait for long-running calls. The process is about to exit anyway.
    std::mem::forget(server);
    let _ = fs::remove_file(&path);
    outcome
}

fn handshake_and_wait(
    address: &Address,
    served: &Served,
    stopped: &Receiver<()>,
) -> Result<(), PluginError> {
    writeln!(io::stdout(), "{address}|").and_then(|()| io::stdout().flush())?;
    select! {
        recv(stopped) -> _ => served.shut_down_driver(),
        recv(served.guard.crashed()) -> panic => panic.map_or(Ok(()), Err),
    }
}

fn socket_path() -> Result<PathBuf, PluginError> {
    let dir = env::var_os(SOCKET_DIR_KEY).filter(|dir| !dir.is_empty());
    let dir = std::path::absolute(dir.map_or_else(env::temp_dir, PathBuf::from))?;
    let path = dir.join(format!("plugin{}", crate::sys::random() as u32));
    if path.as_os_str().len() > MAX_SOCKET_PATH {
        let message = format!(
            "{path:?} is too long for a socket: set {SOCKET_DIR_KEY} to a shorter directory"
        );
        return Err(PluginError::other(message));
    }
    Ok(path)
}

/// Ignores SIGINT through an empty handler. With `SIG_IGN`, a driver's tasks would inherit the
/// setting.
fn ignore_interrupts() {
    extern "C" fn nothing(_: libc::c_int) {}
    // SAFETY: the handler has the right signature, and does nothing.
    unsafe {
        libc::signal(libc::SIGINT, nothing as extern "C" fn(libc::c_int) as libc::sighandler_t)
    };
}
