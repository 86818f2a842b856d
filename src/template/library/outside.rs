//! The environment, files and programs, and the fetching of every dependency.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::model::shorten;
use crate::template::error::{Failure, Result};
use crate::template::function::Type::Str;
use crate::template::function::{Call, Function, function};
use crate::template::limits::check_bytes;
use crate::template::request::Request;
use crate::template::sources::{Dependency, FileWrite, Sources};
use crate::template::strings::{contains, trim_space};
use crate::template::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("env", &[Str], |c| Ok(env(c).unwrap_or_default().into())),
    function("envOrDefault", &[Str, Str], |c| {
        Ok(env(c).map_or_else(|| c.args[1].clone(), Value::from))
    }),
    function("mustEnv", &[Str], |c| {
        let name =
            if c.may_quote() { format!(" {:?}", shorten(c.text(0)?, 100)) } else { String::new() };
        let value = env(c).filter(|it| !it.is_empty());
        Ok(value
            .ok_or_else(|| format!("the environment variable{name} is empty or not set"))?
            .into())
    }),
    function("file", &[Str], file),
    function("writeToFile", &[Str, Str, Str, Str, Str], write_to_file).rest(Str),
    function("plugin", &[Str], plugin).rest(Str),
];

/// The most files, variables, lists of variables and queries that one render reads.
const MAX_DEPENDENCIES: usize = 10_000;
const MAX_PATH_BYTES: usize = 4096;

/// What [`fetch`] does when a dependency has no value.
#[derive(PartialEq, Eq)]
pub(super) enum IfAbsent {
    Wait,
    GoOn,
}

/// Records a dependency, and reads it unless this render has done so before.
pub(super) fn fetch(
    call: &mut Call,
    dependency: Dependency,
    if_absent: IfAbsent,
    read: impl FnOnce(&mut dyn Sources) -> std::result::Result<Option<Value>, String>,
) -> Result<Option<Value>> {
    if call.args.iter().any(|it| it.bytes().len() > MAX_PATH_BYTES) {
        return Err(format!("the path passes the limit of {MAX_PATH_BYTES} bytes").into());
    }
    let shown = if call.may_quote() { dependency.clone() } else { dependency.redacted() };
    let context = &mut *call.context;
    if !context.fetched.contains_key(&dependency) {
        if context.used.len() >= MAX_DEPENDENCIES {
            let message =
                format!("the render passes the limit of {MAX_DEPENDENCIES} files and variables");
            return Err(Failure::limit(message));
        }
        context.used.insert(dependency.clone());
        let value = read(context.sources).map_err(|cause| format!("{shown}: {cause}"))?;
        context.budget.allocate(value.as_ref().map_or(0, Value::unshared_bytes))?;
        context.fetched.insert(dependency.clone(), value);
    }
    let value = context.fetched.get(&dependency).cloned().flatten();
    if value.is_none() && if_absent == IfAbsent::Wait {
        context.missing.insert(shown);
    }
    Ok(value)
}

/// Asks a server, and waits until `read` makes a value of its answer. Calls with the same `label` give
/// the same value throughout a render.
pub(super) fn query(
    call: &mut Call,
    request: &Request,
    label: String,
    read: impl FnOnce(&serde_json::Value) -> Option<Value>,
) -> Result<Option<Value>> {
    let ask = |sources: &mut dyn Sources| Ok(sources.query(request)?.and_then(|json| read(&json)));
    fetch(call, Dependency::Query(label), IfAbsent::Wait, ask)
}

fn env(call: &mut Call) -> Option<String> {
    let name = call.text(0).ok()?;
    let value = call.context.sources.env(name)?;
    // Paths are often made of Nomad's own variables, so messages can still quote those.
    let is_public = [
        "NOMAD_JOB_",
        "NOMAD_GROUP_",
        "NOMAD_TASK_",
        "NOMAD_ALLOC_",
        "NOMAD_SECRETS_DIR",
        "NOMAD_NAMESPACE",
    ];
    call.context.has_read_secret |= !is_public.iter().any(|it| name.starts_with(it));
    Some(value)
}

fn file(call: &mut Call) -> Result<Value> {
    if call.bytes(0).is_empty() {
        return Ok("".into());
    }
    let path = Path::new(OsStr::from_bytes(call.bytes(0)));
    let read = |sources: &mut dyn Sources| Ok(sources.file(path)?.map(Value::from));
    let content = fetch(call, Dependency::File(path.into()), IfAbsent::Wait, read)?;
    call.context.has_read_secret = true;
    Ok(content.unwrap_or_else(|| "".into()))
}

/// The arguments are a path, a user, a group, a mode, flags if there are six, and the content.
fn write_to_file(call: &mut Call) -> Result<Value> {
    let flags = if call.args.len() == 6 { call.bytes(4) } else { &[] };
    let line_end: &[u8] = if contains(flags, b"newline") { b"\n" } else { b"" };
    let request = FileWrite {
        path: Path::new(OsStr::from_bytes(call.bytes(0))),
        user: call.text(1)?,
        group: call.text(2)?,
        mode: u32::from_str_radix(call.text(3)?, 8)
            .map_err(|_| "the mode is not an octal number")?
            & 0o777,
        append: contains(flags, b"append"),
        content: &[call.bytes(call.args.len() - 1), line_end].concat(),
    };
    // The content is not final while a value is missing.
    if call.context.missing.is_empty() {
        call.context.budget.allocate(request.content.len())?;
        call.context.sources.write_file(&request)?;
    }
    Ok("".into())
}

fn plugin(call: &mut Call) -> Result<Value> {
    if call.bytes(0).is_empty() || !call.context.missing.is_empty() {
        return Ok("".into());
    }
    check_bytes(call.args.iter().map(|it| it.bytes().len()).sum())?;
    let mut arguments = (1..call.args.len())
        .map(|at| Ok(call.text(at)?.trim().to_owned()))
        .collect::<Result<Vec<_>>>()?;
    arguments.retain(|it| !it.is_empty());
    let output = call.context.sources.run_plugin(call.text(0)?, &arguments)?;
    call.context.has_read_secret = true;
    Ok(trim_space(&output).into())
}
