//! A task's parsed templates, and what renders and writes one of them.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use sha2::{Digest as _, Sha256};

use super::env_file;
use super::files::Location;
use super::ledger::{Digest, Ledger};
use super::sources::{Answers, TaskSources};
use crate::alloc::hooks::check_cancel;
use crate::alloc::hooks::inputs::Inputs;
use crate::alloc::hooks::task_env::TaskEnv;
use crate::alloc::scope::TaskScope;
use crate::alloc::task_runner::interpolate::Map;
use crate::job::{Template, TemplateSource};
use crate::plugin::{Cancel, PluginError};
use crate::sys::beneath::Access;
use crate::sys::isolation::Doing;
use crate::template::{self, Options, Outcome};

/// Nomad's `function_denylist`.
const DENIED: [&str; 3] = ["executeTemplate", "plugin", "writeToFile"];

/// One template of the task.
pub(super) struct Entry {
    pub(super) spec: Template,
    pub(super) destination: Location,
    /// With the digest of its text. It is empty if the file is rendered and its source has gone.
    parsed: Option<(template::Template, Digest)>,
    /// Whether its last render, if it has had one, read something that may change.
    pub(super) may_change: bool,
}

/// A complete render.
pub(super) struct Rendered {
    pub(super) content: Vec<u8>,
    pub(super) inputs: Digest,
}

pub(super) struct Renderer {
    scope: TaskScope,
    env: TaskEnv,
    has_sandbox: bool,
    pub(super) entries: Vec<Entry>,
    pub(super) inputs: Inputs,
    pub(super) ledger: Ledger,
}

/// The destination is quoted as the job has it, since a secret may have been filled into it.
fn failure(spec: &Template, why: impl Display) -> PluginError {
    PluginError::invalid(format!("template {:?}: {why}", spec.destination))
}

/// Keeps the cause, by which the runner knows the host's own lack of space or descriptors.
fn io_failure(spec: &Template, cause: io::Error) -> PluginError {
    failure(spec, &cause).caused_by(cause)
}

/// No delimiter would be found in UTF-16. Any other source keeps its bytes, which need not be text.
fn from_utf16(source: Vec<u8>) -> Vec<u8> {
    match encoding_rs::UTF_8.decode(&source) {
        (text, encoding, false) if encoding != encoding_rs::UTF_8 => text.into_owned().into_bytes(),
        _ => source,
    }
}

impl Renderer {
    pub(super) fn new(
        scope: &TaskScope,
        env: TaskEnv,
        ledger: Ledger,
    ) -> Result<Self, PluginError> {
        let has_sandbox = scope.shared.host.client.disable_file_sandbox != Some(true);
        let (inputs, entries) = (Inputs::new(scope), Vec::new());
        let mut renderer = Self { scope: scope.clone(), env, has_sandbox, entries, inputs, ledger };
        for (index, spec) in scope.snapshot().spec().templates.iter().enumerate() {
            let entry = renderer.load(index, spec)?;
            renderer.entries.push(entry);
        }
        Ok(renderer)
    }

    fn load(&self, index: usize, spec: &Template) -> Result<Entry, PluginError> {
        let destination = match self.env.destination(&spec.destination) {
            Err(_) if !self.has_sandbox => {
                Location::Host(self.env.paths.on_host(&self.env.fill_path(&spec.destination)?))
            }
            inside => Location::Task(inside?),
        };
        let text = match &spec.source {
            TemplateSource::Data(text) => Some(text.clone().into_bytes()),
            TemplateSource::File(name) => {
                let path = self.env.fill_path(name)?;
                let read = Location::to_read(&self.env.paths, &path, self.has_sandbox)
                    .and_then(|source| self.read_source(index, &source, &destination));
                let is_rendered = self.ledger.rendered.contains_key(&index) && destination.exists();
                match read.doing(format_args!("read its source {name:?}")) {
                    Err(error) if error.kind() == ErrorKind::NotFound && is_rendered => None,
                    other => Some(from_utf16(other.map_err(|cause| io_failure(spec, cause))?)),
                }
            }
        };
        let denied = self.scope.shared.host.client.function_denylist.clone();
        let options = Options {
            left_delimiter: spec.left_delimiter.clone(),
            right_delimiter: spec.right_delimiter.clone(),
            error_on_missing_key: spec.error_on_missing_key,
            function_denylist: denied.unwrap_or_else(|| DENIED.map(String::from).into()),
        };
        let parse = |text: Vec<u8>| match template::Template::parse(&text, &options) {
            Ok(parsed) => Ok((parsed, Sha256::digest(&text).into())),
            Err(error) => Err(failure(spec, error)),
        };
        let parsed = text.map(parse).transpose()?;
        Ok(Entry { spec: spec.clone(), destination, may_change: parsed.is_some(), parsed })
    }

