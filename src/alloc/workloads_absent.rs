//! What stands in for `workloads` in a build that has no services.

use std::time::Instant;

use super::TaskError;
use super::scope::TaskScope;
use super::shared::Shared;
use super::view::AllocEntry;
use crate::job::Job;
use crate::model::CheckResult;
use crate::plugin::PluginError;

pub(super) fn recover(_: &std::sync::Arc<Shared>) {}

pub(super) fn stop_checks(_: &Shared) {}

pub(super) fn register_task(_: &TaskScope) -> Result<(), PluginError> {
    Ok(())
}

pub(super) fn withdraw_task(_: &TaskScope) {}

pub(super) fn check_node(_: &Shared, _: &Job) -> Result<(), TaskError> {
    Ok(())
}

impl AllocEntry {
    pub(crate) fn check_results(&self) -> Vec<CheckResult> {
        Vec::new()
    }

    pub(crate) fn check_health(&self) -> Result<Option<Instant>, String> {
        Ok(None)
    }
}
