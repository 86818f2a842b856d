//! Takes one allocation's hooks through a step, in order, and tries again what has failed.

use std::sync::Arc;

use super::{AllocHook, Step};
use crate::alloc::hook_state::{AllocOutput, HookRecord};
use crate::alloc::hooks::{check_cancel, step_retry_pause};
use crate::alloc::record::{AllocSpec, Stage};
use crate::alloc::shared::Shared;
use crate::alloc::view::AllocEntry;
use crate::plugin::{Cancel, PluginError};
use crate::sys::shortage::{is_disk_full, is_shortage};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    /// Sets up what is not set up yet, and updates the rest.
    SetUp,
    BeforeStop,
    AfterRestart,
    TearDown,
}

struct HookEntry {
    hook: Box<dyn AllocHook>,
    /// What it has given, and the version of the allocation that it has last seen.
    set_up: Option<(AllocOutput, AllocSpec)>,
    is_torn_down: bool,
}

pub(super) struct Chain {
    shared: Arc<Shared>,
    alloc: Arc<AllocEntry>,
    links: Vec<HookEntry>,
    /// The version of the allocation for which set-up has ended, well or not.
    settled: Option<AllocSpec>,
    pub(super) is_withdrawn: bool,
}

fn is_same(one: &AllocSpec, other: &AllocSpec) -> bool {
    Arc::ptr_eq(&one.group, &other.group) && Arc::ptr_eq(&one.job, &other.job)
}

impl Chain {
    pub(super) fn new(shared: Arc<Shared>, alloc: Arc<AllocEntry>) -> Self {
        let link = |hook| HookEntry { hook, set_up: None, is_torn_down: false };
        let links = super::all().into_iter().map(link).collect();
        Self { shared, alloc, links, settled: None, is_withdrawn: false }
    }

    /// The places of the hooks that the allocation needs, or has needed.
    fn active(&self) -> Vec<usize> {
        let (record, stored) = (self.alloc.record(), self.alloc.hooks.record());
        let is_active = |hook: &dyn AllocHook| {
            stored.as_ref().is_some_and(|stored| stored.hooks.contains_key(hook.name()))
                || hook.is_needed(&self.shared, &record)
        };
        (0..self.links.len()).filter(|&index| is_active(&*self.links[index].hook)).collect()
    }

    pub(super) fn needs_set_up(&self) -> bool {
        let spec = &self.alloc.record().spec;
        !self.settled.as_ref().is_some_and(|seen| is_same(seen, spec)) && !self.active().is_empty()
    }

    pub(super) fn needs_withdrawal(&self) -> bool {
        !self.is_withdrawn && !self.active().is_empty()
    }

    pub(super) fn take(&mut self, action: Action, cancel: &Cancel) {
        match action {
            Action::SetUp => self.set_up(cancel),
            Action::BeforeStop | Action::AfterRestart => {
                self.is_withdrawn = action == Action::BeforeStop;
                for index in self.active() {
                    if self.is_withdrawn || self.links[index].set_up.is_some() {
                        self.call(index, cancel, &mut |hook, step| match action {
                            Action::BeforeStop => hook.before_stop(step),
                            _ => hook.after_restart(step),
                        });
                    }
                }
            }
            Action::TearDown => {
                let mut failures = StepFailures::new("could not be cleaned up");
                while let Err(error) = self.tear_down_once(cancel) {
                    if failures.pause(&self.alloc, &error, cancel) {
                        return;
                    }
                }
            }
        }
    }

    /// What the hooks before the one at `end` have given.
    fn output(&self, end: usize) -> AllocOutput {
        let mut output = AllocOutput::default();
        for (given, _) in self.links[..end].iter().filter_map(|link| link.set_up.as_ref()) {
            output.extend(given.clone());
        }
        output
    }

