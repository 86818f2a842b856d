//! Reads the spec directories, and decides which spec has each device.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::spec::{Spec, SpecDevice, device_names};
use crate::builtin::devices::scan::{Found, Glob, Scan};
use crate::schema::tree::Source;
use crate::sys::shortage::is_shortage;

const MAX_FILE_BYTES: u64 = 4 << 20;
/// Ends the name of each spec that `hostler cdi export` writes.
const EXPORTED: &str = ".hostler.json";
/// The name that vendors give to all their devices together.
const ALL: &str = "all";

/// A device's kind and name.
pub(super) type Name = (String, String);

/// What the spec directories hold.
#[derive(Default)]
pub(super) struct Registry {
    pub(super) devices: BTreeMap<Name, Entry>,
    /// Each file that is no valid spec, and why.
    pub(super) invalid: BTreeMap<PathBuf, String>,
}

pub(super) struct Entry {
    pub(super) file: PathBuf,
    /// The place of its directory in `spec_dirs`. The later wins.
    priority: usize,
    /// The error says why it has none.
    pub(super) definition: Result<Definition, String>,
}

/// A device in a valid spec.
pub(super) struct Definition {
    pub(super) spec: Rc<Spec>,
    index: usize,
}

impl Definition {
    pub(super) fn device(&self) -> &SpecDevice {
        &self.spec.devices[self.index]
    }
}

impl Registry {
    pub(super) fn load(dirs: &[PathBuf], scan: &mut Scan) -> io::Result<Self> {
        let (mut registry, mut undefined) = (Self::default(), Vec::new());
        for (priority, dir) in dirs.iter().enumerate() {
            for file in spec_files(dir, scan)? {
                scan.watch_content(&file)?;
                let text = read(&file)?;
                let path = file.path;
                match text.clone().and_then(|text| Spec::parse(&path, &text)) {
                    Ok(spec) => registry.add(&path, priority, Rc::new(spec)),
                    Err(why) => {
                        let names = device_names(&path, &text.unwrap_or_default());
                        undefined.extend(names.into_iter().map(|name| (name, path.clone())));
                        let why = format!("the CDI spec {path:?} is not valid: {why}");
                        registry.invalid.insert(path, why);
                    }
                }
            }
        }
        registry.remove_aliases();
        for (name, file) in undefined {
            registry.add_if_invalid(name, file);
        }
        Ok(registry)
    }

    /// If `file` is no valid spec, and no other has the device, lists it with that reason.
    pub(super) fn add_if_invalid(&mut self, name: Name, file: PathBuf) {
        if let Some(why) = self.invalid.get(&file) {
            let entry = Entry { file, priority: 0, definition: Err(why.clone()) };
            self.devices.entry(name).or_insert(entry);
        }
    }

    fn add(&mut self, file: &Path, priority: usize, spec: Rc<Spec>) {
        for (index, device) in spec.devices.iter().enumerate() {
            let name = (spec.kind.clone(), device.name.clone());
            let definition = match self.devices.get(&name) {
                Some(other) if other.priority == priority => {
                    Err(format!("both {:?} and {file:?} define it: remove one", other.file))
                }
                _ => Ok(Definition { spec: spec.clone(), index }),
            };
            self.devices.insert(name, Entry { file: file.into(), priority, definition });
        }
    }

    /// A spec may list one device by its number, by its UUID and as part of `all`. Each of them
    /// would go to another task, so only the first name stays.
    fn remove_aliases(&mut self) {
        let (mut seen, mut aliases) = (HashSet::new(), Vec::new());
        let singles = self.devices.keys().filter(|(_, name)| name != ALL);
        let kinds_with_singles: HashSet<_> = singles.map(|(kind, _)| kind).collect();
        for (key @ (kind, name), entry) in &self.devices {
            let is_alias = match &entry.definition {
                _ if name == ALL => kinds_with_singles.contains(kind),
                Ok(definition) => {
                    let edits = &definition.device().container_edits;
                    !edits.device_nodes.is_empty()
                        && !seen.insert((kind, &edits.device_nodes, &edits.mounts, &edits.env))
                }
                Err(_) => false,
            };
            if is_alias {
                aliases.push(key.clone());
            }
        }
        for alias in aliases {
            self.devices.remove(&alias);
        }
    }
}

/// Other tools read only these two extensions, and no subdirectory.
fn spec_files(dir: &Path, scan: &mut Scan) -> io::Result<Vec<Found>> {
    let dir = glob::Pattern::escape(&dir.to_string_lossy());
    let mut files = Vec::new();
    for extension in ["json", "yaml"] {
        let glob = Glob::parse(&format!("{dir}/*.{extension}")).map_err(io::Error::other)?;
        files.extend(scan.glob(&glob)?.into_iter().filter(|file| file.metadata.is_file()));
    }
    // Their devices are other plugins' of this node, and would go to two tasks at once.
    files.retain(|file| !file.path.to_string_lossy().ends_with(EXPORTED));
    Ok(files)
}

/// The file's text, or what is wrong with the file.
fn read(file: &Found) -> io::Result<Result<String, String>> {
    let mut bytes = Vec::new();
    let read =
        File::open(&file.real).and_then(|it| it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    Ok(match read {
        Err(cause) if is_shortage(&cause) => return Err(cause),
        Err(cause) => Err(format!("it cannot be read: {cause}")),
        Ok(size) if size as u64 > MAX_FILE_BYTES => Err("it is over 4 MiB: split it".into()),
        Ok(_) => match Source::decode(&file.path, &bytes) {
            Ok(source) => Ok(source.text.clone()),
            Err(_) => Err("it is not text: save it as UTF-8".into()),
        },
    })
}
