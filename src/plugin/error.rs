//! The error of a call to a plugin.

use std::error::Error;
use std::sync::Arc;
use std::{fmt, io};

use crate::sys::shortage::is_shortage;

/// What a caller may want to tell apart in a [`PluginError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request or the config is wrong.
    InvalidArgument,
    /// The driver does not know the task.
    TaskNotFound,
    /// The plugin does not support the call.
    NotSupported,
    /// The device plugin is switched off.
    Disabled,
    /// The plugin has died, or cannot be reached.
    Unavailable,
    /// The plugin did not answer in time.
    TimedOut,
    /// The caller gave up.
    Cancelled,
    /// Anything else.
    Other,
}

/// The error of a call to a plugin, in-process or not.
#[derive(Clone, Debug)]
pub struct PluginError {
    kind: ErrorKind,
    message: String,
    recoverable: bool,
    /// The status code, if the plugin is another process.
    status: Option<i32>,
    cause: Option<Arc<dyn Error + Send + Sync>>,
}

impl PluginError {
    pub(crate) fn with_status(self, code: i32) -> Self {
        Self { status: Some(code), ..self }
    }

    pub(crate) fn status(&self) -> Option<i32> {
        self.status
    }

    /// An error of the given kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), recoverable: false, status: None, cause: None }
    }

    /// An error of no special kind.
    pub fn other(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Other, message)
    }

    /// A wrong request or config.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidArgument, message)
    }

    /// What a device plugin's fingerprint returns to say that it is switched off.
    pub fn disabled() -> Self {
        // Hosts recognise this error only by its text.
        Self::new(ErrorKind::Disabled, "device is not enabled")
    }

    /// Marks the error as worth retrying.
    #[must_use]
    pub fn recoverable(mut self) -> Self {
        self.recoverable = true;
        self
    }

    /// Keeps `cause` as its source. Only the message crosses to another process.
    #[must_use]
    pub fn caused_by(mut self, cause: impl Error + Send + Sync + 'static) -> Self {
        self.cause = Some(Arc::new(cause));
        self
    }

    /// Its kind.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether another try may succeed.
    pub fn is_recoverable(&self) -> bool {
        self.recoverable
    }

    /// The message as the plugin gave it. `Display` escapes its control characters.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for PluginError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::model::printable(&self.message))
    }
}

impl Error for PluginError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as _)
    }
}

/// A lack of descriptors, memory or processes is [`ErrorKind::Unavailable`] and recoverable, so that
/// a host asks again and does not take the task for lost.
impl From<io::Error> for PluginError {
    fn from(cause: io::Error) -> Self {
        let error = match is_shortage(&cause) {
            true => Self::new(ErrorKind::Unavailable, cause.to_string()).recoverable(),
            false => Self::other(cause.to_string()),
        };
        error.caused_by(cause)
    }
}
