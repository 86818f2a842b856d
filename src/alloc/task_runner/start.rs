//! One start of a task: its hooks, its config, and the calls to its driver.

use std::error::Error;
use std::sync::Arc;
use std::time::SystemTime;

use super::config::ConfigSources;
use super::handle::Packed;
use crate::alloc::event::EventKind;
use crate::alloc::hooks::{self, Hooks};
use crate::alloc::inbox::Requests;
use crate::alloc::record::Stage;
use crate::alloc::scope::TaskScope;
use crate::model::{Capabilities, StoredHandle, TaskConfig, TaskEvent, TaskNetwork};
use crate::plugin::{Driver, PluginError, Started, TaskContext, TaskHandle};
use crate::schema::ConfigError;
use crate::store::StoreError;

pub(in crate::alloc) enum StartError {
    /// With the kind of the event that tells of it.
    Setup(EventKind, PluginError),
    Driver(PluginError),
    /// The record could not be written, so the start went no further.
    Unstored(PluginError),
}

impl StartError {
    fn in_hook((kind, error): (EventKind, PluginError)) -> Self {
        match error.source().is_some_and(|cause| cause.is::<StoreError>()) {
            true => Self::Unstored(error),
            false => Self::Setup(kind, error),
        }
    }

    fn setup(error: PluginError) -> Self {
        Self::Setup(EventKind::SetupFailure, error)
    }
}

/// Prepares and starts a run, and leaves the record at [`Stage::Running`]. After an error it is at
/// [`Stage::Starting`] if the driver may have been asked.
pub(in crate::alloc) fn start_run(
    scope: &TaskScope,
    hooks: &mut Hooks,
    driver: &dyn Driver,
) -> Result<(Arc<dyn TaskHandle>, Capabilities), StartError> {
    let inbox = &scope.view().inbox;
    let schema = driver.task_schema().map_err(StartError::Driver)?;
    let capabilities = driver.capabilities().map_err(StartError::Driver)?;
    scope.change(|record| record.boot_id.clone_from(&scope.shared.boot_id));
    let cancel = inbox.token(Requests::prevent_a_start);
    let from_hooks = hooks.set_up(scope, &capabilities, &cancel).map_err(StartError::in_hook)?;
    let sources = ConfigSources {
        shared: &scope.shared,
        task: scope.snapshot(),
        capabilities: &capabilities,
        schema: schema.as_ref(),
        from_hooks: &from_hooks,
    };
    if sources.may_need_first_batch() {
        hooks::wait_for_first_batch(scope, &cancel).map_err(StartError::setup)?;
    }
    let (variables, missing) = sources.variables(None).map_err(invalid)?;
    if !missing.is_empty() && sources.task.is_first_run() {
        scope.add_message(&format!(
            "the node has none of {missing:?}, so its env keeps those as text"
        ));
    }
    let mut config = sources.config(variables).map_err(invalid)?;
    driver.validate(&config).map_err(StartError::Driver)?;

    let mut created = sources.task.record.created.clone();
    let prepared = driver.prestart(&context(scope, &config), &mut created, &cancel);
    if created != sources.task.record.created {
        let saved = scope.save_first(|record| {
            record.created = created;
            config_only(scope, &config).put_in(record);
        });
        saved.map_err(StartError::Unstored)?;
    }
    let provisional = prepared.map_err(StartError::Driver)?;
    if provisional.is_some() {
        let (variables, _) = sources.variables(provisional.as_ref()).map_err(invalid)?;
        config = TaskConfig { id: config.id, ..sources.config(variables).map_err(invalid)? };
    }
    hooks::check_cancel(&cancel).map_err(StartError::setup)?;

    let saved = scope.save_first(|record| {
        record.stage = Stage::Starting;
        config_only(scope, &config).put_in(record);
    });
    saved.map_err(StartError::Unstored)?;
    // A stop waits for this call: a driver may go on with a start that nobody waits for.
    let hurry = inbox.token(|requests| requests.force || requests.abort);
    let started = driver.start(&context(scope, &config), &hurry).map_err(StartError::Driver)?;
    note_started(scope, &started, provisional);
    Ok((started.handle, capabilities))
}

pub(super) fn note_started(scope: &TaskScope, started: &Started, provisional: Option<TaskNetwork>) {
    let handle = Packed::new(scope, started.handle.stored());
    scope.save_with_event(EventKind::Started, "it has started", |record| {
        record.stage = Stage::Running;
        handle.put_in(record);
        record.network = started.network.clone().or(provisional);
        record.started_at = Some(SystemTime::now());
        record.exit = None;
        record.error = None;
    });
}

fn invalid(error: ConfigError) -> StartError {
    StartError::setup(PluginError::invalid(error.to_string()).caused_by(error))
}

/// What is stored of a run before its driver has given a handle.
fn config_only(scope: &TaskScope, config: &TaskConfig) -> Packed {
    Packed::new(scope, StoredHandle { config: config.clone(), ..Default::default() })
}

/// What an in-process driver is told. Its events go where those of any driver go.
fn context(scope: &TaskScope, config: &TaskConfig) -> TaskContext {
    let registry = Arc::downgrade(&scope.shared.host.registry);
    let listener = move |event: TaskEvent| {
        if let Some(registry) = registry.upgrade() {
            registry.task_event(&event);
        }
    };
    TaskContext::new(config.clone())
        .with_agent(scope.shared.host.context.clone())
        .with_node(scope.shared.node().attributes())
        .on_event(listener)
}
