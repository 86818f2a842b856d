//! A program that hosts plugins itself: `embedded-host PLUGIN_DIR [AGENT_FILE]...`.
//!
//! It prints the drivers and devices that it finds, and what a task would need to use each device.

use std::error::Error;
use std::process::ExitCode;

use hostler::Host;
use hostler::config::AgentConfig;
use hostler::model::printable;

fn run() -> Result<(), Box<dyn Error>> {
    let mut args = std::env::args_os().skip(1);
    let plugin_dir = args.next().ok_or("usage: embedded-host PLUGIN_DIR [AGENT_FILE]...")?;
    let config = AgentConfig::load(args)?;
    // Dropping the host stops its plugins.
    let host = Host::builder().config(&config).plugin_dir(plugin_dir).without_builtins().start()?;

    let first = host.first_batch();
    // What plugins report is escaped before it reaches a terminal.
    let say = |line: String| println!("{}", printable(&line));
    for (name, driver) in first.node.drivers() {
        say(format!("driver {name}: {}", driver.health_description));
    }
    for group in first.node.devices() {
        for device in group.devices.iter().filter(|device| device.healthy) {
            let needs = host.devices().reserve(&group.id(), &[&device.id])?;
            say(format!("device {}/{}: {:?}", group.id(), device.id, needs.env));
        }
    }
    match first.failed.first() {
        Some(plugin) => {
            Err(format!("plugin {:?} failed: {:?}", plugin.name, plugin.last_error).into())
        }
        None => Ok(()),
    }
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
