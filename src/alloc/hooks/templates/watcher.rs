//! The thread that renders a running task's templates again when their inputs change.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::renderer::{Rendered, Renderer};
use crate::alloc::event::EventKind;
use crate::alloc::hooks::task_env::TaskEnv;
use crate::alloc::hooks::{change_mode, consul, csi, secrets, vault};
use crate::alloc::scope::TaskScope;
use crate::job::{ChangeMode, Template};
use crate::model::ClientSettings;
use crate::plugin::{Cancel, PluginError};
use crate::sys::shortage::{is_disk_full, is_shortage};

/// Nomad's `client.template.wait`.
const DEFAULT_WAIT: [Duration; 2] = [Duration::from_secs(5), Duration::from_mins(4)];
/// No wait is longer, so that the time at which one ends can always be computed.
const LONGEST_WAIT: Duration = Duration::from_hours(24 * 365);
/// The pause before templates are taken up again, when the host has lacked descriptors or memory.
const SHORTAGE_PAUSE: Duration = Duration::from_secs(1);

/// A render that waits for its inputs to be stable.
struct PendingRender {
    rendered: Rendered,
    due: Instant,
    /// The time at which it is written even if they are not.
    latest: Instant,
}

struct Watcher<'a> {
    scope: &'a TaskScope,
    renderer: Renderer,
    cancel: &'a Cancel,
    held: BTreeMap<usize, PendingRender>,
    /// When the splay of the changes that the task is yet to be told of ends.
    announce_at: Option<Instant>,
}

/// With no `renderer`, the run is one that an earlier host started.
pub(super) fn run(scope: &TaskScope, renderer: Option<Renderer>, cancel: &Cancel) {
    let is_recovered = renderer.is_none();
    let Some(renderer) = renderer.or_else(|| recover(scope, cancel)) else { return };
    let watcher = Watcher { scope, renderer, cancel, held: BTreeMap::new(), announce_at: None };
    if let Err(error) = watcher.run(is_recovered)
        && !cancel.is_cancelled()
    {
        change_mode::fail_task(scope, error.message());
    }
}

/// Makes the renderer that the run's start had, once its driver has found the run again.
fn recover(scope: &TaskScope, cancel: &Cancel) -> Option<Renderer> {
    let isolation = change_mode::wait_for_run(scope, cancel)?.capabilities.fs_isolation;
    let attempt = || {
        let task = scope.snapshot();
        let mut variables = csi::output(&task, isolation).variables;
        variables
            .devices
            .extend(task.record.handle.iter().flat_map(|it| it.config.device_env.clone()));
        variables.defaults.extend(vault::recovered_environment(scope));
        variables.defaults.extend(consul::recovered_environment(scope));
        #[cfg(feature = "cluster")]
        variables.rendered.extend(crate::alloc::hooks::identity::recovered_environment(scope));
        variables.secrets = secrets::read(scope, cancel)?;
        Renderer::new(scope, TaskEnv::new(scope, isolation, &variables)?, Ledger::load(scope))
    };
    loop {
        match attempt() {
            Ok(renderer) => return Some(renderer),
            Err(_) if cancel.is_cancelled() => return None,
            Err(error) if is_shortage(&error) => _ = cancel.wait(SHORTAGE_PAUSE),
            Err(error) => {
                let text = format!("its templates stay as they are for this run: {error}");
                scope.add_event(EventKind::HookFailed, &text);
                return None;
            }
        }
    }
}

/// The `min` and the `max` of a template's wait.
fn wait_of(template: &Template, settings: &ClientSettings) -> [Duration; 2] {
    let [min, max] = match template.wait {
        Some(wait) => {
            let min = wait.min.unwrap_or_default();
            let max = wait.max.unwrap_or(min.saturating_mul(4));
            let min = min.max(settings.template_bound_min.unwrap_or_default());
            [min, max.max(min).min(settings.template_bound_max.unwrap_or(Duration::MAX))]
        }
        None => [
            settings.template_wait_min.unwrap_or(DEFAULT_WAIT[0]),
            settings.template_wait_max.unwrap_or(DEFAULT_WAIT[1]),
        ],
    };
    [min, max].map(|wait| wait.min(LONGEST_WAIT))
}

