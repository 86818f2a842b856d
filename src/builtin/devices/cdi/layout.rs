//! What a task is given for some edits: its variables, and the host's file at each of its paths.
//!
//! An edit that no reservation can express is an error of the kind `InvalidArgument`.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::makedev;

use super::elf::Library;
use super::spec::{Edits, MountEdit, NodeEdit};
use crate::builtin::devices::scan::{Found, Scan, if_present};
use crate::model::{DeviceNode, Mount, Reservation, shorten};
use crate::plugin::PluginError;

/// Mount options that need nothing done. The driver decides on the last four.
const PLAIN_OPTIONS: [&str; 8] =
    ["bind", "rbind", "private", "rprivate", "nosuid", "nodev", "noexec", "relatime"];

pub(super) fn refuse<T>(why: String) -> Result<T, PluginError> {
    Err(PluginError::invalid(shorten(&why, 1000)))
}

/// The host's files. Each is looked at once, however many devices need it.
pub(super) struct HostFiles<'a> {
    scan: Scan<'a>,
    found: HashMap<String, Option<Rc<Found>>>,
    libraries: HashMap<PathBuf, Option<Library>>,
}

impl<'a> HostFiles<'a> {
    pub(super) fn new(scan: Scan<'a>) -> Self {
        Self { scan, found: HashMap::new(), libraries: HashMap::new() }
    }

    fn require(&mut self, path: &str) -> Result<Rc<Found>, PluginError> {
        if !self.found.contains_key(path) {
            absolute(path)?;
            self.found.insert(path.into(), self.scan.find(path.as_ref())?.map(Rc::new));
        }
        let absent =
            || refuse(format!("{path:?} is not on this machine: is the spec out of date?"));
        self.found[path].clone().map_or_else(absent, Ok)
    }

    pub(super) fn library(&mut self, file: &Found) -> Result<Option<Library>, PluginError> {
        if file.metadata.is_file() && !self.libraries.contains_key(&file.real) {
            let opened = if_present(&file.real, File::open(&file.real))?;
            self.libraries.insert(file.real.clone(), opened.as_ref().and_then(Library::read));
        }
        Ok(self.libraries.get(&file.real).cloned().flatten())
    }
}

#[derive(Default)]
pub(super) struct Layout {
    env: BTreeMap<String, String>,
    /// By the task's path, so a directory comes before what is in it.
    pub(super) files: BTreeMap<PathBuf, PlacedFile>,
}

/// A file of the host's in a task.
#[derive(Clone)]
pub(super) struct PlacedFile {
    pub(super) source: Rc<Found>,
    access: Access,
}

#[derive(Clone)]
enum Access {
    Node { permissions: String },
    Mount { read_only: bool },
}

impl Layout {
    /// All but the hooks of `edits`. Of two edits to one variable or path, the later counts.
    pub(super) fn new(edits: &[&Edits], host: &mut HostFiles) -> Result<Self, PluginError> {
        let mut layout = Self::default();
        for edits in edits {
            if edits.intel_rdt.is_some() || !edits.net_devices.is_empty() {
                let key = if edits.intel_rdt.is_some() { "intelRdt" } else { "netDevices" };
                return refuse(format!("its spec has {key}, which no task driver can apply"));
            }
            for variable in &edits.env {
                match variable.split_once('=').filter(|(name, _)| !name.is_empty()) {
                    Some((name, value)) if !variable.contains('\0') => {
                        layout.env.insert(name.into(), value.into())
                    }
                    _ => return refuse(format!("its env has {variable:?}: write NAME=VALUE")),
                };
            }
            for edit in &edits.device_nodes {
                layout.files.insert(absolute(&edit.path)?, node(edit, host)?);
            }
            for edit in &edits.mounts {
                layout.files.insert(absolute(&edit.container_path)?, mount(edit, host)?);
            }
        }
        // A driver lets a task open its nodes, and that is all that it does about groups.
        let nodes = layout.files.values().filter(|it| it.source.is_device());
        let groups: Vec<_> = nodes.map(|it| it.source.metadata.gid()).chain([0]).collect();
        match edits.iter().flat_map(|it| &it.additional_gids).find(|gid| !groups.contains(gid)) {
            Some(gid) => refuse(format!(
                "its additionalGids has {gid}, and a task can join only the groups of its device nodes"
            )),
            None => Ok(layout),
        }
    }