    fn call<T>(
        &mut self,
        index: usize,
        cancel: &Cancel,
        call: &mut dyn FnMut(&mut dyn AllocHook, &Step<'_>) -> T,
    ) -> T {
        let earlier = &self.output(index);
        let hook = &mut *self.links[index].hook;
        let name = hook.name();
        call(hook, &Step { shared: &self.shared, alloc: &self.alloc, cancel, earlier, name })
    }

    fn set_up(&mut self, cancel: &Cancel) {
        let mut failures = StepFailures::new("could not be set up");
        loop {
            let spec = self.alloc.record().spec.clone();
            let Err(error) = self.set_up_once(&spec, cancel) else {
                self.alloc.hooks.end_set_up(Ok(self.output(self.links.len())));
                self.settled = Some(spec);
                // If the group is stopping, what has just been set up is yet to be withdrawn.
                self.is_withdrawn = false;
                return;
            };
            if cancel.is_cancelled() {
                return;
            }
            if !error.is_recoverable() && !is_shortage(&error) && !is_disk_full(&error) {
                self.alloc.hooks.end_set_up(Err(PluginError::other(error.message())));
                // A run that has outlived the last host is left alone, and still needs the hooks.
                let mut stages = self.alloc.tasks.iter().map(|task| task.record().stage);
                if !stages.any(|stage| matches!(stage, Stage::Starting | Stage::Running)) {
                    self.settled = Some(spec);
                    return;
                }
            }
            if failures.pause(&self.alloc, &error, cancel) {
                return;
            }
        }
    }

    fn set_up_once(&mut self, spec: &AllocSpec, cancel: &Cancel) -> Result<(), PluginError> {
        let (active, stored) = (self.active(), self.alloc.hooks.record());
        let names: Vec<_> = active.iter().map(|&index| self.links[index].hook.name()).collect();
        if !stored.is_some_and(|it| names.iter().all(|name| it.hooks.contains_key(*name))) {
            let earlier = &AllocOutput::default();
            let step = Step { shared: &self.shared, alloc: &self.alloc, cancel, earlier, name: "" };
            step.save(|record| {
                names.iter().for_each(|&name| _ = record.hooks.entry(name.into()).or_default());
            })?;
        }
        for index in active {
            check_cancel(cancel)?;
            let output = match self.links[index].set_up.clone() {
                Some((_, seen)) if is_same(&seen, spec) => continue,
                Some((output, _)) => self.call(index, cancel, &mut |hook, step| {
                    hook.update(step).map(|()| output.clone()).map_err(PluginError::recoverable)
                }),
                None => self.call(index, cancel, &mut |hook, step| hook.set_up(step)),
            };
            self.links[index].set_up = Some((output?, spec.clone()));
        }
        Ok(())
    }

    /// A hook that fails does not keep those before it from their tear-down.
    pub(super) fn tear_down_once(&mut self, cancel: &Cancel) -> Result<(), PluginError> {
        let mut result = Ok(());
        for index in self.active().into_iter().rev() {
            if !self.links[index].is_torn_down {
                check_cancel(cancel)?;
                let own = self.call(index, cancel, &mut |hook, step| hook.tear_down(step));
                self.links[index].is_torn_down = own.is_ok();
                result = result.and(own);
            }
        }
        result?;
        if let Err(error) = self.shared.writer.remove::<HookRecord>(&self.alloc.id)
            && !self.shared.has_ended()
        {
            log::warn!("allocation {}: {error}", self.alloc.id);
        }
        self.alloc.publish_hooks(None);
        Ok(())
    }
}

/// The pauses between the tries of a step. Each new cause after the first try becomes an event.
struct StepFailures {
    what: &'static str,
    count: u32,
    reported: String,
}

impl StepFailures {
    fn new(what: &'static str) -> Self {
        Self { what, count: 0, reported: String::new() }
    }

    /// Returns whether the step has been cancelled.
    fn pause(&mut self, alloc: &AllocEntry, error: &PluginError, cancel: &Cancel) -> bool {
        self.count = self.count.saturating_add(1);
        if self.count > 1 && self.reported != error.message() && !cancel.is_cancelled() {
            self.reported = error.message().into();
            let text =
                format!("its allocation {}, which is tried again: {}", self.what, self.reported);
            (0..alloc.tasks.len()).for_each(|index| alloc.add_warning(index, &text));
        }
        cancel.wait(step_retry_pause(self.count))
    }
}
