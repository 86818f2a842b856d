//! The `hostler` command. Each subcommand has a module, which parses, calls the library and prints.

// Nothing that a plugin, a file or the agent sends may cause a panic.
#![cfg_attr(
    not(test),
    warn(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::unreachable)
)]

mod agent;
mod arguments;
mod background;
mod bench;
mod cdi;
mod check;
#[cfg_attr(not(feature = "cluster"), path = "client_absent.rs")]
mod client;
mod common;
mod completions;
mod failure;
mod fingerprint;
#[cfg_attr(not(feature = "tasks"), path = "job_dir_absent.rs")]
mod job_dir;
#[cfg(feature = "tasks")]
mod jobs;
mod junit;
mod log_writer;
mod logging;
#[cfg(feature = "tasks")]
mod machine_shutdown;
mod man;
mod panics;
mod plugins;
mod reload;
mod reserve;
mod serve;
mod session;
mod show;
mod signals;
mod stats;
mod status;
#[cfg(all(test, feature = "tasks"))]
mod tests;
mod validate;
#[cfg(feature = "jobs")]
mod var;

use std::process::ExitCode;

use arguments::Arguments;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use common::Common;
use failure::{ExitCodes, Outcome};
use log::LevelFilter;

/// Hosts Nomad's driver, device and CSI plugins without Nomad
#[derive(Parser)]
#[command(
    name = "hostler",
    version,
    arg_required_else_help = true,
    after_help = "\
Example:
  hostler fingerprint --plugin-dir ./plugins

Exit codes: 0 success; 1 a plugin, check or agent failed; 2 bad usage or config.
The commands job, alloc, deployment, node, service, var and volume have Nomad's."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

/// Each `Args` has its command's help.
#[derive(Subcommand)]
enum Command {
    Fingerprint(fingerprint::Args),
    Plugins(plugins::Args),
    Validate(validate::Args),
    Stats(stats::Args),
    Reserve(reserve::Args),
    Cdi(cdi::Args),
    Check(check::Args),
    Bench(bench::Args),
    Agent(agent::Args),
    Status(status::Args),
    Reload(reload::Args),
    #[cfg(feature = "tasks")]
    Run(jobs::run::Args),
    #[cfg(feature = "tasks")]
    Job(jobs::job::Args),
    #[cfg(feature = "tasks")]
    Alloc(jobs::alloc::Args),
    #[cfg(feature = "tasks")]
    Deployment(jobs::deployment::Args),
    #[cfg(feature = "tasks")]
    Node(jobs::node::Args),
    #[cfg(feature = "tasks")]
    Task(jobs::task::Args),
    #[cfg(feature = "tasks")]
    Volume(jobs::volume::Args),
    #[cfg(feature = "jobs")]
    Service(jobs::service::Args),
    #[cfg(feature = "jobs")]
    Var(var::Args),
    Serve(serve::Args),
    Completions(completions::Args),
    Man(man::Args),
}

/// What the parser, the help, the completions and the man pages are all made from.
fn definition() -> clap::Command {
    let command = Common::add_config_flag(Cli::command());
    #[cfg(feature = "tasks")]
    let command = jobs::nomad::add_flags(command, "");
    command
}

fn main() -> ExitCode {
    panics::exit_on_panic();
    // glibc would give threads up to eight heaps for each core, and each keeps its freed pages.
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
    // It fails only in a sandbox that forbids the call, and the old limit then serves.
    let _ = hostler::raise_descriptor_limit();
    let definition = definition();
    let arguments = arguments::read(&definition, std::env::args_os());
    #[cfg(feature = "tasks")]
    let codes = jobs::nomad::exit_codes(&arguments.command);
    #[cfg(not(feature = "tasks"))]
    let codes = ExitCodes::default();
    parse_and_run(definition, arguments, codes).unwrap_or_else(|failure| failure.report(codes))
}

fn parse_and_run(definition: clap::Command, arguments: Arguments, codes: ExitCodes) -> Outcome {
    #[cfg(feature = "tasks")]
    jobs::nomad::check_command(&arguments.command)?;
    let parsed = definition.try_get_matches_from(arguments.words);
    let parsed = parsed.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (Cli { command, mut common }, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(message) => {
            // The help and the version come this way too. A closed pipe is no error.
            let _ = message.print();
            return Ok(if message.use_stderr() { codes.bad_input } else { 0 }.into());
        }
    };
    common.read_config_flag(&matches);
    #[cfg(feature = "tasks")]
    jobs::nomad::apply_flags(&arguments.command, &matches)?;
    run(command, &common)
}

fn run(command: Command, common: &Common) -> Outcome {
    let log = |default| logging::install(common.log_level.unwrap_or(default));
    match command {
        // A served plugin has a logger of its own, which its host reads.
        Command::Serve(_) => {}
        Command::Agent(_) => {
            logging::install_for_agent(common.log_level.unwrap_or(LevelFilter::Info))
        }
        // With no agent it opens the state, and only the log tells of a damaged file or key.
        #[cfg(feature = "jobs")]
        Command::Var(_) => log(LevelFilter::Warn),
        Command::Fingerprint(_) if common.log_level.is_none() => logging::install_for_devices(),
        // The others say what went wrong themselves, once.
        _ => log(LevelFilter::Off),
    }
    match command {
        Command::Fingerprint(args) => fingerprint::run(args, common),
        Command::Plugins(args) => plugins::run(args, common),
        Command::Validate(args) => validate::run(args, common),
        Command::Stats(args) => stats::run(args, common),
        Command::Reserve(args) => reserve::run(args, common),
        Command::Cdi(args) => cdi::run(args, common),
        Command::Check(args) => check::run(args, common),
        Command::Bench(args) => bench::run(args, common),
        Command::Agent(args) => agent::run(args, common),
        Command::Status(args) => status::run(args, common),
        Command::Reload(args) => reload::run(args, common),
        #[cfg(feature = "tasks")]
        Command::Run(args) => jobs::run::run(args, common),
        #[cfg(feature = "tasks")]
        Command::Job(args) => jobs::job::run(args, common),
        #[cfg(feature = "tasks")]
        Command::Alloc(args) => jobs::alloc::run(args, common),
        #[cfg(feature = "tasks")]
        Command::Deployment(args) => jobs::deployment::run(args, common),
        #[cfg(feature = "tasks")]
        Command::Node(args) => jobs::node::run(args, common),
        #[cfg(feature = "tasks")]
        Command::Task(args) => jobs::task::run(args, common),
        #[cfg(feature = "tasks")]
        Command::Volume(args) => jobs::volume::run(args, common),
        #[cfg(feature = "jobs")]
        Command::Service(args) => jobs::service::run(args, common),
        #[cfg(feature = "jobs")]
        Command::Var(args) => var::run(args, common),
        Command::Serve(args) => serve::run(args, common),
        Command::Completions(args) => completions::run(args),
        Command::Man(args) => man::run(args),
    }
}
