//! `hostler service`.

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use hostler::control::tasks::{Reply, Request, ServiceView, host_and_port};
use serde_json::json;

use super::flags::Namespace;
use super::{agent, tables};
use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::show::{self, Table};

/// Print the services of the agent's jobs, as with Nomad
#[derive(clap::Args)]
#[command(after_help = "\
Services that are registered with Consul are in its catalog instead.

Example:
  hostler service info web")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    List(ListArgs),
    Info(InfoArgs),
}

/// List the names of the services, with their tags
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler service list -namespace '*'")]
struct ListArgs {
    #[command(flatten)]
    namespace: Namespace,
}

/// Print each copy of a service, with its address and its health
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler service info web")]
struct InfoArgs {
    /// The service's name
    service: String,
    /// Print every field, and whole ids
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    namespace: Namespace,
}

const NONE_FOUND: &str = "No service registrations found";

pub fn run(args: Args, common: &Common) -> Outcome {
    match args.command {
        Command::List(args) => list(&ask(&args.namespace, None, common)?, common),
        Command::Info(args) => {
            info(&ask(&args.namespace, Some(args.service), common)?, args.verbose, common)
        }
    }?;
    Ok(ExitCode::SUCCESS)
}

fn ask(
    namespace: &Namespace,
    name: Option<String>,
    common: &Common,
) -> Result<Vec<ServiceView>, Failure> {
    match agent::ask(Request::Services { namespace: namespace.name(), name }, common)? {
        Reply::Services(services) => Ok(services),
        _ => Err(agent::unexpected()),
    }
}

fn list(copies: &[ServiceView], common: &Common) -> Result<(), Failure> {
    let mut namespaces = BTreeMap::<&str, BTreeMap<&str, BTreeSet<&str>>>::new();
    for copy in copies {
        let tags =
            namespaces.entry(&copy.namespace).or_default().entry(&copy.service_name).or_default();
        tags.extend(copy.tags.iter().map(String::as_str));
    }
    if common.json {
        let all = namespaces.iter().map(|(namespace, services)| {
            let services =
                services.iter().map(|(name, tags)| json!({ "ServiceName": name, "Tags": tags }));
            json!({ "Namespace": namespace, "Services": Vec::from_iter(services) })
        });
        return show::json(&Vec::from_iter(all));
    } else if copies.is_empty() {
        return show::text(&show::line(NONE_FOUND));
    }
    let mut table = Table::new(["NAME", "NAMESPACE", "TAGS"]);
    for (namespace, services) in namespaces {
        for (name, tags) in services {
            table.row([name, namespace, &Vec::from_iter(tags).join(",")]);
        }
    }
    show::text(&table.render())
}

fn address(copy: &ServiceView) -> String {
    match (&copy.address, copy.port) {
        (host, 0) => host.clone(),
        (host, port) => host_and_port(host, port.into()),
    }
}

fn info(copies: &[ServiceView], is_verbose: bool, common: &Common) -> Result<(), Failure> {
    if common.json {
        return show::json(&copies);
    } else if copies.is_empty() {
        return show::text(&show::line(NONE_FOUND));
    } else if is_verbose {
        return show::text(&show::sections(copies.iter().map(fields)));
    }
    let mut table = Table::new(["JOB", "ADDRESS", "TAGS", "ALLOCATION", "STATUS"]);
    for it in copies {
        table.row([
            &it.job_id,
            &address(it),
            &it.tags.join(","),
            tables::id(&it.alloc_id, false),
            &it.status,
        ]);
    }
    show::text(&table.render())
}

fn fields(copy: &ServiceView) -> String {
    let meta = Vec::from_iter(copy.meta.iter().map(|(key, value)| format!("{key}={value}")));
    tables::fields(&[
        ("ID", &copy.id),
        ("Service Name", &copy.service_name),
        ("Namespace", &copy.namespace),
        ("Job ID", &copy.job_id),
        ("Alloc ID", &copy.alloc_id),
        ("Node ID", &copy.node_id),
        ("Datacenter", &copy.datacenter),
        ("Address", &address(copy)),
        ("Tags", &copy.tags.join(",")),
        ("Meta", &meta.join(",")),
        ("Status", &copy.status),
    ])
}
