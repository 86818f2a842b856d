//! A schema as a flat list, for people to read.

use super::eval::{Budget, Evaluator};
use super::spec::dotted;
use super::{Spec, SpecKind, Variables};

/// One attribute or block of a schema. Its text comes from the plugin: escape it for a terminal.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Field {
    /// The name that a user writes, after those of the blocks around it: `gc.image_delay`.
    pub name: String,
    /// An attribute's type, such as `list(string)`, or the kind of block, such as `block list`.
    pub ty: String,
    /// Whether it must be given.
    pub required: bool,
    /// What it is when absent, as one line of HCL.
    pub default: Option<String>,
}

impl Spec {
    /// Every attribute and block that a user can write, each block before its own fields.
    pub fn fields(&self) -> Vec<Field> {
        let mut fields = Vec::new();
        self.describe("", "", &Budget::default(), &mut fields);
        fields
    }

    fn describe(&self, path: &str, key: &str, budget: &Budget, fields: &mut Vec<Field>) {
        let (ty, required) = match self.kind() {
            SpecKind::Attr { ty, required, .. } => (ty.clone(), *required),
            SpecKind::Block { required, .. } => ("block".into(), *required),
            SpecKind::BlockAttrs { ty, required, .. } => (format!("block of {ty}"), *required),
            SpecKind::BlockList { min_items, .. } => ("block list".into(), *min_items > 0),
            SpecKind::BlockSet { min_items, .. } => ("block set".into(), *min_items > 0),
            SpecKind::BlockMap { labels, .. } => (format!("block by {}", labels.join(", ")), false),
            _ => {
                let first = fields.len();
                for (key, part) in self.parts() {
                    part.describe(path, key, budget, fields);
                }
                if let SpecKind::Default { default, .. } = self.kind()
                    && let SpecKind::Literal(source) = default.kind()
                    && let Some(field) = fields.get_mut(first)
                {
                    let value = Evaluator::new(&Variables::default(), budget).source(source);
                    field.default.get_or_insert(
                        value.map_or_else(|_| source.clone(), |value| value.to_hcl()),
                    );
                }
                return;
            }
        };
        let name = dotted(path, self.input_name(key).unwrap_or(key));
        fields.push(Field { name: name.clone(), ty, required, default: None });
        if let Some(nested) = self.nested() {
            nested.describe(&name, "", budget, fields);
        }
    }
}
