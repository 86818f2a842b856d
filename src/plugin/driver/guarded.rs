//! A driver whose panics are errors.

use std::sync::Arc;

use super::Driver;
use crate::model::DriverFingerprint;
use crate::plugin::{Guard, PluginError, Refresh};

/// Passes every call to an in-process driver through its [`Guard`].
pub(crate) struct GuardedDriver {
    driver: Arc<dyn Driver>,
    guard: Guard,
}

impl GuardedDriver {
    pub(crate) fn new(driver: Arc<dyn Driver>, guard: Guard) -> Self {
        Self { driver, guard }
    }
}

impl Driver for GuardedDriver {
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
        self.guard.call(|| self.driver.fingerprint())
    }

    fn refresh(&self) -> Refresh {
        self.guard.call(|| Ok(self.driver.refresh())).unwrap_or_default()
    }

    fn init(&self) -> Result<(), PluginError> {
        self.guard.call(|| self.driver.init())
    }

    fn shutdown(&self) -> Result<(), PluginError> {
        self.guard.call(|| self.driver.shutdown())
    }
}
