//! `hostler volume`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hostler::config::{VolumeDefinition, VolumeFile};
use hostler::control::tasks::{ALL_NAMESPACES, Reply, Request, VolumeRequest, VolumeView};

use super::flags::Namespace;
use super::{agent, csi_volume, tables};
use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::show::{self, Table};

/// Create, print and delete the agent's host and CSI volumes, as with Nomad
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler volume create database.volume.hcl")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Create(CreateArgs),
    Register(RegisterArgs),
    Status(StatusArgs),
    Deregister(DeregisterArgs),
    Delete(DeleteArgs),
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    Host,
    Csi,
}

/// Make a volume that jobs can mount, from one of Nomad's volume files
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler volume create database.volume.hcl")]
struct CreateArgs {
    /// The volume file, or - for stdin
    file: PathBuf,
    /// Update the host volume with this id, or the start of it
    #[arg(long)]
    id: Option<String>,
    /// Print only the volume's name and id
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    namespace: Namespace,
}

/// Let jobs mount a CSI volume that its storage system has already
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler volume register share.volume.hcl")]
struct RegisterArgs {
    /// The volume file, or - for stdin
    file: PathBuf,
    #[command(flatten)]
    namespace: Namespace,
}

/// Forget a CSI volume that no allocation has, and leave it in its storage system
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler volume deregister share")]
struct DeregisterArgs {
    /// The volume's id
    volume: String,
    /// Drop the claims of allocations whose tasks have ended, without a call to the plugin
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    namespace: Namespace,
}

/// List the volumes, or print one with its allocations
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hostler volume status\n  hostler volume status -type host database"
)]
struct StatusArgs {
    /// A host volume's name, or a volume's id or the start of it
    volume: Option<String>,
    /// Only volumes of this type
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<Kind>,
    /// Only volumes of the plugin whose id begins so
    #[arg(long = "plugin_id", value_name = "ID", default_value = "", hide_default_value = true)]
    plugin_id: String,
    /// Leave out its capabilities and allocations
    #[arg(long)]
    short: bool,
    /// Print whole ids
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    namespace: Namespace,
}

/// Remove a volume that no allocation has, with all its files
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler volume delete -type host database")]
struct DeleteArgs {
    /// A CSI volume's id; a host volume's name, or at least 8 characters of its id
    volume: String,
    /// The type of volume
    #[arg(long = "type", value_name = "TYPE", default_value = "csi")]
    kind: Kind,
    /// A secret for a CSI volume's plugin, beside the volume's own. It may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    secret: Vec<String>,
    #[command(flatten)]
    namespace: Namespace,
}

pub fn run(args: Args, common: &Common) -> Outcome {
    match args.command {
        Command::Create(args) => create(args, common),
        Command::Register(args) => {
            let (volume, namespace) = read(&args.file, &args.namespace)?;
            csi_volume::submit(volume, namespace, true, common)
        }
        Command::Deregister(args) => {
            csi_volume::deregister(args.namespace.name(), args.volume, args.force, common)
        }
        Command::Status(args) => status(args, common),
        Command::Delete(args) => delete(args, common),
    }?;
    Ok(ExitCode::SUCCESS)
}

fn ask(request: VolumeRequest, common: &Common) -> Result<Vec<VolumeView>, Failure> {
    match agent::ask(Request::Volume(request), common)? {
        Reply::Volumes(volumes) => Ok(volumes),
        _ => Err(agent::unexpected()),
    }
}

fn ask_for_one(request: VolumeRequest, common: &Common) -> Result<VolumeView, Failure> {
    ask(request, common)?.pop().ok_or_else(agent::unexpected)
}

/// The file's volume, and the flag's namespace if the file names none.
fn read(file: &Path, flag: &Namespace) -> Result<(VolumeDefinition, Option<String>), Failure> {
    let VolumeFile { volume, names_a_namespace, .. } = match file == "-" {
        true => VolumeFile::read("<stdin>", std::io::stdin())?,
        false => VolumeFile::load(file)?,
    };
    Ok((volume, Some(flag.name()).filter(|name| !names_a_namespace && name != ALL_NAMESPACES)))
}

fn create(args: CreateArgs, common: &Common) -> Result<(), Failure> {
    let (volume, namespace) = read(&args.file, &args.namespace)?;
    let VolumeDefinition::Host(mut spec) = volume else {
        if args.id.is_some() {
            return Err(Failure::usage("-id is for host volumes: a CSI volume's is in its file"));
        }
        return csi_volume::submit(volume, namespace, false, common);
    };
    spec.namespace = namespace.unwrap_or(spec.namespace);
    if let Some(id) = args.id {
        let request = VolumeRequest::Status { namespace: spec.namespace.clone(), volume: Some(id) };
        spec.id = Some(ask_for_one(request, common)?.id);
    }
    let verb = if spec.id.is_some() { "Updated" } else { "Created" };
    let volume = ask_for_one(VolumeRequest::Create(spec.into()), common)?;
    if common.json {
        return show::json(&volume);
    }
    let done = show::line(format_args!("{verb} host volume {} with ID {}", volume.name, volume.id));
    show::text(&show::sections([done].into_iter().chain((!args.detach).then(|| fields(&volume)))))
}

