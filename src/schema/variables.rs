//! What `${...}` can name in a task's config.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::eval::{Failure, Scope, Step};
use super::nearest;
use super::value::Value;

/// A task's environment and its node's properties. The default has none, as in a plugin's config.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Variables {
    /// The task's environment: `${NOMAD_TASK_DIR}`, or `${env["a.b"]}`.
    pub(crate) env: BTreeMap<String, String>,
    /// By full name: `attr.kernel.name`, `meta.rack`, `node.unique.name`, `node.datacenter`.
    pub(crate) node: BTreeMap<String, String>,
}

impl Variables {
    fn get(&self, name: &str) -> Option<&String> {
        self.env.get(name).or_else(|| self.node.get(name))
    }

    /// Replaces each `${name}` in a value of `env` or `meta`, as Nomad does outside a driver's
    /// config: there are no expressions and no escapes, and an unknown name stays as it is.
    pub(crate) fn interpolate(&self, text: &str) -> String {
        let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
        let mut result = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            result.push_str(before);
            let (name, tail) = after.split_at(after.find(|c| !is_name(c)).unwrap_or(after.len()));
            match (self.get(name), tail.strip_prefix('}')) {
                (Some(value), Some(tail)) => {
                    result.push_str(value);
                    rest = tail;
                }
                _ => {
                    result.push_str("${");
                    rest = after;
                }
            }
        }
        result + rest
    }
}

impl Scope for Variables {
    fn variable(&self, root: &str, steps: &[Step]) -> Result<(Cow<'_, Value>, usize), Failure> {
        let mut name = root.to_owned();
        for step in steps {
            name.push('.');
            name.push_str(&step.key()?);
        }
        let found = self.get(&name).or_else(|| match name.split_once('.')? {
            ("env", key) => self.env.get(key),
            // `node.attr.x` and `node.meta.x`.
            ("node", key) => self.node.get(key),
            _ => None,
        });
        if let Some(value) = found {
            return Ok((Cow::Owned(Value::String(value.clone())), steps.len()));
        }
        let known = self.env.keys().chain(self.node.keys()).map(String::as_str);
        let help = match nearest(&name, known) {
            Some(near) => format!("did you mean {near:?}?"),
            None => "write `$${` for a literal `${`".into(),
        };
        Err(Failure::unknown_variable(&name, help))
    }
}
