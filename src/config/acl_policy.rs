//! Reads ACL policies, in HCL 1 or JSON, as far as a node needs them.

use std::collections::{BTreeMap, BTreeSet};

use super::cursor::Parsed;
use super::json::Objects;
use super::source::{self, FileLimits};
use super::{hcl1, json};
use crate::model::glob;
use crate::schema::tree::{Entry, Node, Source};
use crate::schema::value::Value;

const DENY: &str = "deny";

/// The rules of all the policies of one token. The default allows nothing.
#[derive(Debug, Default)]
pub(crate) struct AclRules {
    /// The capabilities, by a namespace's name or pattern.
    namespaces: BTreeMap<String, BTreeSet<String>>,
    /// The `policy` of each `node` block.
    node: BTreeSet<String>,
}

impl AclRules {
    /// After an error the rules are incomplete, and may lack a `deny`.
    pub(crate) fn add(&mut self, name: &str, text: &str) -> Parsed<()> {
        let (path, limits) = (format!("policy {name:?}"), FileLimits::default());
        let bytes = source::read_bytes(path.as_ref(), text.as_bytes(), limits)?;
        let source = Source::decode(path.as_ref(), &bytes)?;
        let root = match source::is_json(&source) {
            true => json::parse(&source, limits.nesting, Objects::Blocks)?,
            false => hcl1::parse(&source, limits.nesting)?,
        };
        for block in blocks(&root, "node")? {
            self.node.extend(words(block, "policy")?);
        }
        for block in blocks(&root, "namespace")? {
            // A block with no label has its settings where the labels would be.
            if block.entries().any(|label| label.value.blocks("namespace").is_err()) {
                self.add_namespace("default", block)?;
                continue;
            }
            for label in block.entries() {
                for body in label.value.blocks("namespace")? {
                    self.add_namespace(&label.key, body)?;
                }
            }
        }
        Ok(())
    }

    fn add_namespace(&mut self, name: &str, body: &Node) -> Parsed<()> {
        let capabilities = self.namespaces.entry(name.to_owned()).or_default();
        capabilities.extend(words(body, "capabilities")?);
        for policy in words(body, "policy")? {
            // Only the capabilities that a node checks. No policy gives `alloc-node-exec`.
            let implied = match &*policy {
                "read" | "scale" => "read-job",
                "write" => "read-job submit-job read-logs read-fs alloc-exec alloc-lifecycle",
                _ => DENY,
            };
            capabilities.extend(implied.split(' ').map(String::from));
        }
        Ok(())
    }

    /// One rule decides: that with the namespace's name, or else the pattern that has the most of
    /// its letters. Of two such patterns, Nomad takes the later in order of name.
    pub(crate) fn allows(&self, namespace: &str, capability: &str) -> bool {
        let closest = || {
            let fitting = self.namespaces.iter().filter(|(it, _)| glob::matches(it, namespace));
            Some(fitting.max_by_key(|(it, _)| it.len() - it.matches('*').count())?.1)
        };
        let rule = self.namespaces.get(namespace).or_else(closest);
        rule.is_some_and(|rule| rule.contains(capability) && !rule.contains(DENY))
    }

    /// `policy` is `read` or `write`.
    pub(crate) fn allows_node(&self, policy: &str) -> bool {
        (self.node.contains(policy) || self.node.contains("write")) && !self.node.contains(DENY)
    }
}

/// Nomad's reader ignores the case of a key.
fn named<'a>(node: &'a Node, key: &'a str) -> impl Iterator<Item = &'a Entry> {
    let is_named = move |entry: &&Entry| entry.key.to_uppercase() == key.to_uppercase();
    node.entries().filter(is_named).filter(|entry| !entry.value.is_null())
}

fn blocks<'a>(node: &'a Node, key: &'a str) -> Parsed<Vec<&'a Node>> {
    let mut all = Vec::new();
    for entry in named(node, key) {
        all.extend(entry.value.blocks(key)?);
    }
    Ok(all)
}

/// The strings under `key`, alone or in a list.
fn words(node: &Node, key: &str) -> Parsed<Vec<String>> {
    let mut all = Vec::new();
    for entry in named(node, key) {
        let values = match entry.value.to_value() {
            Value::List(values) => values,
            value => vec![value],
        };
        for value in values {
            all.push(value.to_text().map_err(|why| entry.place.error(format!("{key}: {why}")))?);
        }
    }
    all.retain(|word| !word.is_empty());
    Ok(all)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rules(policies: &[&str]) -> AclRules {
        let mut rules = AclRules::default();
        policies.iter().for_each(|text| rules.add("test", text).unwrap());
        rules
    }

    #[test]
    fn only_the_closest_rule_counts() {
        let rules = rules(&[r#"
            namespace "*" { policy = "write" }
            namespace "*-web" { policy = "deny" }
            namespace "prod-web" { capabilities = ["read-logs"] }
            namespace "secrets" { variables { path "*" { capabilities = ["read"] } } }
        "#]);
        let reads = |namespace| ["read-logs", "read-fs"].map(|it| rules.allows(namespace, it));
        assert_eq!(reads("other"), [true, true]);
        assert_eq!(reads("test-web"), [false, false]);
        assert_eq!(reads("prod-web"), [true, false]);
        assert_eq!(reads("secrets"), [false, false]);
        assert!(!rules.allows("other", "alloc-node-exec") && !rules.allows_node("read"));
    }

    #[test]
    fn every_spelling_is_read() {
        for text in [
            "\u{feff}namespace \"default\" {\r\n\tpolicy = \"read\"\r\n}\r\nnode { policy = \"read\" }",
            r#"namespace { capabilities = ["read-job"] } node = { policy = "read" }"#,
            r#"Namespace default { Policy = "read" } NODE { POLICY = "read" }"#,
            r#"{"namespace": {"default": {"policy": "read"}}, "node": {"policy": "read"}}"#,
            r#"{"namespace": [{"default": [{"policy": "read"}]}], "node": [{"policy": "read"}]}"#,
        ] {
            let rules = rules(&[text]);
            assert!(rules.allows("default", "read-job") && rules.allows_node("read"), "{text}");
            assert!(!rules.allows("other", "read-job") && !rules.allows_node("write"), "{text}");
        }
        assert!(AclRules::default().add("test", "namespace \"a\" {").is_err());
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_deny_wins_wherever_it_stands(
            grants in prop::collection::vec("read|write", 1..4),
            at in 0..4usize,
            in_one_policy: bool,
        ) {
            let text = |policy: &str| {
                format!("namespace \"a\" {{ policy = {policy:?} }}\nnode {{ policy = {policy:?} }}\n")
            };
            let allows = |texts: &[String]| {
                let joined = [texts.concat()];
                let texts = if in_one_policy { &joined[..] } else { texts };
                let rules = rules(&Vec::from_iter(texts.iter().map(String::as_str)));
                [rules.allows("a", "read-job"), rules.allows_node("read")]
            };
            let mut texts = Vec::from_iter(grants.iter().map(|policy| text(policy)));
            prop_assert_eq!(allows(&texts), [true; 2]);
            texts.insert(at.min(texts.len()), text(DENY));
            prop_assert_eq!(allows(&texts), [false; 2]);
        }
    }
}
