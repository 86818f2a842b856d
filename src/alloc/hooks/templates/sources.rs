//! Answers what one render asks for, and keeps a digest of the answers.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use sha2::{Digest as _, Sha256};

use super::files::{Location, read_all};
use super::ledger::Digest;
use crate::alloc::backend::ReadError;
use crate::alloc::hooks::inputs::Inputs;
use crate::alloc::hooks::task_env::TaskEnv;
use crate::plugin::Cancel;
use crate::sys::beneath::Access;
use crate::sys::isolation::privileges::User;
use crate::sys::shortage::is_shortage;
use crate::template::{self, FileWrite, MAX_TEMPLATE_BYTES, Request, Sources};
use crate::tool::{Call, Tool};
use crate::variables::VariableMetadata;

/// What consul-template gives the program of a `plugin` call.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct TaskSources<'a> {
    pub(super) env: &'a TaskEnv,
    pub(super) inputs: &'a mut Inputs,
    pub(super) has_sandbox: bool,
    /// Whether the output becomes the task's environment.
    pub(super) is_env: bool,
    /// Whether to wait for a file that is not there. Otherwise that is an error, as in Nomad.
    pub(super) waits_for: &'a dyn Fn(&Location) -> bool,
    pub(super) cancel: &'a Cancel,
    pub(super) answers: Answers,
}

pub(super) struct Answers {
    digest: RefCell<Sha256>,
    /// Why one could not be given just now. The render's failure then says nothing of the template.
    pub(super) problem: Option<String>,
}

impl Answers {
    pub(super) fn new(text: &Digest) -> Self {
        Self { digest: Sha256::new_with_prefix(text).into(), problem: None }
    }

    pub(super) fn digest(self) -> Digest {
        self.digest.into_inner().finalize().into()
    }

    fn add(&self, answer: impl Serialize) {
        self.digest.borrow_mut().update(rmp_serde::to_vec(&answer).unwrap_or_default());
    }

    fn refusal(&mut self, error: ReadError) -> String {
        match error {
            ReadError::Refused(why) => why,
            ReadError::Unavailable(why) => self.problem.insert(why).clone(),
        }
    }
}

fn for_template(metadata: VariableMetadata) -> template::VariableMetadata {
    let [create_time, modify_time] = metadata.unix_times();
    let VariableMetadata { namespace, path, create_index, modify_index, .. } = metadata;
    template::VariableMetadata {
        namespace,
        path,
        create_index,
        modify_index,
        create_time,
        modify_time,
    }
}

impl Sources for TaskSources<'_> {
    fn env(&self, name: &str) -> Option<String> {
        // As in Nomad, a template gets a secret only through the task's `env`.
        let property = || self.env.properties.get(name).filter(|_| !name.starts_with("secret."));
        let value = self.env.own.get(name).or_else(property).cloned();
        self.answers.add(&value);
        value
    }

    fn file(&mut self, path: &Path) -> Result<Option<Vec<u8>>, String> {
        let location = Location::to_read(&self.env.paths, path, self.has_sandbox);
        let location = location.map_err(|error| error.to_string())?;
        match location.open().inspect(|file| self.inputs.watch_file(file)).and_then(read_all) {
            Ok(content) => {
                self.answers.add(&Sha256::digest(&content)[..]);
                Ok(Some(content))
            }
            Err(error) if error.kind() == ErrorKind::NotFound && (self.waits_for)(&location) => {
                Ok(None)
            }
            Err(error) if is_shortage(&error) => {
                Err(self.answers.refusal(ReadError::Unavailable(error.to_string())))
            }
            Err(error) => Err(error.to_string()),
        }
    }

    fn variable(
        &mut self,
        namespace: Option<&str>,
        path: &str,
    ) -> Result<Option<template::Variable>, String> {
        let found = self.inputs.variable(namespace, path, self.is_env);
        let found = found.map_err(|error| self.answers.refusal(error))?;
        self.answers.add(found.as_ref().map(|it| (it.metadata.modify_index, &it.items)));
        Ok(found
            .map(|it| template::Variable { metadata: for_template(it.metadata), items: it.items }))
    }

    fn variables(
        &mut self,
        namespace: Option<&str>,
        prefix: &str,
    ) -> Result<Vec<template::VariableMetadata>, String> {
        let listed = self.inputs.list(namespace, prefix);
        let listed = listed.map_err(|error| self.answers.refusal(error))?;
        self.answers.add(Vec::from_iter(listed.iter().map(|it| (&it.path, it.modify_index))));
        Ok(listed.into_iter().map(for_template).collect())
    }

    fn query(&mut self, request: &Request) -> Result<Option<Arc<serde_json::Value>>, String> {
        let found = self.inputs.query(request).map_err(|error| self.answers.refusal(error))?;
        self.answers.add(&found);
        Ok(found)
    }

    /// The operator has allowed this function, which writes anywhere, as in Nomad.
    fn write_file(&mut self, request: &FileWrite<'_>) -> Result<(), String> {
        let write = || {
            let location = Location::to_read(&self.env.paths, request.path, false)?;
            let mut content = match request.append.then(|| location.read()) {
                Some(Err(error)) if error.kind() != ErrorKind::NotFound => return Err(error),
                earlier => earlier.and_then(Result::ok).unwrap_or_default(),
            };
            content.extend(request.content);
            let uid = id(request.user, |name| Ok(User::find(name)?.map(|user| user.uid)))?;
            let gid = id(request.group, |name| {
                Ok(nix::unistd::Group::from_name(name)?.map(|group| group.gid.as_raw()))
            })?;
            location.write(&content, Access { mode: request.mode, uid, gid })
        };
        write().map_err(|error| error.to_string())
    }

    fn run_plugin(&mut self, program: &str, arguments: &[String]) -> Result<Vec<u8>, String> {
        let call = Call {
            max_output: MAX_TEMPLATE_BYTES,
            timeout: PLUGIN_TIMEOUT,
            cancel: self.cancel.clone(),
            ..Call::new("its program")
        };
        let tool = Tool::find(program).map_err(|_| "its program is no executable file")?;
        // What it has printed may be secret, so a failure gives only its status.
        let output = tool.output(arguments, &call).map_err(|error| error.message().to_owned())?;
        if !output.status.success() {
            return Err(format!("its program has failed, with {}", output.status));
        }
        self.answers.add(&output.stdout);
        Ok(output.stdout.into_bytes())
    }
}

/// The id of a user or a group that is given by name or number. Empty text is the host's own.
fn id(given: &str, find: impl Fn(&str) -> io::Result<Option<u32>>) -> io::Result<Option<u32>> {
    if given.is_empty() {
        return Ok(None);
    }
    let found = find(given)?.or(given.parse().ok());
    found.map(Some).ok_or_else(|| io::Error::other("the machine has no such user or group"))
}
