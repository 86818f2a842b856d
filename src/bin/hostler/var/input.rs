//! Reads the arguments of `hostler var put`. No error quotes a value.

use std::fs::File;
use std::io::{self, Read};

use hostler::config::VariableFile;

use crate::failure::Failure;

/// More than a variable can hold, so that the agent says what the limit is.
const MAX_BYTES: u64 = 1 << 20;

/// A path as Nomad reads one from an argument.
pub fn path(given: &str) -> String {
    given.trim().trim_matches('/').to_owned()
}

/// The variable's path, and its specification with the items of the arguments applied.
pub fn read(words: &[String]) -> Result<(String, VariableFile), Failure> {
    let (mut words, mut has_stdin) = (words.iter().peekable(), true);
    let given = words.next_if(|word| !is_reference(word)).map(|word| path(word));
    let mut spec = match words.next_if(|word| is_reference(word)) {
        Some(word) => {
            let name = word.strip_prefix('@').unwrap_or("<stdin>");
            VariableFile::read(name, open(word, &mut has_stdin)?)?
        }
        None => VariableFile::default(),
    };
    for (number, word) in words.filter(|word| !word.is_empty()).enumerate() {
        let (key, value) = word.split_once('=').ok_or_else(|| {
            Failure::usage(format!("item {} has no `=`: write KEY=VALUE", number + 1))
        })?;
        let value = match value {
            escaped if escaped.starts_with("\\@") => escaped[1..].to_owned(),
            reference if is_reference(reference) => text(key, reference, &mut has_stdin)?,
            plain => plain.to_owned(),
        };
        match value.is_empty() {
            true => spec.items.remove(key),
            false => spec.items.insert(key.into(), value),
        };
    }
    let path = given.or_else(|| spec.path.clone()).ok_or_else(|| {
        Failure::usage("the specification has no path: add one, or give the path before it")
    })?;
    Ok((path, spec))
}

fn is_reference(word: &str) -> bool {
    word == "-" || word.starts_with('@')
}

fn open(reference: &str, has_stdin: &mut bool) -> Result<Box<dyn Read>, Failure> {
    match reference.strip_prefix('@') {
        Some(name) => match File::open(name) {
            Ok(file) => Ok(Box::new(file)),
            Err(cause) => Err(Failure::usage(format!("cannot read the file after `@`: {cause}"))),
        },
        None if std::mem::take(has_stdin) => Ok(Box::new(io::stdin())),
        None => Err(Failure::usage("stdin can be read only once: give the others as @FILE")),
    }
}

/// An item's value from a file or from stdin, byte for byte.
fn text(key: &str, reference: &str, has_stdin: &mut bool) -> Result<String, Failure> {
    let failed = |why: String| Failure::usage(format!("item {key:?}: {why}"));
    let mut bytes = Vec::new();
    let reader = open(reference, has_stdin).map_err(|failure| match failure {
        Failure::Usage(why) if reference != "-" => {
            failed(format!("{why}; write \\@ for a value that begins with @"))
        }
        other => other,
    })?;
    reader
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|cause| failed(cause.to_string()))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(failed("it is over the limit of 64 KiB for a variable".into()));
    }
    String::from_utf8(bytes).map_err(|_| failed("it is not UTF-8 text: store it in base64".into()))
}
