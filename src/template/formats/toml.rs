//! Writes TOML as the Go library of BurntSushi does.

use super::{cannot_write, short_escape};
use crate::model::sort;
use crate::template::error::Result;
use crate::template::limits::{Budget, Buffer, deeper};
use crate::template::time;
use crate::template::value::{Key, MapType, Value};

pub(crate) fn write(value: &Value, budget: &Budget) -> Result<Buffer> {
    let mut writer = Writer { out: Buffer::default(), path: Vec::new(), budget };
    match writer.kind(value)? {
        Kind::Table => writer.table_body(value)?,
        Kind::Tables => return Err(cannot_write(value, "TOML")),
        Kind::Plain => writer.inline(value, 0)?,
    }
    Ok(writer.out)
}

#[derive(PartialEq, Eq)]
enum Kind {
    Plain,
    Table,
    /// A list of nothing but tables.
    Tables,
}

struct Writer<'a> {
    out: Buffer,
    /// The keys that lead to the current value.
    path: Vec<Key>,
    budget: &'a Budget<'a>,
}

impl Writer<'_> {
    fn kind(&self, value: &Value) -> Result<Kind> {
        let is_table = |it: &Value| matches!(it, Value::Map(_) | Value::Struct(_));
        Ok(match value {
            Value::List(list) if !list.items.is_empty() => {
                self.budget.steps(list.items.len())?;
                if list.items.iter().all(is_table) { Kind::Tables } else { Kind::Plain }
            }
            _ if is_table(value) => Kind::Table,
            _ => Kind::Plain,
        })
    }

    /// The entries that are not nil, with the plain ones first.
    fn entries(&self, table: &Value) -> Result<Vec<(Key, Kind, Value)>> {
        let all = match table {
            Value::Struct(it) => {
                it.fields.iter().map(|(name, it)| (Key::string(name), it.clone())).collect()
            }
            Value::Map(map) if map.map_type != MapType::Yaml => map.snapshot(self.budget)?,
            _ => return Err(cannot_write(table, "TOML")),
        };
        let mut entries = Vec::new();
        for (key, value) in all {
            if !value.is_nil() && !matches!(&value, Value::List(list) if list.is_nil) {
                entries.push((key, self.kind(&value)?, value));
            }
        }
        sort::by_key(&mut entries, |(_, kind, _)| *kind != Kind::Plain);
        Ok(entries)
    }

    fn table_body(&mut self, table: &Value) -> Result<()> {
        let depth = deeper(self.path.len())?;
        for (name, kind, value) in self.entries(table)? {
            self.path.push(name.clone());
            match (kind, &value) {
                (Kind::Tables, Value::List(list)) => {
                    for table in &list.items {
                        self.header(true)?;
                        self.table_body(table)?;
                    }
                }
                (Kind::Table, _) => {
                    self.header(false)?;
                    self.table_body(&value)?;
                }
                _ => {
                    self.out.repeat(b"  ", depth - 1)?;
                    self.assignment(&name, &value, depth)?;
                    self.out.push("\n")?;
                }
            }
            self.path.pop();
        }
        Ok(())
    }

    fn header(&mut self, is_in_list: bool) -> Result<()> {
        let Self { out, path, .. } = self;
        let follows_gap = (is_in_list || path.len() == 1) && !out.bytes().is_empty();
        out.repeat(b"\n", follows_gap.into())?;
        out.repeat(b"  ", path.len() - 1)?;
        out.push(if is_in_list { "[[" } else { "[" })?;
        for (index, name) in path.iter().enumerate() {
            out.repeat(b".", usize::from(index > 0))?;
            key(out, name.bytes())?;
        }
        out.push(if is_in_list { "]]\n" } else { "]\n" })
    }

    fn assignment(&mut self, name: &Key, value: &Value, depth: usize) -> Result<()> {
        key(&mut self.out, name.bytes())?;
        self.out.push(" = ")?;
        self.inline(value, depth)
    }

    fn inline(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Float(it) if !it.is_finite() => self.out.push(it.to_string().to_lowercase()),
            Value::Float(it) => {
                self.out.push(format!("{it}{}", if it.fract() == 0.0 { ".0" } else { "" }))
            }
            Value::Bool(it) => self.out.push(it.to_string()),
            Value::Int(..) | Value::Byte(_) | Value::Uint(_) => {
                self.out.push(value.integer().unwrap_or_default().to_string())
            }
            Value::String(text) => string(&mut self.out, text),
            Value::Time(it) => self.out.push(time::format(it, time::RFC_3339_NANO)),
            Value::List(list) => {
                self.out.push("[")?;
                for (index, item) in list.items.iter().enumerate() {
                    self.out.repeat(b", ", usize::from(index > 0))?;
                    self.inline(item, deeper(depth)?)?;
                }
                self.out.push("]")
            }
            _ => {
                self.out.push("{")?;
                for (index, (name, _, item)) in self.entries(value)?.iter().enumerate() {
                    self.out.repeat(b", ", usize::from(index > 0))?;
                    self.assignment(name, item, deeper(depth)?)?;
                }
                self.out.push("}")
            }
        }
    }
}

fn key(out: &mut Buffer, name: &[u8]) -> Result<()> {
    let is_bare = name.iter().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(it));
    if is_bare && !name.is_empty() { out.push(name) } else { string(out, name) }
}

fn string(out: &mut Buffer, text: &[u8]) -> Result<()> {
    out.push("\"")?;
    for &byte in text {
        match short_escape(byte.into()) {
            Some(escape) => out.push([b'\\', escape]),
            None if byte.is_ascii_control() => out.push(format!("\\u{byte:04x}")),
            None => out.push([byte]),
        }?;
    }
    out.push("\"")
}
