//! `hostler deployment`, `hostler job deployments` and `hostler job promote`.

use std::process::ExitCode;

use hostler::control::tasks::{
    DeploymentAction, DeploymentRequest, DeploymentView, Reply, Request,
};

use super::flags::Namespace;
use super::{agent, tables};
use crate::common::Common;
use crate::failure::{Failure, Outcome};
use crate::show;

/// Follow and steer the rollout of a job's versions, as with Nomad
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hostler deployment list\n  hostler deployment promote 5f3a9c01"
)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the deployments, newest first
    #[command(after_help = "Example:\n  hostler deployment list -namespace '*'")]
    List {
        /// Print whole ids
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        namespace: Namespace,
    },
    /// Print a deployment, or list them all
    #[command(after_help = "Example:\n  hostler deployment status -monitor 5f3a9c01")]
    Status {
        /// A deployment's id, or the start of it
        deployment: Option<String>,
        /// Show it as it goes, and fail unless it succeeds
        #[arg(long, requires = "deployment")]
        monitor: bool,
        /// Print whole ids
        #[arg(long)]
        verbose: bool,
        #[command(flatten)]
        namespace: Namespace,
    },
    /// Promote healthy canaries, and wait until the deployment has ended
    #[command(after_help = "Example:\n  hostler deployment promote -group web 5f3a9c01")]
    Promote {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        promotion: Promotion,
    },
    /// Fail a deployment, and wait until its job is reverted if it has auto_revert
    #[command(after_help = "Example:\n  hostler deployment fail 5f3a9c01")]
    Fail {
        #[command(flatten)]
        target: Target,
        /// Do not wait
        #[arg(long)]
        detach: bool,
    },
    /// Have a deployment replace no more allocations
    #[command(after_help = "Example:\n  hostler deployment pause 5f3a9c01")]
    Pause {
        #[command(flatten)]
        target: Target,
    },
    /// Let a paused deployment go on, and wait until it has ended
    #[command(after_help = "Example:\n  hostler deployment resume 5f3a9c01")]
    Resume {
        #[command(flatten)]
        target: Target,
        /// Do not wait
        #[arg(long)]
        detach: bool,
    },
    /// Say which allocations are healthy, where health_check is "manual"
    #[command(after_help = "Example:\n  hostler deployment health -healthy 0c41d2e7 5f3a9c01")]
    Health {
        #[command(flatten)]
        target: Target,
        /// A healthy allocation; may be repeated
        #[arg(long, value_name = "ALLOC", required_unless_present = "unhealthy")]
        healthy: Vec<String>,
        /// An unhealthy one, which fails the deployment; may be repeated
        #[arg(long, value_name = "ALLOC")]
        unhealthy: Vec<String>,
    },
}

#[derive(clap::Args)]
struct Target {
    /// A deployment's id, or the start of it
    deployment: String,
    #[command(flatten)]
    namespace: Namespace,
}

#[derive(clap::Args)]
struct Promotion {
    /// Only this group; may be repeated
    #[arg(long = "group", value_name = "NAME")]
    groups: Vec<String>,
    /// Do not wait
    #[arg(long)]
    detach: bool,
}

pub fn run(Args { command }: Args, common: &Common) -> Outcome {
    let (Target { deployment, namespace }, action, follow) = match command {
        Command::List { verbose, namespace }
        | Command::Status { deployment: None, verbose, namespace, .. } => {
            let all = ask(DeploymentRequest::List { namespace: namespace.name() }, common)?;
            return list(&all, verbose, common);
        }
        Command::Status { deployment: Some(deployment), monitor, namespace, .. } => {
            (Target { deployment, namespace }, DeploymentAction::Nothing, monitor)
        }
        Command::Promote { target, promotion } => {
            (target, DeploymentAction::Promote(promotion.groups), !promotion.detach)
        }
        Command::Fail { target, detach } => (target, DeploymentAction::Fail, !detach),
        Command::Pause { target } => (target, DeploymentAction::Pause, false),
        Command::Resume { target, detach } => (target, DeploymentAction::Resume, !detach),
        Command::Health { target, healthy, unhealthy } => {
            let mut verdicts = Vec::from_iter(healthy.into_iter().map(|id| (id, true)));
            verdicts.extend(unhealthy.into_iter().map(|id| (id, false)));
            (target, DeploymentAction::SetHealth(verdicts), false)
        }
    };
    act(deployment, namespace.name(), action, follow, common)
}

/// List a job's deployments, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler job deployments -latest web")]
pub struct OfJobArgs {
    /// A job's id, or the start of it
    job: String,
    /// Print only the newest, in full
    #[arg(long)]
    latest: bool,
    /// Print whole ids
    #[arg(long)]
    verbose: bool,
    #[command(flatten)]
    namespace: Namespace,
}

pub fn of_job(args: OfJobArgs, common: &Common) -> Outcome {
    let all = ask(DeploymentRequest::OfJob(args.namespace.job(args.job)), common)?;
    match all.first().filter(|_| args.latest) {
        Some(latest) => print(latest, common).map(|()| ExitCode::SUCCESS),
        None => list(&all, args.verbose, common),
    }
}

/// Promote the healthy canaries of a job, and wait until its deployment has ended
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hostler job promote web")]
pub struct PromoteJobArgs {
    /// A job's id, or the start of it
    job: String,
    #[command(flatten)]
    promotion: Promotion,
    #[command(flatten)]
    namespace: Namespace,
}

pub fn promote_job(args: PromoteJobArgs, common: &Common) -> Outcome {
    let all = ask(DeploymentRequest::OfJob(args.namespace.job(args.job.clone())), common)?;
    let latest = all.into_iter().next().ok_or_else(|| {
        Failure::failed(format!(
            "job {:?} has no deployment, and so no canaries to promote",
            args.job
        ))
    })?;
    let Promotion { groups, detach } = args.promotion;
    act(latest.id, latest.namespace, DeploymentAction::Promote(groups), !detach, common)
}

fn ask(request: DeploymentRequest, common: &Common) -> Result<Vec<DeploymentView>, Failure> {
    match agent::ask(Request::Deployment(request), common)? {
        Reply::Deployments(deployments) => Ok(deployments),
        _ => Err(agent::unexpected()),
    }
}

/// A deployment that is followed must succeed, unless it was asked to fail.
fn act(
    id: String,
    namespace: String,
    action: DeploymentAction,
    follow: bool,
    common: &Common,
) -> Outcome {
    let must_succeed = follow && !matches!(action, DeploymentAction::Fail);
    let last = ask(DeploymentRequest::Act { id, namespace, action, follow }, common)?.pop();
    let last = last.ok_or_else(agent::unexpected)?;
    let printed = print(&last, common);
    if must_succeed && last.status != "successful" {
        return Err(Failure::failed(format!(
            "deployment {:.8} has not succeeded: {}",
            last.id, last.status_description
        )));
    }
    printed.map(|()| ExitCode::SUCCESS)
}

fn print(deployment: &DeploymentView, common: &Common) -> Result<(), Failure> {
    if common.json { show::json(deployment) } else { show::text(&tables::deployment(deployment)) }
}

fn list(all: &[DeploymentView], whole_ids: bool, common: &Common) -> Outcome {
    match all {
        all if common.json => show::json(&all)?,
        [] => {
            show::note(format_args!("there are no deployments: each version of a service has one"))
        }
        all => show::text(&tables::deployments(all, whole_ids))?,
    }
    Ok(ExitCode::SUCCESS)
}
