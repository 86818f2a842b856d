//! Fills in `${name}` in the values of a task's environment.
//!
//! As in Nomad, there are no expressions and no escapes here, and an unknown name stays as it is.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

/// The most bytes that filling in may make for one task. Linux passes a program at most 6 MiB.
const MAX_BYTES: usize = 8 << 20;
/// The longest chain of variables that each name the next.
const MAX_DEPTH: usize = 64;

/// In names that begin so, a character that a shell cannot have becomes `_`.
const CLEANED: [&str; 5] =
    ["NOMAD_ADDR_", "NOMAD_IP_", "NOMAD_PORT_", "NOMAD_HOST_PORT_", "NOMAD_META_"];

pub(in crate::alloc) type Map = BTreeMap<String, String>;

/// A task's variables, from sources of rising precedence.
pub(super) struct Environment<'a> {
    node: &'a Map,
    /// Each variable's definitions. The last one is the task's.
    definitions: BTreeMap<String, Vec<Definition<'a>>>,
    bytes_made: usize,
    /// The longest chain that has been named by the template that is being filled in.
    longest_chain: usize,
    /// The names of node properties that were asked for, and that the node lacks.
    missing: BTreeSet<String>,
}

#[derive(Clone)]
enum Definition<'a> {
    Template(&'a str),
    BeingFilled,
    /// With the length of the longest chain of templates that has made it.
    Value(String, usize),
}

/// A task's variables, filled in.
pub(in crate::alloc) struct Filled {
    pub(in crate::alloc) env: Map,
    pub(super) missing: BTreeSet<String>,
}

impl<'a> Environment<'a> {
    pub(super) fn new(node: &'a Map) -> Self {
        Self {
            node,
            definitions: BTreeMap::new(),
            bytes_made: 0,
            longest_chain: 0,
            missing: BTreeSet::new(),
        }
    }

    /// Defines a variable whose value names nothing.
    pub(super) fn set(&mut self, name: &str, value: String) {
        self.define(name, Definition::Value(value, 0));
    }

    /// Defines a variable whose value may name any other. Its own name means its earlier value.
    pub(super) fn set_template(&mut self, name: &str, template: &'a str) {
        self.define(name, Definition::Template(template));
    }

    fn define(&mut self, name: &str, definition: Definition<'a>) {
        self.definitions.entry(cleaned(name).into_owned()).or_default().push(definition);
    }

    pub(super) fn finish(mut self) -> Result<Filled, String> {
        let mut env = Map::new();
        for name in Vec::from_iter(self.definitions.keys().cloned()) {
            let value =
                self.variable(&name, 0).map_err(|why| format!("variable {name:?}: {why}"))?;
            env.insert(name, value.unwrap_or_default());
        }
        Ok(Filled { env, missing: self.missing })
    }

    /// Fills in `template` from what is defined so far.
    pub(super) fn fill(&mut self, template: &str, depth: usize) -> Result<String, String> {
        let (mut result, mut rest) = (String::new(), template);
        while let Some((before, after)) = rest.split_once("${") {
            result.push_str(before);
            let (name, tail) = after.split_at(after.find(['$', '}']).unwrap_or(after.len()));
            let value = if tail.starts_with('}') { self.look_up(name, depth)? } else { None };
            match value {
                Some(value) => {
                    self.bytes_made += value.len();
                    if self.bytes_made > MAX_BYTES {
                        return Err(format!(
                            "the environment passes the limit of {} MiB: put large values in files",
                            MAX_BYTES >> 20
                        ));
                    }
                    result.push_str(&value);
                    rest = &tail[1..];
                }
                None => {
                    result.push_str("${");
                    rest = after;
                }
            }
        }
        Ok(result + rest)
    }

    fn look_up(&mut self, written: &str, depth: usize) -> Result<Option<String>, String> {
        // `meta["a b"]` is `meta.a b`.
        let indexed = written.strip_suffix("\"]").and_then(|rest| rest.split_once("[\""));
        let name = indexed.map_or(written.to_owned(), |(root, key)| format!("{root}.{key}"));
        for variable in [Some(&*name), name.strip_prefix("env.")].into_iter().flatten() {
            if let Some(value) = self.variable(&cleaned(variable), depth)? {
                return Ok(Some(value));
            }
        }
        let property = self.node.get(&name).or_else(|| self.node.get(name.strip_prefix("node.")?));
        if property.is_none() && is_property(&name) {
            self.missing.insert(name);
        }
        Ok(property.cloned())
    }

