//! `hostler man`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Command;
use clap_mangen::Man;

use crate::failure::{Failure, Outcome};
use crate::show;

/// Print the man page, or write one for each command
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hostler man | man -l -
  hostler man ~/.local/share/man/man1")]
pub struct Args {
    /// Write hostler.1, hostler-check.1 and the rest here; it is created if need be
    dir: Option<PathBuf>,
}

pub fn run(Args { dir }: Args) -> Outcome {
    let mut command = crate::definition().disable_help_subcommand(true);
    command.build();
    match dir {
        None => show::text(&page(&command)?),
        Some(dir) => write_all(&command, &dir),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn write_all(command: &Command, dir: &Path) -> Result<(), Failure> {
    let (path, text) = (dir.join(Man::new(command.clone()).get_filename()), page(command)?);
    std::fs::create_dir_all(dir).and_then(|()| std::fs::write(&path, text)).map_err(|cause| {
        Failure::usage(format!("{path:?} cannot be written: {cause}: name another directory"))
    })?;
    command.get_subcommands().try_for_each(|command| write_all(command, dir))
}

fn page(command: &Command) -> Result<String, Failure> {
    let mut page = Vec::new();
    let man = Man::new(command.clone()).source(concat!("hostler ", env!("CARGO_PKG_VERSION")));
    man.render(&mut page).map_err(Failure::failed)?;
    // The examples must not be filled or hyphenated.
    Ok(String::from_utf8_lossy(&page).replace(".SH EXTRA\n", ".SH NOTES\n.nf\n"))
}
