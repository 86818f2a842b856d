//! What hostler does with the parts of Nomad's command line that need no code of their own: the
//! flags that it ignores or refuses, the commands that it lacks, and the exit codes.

use clap::{Arg, ArgAction, ArgMatches, Command};

use crate::common::as_switch;
use crate::failure::{ExitCodes, Failure};
use crate::show;

#[derive(Clone, Copy)]
enum Effect {
    /// hostler does what it asks for anyway, or it only changes how much is printed.
    Nothing,
    /// It concerns only a cluster. One warning names all such flags that were given.
    Warning,
    /// hostler cannot obey it, for this reason.
    Unsupported(&'static str),
    Colour(anstream::ColorChoice),
}

use Effect::{Colour, Nothing, Unsupported, Warning};

/// Stands for every command that takes Nomad's flags.
const ALL: &[&str] = &[];
const READ_JOB_FILE: &[&str] = &["run", "validate", "job run", "job plan", "job validate"];
const PRINT_TEMPLATE: &[&str] = &[
    "job status",
    "job inspect",
    "job history",
    "job deployments",
    "alloc checks",
    "service list",
    "service info",
    "deployment list",
    "deployment status",
    "alloc status",
    "node status",
    "volume status",
];

/// Flags that the help does not list: their commands, their names, and their effect. A name that
/// ends in `=` takes a value, and the others are switches. A command's own flag comes first.
const FLAGS: &[(&[&str], &str, Effect)] = &[
    (ALL, "address=", Unsupported("hostler acts on this machine, and talks to no Nomad server")),
    (ALL, "ca-cert= ca-path= client-cert= client-key= region= tls-server-name=", Warning),
    (ALL, "tls-skip-verify token= ui", Warning),
    (ALL, "force-color", Colour(anstream::ColorChoice::Always)),
    (ALL, "no-color", Colour(anstream::ColorChoice::Never)),
    (ALL, "verbose", Nothing),
    (READ_JOB_FILE, "hcl1", Unsupported("job files are read as HCL 2, as in today's Nomad")),
    (READ_JOB_FILE, "consul-namespace= consul-token= eval-priority= policy-override", Warning),
    (READ_JOB_FILE, "vault-namespace= vault-token=", Warning),
    (&["run", "validate"], "check-index=", Unsupported("hostler has it only in `hostler job run`")),
    (&["run", "validate"], "output", Unsupported("hostler has it only in `hostler job run`")),
    (&["validate"], "preserve-counts preserve-resources", Nothing),
    (PRINT_TEMPLATE, "t=", Unsupported("hostler has no Go templates; give -json to `jq` instead")),
    (
        &["var put", "var get", "var list"],
        "template=",
        Unsupported("give -out json to `jq` instead"),
    ),
    (
        &["var list"],
        "filter= page-token= per-page=",
        Unsupported("give a prefix, or -out json to `jq`"),
    ),
    (&["job status"], "all-allocs", Nothing),
    (&["job deployments"], "all", Nothing),
    (&["deployment status"], "wait=", Nothing),
    (&["service info"], "filter= page-token= per-page=", Unsupported("give -json to `jq` instead")),
    (&["deployment list"], "filter=", Unsupported("give -json to `jq` instead")),
    (&["job status"], "evals", Warning),
    (&["job inspect"], "hcl with-vars", Unsupported("hostler keeps a job, but not its file")),
    (
        &["job history"],
        "diff-tag=",
        Unsupported("hostler has no tags; -diff-version takes a number"),
    ),
    (&["job dispatch"], "priority=", Warning),
    (&["job restart"], "yes", Nothing),
    (&["job revert"], "consul-token= vault-token=", Warning),
    (&["job stop"], "eval-priority= global", Warning),
    (&["volume create", "volume register"], "policy-override", Warning),
    (&["volume delete"], "force", Warning),
    (&["node status"], "allocs os page-token= per-page=", Nothing),
    (&["node status"], "filter=", Unsupported("hostler has one node; give -json to `jq` instead")),
    (
        &["node status"],
        "stats",
        Unsupported("hostler has `hostler stats` and `hostler task stats`"),
    ),
];

/// Nomad's commands that hostler lacks, by the command above them, and the nearest that it has.
const MISSING: &[(&str, &str, &str)] = &[
    ("", "action", "job action"),
    ("", "exec", "alloc exec"),
    ("", "fs", "alloc fs"),
    ("", "init inspect", "job inspect"),
    ("", "logs", "alloc logs"),
    ("", "plan", "job plan"),
    ("", "start", "job run"),
    ("", "stop", "job stop"),
    ("", "eval", "job status"),
    #[cfg(not(feature = "jobs"))]
    ("", "service", "job status"),
    ("", "namespace", "job status -namespace '*'"),
    ("", "recommendation scaling", "job scale"),
    ("", "fmt", "job validate"),
    #[cfg(not(feature = "jobs"))]
    ("", "var", "job run -var"),
    ("", "config", "validate"),
    ("", "plugin", "plugins"),
    ("", "monitor", "status --watch"),
    ("", "system", "job stop -purge"),
    ("", "version", "--version"),
    ("", "acl agent-info license login operator quota sentinel server setup tls ui", "status"),
    ("job", "allocs", "job status"),
    ("job", "eval start", "job run"),
    ("job", "init", "job inspect"),
    ("job", "scaling-events tag", "job history"),
    ("service", "delete", "alloc stop"),
    ("deployment", "unblock", "deployment resume"),
    ("alloc", "pause", "alloc signal"),
    ("var", "init lock", "var put"),
    ("node", "drain eligibility", "job stop"),
    ("node", "config identity intro meta pool", "node status"),
    ("volume", "claim detach snapshot", "volume status"),
    ("volume", "init", "volume create"),
];

/// Whether the command is spelt as in Nomad, and so has its exit codes.
fn is_nomads(command: &str) -> bool {
    matches!(
        command.split(' ').next(),
        Some("job" | "alloc" | "deployment" | "node" | "service" | "volume" | "var")
    )
}

fn takes_nomads_flags(command: &str) -> bool {
    is_nomads(command) || matches!(command, "run" | "validate")
}

pub fn exit_codes(command: &str) -> ExitCodes {
    match command {
        "job plan" => ExitCodes { failed: 255, bad_input: 255, unplaced: 255 },
        _ if is_nomads(command) => ExitCodes { failed: 1, bad_input: 1, unplaced: 2 },
        _ => ExitCodes::default(),
    }
}

/// Fails for a command that Nomad has and hostler lacks.
pub fn check_command(command: &str) -> Result<(), Failure> {
    let (above, name) = command.rsplit_once(' ').unwrap_or(("", command));
    let is_it = |it: &&(&str, &str, &str)| it.0 == above && it.1.split(' ').any(|it| it == name);
    MISSING.iter().find(is_it).map_or(Ok(()), |(.., nearest)| {
        Err(Failure::usage(format!(
            "Nomad has the command `{command}`, and hostler does not: the nearest is `hostler {nearest}`"
        )))
    })
}

/// Each hidden flag of a command: its name, whether it takes a value, and its effect.
fn flags_of(command: &str) -> impl Iterator<Item = (&'static str, bool, Effect)> {
    let rows = FLAGS.iter().filter(move |(commands, ..)| match commands {
        [] => takes_nomads_flags(command),
        some => some.contains(&command),
    });
    rows.flat_map(|&(_, names, effect)| {
        names.split(' ').map(move |it| (it.trim_end_matches('='), it.ends_with('='), effect))
    })
}

/// Adds the hidden flags to the commands below `command`, which is at `path`. There, as in Go,
/// every switch takes `=BOOL` and the last of a repeated flag counts.
pub fn add_flags(command: Command, path: &str) -> Command {
    if command.has_subcommands() {
        return command.mut_subcommands(|below| {
            let path = format!("{path} {}", below.get_name());
            add_flags(below, path.trim_start())
        });
    } else if !takes_nomads_flags(path) {
        return command;
    }
    let is_new = |name: &str| command.get_arguments().all(|it| it.get_long() != Some(name));
    let hidden = flags_of(path).filter(|(name, ..)| is_new(name)).map(|(name, has_value, _)| {
        let flag = Arg::new(name).long(name).help("As in Nomad").hide(true);
        if has_value { flag } else { as_switch(flag) }
    });
    let hidden: Vec<_> = hidden.collect();
    let own = command.mut_args(|flag| match flag.get_action() {
        ArgAction::SetTrue if flag.get_default_values().is_empty() => {
            as_switch(flag).default_value("false").hide_default_value(true)
        }
        ArgAction::SetTrue => as_switch(flag),
        _ => flag,
    });
    own.args(hidden).args_override_self(true)
}

/// Obeys, refuses or warns of the hidden flags that were given.
pub fn apply_flags(command: &str, matches: &ArgMatches) -> Result<(), Failure> {
    let levels = std::iter::successors(Some(matches), |level| Some(level.subcommand()?.1));
    let matches = levels.last().unwrap_or(matches);
    // As in Nomad, `-ui=false` and `-region=` are the same as no flag.
    let given = flags_of(command).filter(|&(name, has_value, _)| match has_value {
        true => matches.get_one::<String>(name).is_some_and(|value| !value.is_empty()),
        false => matches.get_one(name) == Some(&true),
    });
    let mut ignored = Vec::new();
    for (name, _, effect) in given {
        match effect {
            Nothing => {}
            Warning => ignored.push(format!("-{name}")),
            Colour(choice) => choice.write_global(),
            Unsupported(why) => {
                return Err(Failure::usage(format!(
                    "-{name} is not supported: {why}; remove the flag"
                )));
            }
        }
    }
    if !ignored.is_empty() {
        ignored.sort();
        show::warning(format!("ignoring flags that need a Nomad cluster: {}", ignored.join(", ")));
    }
    Ok(())
}
