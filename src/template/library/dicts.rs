//! Maps with string keys.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::template::error::Result;
use crate::template::function::Type::{Any, Dict, Str};
use crate::template::function::{Call, Context, Function, function};
use crate::template::limits::deeper;
use crate::template::print;
use crate::template::value::{Key, Map, MapType, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("sprig_dict", &[], |c| {
        let entry = |pair: &[Value]| {
            let key = print::to_bytes(&pair[0])?;
            c.context.budget.allocate(key.len())?;
            Ok((Key::String(key), pair.get(1).cloned().unwrap_or_else(|| "".into())))
        };
        Ok(Value::dict(c.args.chunks(2).map(entry).collect::<Result<Vec<_>>>()?))
    })
    .rest(Any),
    function("sprig_get", &[Dict, Str], |c| {
        Ok(c.map(0)?.get(&c.key(1)).unwrap_or_else(|| "".into()))
    }),
    function("sprig_set", &[Dict, Str, Any], |c| {
        c.context.insert(c.map(0)?, c.key(1), c.args[2].clone())?;
        Ok(c.args[0].clone())
    }),
    function("sprig_unset", &[Dict, Str], |c| {
        c.map(0)?.entries.borrow_mut().remove(&c.key(1));
        Ok(c.args[0].clone())
    }),
    function("sprig_hasKey", &[Dict, Str], |c| Ok(c.map(0)?.get(&c.key(1)).is_some().into())),
    function("sprig_pluck", &[Str], |c| Value::list(maps(c).filter_map(|it| it.get(&c.key(0)))))
        .rest(Dict),
    function("sprig_keys", &[], |c| {
        let entries =
            maps(c).map(|it| it.snapshot(&c.context.budget)).collect::<Result<Vec<_>>>()?;
        Value::strings(entries.iter().flatten().map(|it| it.0.value()))
    })
    .rest(Dict),
    function("sprig_values", &[Dict], |c| {
        Value::list(c.map(0)?.entries.borrow().values().cloned())
    }),
    function("sprig_pick", &[Dict], |c| select(c, true)).rest(Str),
    function("sprig_omit", &[Dict], |c| select(c, false)).rest(Str),
    function("sprig_dig", &[Any, Any, Any], dig).rest(Any),
    function("mergeMap", &[Dict, Dict], |c| merge_all(c, false)),
    function("mergeMapWithOverride", &[Dict, Dict], |c| merge_all(c, true)),
    function("sprig_merge sprig_mustMerge", &[Dict], |c| merge_all(c, false)).rest(Dict),
    function("sprig_mergeOverwrite sprig_mustMergeOverwrite", &[Dict], |c| merge_all(c, true))
        .rest(Dict),
    function("explodeMap", &[Dict], |c| {
        let entries = c.map(0)?.snapshot(&c.context.budget)?;
        nest(c.context, entries)
    }),
];

/// The arguments that are maps.
fn maps<'c>(call: &Call<'c, '_>) -> impl Iterator<Item = &'c Rc<Map>> + use<'c> {
    call.args.iter().filter_map(|it| if let Value::Map(map) = it { Some(map) } else { None })
}

pub(super) fn as_dict(value: &Value) -> Result<&Rc<Map>> {
    match value {
        Value::Map(map) if map.map_type == MapType::Dict => Ok(map),
        _ => Err(format!("a key holds type {} in place of a map", value.type_name()).into()),
    }
}

/// The map under `key`, which is made if there is nothing there.
pub(super) fn child(context: &mut Context, parent: &Rc<Map>, key: Key) -> Result<Rc<Map>> {
    if let Some(child) = parent.get(&key) {
        return as_dict(&child).cloned();
    }
    let child = Value::dict([]);
    context.budget.allocate(child.unshared_bytes())?;
    context.insert(parent, key, child.clone())?;
    as_dict(&child).cloned()
}

fn select(call: &Call, keeps_named: bool) -> Result<Value> {
    let named: BTreeSet<Key> = call.args[1..].iter().filter_map(Key::of).collect();
    Ok(Value::dict(
        call.map(0)?
            .snapshot(&call.context.budget)?
            .into_iter()
            .filter(|(key, _)| named.contains(key) == keeps_named),
    ))
}

/// The arguments are some keys, a default and a map.
fn dig(call: &mut Call) -> Result<Value> {
    let count = call.args.len() - 2;
    let mut found = call.args[count + 1].clone();
    for index in 0..count {
        let key @ Key::String(_) = call.key(index) else {
            return Err(call.wrong_type(index, "a string"));
        };
        match as_dict(&found)?.get(&key) {
            Some(value) => found = value,
            None => return Ok(call.args[count].clone()),
        }
    }
    Ok(found)
}

fn merge_all(call: &mut Call, overwrites: bool) -> Result<Value> {
    for source in maps(call).skip(1) {
        merge(call.context, call.map(0)?, source, overwrites, 0)?;
    }
    Ok(call.args[0].clone())
}

/// Changes `target`. Maps on both sides are merged, and an empty value counts as none.
fn merge(
    context: &mut Context,
    target: &Rc<Map>,
    source: &Map,
    overwrites: bool,
    depth: usize,
) -> Result<()> {
    let depth = deeper(depth)?;
    for (key, new) in source.snapshot(&context.budget)? {
        match (target.get(&key), &new) {
            (Some(Value::Map(old)), Value::Map(new))
                if old.map_type == new.map_type && !old.entries.borrow().is_empty() =>
            {
                merge(context, &old, new, overwrites, depth)?;
            }
            (old, _)
                if overwrites || !new.is_nil() && !old.as_ref().is_some_and(Value::is_true) =>
            {
                context.insert(target, key, new)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Turns keys such as `a/b` into nested maps.
pub(super) fn nest(context: &mut Context, entries: Vec<(Key, Value)>) -> Result<Value> {
    let root = Rc::<Map>::default();
    for (path, value) in entries {
        let mut names = path.bytes().split(|it| *it == b'/');
        let last = names.next_back().unwrap_or_default();
        let mut map = root.clone();
        for (depth, name) in names.enumerate() {
            deeper(depth)?;
            map = child(context, &map, Key::string(name))?;
        }
        if !last.is_empty() {
            context.insert(&map, Key::string(last), value)?;
        }
    }
    Ok(Value::Map(root))
}
