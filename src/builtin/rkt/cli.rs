//! Runs `rkt`, and reads its answers.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::builtin::runtime::{Call, Tool, version_after};
use crate::model::{TaskConfig, shorten};
use crate::plugin::{Cancel, PluginError};

/// The annotation that says which task an app was prepared for.
pub(super) const OWNER_ANNOTATION: &str = "hostler/task";
const MIN_VERSION: [u64; 3] = [1, 27, 0];
/// For a command that may download or unpack an image.
const IMAGE_TIMEOUT: Duration = Duration::from_secs(3600);
/// So long that `rkt image gc` removes no image, and only the unpacked trees that no pod uses.
const KEEP_ALL_IMAGES: &str = "--grace-period=876000h";

/// A pod's whole UUID. rkt would take a part of one for any pod that starts so.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Uuid(String);

impl TryFrom<String> for Uuid {
    type Error = PluginError;

    fn try_from(text: String) -> Result<Self, PluginError> {
        let is_uuid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
        if is_uuid { Ok(Self(text)) } else { Err(unexpected("a pod's UUID", &text)) }
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) struct Versions {
    pub(super) rkt: String,
    pub(super) appc: String,
}

/// What `rkt prepare` is given.
pub(super) struct Preparation {
    /// The command, with the options that may stand beside a pod's manifest.
    pub(super) command: Vec<String>,
    pub(super) args: Vec<String>,
    pub(super) env_file: String,
    /// The variables that no line of `env_file` can hold.
    pub(super) manifest_env: BTreeMap<String, String>,
}

/// What `rkt status` says of a pod.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Status {
    pub(super) running: bool,
    /// It appears once stage 1 has set up the networks.
    pub(super) pid: Option<u32>,
    pub(super) address: Option<IpAddr>,
}

#[derive(Deserialize)]
struct ListedPod {
    name: Uuid,
    #[serde(default)]
    state: String,
    /// Seconds since 1970.
    created_at: Option<i64>,
    #[serde(default)]
    apps: Vec<ListedApp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ListedApp {
    image_id: String,
    user_annotations: BTreeMap<String, String>,
}

#[derive(Clone)]
pub(super) struct Cli(Tool);

impl Cli {
    pub(super) fn find(path: &str) -> Result<Self, PluginError> {
        Tool::find(path).map(Self)
    }

    /// As [`find`](Self::find), for a pod that runs already: an rkt that is missing just now fails
    /// only the calls that need it.
    pub(super) fn find_or_assume(path: &str) -> Self {
        Self::find(path).unwrap_or_else(|_| match std::path::absolute(path) {
            Ok(file) if path.contains('/') => Self(Tool::at(&file)),
            _ => Self(Tool::at(Path::new(path))),
        })
    }

    pub(super) fn argv(&self, args: Vec<String>) -> Vec<String> {
        self.0.argv(args)
    }

    fn run(&self, args: &[&str]) -> Result<String, PluginError> {
        self.0.run(args, &Call::new(&format!("rkt {}", args.join(" "))))
    }

    /// rkt writes an empty list as `null`.
    fn list<T: DeserializeOwned>(&self, args: &[&str]) -> Result<Vec<T>, PluginError> {
        Ok(json::<Option<_>>(&self.run(args)?)?.unwrap_or_default())
    }

    /// It fails for a version that is too old.
    pub(super) fn versions(&self) -> Result<Versions, PluginError> {
        let text = self.run(&["version"])?.to_lowercase();
        let find =
            |marker| version_after(&text, marker).ok_or_else(|| unexpected("its versions", &text));
        let (rkt, appc) = (find("rkt version")?, find("appc version")?);
        let mut parts = rkt.split('.').map(|part| part.parse().unwrap_or(0));
        if MIN_VERSION.map(|_| parts.next().unwrap_or(0)) < MIN_VERSION {
            let oldest = MIN_VERSION.map(|part| part.to_string()).join(".");
            return Err(PluginError::other(format!(
                "rkt {rkt} is too old: install {oldest} or later"
            )));
        }
        Ok(Versions { rkt: rkt.into(), appc: appc.into() })
    }

    /// Runs a command that may need the network, and so may succeed another time.
    pub(super) fn download(
        &self,
        what: &str,
        args: &[String],
        task: &TaskConfig,
        cancel: &Cancel,
    ) -> Result<String, PluginError> {
        let dir = task.task_dir();
        let call =
            Call { dir: &dir, timeout: IMAGE_TIMEOUT, cancel: cancel.clone(), ..Call::new(what) };
        self.0
            .run(args, &call)
            .map_err(|error| if cancel.is_cancelled() { error } else { error.recoverable() })
    }

