//! `hostler completions`.

use std::process::ExitCode;

use clap_complete::Shell;

use crate::failure::Outcome;
use crate::show;

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostler completions bash > ~/.local/share/bash-completion/completions/hostler
  hostler completions fish > ~/.config/fish/completions/hostler.fish")]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> Outcome {
    // The generator panics if a write fails, so it gets no pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::definition(), "hostler", &mut script);
    show::text(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}
