//! The language of `template` blocks: Go's `text/template`, with consul-template's functions.
//!
//! [`Template::parse`] reads the text, and [`Template::render`] runs it. A render reaches the
//! outside only through [`Sources`], and reports the [`Dependency`] values that it used, so that
//! its caller can render again when one of them changes.
//!
//! No error quotes a value that was computed from a variable, a file or a secret.

mod error;
mod exec;
mod formats;
mod function;
mod library;
mod limits;
mod print;
mod request;
mod sources;
mod strings;
mod syntax;
#[cfg(test)]
mod tests;
mod time;
mod value;

use std::cell::OnceCell;
use std::collections::BTreeSet;

pub(crate) use self::error::TemplateError;
use self::function::Context;
pub(crate) use self::limits::MAX_TEMPLATE_BYTES;
pub(crate) use self::request::{ConsulResource, Request, VaultOperation, VaultQuery};
use self::sources::NoSources;
pub(crate) use self::sources::{Dependency, FileWrite, Sources, Variable, VariableMetadata};
use self::syntax::tree::Tree;
use self::value::Value;
use crate::plugin::Cancel;

/// How a template is read and run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// `{{` if it is empty.
    pub(crate) left_delimiter: String,
    /// `}}` if it is empty.
    pub(crate) right_delimiter: String,
    pub(crate) error_on_missing_key: bool,
    /// Names, in which `*` stands for anything. A denied function fails when it is called.
    pub(crate) function_denylist: Vec<String>,
}

/// A parsed template.
#[derive(Debug)]
pub(crate) struct Template {
    tree: Tree,
    error_on_missing_key: bool,
    /// The first function that it names and that only Consul can answer.
    pub(crate) consul_function: Option<String>,
}

/// The result of one render.
#[derive(Debug)]
pub(crate) struct Render {
    pub(crate) outcome: Outcome,
    /// All that the render asked for, whether it was there or not.
    pub(crate) used: BTreeSet<Dependency>,
}

/// How a render ended.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Complete(Vec<u8>),
    /// The render needs these first. They are for messages only, because a path that may hold a
    /// secret is redacted in them: watch [`Render::used`].
    Missing(BTreeSet<Dependency>),
    Failed(TemplateError),
    Cancelled,
}

impl Template {
    /// Finds errors of syntax, and functions that are unknown or not supported.
    pub(crate) fn parse(text: &[u8], options: &Options) -> Result<Self, TemplateError> {
        let delimiters = [&*options.left_delimiter, &*options.right_delimiter];
        let consul_function = OnceCell::new();
        let find = |name: &str| {
            if library::needs_consul(name) {
                consul_function.get_or_init(|| name.to_owned());
            }
            library::find(name, &options.function_denylist)
        };
        let tree = syntax::parser::parse(text, delimiters, &find)?;
        Ok(Self {
            tree,
            error_on_missing_key: options.error_on_missing_key,
            consul_function: consul_function.into_inner(),
        })
    }

    /// Runs the template. The thread needs 2 MiB of stack.
    pub(crate) fn render(&self, sources: &mut dyn Sources, cancel: &Cancel) -> Render {
        let mut context = Context::new(sources, cancel, library::methods);
        let result = exec::run(&self.tree, Value::Absent, self.error_on_missing_key, &mut context);
        let missing = std::mem::take(&mut context.missing);
        let outcome = match result {
            _ if cancel.is_cancelled() => Outcome::Cancelled,
            // An error may follow from the missing value, so it counts only once that is there.
            _ if !missing.is_empty() => Outcome::Missing(missing),
            Ok(output) => Outcome::Complete(output),
            Err(failure) => Outcome::Failed(failure.into()),
        };
        Render { outcome, used: std::mem::take(&mut context.used) }
    }
}

/// Renders a go-sockaddr template, such as `{{ GetPrivateIP }}`, for this machine.
pub(crate) fn render_sockaddr(text: &str) -> Result<String, String> {
    let (mut sources, cancel) = (NoSources, Cancel::never());
    let mut context = Context::new(&mut sources, &cancel, library::methods);
    let output = library::sockaddr::run(text.as_bytes(), &mut context);
    let output = output.map_err(|failure| TemplateError::from(failure).message)?;
    Ok(String::from_utf8_lossy(&output).into())
}
