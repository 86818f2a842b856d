//! What a job is known by.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Job;

/// A job's namespace and id. A `&str` converts to an id in the namespace `default`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobId {
    /// `NOMAD_NAMESPACE`.
    pub namespace: String,
    /// `NOMAD_JOB_ID`.
    pub id: String,
}

impl JobId {
    /// The job `id` of `namespace`.
    pub fn new(namespace: impl Into<String>, id: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), id: id.into() }
    }

    /// The periodic or parameterized job that has launched this one, whose id is `PARENT/NAME`.
    ///
    /// This holds for local jobs. In a cluster, any job's id may have a slash.
    pub fn parent(&self) -> Option<Self> {
        Some(Self::new(&self.namespace, self.id.rsplit_once('/')?.0))
    }
}

impl From<&str> for JobId {
    fn from(id: &str) -> Self {
        Self::new("default", id)
    }
}

impl From<&Job> for JobId {
    fn from(job: &Job) -> Self {
        Self::new(&job.namespace, &job.id)
    }
}

impl From<&Self> for JobId {
    fn from(id: &Self) -> Self {
        id.clone()
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "default" => f.pad(&self.id),
            namespace => f.pad(&format!("{}@{namespace}", self.id)),
        }
    }
}
