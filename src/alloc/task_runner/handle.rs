//! A run's handle in the task's record.
//!
//! A handle has the run's environment and config. Where those may hold a secret or a token, the record
//! has the handle encrypted with the variables' key, beside a copy without them.

use crate::alloc::record::TaskRecord;
use crate::alloc::scope::TaskScope;
use crate::builtin;
use crate::model::StoredHandle;

/// A handle as it is stored.
pub(super) struct Packed {
    plain: StoredHandle,
    sealed: Option<Vec<u8>>,
}

impl Packed {
    pub(super) fn new(scope: &TaskScope, mut handle: StoredHandle) -> Self {
        let sealed = seal(scope, &handle);
        if sealed.is_some() {
            handle.config.env.clear();
            handle.config.driver_config.clear();
            // Any driver but a built-in one may keep a copy of the config in its state, as Nomad's do.
            let driver = scope.snapshot().spec().driver.clone();
            if !scope.shared.has_driver_in_process(&driver) || builtin::by_name(&driver).is_err() {
                handle.driver_state.clear();
            }
        }
        Self { plain: handle, sealed }
    }

    pub(super) fn put_in(self, record: &mut TaskRecord) {
        record.handle = Some(self.plain);
        record.sealed_handle = self.sealed;
    }
}

/// The handle of the last run. If it cannot be decrypted, it is the copy, with the cause.
pub(in crate::alloc) fn unpack(scope: &TaskScope) -> (StoredHandle, Option<String>) {
    let record = scope.record();
    let plain = record.handle.clone().unwrap_or_default();
    match record.sealed_handle.as_ref().map(|sealed| open(scope, &plain, sealed)) {
        Some(Ok(whole)) => (whole, None),
        failed => (plain, failed.and_then(Result::err)),
    }
}

#[cfg(feature = "jobs")]
fn seal(scope: &TaskScope, handle: &StoredHandle) -> Option<Vec<u8>> {
    let task = scope.snapshot();
    let has_values = !task.spec().secrets.is_empty()
        || task.spec().vault.is_some()
        || task.spec().templates.iter().any(|it| it.env)
        || task.spec().identities.iter().any(|it| it.env)
        || task.spec().consul_identity().is_some();
    let key = scope.shared.host.key.in_use().filter(|_| has_values)?;
    let sealed =
        rmp_serde::to_vec_named(handle).ok().and_then(|it| key.seal(&handle.config.id, it).ok());
    // Even after a failure, the values must not be stored in the clear.
    Some(sealed.unwrap_or_default())
}

#[cfg(feature = "jobs")]
fn open(scope: &TaskScope, plain: &StoredHandle, sealed: &[u8]) -> Result<StoredHandle, String> {
    let bytes =
        scope.shared.host.key.open(&plain.config.id, sealed).map_err(|it| it.to_string())?;
    crate::store::decode(&bytes).map_err(|_| "it cannot be decoded".into())
}

#[cfg(not(feature = "jobs"))]
fn seal(_: &TaskScope, _: &StoredHandle) -> Option<Vec<u8>> {
    None
}

#[cfg(not(feature = "jobs"))]
fn open(_: &TaskScope, _: &StoredHandle, _: &[u8]) -> Result<StoredHandle, String> {
    Err("it needs a build of hostler with the feature jobs".into())
}