fn status(args: StatusArgs, common: &Common) -> Result<(), Failure> {
    let (namespace, name) = (args.namespace.name(), args.volume.as_deref().unwrap_or_default());
    let csi = match args.kind {
        Some(Kind::Host) => None,
        _ => Some(csi_volume::Found::ask(&namespace, name, &args.plugin_id, common)?),
    };
    let mut host = match args.kind {
        Some(Kind::Csi) => Vec::new(),
        _ => ask(VolumeRequest::Status { namespace: namespace.clone(), volume: None }, common)?,
    };
    host.retain(|it| it.plugin_id.starts_with(&args.plugin_id));
    let csi = csi.filter(|found| !found.ids().is_empty());
    if name.is_empty() {
        return list(&host, csi, &args, common);
    }

    let is_hosts_name = host.iter().any(|it| it.name == name);
    match csi.as_ref().map(|found| (found, found.ids())) {
        Some((_, ids)) if is_hosts_name && ids.contains(&name) => Err(Failure::usage(format!(
            "{name:?} is both a host volume and a CSI volume: give -type"
        ))),
        Some((_, ids)) if !is_hosts_name && ids.len() > 1 => Err(Failure::failed(format!(
            "{name:?} fits several CSI volumes: give a namespace, and one of the ids {ids:?}"
        ))),
        Some((found, _)) if !is_hosts_name && common.json => show::json(&found.json()[0]),
        Some((found, _)) if !is_hosts_name => show::text(&found.details(args.short, args.verbose)),
        _ if args.kind == Some(Kind::Csi) => Err(Failure::failed(format!(
            "no CSI volume of the namespace {namespace:?} has the id {name:?}: list the volumes to see theirs"
        ))),
        _ => {
            let request = VolumeRequest::Status { namespace, volume: Some(name.into()) };
            details(&ask_for_one(request, common)?, &args, common)
        }
    }
}

fn details(volume: &VolumeView, args: &StatusArgs, common: &Common) -> Result<(), Failure> {
    if common.json {
        return show::json(volume);
    } else if args.short {
        return show::text(&fields(volume));
    }
    let mut capabilities = Table::new(["ACCESS MODE", "ATTACHMENT MODE"]);
    for it in &volume.requested_capabilities {
        capabilities.row([&it.access_mode.to_string(), &it.attachment_mode.to_string()]);
    }
    let allocations = tables::allocations(&volume.allocations, args.verbose);
    show::text(&show::sections([fields(volume), capabilities.render(), allocations]))
}

fn list(
    host: &[VolumeView],
    csi: Option<csi_volume::Found>,
    args: &StatusArgs,
    common: &Common,
) -> Result<(), Failure> {
    if common.json {
        let host = host.iter().map(|it| serde_json::json!(it));
        return show::json(&Vec::from_iter(host.chain(csi.iter().flat_map(|it| it.json()))));
    } else if host.is_empty() && csi.is_none() {
        return show::text(&show::line(match args.kind {
            Some(Kind::Csi) => "No CSI volumes",
            Some(Kind::Host) => "No dynamic host volumes",
            None => "No dynamic host volumes, and no CSI volumes",
        }));
    }
    let mut table = Table::new(["ID", "NAME", "NAMESPACE", "PLUGIN ID", "STATE"]);
    for it in host {
        let id = tables::id(&it.id, args.verbose);
        table.row([id, &it.name, &it.namespace, &it.plugin_id, &it.state]);
    }
    let tables = [(!host.is_empty()).then(|| table.render()), csi.map(|found| found.table())];
    show::text(&show::sections(tables.into_iter().flatten()))
}

fn delete(args: DeleteArgs, common: &Common) -> Result<(), Failure> {
    let namespace = args.namespace.name();
    if args.kind == Kind::Csi {
        return csi_volume::delete(namespace, args.volume, &args.secret, common);
    } else if !args.secret.is_empty() {
        return Err(Failure::usage("-secret is for CSI volumes: remove the flag"));
    }
    match ask_for_one(VolumeRequest::Delete { namespace, volume: args.volume }, common)? {
        volume if common.json => show::json(&volume),
        volume => {
            show::text(&show::line(format_args!("Successfully deleted volume {:?}!", volume.id)))
        }
    }
}

fn fields(volume: &VolumeView) -> String {
    tables::fields(&[
        ("ID", &volume.id),
        ("Name", &volume.name),
        ("Namespace", &volume.namespace),
        ("Plugin ID", &volume.plugin_id),
        ("Node ID", &volume.node_id),
        ("Node Pool", &volume.node_pool),
        ("State", &volume.state),
        ("Host Path", &volume.host_path),
    ])
}
