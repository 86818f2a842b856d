//! How a command ends when it does not succeed.

use std::fmt::Display;
use std::process::ExitCode;

use hostler::HostError;
use hostler::config::ConfigError;
use hostler::control::ControlError;

use crate::{show, signals};

/// What a command returns. With `Ok` it has said all there is to say.
pub type Outcome = Result<ExitCode, Failure>;

/// The exit code for bad usage or config.
pub const BAD_INPUT: u8 = 2;

#[derive(Debug)]
pub enum Failure {
    /// A plugin, a check or the agent has failed: exit code 1.
    Failed(String),
    /// Exit code 2.
    Usage(String),
    /// Exit code 2, with the lines at fault drawn.
    Config(Vec<ConfigError>),
    /// This signal came before the result. The process ends by it, as a shell expects.
    Interrupted(i32),
    /// Nobody reads stdout any more, which is no error.
    ClosedPipe,
}

impl Failure {
    pub fn failed(why: impl Display) -> Self {
        Self::Failed(why.to_string())
    }

    pub fn usage(why: impl Display) -> Self {
        Self::Usage(why.to_string())
    }

    /// Tells the user, and gives the exit code.
    pub fn report(self) -> ExitCode {
        match &self {
            Self::Failed(why) | Self::Usage(why) => show::error(why),
            Self::Config(errors) => errors.iter().for_each(show::config_error),
            Self::Interrupted(signal) => signals::die_by(*signal),
            Self::ClosedPipe => return ExitCode::SUCCESS,
        }
        match self {
            Self::Usage(_) | Self::Config(_) => BAD_INPUT.into(),
            _ => ExitCode::FAILURE,
        }
    }
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::Config(vec![error])
    }
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        match error {
            HostError::Config(errors) => Self::Config(errors),
            HostError::Setting(why) => Self::usage(why),
            other => Self::failed(other),
        }
    }
}

impl From<ControlError> for Failure {
    fn from(error: ControlError) -> Self {
        Self::failed(error)
    }
}
