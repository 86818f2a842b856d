//! `hostler check`.

use crate::common::Common;
use crate::failure::{Failure, Outcome};

/// Run the conformance checks on one plugin's executable
#[derive(clap::Args)]
pub struct Args {}

pub fn run(Args {}: Args, _common: &Common) -> Outcome {
    Err(Failure::usage("this build cannot check a plugin"))
}