    /// The last definition of `name` that is not itself being filled in.
    fn variable(&mut self, name: &str, depth: usize) -> Result<Option<String>, String> {
        let definitions = self.definitions.get(name).map_or(&[][..], Vec::as_slice);
        let Some(index) = definitions.iter().rposition(|it| !matches!(it, Definition::BeingFilled))
        else {
            return Ok(None);
        };
        let (value, chain) = match definitions[index].clone() {
            Definition::Value(value, chain) if depth + chain <= MAX_DEPTH => (value, chain),
            Definition::Template(template) if depth < MAX_DEPTH => {
                self.replace(name, index, Definition::BeingFilled);
                let outer = std::mem::take(&mut self.longest_chain);
                let value = self.fill(template, depth + 1)?;
                let chain = std::mem::replace(&mut self.longest_chain, outer) + 1;
                self.replace(name, index, Definition::Value(value.clone(), chain));
                (value, chain)
            }
            Definition::BeingFilled => return Ok(None),
            Definition::Value(..) | Definition::Template(_) => {
                return Err(format!(
                    "over {MAX_DEPTH} variables each name the next: shorten the chain"
                ));
            }
        };
        self.longest_chain = self.longest_chain.max(chain);
        Ok(Some(value))
    }

    fn replace(&mut self, name: &str, index: usize, definition: Definition<'a>) {
        if let Some(definitions) = self.definitions.get_mut(name) {
            definitions[index] = definition;
        }
    }
}

/// Fills in `text` from a finished environment and the node's properties.
pub(in crate::alloc) fn fill(text: &str, env: &Map, node: &Map) -> Result<String, String> {
    let mut environment = Environment::new(node);
    for (name, value) in env {
        environment.set(name, value.clone());
    }
    environment.fill(text, 0)
}

/// The name under which a task has a variable.
pub(super) fn cleaned(name: &str) -> Cow<'_, str> {
    if !CLEANED.iter().any(|prefix| name.starts_with(prefix)) {
        return name.into();
    }
    let plain = |byte: u8| if byte.is_ascii_alphanumeric() || byte == b'.' { byte } else { b'_' };
    name.bytes().map(|byte| char::from(plain(byte))).collect()
}

fn is_property(name: &str) -> bool {
    matches!(name.split_once('.'), Some(("attr" | "meta" | "node", _)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn filled(templates: &[(&str, &str)]) -> Result<Filled, String> {
        let node = Map::from([("meta.rack".into(), "7".into())]);
        let mut environment = Environment::new(&node);
        environment.set("PATH", "/bin:${kept}".into());
        environment.set("NOMAD_PORT_a-b", "80".into());
        templates.iter().for_each(|(name, template)| environment.set_template(name, template));
        environment.finish()
    }

    #[test]
    fn a_value_names_any_variable_or_property() {
        for (template, expected) in [
            ("${NOMAD_PORT_a_b} ${NOMAD_PORT_a-b}", "80 80"),
            ("${A} ${Z} ${a b} ${env[\"a b\"]}", "7 /x:/bin:${kept} c c"),
            ("${node.meta.rack} ${meta[\"rack\"]}", "7 7"),
            ("${X} ${none} ${${A}} $A ${", "${X} ${none} ${7} $A ${"),
        ] {
            let others =
                [("A", "${meta.rack}"), ("PATH", "/x:${PATH}"), ("Z", "${PATH}"), ("a b", "c")];
            let env = filled(&[&others[..], &[("X", template)]].concat()).unwrap().env;
            assert_eq!(env["X"], expected);
        }
        let missing = filled(&[("A", "${meta.x} ${shell}")]).unwrap().missing;
        assert_eq!(Vec::from_iter(missing), ["meta.x"]);
    }

    #[test]
    fn size_and_depth_have_limits() {
        let chain = |length: usize, copies: usize| {
            let link =
                |n: usize| (format!("v{n:05}"), format!("${{v{:05}}}", n + 1).repeat(copies));
            let links: Vec<_> = (0..length).map(link).collect();
            filled(&Vec::from_iter(links.iter().map(|(name, value)| (&**name, &**value)))).err()
        };
        assert_eq!(chain(64, 1), None);
        assert!(chain(50_000, 1).unwrap().contains("over 64 variables"));
        assert!(chain(60, 2).unwrap().contains("limit of 8 MiB"));
    }

    #[test]
    fn the_limit_on_a_chain_holds_in_any_order_of_its_names() {
        // Each step has no factor in common with 67, so it gives every link a name of its own.
        for step in [1, 2, 29, 66] {
            let error = |length: usize| {
                let name = |n: usize| format!("v{:02}", (n + 1) * step % 67);
                let link = |n| (name(n), format!("${{{}}}${{PATH}}", name(n + 1)));
                let links = Vec::from_iter((0..length).map(link));
                filled(&Vec::from_iter(links.iter().map(|(name, value)| (&**name, &**value)))).err()
            };
            assert_eq!(error(64), None, "{step}");
            assert!(error(65).is_some_and(|it| it.contains("over 64 variables")), "{step}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn text_that_names_nothing_known_is_kept(text in r#"(\$|\{|\}|\$\{|é|q|\["|"\]|\.){0,12}"#) {
            prop_assert_eq!(&filled(&[("X", &text)]).unwrap().env["X"], &text);
        }
    }
}