impl Watcher<'_> {
    /// Returns when the run ends, is to restart, or has no template left that can change.
    fn run(mut self, is_recovered: bool) -> Result<(), PluginError> {
        if is_recovered {
            self.render_all(false)?;
        }
        while !self.cancel.is_cancelled() {
            self.write_due()?;
            self.renderer.inputs.report();
            self.plan_announcement();
            if self.announce_at.take_if(|time| *time <= Instant::now()).is_some()
                && !self.announce()?
            {
                break;
            }
            let deadline = self.held.values().map(|held| held.due).chain(self.announce_at).min();
            if deadline.is_none() && !self.renderer.has_dependencies() {
                break;
            }
            if self.renderer.inputs.wait(self.cancel, deadline) {
                self.render_all(true)?;
            }
        }
        Ok(())
    }

    /// Holds each render whose inputs have changed, for its template's wait if `waits` is set.
    fn render_all(&mut self, waits: bool) -> Result<(), PluginError> {
        self.renderer.inputs.begin_round();
        for index in 0..self.renderer.entries.len() {
            if !self.renderer.is_watched(index) {
                continue;
            }
            let (rendered, held) =
                (self.renderer.render(index, self.cancel)?, self.held.remove(&index));
            let written = self.renderer.ledger.rendered.get(&index);
            let Some(rendered) = rendered.filter(|new| Some(&new.inputs) != written) else {
                continue;
            };
            let wait = wait_of(&self.renderer.entries[index].spec, &self.scope.shared.host.client);
            let [min, max] = wait.map(|wait| Instant::now() + wait * u32::from(waits));
            let held = match held {
                Some(held) if held.rendered.inputs == rendered.inputs => held,
                Some(PendingRender { latest, .. }) => {
                    PendingRender { rendered, due: min.min(latest), latest }
                }
                None => PendingRender { rendered, due: min.min(max), latest: max },
            };
            self.held.insert(index, held);
        }
        Ok(())
    }

    fn write_due(&mut self) -> Result<(), PluginError> {
        let (now, renderer) = (Instant::now(), &mut self.renderer);
        for (index, PendingRender { rendered, .. }) in
            self.held.extract_if(.., |_, held| held.due <= now)
        {
            let entry = &renderer.entries[index];
            if entry.destination.read().is_ok_and(|found| found == rendered.content) {
                renderer.ledger.rendered.insert(index, rendered.inputs);
            } else {
                // This comes first, so that a host that is killed now leaves it to the next.
                let is_new = entry.spec.change_mode != ChangeMode::Noop
                    && renderer.ledger.unannounced.insert(index);
                renderer.ledger.save(self.scope);
                match renderer.write(index, &rendered) {
                    Err(error) if is_shortage(&error) || is_disk_full(&error) => {
                        renderer.ledger.unannounced.retain(|it| *it != index || !is_new);
                        renderer.entries[index].may_change = true;
                        renderer.inputs.note_problem(error.message().into());
                    }
                    other => other?,
                }
            }
            renderer.ledger.save(self.scope);
        }
        Ok(())
    }

    fn changed(&self) -> impl Iterator<Item = &Template> {
        let Renderer { entries, ledger, .. } = &self.renderer;
        ledger.unannounced.iter().filter_map(|&index| Some(&entries.get(index)?.spec))
    }

    fn plan_announcement(&mut self) {
        if let Some(splay) = self.changed().map(|template| template.splay).max() {
            let part = splay.min(LONGEST_WAIT) / 1000 * (crate::sys::random() % 1000) as u32;
            self.announce_at.get_or_insert(Instant::now() + part);
        }
    }

    /// Applies the change modes, and says whether the run goes on.
    fn announce(&mut self) -> Result<bool, PluginError> {
        let goes_on = change_mode::apply_for_templates(
            self.scope,
            &Vec::from_iter(self.changed()),
            self.cancel,
        )?;
        // After a restart, the next start clears them.
        if goes_on {
            self.renderer.ledger.unannounced.clear();
            self.renderer.ledger.save(self.scope);
        }
        Ok(goes_on)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{TemplateSource, TemplateWait};

    #[test]
    fn the_bounds_hold_for_a_templates_own_wait() {
        let seconds = |count: u64| Some(Duration::from_secs(count));
        let settings = ClientSettings {
            template_wait_max: seconds(60),
            template_bound_min: seconds(2),
            template_bound_max: seconds(10),
            ..ClientSettings::default()
        };
        for (wait, expected) in [
            (None, [5, 60]),
            (Some((seconds(1), seconds(30))), [2, 10]),
            (Some((seconds(2), None)), [2, 8]),
            (Some((seconds(0), seconds(0))), [2, 2]),
        ] {
            let mut template = Template::new(TemplateSource::Data("x".into()), "x");
            template.wait = wait.map(|(min, max)| TemplateWait { min, max });
            assert_eq!(wait_of(&template, &settings).map(|wait| wait.as_secs()), expected);
        }
    }
}