    /// A source that is its own destination is lost at the first render, so a copy of it is kept.
    fn read_source(
        &self,
        index: usize,
        source: &Location,
        destination: &Location,
    ) -> io::Result<Vec<u8>> {
        if source != destination {
            return source.read();
        }
        let dir = if source.is_in_memory() { "private/" } else { "" };
        let copy = PathBuf::from(format!("{dir}.hostler-template-{index}"));
        let copy = Location::to_read(&self.env.paths, &copy, true)?;
        if !copy.exists() {
            copy.write(&source.read()?, Access::mode(0o600))?;
        }
        copy.read()
    }

    /// Whether the template at `index` is to be rendered again when an input changes.
    pub(super) fn is_watched(&self, index: usize) -> bool {
        self.entries[index].may_change && !self.entries[index].spec.once
    }

    pub(super) fn has_dependencies(&self) -> bool {
        (0..self.entries.len()).any(|index| self.is_watched(index))
    }

    /// Renders one template. With no result, `inputs` has been told what it waits for.
    pub(super) fn render(
        &mut self,
        index: usize,
        cancel: &Cancel,
    ) -> Result<Option<Rendered>, PluginError> {
        let Entry { spec, parsed: Some((parsed, text)), .. } = &self.entries[index] else {
            return Ok(None);
        };
        // Another template is to write the file, or it was there before and is being replaced.
        let waits_for = |file: &Location| {
            let mut others = self.entries.iter().enumerate().filter(|(other, _)| *other != index);
            self.ledger.rendered.contains_key(&index)
                || others.any(|(_, other)| other.destination == *file)
        };
        let mut sources = TaskSources {
            env: &self.env,
            inputs: &mut self.inputs,
            has_sandbox: self.has_sandbox,
            is_env: spec.env,
            waits_for: &waits_for,
            cancel,
            answers: Answers::new(text),
        };
        let render = parsed.render(&mut sources, cancel);
        let mut answers = sources.answers;
        let rendered = match (answers.problem.take(), render.outcome) {
            (Some(why), _) => {
                self.inputs.note_problem(why);
                return Ok(None);
            }
            (_, Outcome::Complete(content)) => Some(Rendered { content, inputs: answers.digest() }),
            (_, Outcome::Missing(missing)) => {
                missing.into_iter().for_each(|it| self.inputs.note_missing(it));
                None
            }
            (_, Outcome::Failed(error)) => return Err(failure(spec, error)),
            (_, Outcome::Cancelled) => return check_cancel(cancel).map(|()| None),
        };
        self.entries[index].may_change = !render.used.is_empty();
        Ok(rendered)
    }

    pub(super) fn write(&mut self, index: usize, rendered: &Rendered) -> Result<(), PluginError> {
        let Entry { spec, destination, .. } = &self.entries[index];
        let access = Access { mode: spec.perms, uid: spec.uid, gid: spec.gid };
        match destination.write(&rendered.content, access) {
            // That is no shortage of the host's, which a wait would end.
            Err(error) if error.kind() == ErrorKind::StorageFull && destination.is_in_memory() => {
                Err(failure(spec, "it does not fit in that directory's memory: put it in local/"))
            }
            written => written.doing("write it").map_err(|cause| io_failure(spec, cause)),
        }?;
        self.ledger.rendered.insert(index, rendered.inputs);
        Ok(())
    }

    /// Returns once every template has its file. One that has it from an earlier run keeps it, unless
    /// its inputs have changed and are all there.
    pub(super) fn render_for_start(&mut self, cancel: &Cancel) -> Result<(), PluginError> {
        self.ledger.unannounced.clear();
        let entries = &self.entries;
        let has_file = |index: usize| entries.get(index).is_some_and(|it| it.destination.exists());
        self.ledger.rendered.retain(|&index, _| has_file(index));
        loop {
            self.inputs.begin_round();
            let before = self.ledger.rendered.len();
            for index in 0..self.entries.len() {
                let earlier = self.ledger.rendered.get(&index).copied();
                self.inputs.has_read_own_service = false;
                if (earlier.is_none() || self.is_watched(index))
                    && let Some(new) = self.render(index, cancel)?
                    && earlier != Some(new.inputs)
                {
                    // Its own services are withdrawn for a restart. Their return would change the
                    // file again, and with that restart the task without end.
                    match earlier.is_some() && self.inputs.has_read_own_service {
                        true => self.inputs.ask_for_another_round(),
                        false => self.write(index, &new)?,
                    }
                }
            }
            self.ledger.save(&self.scope);
            match self.ledger.rendered.len() {
                all if all == self.entries.len() => return Ok(()),
                // One of them may read the file of a later one.
                now if now > before => {}
                _ => self.inputs.wait_for_missing(cancel)?,
            }
        }
    }

    /// The variables in the files of the templates with `env`. A later file wins.
    pub(super) fn environment(&self) -> Result<Map, PluginError> {
        let mut env = Map::new();
        for Entry { spec, destination, .. } in self.entries.iter().filter(|it| it.spec.env) {
            let text =
                destination.read().doing("read it back").map_err(|it| io_failure(spec, it))?;
            env.extend(env_file::parse(&text).map_err(|error| failure(spec, error))?);
        }
        Ok(env)
    }
}
