//! `hostler serve`. It installs no logger and no signal handler: [`hostler::serve`] has its own.

use crate::common::Common;
use crate::failure::{Failure, Outcome};

/// Offer a built-in plugin to Nomad
#[derive(clap::Args)]
#[command(after_help = "\
Example, as a script in Nomad's plugin directory:
  exec hostler serve example-fs-device")]
pub struct Args {
    /// The built-in plugin's name
    name: String,
}

pub fn run(args: Args, _common: &Common) -> Outcome {
    Ok(hostler::serve(hostler::builtin::by_name(&args.name).map_err(Failure::usage)?))
}
