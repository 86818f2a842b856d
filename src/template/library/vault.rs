//! The functions that read from Vault.

use std::collections::BTreeMap;

use data_encoding::HEXLOWER;
use serde_json::Value as Json;
use sha2::{Digest, Sha256};

use super::outside::query;
use super::records::Shape::{Bool, Int, Strings, Text, TextMap};
use super::records::{Record, Shape, items, text};
use crate::template::error::Result;
use crate::template::function::Type::Str;
use crate::template::function::{Call, Function, function};
use crate::template::request::{Request, VaultOperation, VaultQuery};
use crate::template::value::{ANY_LIST, Key, STRING_LIST, Struct, Value};

pub(super) const FUNCTIONS: &[Function] = &[
    function("secret", &[], |c| match data(c)? {
        data if data.is_empty() => ask(c, "read", VaultOperation::Read, secret),
        data => ask(c, "write", VaultOperation::Write(data), secret),
    })
    .rest(Str),
    function("pkiCert", &[], |c| {
        let operation = VaultOperation::Write(data(c)?);
        ask(c, "pki", operation, certificate)
    })
    .rest(Str),
    function("secrets", &[Str], |c| {
        let keys =
            ask(c, "list", VaultOperation::List, |it| Shape::Tags.read(&it["data"]["keys"]))?;
        Ok(if keys.is_nil() { Value::nil_list(STRING_LIST) } else { keys })
    }),
];

const SECRET: Record = Record {
    type_name: "*dependency.Secret",
    fields: &[
        ("RequestID", "/request_id", Text),
        ("LeaseID", "/lease_id", Text),
        ("LeaseDuration", "/lease_duration", Int),
        ("Renewable", "/renewable", Bool),
        ("Warnings", "/warnings", Strings),
    ],
};

const AUTH: Record = Record {
    type_name: "*dependency.SecretAuth",
    fields: &[
        ("ClientToken", "/client_token", Text),
        ("Accessor", "/accessor", Text),
        ("Policies", "/policies", Strings),
        ("Metadata", "/metadata", TextMap),
        ("LeaseDuration", "/lease_duration", Int),
        ("Renewable", "/renewable", Bool),
    ],
};

/// The arguments after the path, each `KEY=VALUE`. An empty one is left out.
fn data(call: &Call) -> Result<BTreeMap<String, String>> {
    let mut data = BTreeMap::new();
    for index in (1..call.args.len()).filter(|index| !call.bytes(*index).is_empty()) {
        let malformed = || format!("argument {} must have the form KEY=VALUE", index + 1);
        let (key, value) = call.text(index)?.split_once('=').ok_or_else(malformed)?;
        data.insert(key.trim().to_owned(), value.trim().to_owned());
    }
    Ok(data)
}

/// Asks for the path in the first argument. The value is nil while there is no answer.
fn ask(
    call: &mut Call,
    verb: &str,
    operation: VaultOperation,
    read: fn(&Json) -> Value,
) -> Result<Value> {
    let path = if call.args.is_empty() { "" } else { call.text(0)?.trim().trim_matches('/') };
    if path.is_empty() {
        return Ok(Value::Nil);
    }
    let label = match &operation {
        VaultOperation::Write(data) => {
            let digest = Sha256::digest(format!("{data:?}"));
            format!("vault.{verb}({path} -> {})", HEXLOWER.encode(&digest[..8]))
        }
        _ => format!("vault.{verb}({path})"),
    };
    let shown = call.may_quote().then(|| label.escape_debug().to_string());
    let is_secret = operation != VaultOperation::List;
    let request = Request::Vault(VaultQuery { path: path.into(), operation }, shown);
    let found = query(call, &request, label, |answer| Some(read(answer)))?;
    call.context.has_read_secret |= is_secret && found.is_some();
    Ok(found.unwrap_or(Value::Nil))
}

fn secret(answer: &Json) -> Value {
    let mut secret = SECRET.read(answer);
    let data = if answer["data"].is_object() { any(&answer["data"]) } else { Value::dict([]) };
    let auth = answer.get("auth").filter(|auth| auth.is_object());
    secret.fields.insert(4, ("Data", data));
    secret.fields.push(("Auth", auth.map_or(Value::Nil, |auth| AUTH.read(auth).into())));
    secret.fields.push(("WrapInfo", Value::Nil));
    secret.into()
}

/// The parser of the answer has bounded its nesting.
fn any(json: &Json) -> Value {
    match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number
            .as_i64()
            .map_or_else(|| Value::Float(number.as_f64().unwrap_or_default()), Value::int),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Value::typed_list(ANY_LIST, items.iter().map(any).collect()),
        Json::Object(fields) => {
            Value::dict(fields.iter().map(|(key, value)| (Key::string(key), any(value))))
        }
    }
}

/// Each PEM ends with a line break. `Data` has the same fields, as in consul-template.
fn certificate(answer: &Json) -> Value {
    const TYPE: &str = "dependency.PemEncoded";
    let data = &answer["data"];
    let pem = |json: &Json| match text(json).trim_end() {
        "" => Value::from(""),
        pem => format!("{pem}\n").into(),
    };
    let chain = items(&data["ca_chain"]).iter().map(pem).collect();
    let mut fields = vec![
        ("Cert", pem(&data["certificate"])),
        ("Key", pem(&data["private_key"])),
        ("CA", pem(&data["issuing_ca"])),
        ("CAChain", Value::typed_list(STRING_LIST, chain)),
    ];
    fields.push(("Data", Struct::new(TYPE, fields.clone()).into()));
    Struct::new(TYPE, fields).into()
}
