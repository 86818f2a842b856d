//! Renders a task's templates before each start, and again while it runs.
//!
//! The task's thread renders before a start. The [`Renderer`] then goes to a thread that lasts for
//! the run. What must outlast a run or a host is in the [ledger](ledger::Ledger).

mod env_file;
mod files;
mod ledger;
mod renderer;
mod sources;
mod watcher;

use std::io;
use std::path::Path;

use self::ledger::Ledger;
use self::renderer::Renderer;
use super::{Background, HookOutput, Start, TaskHook};
use crate::alloc::event::EventKind;
use crate::alloc::scope::TaskScope;
use crate::job::{ChangeMode, Task, Template};
use crate::model::{Capabilities, FsIsolation, TaskMount};
use crate::plugin::PluginError;
use crate::sys::isolation::bind::SYSTEM_DIRS;

/// It holds the renderer from a start until the run's thread takes it.
#[derive(Default)]
pub(super) struct Templates(Option<Renderer>);

impl TaskHook for Templates {
    fn set_up(&mut self, start: &Start<'_>) -> Result<HookOutput, PluginError> {
        let (task, mut output) = (start.scope.snapshot(), HookOutput::default());
        self.0 = None;
        if task.spec().templates.is_empty() {
            return Ok(output);
        }
        check_change_modes(task.spec(), start.capabilities)?;
        let mut ledger = Ledger::load(start.scope);
        if task.restart_policy().render_templates {
            ledger.clear();
        }
        let mut renderer = Renderer::new(start.scope, start.env()?, ledger)?;
        renderer.render_for_start(start.cancel)?;
        output.variables.rendered = renderer.environment()?;
        if start.capabilities.fs_isolation == FsIsolation::Chroot && start.capabilities.mounts {
            output.mounts = covered_files(start.scope, &renderer)?;
        }
        self.0 = Some(renderer);
        Ok(output)
    }

    fn while_running(&mut self, scope: &TaskScope) -> io::Result<Option<Background>> {
        let renderer = self.0.take();
        let is_needed = match &renderer {
            Some(renderer) => renderer.has_dependencies(),
            None => scope.snapshot().spec().templates.iter().any(|template| !template.once),
        };
        let (name, scope) = (format!("template-{}", scope.view().name), scope.clone());
        let watch = move |cancel: &_| watcher::run(&scope, renderer, cancel);
        is_needed.then(|| Background::spawn(&name, watch)).transpose()
    }

    fn tear_down(&mut self, scope: &TaskScope) -> io::Result<()> {
        self.0 = None;
        if !scope.snapshot().spec().templates.is_empty() {
            Ledger::remove(scope);
        }
        Ok(())
    }

    fn failure_kind(&self) -> EventKind {
        EventKind::HookFailed
    }
}

/// Refuses now what would otherwise fail at the first change.
fn check_change_modes(task: &Task, capabilities: &Capabilities) -> Result<(), PluginError> {
    let is_unsupported = |template: &&Template| match template.change_mode {
        ChangeMode::Signal(_) => !capabilities.signals,
        ChangeMode::Script(_) => !capabilities.exec,
        ChangeMode::Noop | ChangeMode::Restart => false,
    };
    task.templates.iter().filter(|it| !it.once).find(is_unsupported).map_or(Ok(()), |template| {
        Err(PluginError::invalid(format!(
            "template {:?}: the driver {:?} cannot apply the change_mode {:?}: use \"restart\"",
            template.destination,
            task.driver,
            template.change_mode.name()
        )))
    })
}

/// Mounts for the destinations such as `etc/app.conf`. Nomad copies `/etc` into a chroot, so a task
/// sees them there. hostler mounts it, which covers them.
fn covered_files(scope: &TaskScope, renderer: &Renderer) -> io::Result<Vec<TaskMount>> {
    let (own, chroot_env) = (scope.snapshot().dir(), &scope.shared.host.context.chroot_env);
    let is_covered = |path: &Path| match chroot_env.is_empty() {
        true => SYSTEM_DIRS.iter().any(|dir| path.starts_with(dir)),
        false => chroot_env.values().any(|dir| path.starts_with(dir)),
    };
    let mut mounts = Vec::new();
    for destination in renderer.entries.iter().map(|entry| &entry.destination) {
        let on_host = destination.on_host();
        let inside = on_host.strip_prefix(&own).map(|rest| Path::new("/").join(rest));
        if let Some(inside) = inside.ok().filter(|inside| is_covered(inside)) {
            // The driver follows links, and the task's last run may have left one that leads out.
            destination.open()?;
            mounts.push(TaskMount {
                host_path: on_host.display().to_string(),
                task_path: inside.display().to_string(),
                read_only: true,
                ..TaskMount::default()
            });
        }
    }
    Ok(mounts)
}
