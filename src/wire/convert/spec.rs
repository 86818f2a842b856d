//! Schemas.

use protobuf::MessageField;

use crate::schema::{Spec, SpecKind};
use crate::wire::proto::base::ConfigSchemaResponse;
use crate::wire::proto::hclspec::{self as pb, spec::Block};

/// The reply to `ConfigSchema`, or to `TaskConfigSchema`, which has the same one field.
pub(in crate::wire) fn write_schema_reply(schema: Option<&Spec>) -> ConfigSchemaResponse {
    ConfigSchemaResponse { spec: schema.map(write).into(), ..Default::default() }
}

fn write(spec: &Spec) -> pb::Spec {
    let child = |spec: Box<Spec>| MessageField::some(write(&spec));
    let special_fields = Default::default();
    let block = match spec.kind().clone() {
        SpecKind::Object(children) => {
            let attributes =
                children.into_iter().map(|(name, spec)| (name, write(&spec))).collect();
            Block::Object(pb::Object { attributes, special_fields })
        }
        SpecKind::Array(items) => {
            Block::Array(pb::Array { values: items.iter().map(write).collect(), special_fields })
        }
        SpecKind::Attr { name, ty, required } => {
            Block::Attr(pb::Attr { name, type_: ty, required, special_fields })
        }
        SpecKind::Block { name, required, nested } => {
            Block::BlockValue(pb::Block { name, required, nested: child(nested), special_fields })
        }
        SpecKind::BlockAttrs { name, ty, required } => {
            Block::BlockAttrs(pb::BlockAttrs { name, type_: ty, required, special_fields })
        }
        SpecKind::BlockList { name, min_items, max_items, nested } => {
            Block::BlockList(pb::BlockList {
                name,
                min_items,
                max_items,
                nested: child(nested),
                special_fields,
            })
        }
        SpecKind::BlockSet { name, min_items, max_items, nested } => {
            Block::BlockSet(pb::BlockSet {
                name,
                min_items,
                max_items,
                nested: child(nested),
                special_fields,
            })
        }
        SpecKind::BlockMap { name, labels, nested } => {
            Block::BlockMap(pb::BlockMap { name, labels, nested: child(nested), special_fields })
        }
        SpecKind::Default { primary, default } => Block::Default(pb::Default {
            primary: child(primary),
            default: child(default),
            special_fields,
        }),
        SpecKind::Literal(value) => Block::Literal(pb::Literal { value, special_fields }),
    };
    pb::Spec { block: Some(block), ..Default::default() }
}

/// Reads what [`write_schema_reply`] writes. The decoder bounds the depth, at 49.
#[cfg(feature = "host")]
pub(in crate::wire) fn read_schema_reply(
    bytes: &[u8],
) -> Result<Option<Spec>, crate::plugin::PluginError> {
    use crate::plugin::PluginError;

    /// Docker's schema, the largest known, is under a hundredth of this.
    const MAX_BYTES: usize = 1 << 20;
    if bytes.len() > MAX_BYTES {
        return Err(PluginError::other(format!(
            "its schema has {} bytes, and the limit is {MAX_BYTES}",
            bytes.len()
        )));
    }
    let reply: ConfigSchemaResponse = crate::wire::codec::decode(bytes)?;
    let incomplete =
        || PluginError::other("its schema has a part that is empty, or of an unknown kind");
    reply.spec.into_option().map(|spec| read(spec).ok_or_else(incomplete)).transpose()
}

#[cfg(feature = "host")]
fn read(message: pb::Spec) -> Option<Spec> {
    let child = |field: MessageField<pb::Spec>| read(field.into_option()?).map(Box::new);
    Some(Spec::from_kind(match message.block? {
        Block::Object(object) => {
            let children =
                object.attributes.into_iter().map(|(name, spec)| Some((name, read(spec)?)));
            SpecKind::Object(children.collect::<Option<_>>()?)
        }
        Block::Array(array) => {
            SpecKind::Array(array.values.into_iter().map(read).collect::<Option<_>>()?)
        }
        Block::Attr(pb::Attr { name, type_: ty, required, .. }) => {
            SpecKind::Attr { name, ty, required }
        }
        Block::BlockValue(pb::Block { name, required, nested, .. }) => {
            SpecKind::Block { name, required, nested: child(nested)? }
        }
        Block::BlockAttrs(pb::BlockAttrs { name, type_: ty, required, .. }) => {
            SpecKind::BlockAttrs { name, ty, required }
        }
        Block::BlockList(pb::BlockList { name, min_items, max_items, nested, .. }) => {
            SpecKind::BlockList { name, min_items, max_items, nested: child(nested)? }
        }
        Block::BlockSet(pb::BlockSet { name, min_items, max_items, nested, .. }) => {
            SpecKind::BlockSet { name, min_items, max_items, nested: child(nested)? }
        }
        Block::BlockMap(pb::BlockMap { name, labels, nested, .. }) => {
            SpecKind::BlockMap { name, labels, nested: child(nested)? }
        }
        Block::Default(pb::Default { primary, default, .. }) => {
            SpecKind::Default { primary: child(primary)?, default: child(default)? }
        }
        Block::Literal(literal) => SpecKind::Literal(literal.value),
    }))
}
