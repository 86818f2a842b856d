//! Holds a schema against the struct that its config is read into.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::DeserializeOwned;

use super::probe::{Found, RequestedType, Step, probe};
use crate::schema::{Spec, SpecKind, Type};

impl Spec {
    /// Where this schema and the serde type `C` disagree, a sentence for each place: a field of
    /// the schema that `C` ignores, a field of `C` that the schema lacks, or a type that does
    /// not fit.
    ///
    /// To ignore a field on purpose, give it the type [`IgnoredAny`](serde::de::IgnoredAny).
    /// Flattened structs and the insides of enums are not looked at.
    ///
    /// ```
    /// use hostler::schema::{Spec, Type};
    ///
    /// #[derive(serde::Deserialize)]
    /// struct Task { slots: u32 }
    ///
    /// let schema = |ty| Spec::object([("slots", Spec::attr(ty).required())]);
    /// assert!(schema(Type::Number).mismatches::<Task>().is_empty());
    /// assert_eq!(schema(Type::String).mismatches::<Task>().len(), 1);
    /// ```
    pub fn mismatches<C: DeserializeOwned>(&self) -> Vec<String> {
        between::<C>(Some(self))
    }
}

pub(super) fn between<C: DeserializeOwned>(schema: Option<&Spec>) -> Vec<String> {
    let mut comparison = Comparison { probe: probe::<C>, found: Vec::new() };
    let sent = match schema {
        Some(schema) => sent_as(schema),
        None if matches!(probe::<C>(&[]).wants, RequestedType::Struct(_)) => {
            Type::Object(BTreeMap::new())
        }
        None => Type::Any,
    };
    comparison.compare(&sent, &[]);
    comparison.found
}

/// The type of what a host sends for `spec`.
fn sent_as(spec: &Spec) -> Type {
    let parse = |ty| Type::parse(ty).unwrap_or(Type::Any);
    match spec.kind() {
        SpecKind::Object(fields) => {
            Type::Object(fields.iter().map(|(key, spec)| (key.clone(), sent_as(spec))).collect())
        }
        SpecKind::Array(specs) => Type::Tuple(specs.iter().map(sent_as).collect()),
        SpecKind::Attr { ty, .. } => parse(ty),
        SpecKind::BlockAttrs { ty, .. } => Type::map(parse(ty)),
        SpecKind::Block { nested: spec, .. } | SpecKind::Default { primary: spec, .. } => {
            sent_as(spec)
        }
        SpecKind::BlockList { nested, .. } | SpecKind::BlockSet { nested, .. } => {
            Type::list(sent_as(nested))
        }
        SpecKind::BlockMap { labels, nested, .. } => {
            labels.iter().fold(sent_as(nested), |ty, _| Type::map(ty))
        }
        SpecKind::Literal(_) => Type::Any,
    }
}

struct Comparison {
    probe: fn(&[Step<'_>]) -> Found,
    found: Vec<String>,
}

impl Comparison {
    fn compare(&mut self, sent: &Type, path: &[Step<'_>]) {
        match (sent, (self.probe)(path).wants) {
            (Type::Object(fields), RequestedType::Struct(names)) => {
                self.compare_fields(fields, names, path)
            }
            (Type::Object(fields), RequestedType::Map) => {
                fields.iter().for_each(|(key, ty)| self.compare(ty, &then(path, Step::Key(key))))
            }
            (Type::Map(element), RequestedType::Map) => {
                self.compare(element, &then(path, Step::Key("*")))
            }
            (Type::List(element) | Type::Set(element), RequestedType::List) => {
                self.compare(element, &then(path, Step::Item))
            }
            (Type::Any, _)
            | (_, RequestedType::Anything)
            | (Type::Bool, RequestedType::Bool)
            | (Type::Number, RequestedType::Number)
            | (Type::String, RequestedType::Text | RequestedType::Enum)
            | (Type::Tuple(_), RequestedType::List)
            | (Type::Map(_), RequestedType::Struct(_))
            | (Type::Map(_) | Type::Object(_), RequestedType::Enum) => {}
            (_, wants) => {
                let sent =
                    if let Type::Object(_) = sent { "block".into() } else { sent.to_string() };
                let taken = describe(wants);
                self.note(
                    path,
                    &format!(
                        "is a {sent} in the schema and {taken} in the struct: change one of them"
                    ),
                );
            }
        }
    }

    fn compare_fields(
        &mut self,
        fields: &BTreeMap<String, Type>,
        names: &[&str],
        path: &[Step<'_>],
    ) {
        let mut seen = BTreeSet::new();
        for (key, ty) in fields {
            let path = then(path, Step::Key(key));
            if names.contains(&key.as_str()) {
                seen.insert((self.probe)(&path).field);
                self.compare(ty, &path);
            } else {
                self.note(&path, "is in the schema, and the struct ignores it: add the field, or take it out of the schema");
            }
        }
        for name in names {
            let path = then(path, Step::Key(name));
            if seen.insert((self.probe)(&path).field) {
                self.note(&path, "is in the struct and not in the schema, so nobody can set it: add it to the schema");
            }
        }
    }

    fn note(&mut self, path: &[Step<'_>], problem: &str) {
        let name = path.iter().fold(String::new(), |name, step| match step {
            Step::Key(key) if name.is_empty() => (*key).into(),
            Step::Key(key) => format!("{name}.{key}"),
            Step::Item => name + "[]",
        });
        let name = if path.is_empty() { "the config".into() } else { format!("{name:?}") };
        self.found.push(format!("{name} {problem}"));
    }
}

fn then<'a>(path: &[Step<'a>], step: Step<'a>) -> Vec<Step<'a>> {
    [path, &[step]].concat()
}

fn describe(wants: RequestedType) -> &'static str {
    match wants {
        RequestedType::Anything => "anything",
        RequestedType::Nothing => "()",
        RequestedType::Bool => "a bool",
        RequestedType::Number => "a number",
        RequestedType::Text => "a string",
        RequestedType::Enum => "an enum",
        RequestedType::List => "a list",
        RequestedType::Map => "a map",
        RequestedType::Struct(_) => "a struct",
    }
}
