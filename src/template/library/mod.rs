//! The functions and methods that a template can call: Go's, consul-template's and Sprig's.
//!
//! Each file has the table of one family. A function that needs a server is a row of
//! [`UNSUPPORTED`] until it has a [`super::Dependency`] and a method of [`super::Sources`].

mod builtin;
mod case;
mod certificates;
mod consul;
mod crypto;
mod dates;
mod der;
mod dicts;
mod discovery;
mod encoding;
mod lists;
mod math;
mod outside;
mod paths;
mod records;
mod regex;
mod scratch;
mod selector;
mod semver;
pub(super) mod sockaddr;
mod text;
mod url;
mod values;
mod variables;
mod vault;

use super::function::{Body, Function, Type};
use super::value::{IntType, MapType, Value};
use crate::model::glob;
use crate::schema::nearest;

const fn unsupported(names: &'static str, needs: &'static str) -> Function {
    Function::new(names, &[], Body::Unsupported(needs)).rest(Type::Any)
}

const UNSUPPORTED: &[Function] = &[
    unsupported("caLeaf caRoots connect", "Consul Connect"),
    unsupported("exportedServices importedServices partitions", "Consul's admin partitions"),
];

static DENIED: Function = Function::new("", &[], Body::Denied).rest(Type::Any);

/// All but Go's own functions, which cannot be denied.
const TABLES: &[&[Function]] = &[
    case::FUNCTIONS,
    certificates::FUNCTIONS,
    consul::FUNCTIONS,
    consul::PAIR_FUNCTIONS,
    crypto::FUNCTIONS,
    dates::FUNCTIONS,
    dicts::FUNCTIONS,
    discovery::FUNCTIONS,
    encoding::FUNCTIONS,
    lists::FUNCTIONS,
    math::FUNCTIONS,
    outside::FUNCTIONS,
    paths::FUNCTIONS,
    regex::FUNCTIONS,
    scratch::FUNCTIONS,
    semver::FUNCTIONS,
    sockaddr::FUNCTIONS,
    text::FUNCTIONS,
    url::FUNCTIONS,
    values::FUNCTIONS,
    variables::FUNCTIONS,
    vault::FUNCTIONS,
    UNSUPPORTED,
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    builtin::FUNCTIONS.iter().chain(TABLES.iter().copied().flatten()).flat_map(Function::names)
}

/// The function of that name, or else a name that is close to it.
pub(super) fn find(name: &str, denylist: &[String]) -> Result<&'static Function, Option<String>> {
    let is_denied = || denylist.iter().any(|pattern| glob::matches(pattern, name));
    let found = Function::find(TABLES, name).map(|it| if is_denied() { &DENIED } else { it });
    found.or_else(|| Function::find(&[builtin::FUNCTIONS], name)).ok_or_else(|| {
        let in_sprig = names().find(|it| it.strip_prefix("sprig_") == Some(name));
        in_sprig.or_else(|| nearest(name, names())).map(String::from)
    })
}

pub(super) fn needs_consul(name: &str) -> bool {
    Function::find(&[consul::FUNCTIONS], name).is_some()
}

pub(super) fn methods(receiver: &Value) -> &'static [Function] {
    match receiver {
        Value::Time(_) => dates::TIME_METHODS,
        Value::Int(_, IntType::Duration) => dates::DURATION_METHODS,
        Value::Int(_, IntType::NanoTime) => dates::NANO_TIME_METHODS,
        Value::Int(_, IntType::Month | IntType::Weekday) => &[values::STRING_METHOD],
        Value::Map(map) if matches!(map.map_type, MapType::Items | MapType::ItemsPointer) => {
            variables::ITEMS_METHODS
        }
        Value::Struct(it) => match it.type_name {
            scratch::TYPE => scratch::METHODS,
            semver::TYPE | semver::POINTER_TYPE => semver::METHODS,
            variables::ITEM_TYPE => variables::ITEM_METHODS,
            variables::VARIABLE_TYPE => variables::VARIABLE_METHODS,
            _ if it.text.is_some() => &[values::STRING_METHOD],
            _ => &[],
        },
        _ => &[],
    }
}
