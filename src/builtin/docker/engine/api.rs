//! The engine's containers and images, as far as the driver reads them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::client::Engine;
use super::error::{EngineError, found};
use super::time::parse_time;
use crate::model::{null_as_default, shorten};
use crate::plugin::Cancel;

const MAX_WARNINGS: usize = 32;
const MAX_WARNING_BYTES: usize = 1024;

fn warnings<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let all: Vec<String> = null_as_default(from)?;
    Ok(all.iter().take(MAX_WARNINGS).map(|it| shorten(it, MAX_WARNING_BYTES).into()).collect())
}

fn time<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SystemTime>, D::Error> {
    Ok(parse_time(&null_as_default::<_, String>(from)?))
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(in super::super) struct Container {
    pub id: String,
    /// Its image's id.
    pub image: String,
    pub state: State,
    pub config: Config,
    pub host_config: Value,
    #[serde(default, deserialize_with = "null_as_default")]
    pub network_settings: NetworkSettings,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(in super::super) struct State {
    pub running: bool,
    #[serde(rename = "OOMKilled")]
    pub oom_killed: bool,
    pub exit_code: i32,
    #[serde(deserialize_with = "time")]
    pub started_at: Option<SystemTime>,
    #[serde(deserialize_with = "time")]
    pub finished_at: Option<SystemTime>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(in super::super) struct Config {
    pub tty: bool,
    pub stop_signal: Value,
    #[serde(deserialize_with = "null_as_default")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(in super::super) struct NetworkSettings {
    /// The path of its network namespace.
    pub sandbox_key: String,
    #[serde(deserialize_with = "null_as_default")]
    pub networks: BTreeMap<String, Addresses>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(in super::super) struct Addresses {
    #[serde(rename = "IPAddress")]
    pub v4: String,
    #[serde(rename = "GlobalIPv6Address")]
    pub v6: String,
}

/// A line of the list of containers.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(in super::super) struct ListedContainer {
    pub id: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub names: Vec<String>,
    /// Seconds since 1970.
    pub created: u64,
    #[serde(default, deserialize_with = "null_as_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub mounts: Vec<ListedMount>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(in super::super) struct ListedMount {
    pub source: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(in super::super) struct Image {
    pub id: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub repo_tags: Vec<String>,
}

/// The answer to a request to create something.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(in super::super) struct Created {
    pub id: String,
    #[serde(default, deserialize_with = "warnings")]
    pub warnings: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Updated {
    #[serde(deserialize_with = "warnings")]
    warnings: Vec<String>,
}

impl Engine {
    pub(in super::super) fn container(&self, id: &str) -> Result<Container, EngineError> {
        self.get(&["containers", id, "json"]).parse()
    }

    /// The containers that have `label`, which is `KEY=VALUE`.
    pub(in super::super) fn containers(
        &self,
        label: &str,
        stopped_too: bool,
        cancel: &Cancel,
    ) -> Result<Vec<ListedContainer>, EngineError> {
        let filters = serde_json::json!({ "label": [label] }).to_string();
        let call = self.get(&["containers", "json"]).query("filters", &filters);
        call.query("all", &stopped_too.to_string()).cancel(cancel).parse()
    }

    pub(in super::super) fn create(
        &self,
        name: &str,
        body: &Value,
    ) -> Result<Created, EngineError> {
        self.post(&["containers", "create"]).query("name", name).json(body).parse()
    }

    /// Changes a container's limits, and gives the engine's warnings.
    pub(in super::super) fn update(
        &self,
        id: &str,
        limits: &Value,
    ) -> Result<Vec<String>, EngineError> {
        let reply =
            self.post(&["containers", id, "update"]).json(limits).parse::<Option<Updated>>()?;
        Ok(reply.unwrap_or_default().warnings)
    }

    /// Returns the id of an exec that is yet to start.
    pub(in super::super) fn create_exec(
        &self,
        id: &str,
        body: &Value,
        cancel: &Cancel,
    ) -> Result<String, EngineError> {
        Ok(self.post(&["containers", id, "exec"]).json(body).cancel(cancel).parse::<Created>()?.id)
    }

    pub(in super::super) fn signal(&self, id: &str, signal: &str) -> Result<(), EngineError> {
        self.post(&["containers", id, "kill"]).query("signal", signal).run()
    }

    /// Kills and removes a container, with its anonymous volumes. One that is gone is no error,
    /// nor is one that someone else is removing.
    pub(in super::super) fn remove(&self, id: &str) -> Result<(), EngineError> {
        match self.delete(&["containers", id]).query("force", "1").query("v", "1").run() {
            Err(error) if error.is_missing() || error.is_conflict() => Ok(()),
            other => other,
        }
    }

    pub(in super::super) fn image(
        &self,
        name: &str,
        cancel: &Cancel,
    ) -> Result<Option<Image>, EngineError> {
        found(self.get(&["images", name, "json"]).cancel(cancel).parse())
    }
}