    /// Gives the image's id.
    pub(super) fn fetch(
        &self,
        args: &[String],
        task: &TaskConfig,
        cancel: &Cancel,
    ) -> Result<String, PluginError> {
        let id = last_line(&self.download("rkt fetch", args, task, cancel)?);
        let is_hash = |hash: &str| hash.len() >= 64 && hash.chars().all(|c| c.is_ascii_hexdigit());
        if id.strip_prefix("sha512-").is_some_and(is_hash) {
            Ok(id)
        } else {
            Err(unexpected("an image's id", &id))
        }
    }

    /// For `manifest_env`, rkt first prepares a draft, whose manifest then gets those variables.
    pub(super) fn prepare(
        &self,
        pod: &Preparation,
        task: &TaskConfig,
        cancel: &Cancel,
    ) -> Result<Uuid, PluginError> {
        let dir = &task.task_dir();
        let prepare = |args: &[String], stdin: &str| {
            let call = Call {
                dir,
                stdin: stdin.as_bytes(),
                timeout: IMAGE_TIMEOUT,
                cancel: cancel.clone(),
                ..Call::new("rkt prepare")
            };
            Uuid::try_from(last_line(&self.0.run(&[&pod.command, args].concat(), &call)?))
        };
        let draft = prepare(&pod.args, &pod.env_file)?;
        if pod.manifest_env.is_empty() {
            return Ok(draft);
        }
        let manifest = self.manifest(&draft);
        self.remove_pod(&draft)?;
        let manifest = with_variables(manifest?, &pod.manifest_env)?;
        prepare(&["--pod-manifest=/dev/stdin".into()], &manifest.to_string())
    }

    fn manifest(&self, pod: &Uuid) -> Result<Value, PluginError> {
        // The text is not quoted, since it holds the task's variables.
        serde_json::from_str(&self.run(&["cat-manifest", &pod.0])?).map_err(|cause| {
            PluginError::other(format!("the manifest of pod {pod} is not JSON")).caused_by(cause)
        })
    }

