//! Job files. HCL 2 and JSON each become one tree, in HCL's names, which `read` turns into a job.

mod api;
mod artifact;
mod blocks;
mod constraints;
mod document;
mod functions;
mod hcl2;
mod hcl_json;
mod keys;
mod launches;
mod locals;
mod network;
mod read;
mod reschedule;
mod scope;
mod secret;
#[cfg(feature = "cluster")]
mod server;
mod service;
mod template;
mod tokens;
mod update;
mod variables;
mod volume;

use std::io::Read;
use std::path::Path;

pub(super) use self::blocks::choice;
pub(super) use self::constraints::on_node as node_constraints;
use self::document::Document;
pub use self::variables::JobVariables;
pub(super) use self::volume::access_mode as volume_access_mode;
use super::json::{self, Objects};
use super::section::Section;
use super::source::{self, FileLimits};
use crate::model::check_name;
use crate::schema::ConfigError;
use crate::schema::tree::{Node, Source};
use crate::task::Job;

/// A Nomad job file, read.
///
/// ```
/// use hostler::config::{JobFile, JobVariables};
///
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("web.nomad.hcl");
/// std::fs::write(&path, r#"
///     variable "copies" { default = 1 }
///     job "web" {
///       group "front" {
///         count = var.copies
///         task "serve" { driver = "exec" }
///       }
///     }
/// "#)?;
/// let file = JobFile::load(&path, &JobVariables::from_env().set("copies", "3"))?;
/// assert_eq!(file.job.groups[0].count, 3);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobFile {
    /// What it says to run. Each task's `config` is checked later, against its driver's schema.
    pub job: Job,
    /// What was ignored, one line each.
    pub warnings: Vec<String>,
}

impl JobFile {
    /// Reads HCL 2 in its native or its JSON syntax, or the JSON that `nomad job run -output` prints.
    ///
    /// What would change a task's behaviour and is not supported is an error.
    pub fn load(path: impl AsRef<Path>, variables: &JobVariables) -> Result<Self, ConfigError> {
        Self::load_with(path, variables, FileLimits::default())
    }

    /// As [`JobFile::load`], with other bounds on each file.
    pub fn load_with(
        path: impl AsRef<Path>,
        variables: &JobVariables,
        limits: FileLimits,
    ) -> Result<Self, ConfigError> {
        Self::read(path.as_ref(), source::open(path.as_ref())?, variables, limits)
    }

    /// As [`JobFile::load_with`], from `reader`. Errors call the job `path`, and the paths in its
    /// functions start at the directory of `path`.
    pub fn read(
        path: impl AsRef<Path>,
        reader: impl Read,
        variables: &JobVariables,
        limits: FileLimits,
    ) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let source = Source::decode(path, &source::read_bytes(path, reader, limits)?)?;
        let mut warnings = Vec::new();
        let json =
            source::is_json(&source).then(|| json::parse(&source, limits.nesting, Objects::Plain));
        let tree = match json.transpose()? {
            None => hcl2::evaluate(&Document::parse(&source)?, variables, limits, &mut warnings)?,
            Some(root) if hcl_json::is_hcl(&root) => hcl2::evaluate(
                &hcl_json::parse(&source, limits)?,
                variables,
                limits,
                &mut warnings,
            )?,
            Some(root) => {
                variables.check_unused(path, &mut warnings)?;
                api::rewrite(&root)?
            }
        };
        let mut file = read::job_file(&tree, read::Author::User)?;
        file.warnings.extend(warnings);
        if let Some(namespace) = variables.namespace()
            && !names_a_namespace(&tree)?
        {
            check_name(namespace).map_err(|problem| {
                ConfigError::new(format!("namespace {namespace:?}: {problem}"))
            })?;
            file.job.namespace = namespace.to_owned();
        }
        Ok(file)
    }
}

/// Reads the `Job` of an allocation from a Nomad server, with only the group of that name.
#[cfg(feature = "cluster")]
pub(crate) fn from_server(job: &serde_json::Value, group: &str) -> Result<Job, ConfigError> {
    let text = server::as_api_json(job, group)?.to_string();
    let source = Source::decode(Path::new("the server's job"), text.as_bytes())?;
    let root = json::parse(&source, FileLimits::default().nesting, Objects::Plain)?;
    Ok(read::job_file(&api::rewrite(&root)?, read::Author::Server)?.job)
}

fn names_a_namespace(tree: &Node) -> Result<bool, ConfigError> {
    let jobs = Section { name: "", node: tree }.labelled("job")?;
    jobs.first().map_or(Ok(false), |(_, job)| Ok(job.text("namespace")?.is_some()))
}
