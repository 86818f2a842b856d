//! `hostler serve`. It installs no logger and no signal handler: [`hostler::serve`] has its own.

use crate::common::Common;
use crate::failure::{Failure, Outcome};

/// Offer a built-in plugin to Nomad
///
/// It is offered as hostler-NAME, which clashes with none of Nomad's own plugins. A driver's
/// attributes are under driver.hostler-NAME.
#[derive(clap::Args)]
#[command(after_help = "\
To install raw_exec, link this executable into Nomad's plugin directory:
  ln -s \"$(command -v hostler)\" PLUGIN_DIR/hostler-raw_exec
and give the link a block in the agent's config:
  plugin \"hostler-raw_exec\" {
    args = [\"serve\", \"raw_exec\"]
    config { enabled = true }
  }
Jobs then say driver = \"hostler-raw_exec\".

Example, as Nomad then runs it:
  hostler serve raw_exec")]
pub struct Args {
    /// The built-in plugin's name
    name: String,
    /// Offer it under this name, and not as hostler-NAME
    #[arg(long = "as", value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    offered: Option<String>,
}

pub fn run(Args { name, offered }: Args, _common: &Common) -> Outcome {
    let plugin = hostler::builtin::by_name(&name).map_err(Failure::usage)?;
    Ok(hostler::serve(plugin.served_as(offered.unwrap_or_else(|| format!("hostler-{name}")))))
}