    /// Turns the names of ports in the pod's manifest into their numbers. `rkt prepare` has
    /// refused a name that is not there.
    pub(super) fn app_ports(
        &self,
        pod: &Uuid,
        names: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, i32>, PluginError> {
        if names.is_empty() {
            return Ok(BTreeMap::new());
        }
        let manifest = self.manifest(pod)?;
        let ports = manifest["apps"][0]["app"]["ports"].as_array().into_iter().flatten();
        let ports: BTreeMap<&str, u16> = ports
            .filter_map(|port| {
                Some((port["name"].as_str()?, port["port"].as_u64()?.try_into().ok()?))
            })
            .collect();
        let number = |(label, name): (&String, &String)| match ports.get(name.as_str()) {
            Some(&port) => Ok((label.clone(), port.into())),
            None => {
                Err(PluginError::other(format!("the manifest of pod {pod} has no port {name:?}")))
            }
        };
        names.iter().map(number).collect()
    }

    pub(super) fn status(&self, pod: &Uuid) -> Result<Status, PluginError> {
        // Only this form has the pid.
        self.run(&["status", &pod.0]).map(|text| Status::parse(&text))
    }

    fn pods(&self) -> Result<Vec<ListedPod>, PluginError> {
        self.list(&["list", "--format=json"])
    }

    /// Stops the pod if need be, and removes it. One that is gone is no error.
    pub(super) fn remove_pod(&self, pod: &Uuid) -> Result<(), PluginError> {
        let remove = || match self.run(&["rm", &pod.0]) {
            Err(error) if !error.message().contains("no matches found") => Err(error),
            _ => Ok(()),
        };
        remove().or_else(|error| {
            self.run(&["stop", "--force", &pod.0]).map_err(|_| error)?;
            self.run(&["status", "--wait=10s", &pod.0])?;
            remove()
        })
    }

    /// The pods that are marked with an owner that `is_wanted` accepts.
    fn marked_pods(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<ListedPod>, PluginError> {
        let is_marked = |app: &ListedApp| {
            app.user_annotations.get(OWNER_ANNOTATION).is_some_and(|owner| is_wanted(owner))
        };
        let mut pods = self.pods()?;
        pods.retain(|pod| pod.apps.iter().any(is_marked));
        Ok(pods)
    }

    /// The pod of the task's latest run.
    pub(super) fn latest_pod_of(&self, owner: &str) -> Result<Option<Uuid>, PluginError> {
        let pods = self.marked_pods(|other| other == owner)?.into_iter();
        Ok(pods.max_by_key(|pod| (pod.state == "running", pod.created_at)).map(|pod| pod.name))
    }

    pub(super) fn remove_prepared_pods_of(&self, owner: &str) -> Result<(), PluginError> {
        let pods = self.marked_pods(|other| other == owner)?;
        let mut prepared = pods.iter().filter(|pod| pod.state == "prepared");
        prepared.try_for_each(|pod| self.remove_pod(&pod.name))
    }

    pub(super) fn remove_pods_of(&self, owner: &str) -> Result<(), PluginError> {
        self.remove_marked_pods(|other| other == owner)
    }

    pub(super) fn remove_marked_pods(
        &self,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<(), PluginError> {
        self.marked_pods(is_wanted)?.iter().try_for_each(|pod| self.remove_pod(&pod.name))
    }

    pub(super) fn images(&self) -> Result<BTreeSet<String>, PluginError> {
        #[derive(Deserialize)]
        struct Image {
            id: String,
        }
        let images = self.list::<Image>(&["image", "list", "--format=json"])?;
        Ok(images.into_iter().map(|image| image.id).collect())
    }

    /// Whether any pod, whoever's it is, has the image.
    pub(super) fn is_in_a_pod(&self, image: &str) -> Result<bool, PluginError> {
        Ok(self.pods()?.iter().flat_map(|pod| &pod.apps).any(|app| app.image_id == image))
    }

    /// One that is gone is no error.
    pub(super) fn remove_image(&self, image: &str) -> Result<(), PluginError> {
        self.run(&["image", "rm", image])?;
        self.run(&["image", "gc", KEEP_ALL_IMAGES]).map(drop)
    }
}

impl Status {
    fn parse(text: &str) -> Self {
        let value = |key| text.lines().find_map(|line| line.trim().strip_prefix(key));
        let networks = value("networks=").unwrap_or_default().split(',');
        let mut addresses = networks.filter_map(|it| it.rsplit_once('=')?.1.parse::<IpAddr>().ok());
        Self {
            running: value("state=") == Some("running"),
            pid: value("pid=").and_then(|pid| pid.parse().ok()),
            address: addresses.find(|address| !address.is_loopback() && !address.is_unspecified()),
        }
    }
}

/// A pod's manifest, whose app has `variables` in place of any with their names.
fn with_variables(
    mut manifest: Value,
    variables: &BTreeMap<String, String>,
) -> Result<Value, PluginError> {
    let app = manifest.pointer_mut("/apps/0/app").and_then(Value::as_object_mut);
    let app = app.ok_or_else(|| PluginError::other("rkt has prepared a pod with no app"))?;
    let others = app.get("environment").and_then(Value::as_array).into_iter().flatten();
    let others =
        others.filter(|it| it["name"].as_str().is_none_or(|it| !variables.contains_key(it)));
    let added =
        variables.iter().map(|(name, value)| serde_json::json!({"name": name, "value": value}));
    let all = others.cloned().chain(added).collect();
    app.insert("environment".into(), all);
    Ok(manifest)
}

fn last_line(text: &str) -> String {
    text.trim().lines().next_back().unwrap_or_default().into()
}

fn json<T: DeserializeOwned>(text: &str) -> Result<T, PluginError> {
    serde_json::from_str(text).map_err(|cause| unexpected("its usual JSON", text).caused_by(cause))
}

fn unexpected(wanted: &str, text: &str) -> PluginError {
    PluginError::other(format!("rkt printed {:?} in place of {wanted}", shorten(text.trim(), 200)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn reads_a_status() {
        let prepared = "state=prepared\ncreated=2020-01-02 06:49:17.802 +0000 UTC\n";
        assert_eq!(Status::parse(prepared), Status::default());
        let fly = Status::parse("state=running\nnetworks=\npid=29810\nexited=false\n");
        assert_eq!(fly, Status { running: true, pid: Some(29810), address: None });
        let networks = "networks=lo:ip4=127.0.0.1, a:ip4=<nil>, default:ip4=172.16.28.2\r\n";
        assert_eq!(Status::parse(networks).address, Some([172, 16, 28, 2].into()));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_status_is_found_among_other_lines(noise in "(app-\\PC{0,20}\n){0,5}", pid: u32) {
            let status = Status::parse(&format!("{noise}state=running\n{noise}pid={pid}"));
            prop_assert_eq!(status, Status { running: true, pid: Some(pid), address: None });
        }

        #[test]
        fn only_a_whole_uuid_is_one(uuid in "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", cut in 0..36_usize) {
            prop_assert!(Uuid::try_from(uuid[..cut].to_owned()).is_err());
            prop_assert!(Uuid::try_from(uuid).is_ok());
        }
    }
}