    pub(super) fn into_reservation(self) -> Reservation {
        let mut reservation = Reservation { env: self.env, ..Reservation::default() };
        for (path, PlacedFile { source, access }) in self.files {
            let (from, to) = (source.real.to_string_lossy(), path.to_string_lossy());
            match access {
                Access::Node { permissions } => {
                    reservation
                        .devices
                        .push(DeviceNode { permissions, ..DeviceNode::new(from, to) });
                }
                Access::Mount { read_only } => {
                    reservation.mounts.push(Mount { read_only, ..Mount::new(from, to) });
                }
            }
        }
        reservation
    }
}

/// `path` without `.` and `..`.
pub(super) fn absolute(path: &str) -> Result<PathBuf, PluginError> {
    if !path.starts_with('/') || path.contains('\0') {
        return refuse(format!("its spec has the path {path:?}: make it absolute"));
    }
    Ok(path_clean::clean(Path::new(path)))
}

fn node(edit: &NodeEdit, host: &mut HostFiles) -> Result<PlacedFile, PluginError> {
    let path = if edit.host_path.is_empty() { &edit.path } else { &edit.host_path };
    let source = host.require(path)?;
    let (metadata, kind) = (&source.metadata, source.metadata.file_type());
    let is_right_kind = match edit.r#type.as_str() {
        "" => source.is_device() || kind.is_fifo(),
        "c" | "u" => kind.is_char_device(),
        "b" => kind.is_block_device(),
        "p" => kind.is_fifo(),
        other => {
            return refuse(format!("the node {path:?} has the type {other:?}: use b, c, u or p"));
        }
    };
    if !is_right_kind || edit.major != 0 && metadata.rdev() != makedev(edit.major, edit.minor) {
        return refuse(format!(
            "{path:?} is not the device node that its spec describes: generate the spec again"
        ));
    }
    let permissions = match edit.permissions.as_str() {
        "" => "rwm",
        // To a driver, no letter means all three. With this one the node cannot be opened.
        "none" => "m",
        given if DeviceNode::are_permissions(given) => given,
        other => {
            return refuse(format!(
                "the node {path:?} has the permissions {other:?}: use r, w and m"
            ));
        }
    };
    let differs = |wanted: Option<u32>, own| wanted.is_some_and(|wanted| wanted != own);
    if differs(edit.file_mode.map(|mode| mode & 0o777), metadata.mode() & 0o777)
        || differs(edit.uid, metadata.uid())
        || differs(edit.gid, metadata.gid())
    {
        require_open_to_tasks(&source)?;
    }
    let access = match kind.is_fifo() {
        true => Access::Mount { read_only: false },
        false => Access::Node { permissions: permissions.into() },
    };
    Ok(PlacedFile { source, access })
}

/// A spec sets a node's mode or owner so that the task can open it. A container's node has the
/// host's, which does as well if it lets in everyone, or a group that the task can join.
pub(super) fn require_open_to_tasks(node: &Found) -> Result<(), PluginError> {
    let (mode, gid) = (node.metadata.mode(), node.metadata.gid());
    if mode & 0o006 == 0o006 || mode & 0o060 == 0o060 && gid != 0 {
        return Ok(());
    }
    refuse(format!(
        "its spec changes the mode or owner of {:?}, which only the host can: change them there",
        node.path
    ))
}

fn mount(edit: &MountEdit, host: &mut HostFiles) -> Result<PlacedFile, PluginError> {
    let path = &edit.container_path;
    let is_bind = edit.options.iter().any(|option| option == "bind" || option == "rbind");
    if !is_bind && !["", "bind", "none"].contains(&edit.r#type.as_str()) {
        return refuse(format!(
            "the mount at {path:?} is a {:?}, and only bind mounts can be made",
            edit.r#type
        ));
    }
    let mut read_only = false;
    for option in &edit.options {
        match option.as_str() {
            "ro" | "rro" => read_only = true,
            "rw" => read_only = false,
            plain if PLAIN_OPTIONS.contains(&plain) => {}
            _ => {
                return refuse(format!(
                    "the mount at {path:?} has the option {option:?}, which cannot be set"
                ));
            }
        }
    }
    Ok(PlacedFile { source: host.require(&edit.host_path)?, access: Access::Mount { read_only } })
}
