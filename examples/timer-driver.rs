//! A minimal task driver. Its task is a timer, which ends well when its `duration` has passed.
//!
//! A task must outlive its driver. A real one has a process or a container for that; this one
//! has a file that holds the time of its end.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use hostler::model::{DriverFingerprint, ExitResult, StoredHandle, parse_duration};
use hostler::plugin::{
    Cancel, Driver, ErrorKind, Plugin, PluginError, Started, TaskContext, TaskHandle,
};
use hostler::schema::{Spec, Type};

struct Timers;

/// A task's `config` block.
#[derive(serde::Deserialize)]
struct Task {
    duration: String,
}

impl Driver for Timers {
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
        Ok(DriverFingerprint::healthy().attribute("driver.timer", true))
    }

    fn task_schema(&self) -> Result<Option<Spec>, PluginError> {
        Ok(Some(Spec::object([("duration", Spec::attr(Type::String).required())])))
    }

    fn start(&self, task: &TaskContext, _: &Cancel) -> Result<Started, PluginError> {
        let Task { duration } = task.config().decode()?;
        let time =
            parse_duration(&duration).map_err(|why| PluginError::invalid(why.to_string()))?;
        let file = task.config().task_dir().join("timer");
        fs::File::create(&file)?.set_modified(SystemTime::now() + time)?;
        task.emit(format!("The timer is set for {duration}"));
        self.open(&StoredHandle::new(task.config(), &file)?).map(Started::new)
    }

    fn open(&self, stored: &StoredHandle) -> Result<Arc<dyn TaskHandle>, PluginError> {
        Ok(Arc::new(Timer { file: stored.decode()?, stored: stored.clone() }))
    }
}

struct Timer {
    stored: StoredHandle,
    file: PathBuf,
}

impl Timer {
    /// How it ended, if it has. A timer that was stopped has no file.
    fn exit(&self) -> io::Result<Option<ExitResult>> {
        match fs::metadata(&self.file).and_then(|file| file.modified()) {
            Ok(end) => Ok((end <= SystemTime::now()).then(|| ExitResult::code(0))),
            Err(why) if why.kind() == io::ErrorKind::NotFound => Ok(Some(ExitResult::code(1))),
            Err(why) => Err(why),
        }
    }
}

impl TaskHandle for Timer {
    fn stored(&self) -> StoredHandle {
        self.stored.clone()
    }

    fn wait(&self, cancel: &Cancel) -> Result<ExitResult, PluginError> {
        loop {
            if let Some(exit) = self.exit()? {
                return Ok(exit);
            } else if cancel.wait(Duration::from_millis(100)) {
                return Err(PluginError::new(ErrorKind::Cancelled, "the wait was cancelled"));
            }
        }
    }

    fn kill(&self, _: Option<&str>, _: Duration, _: &Cancel) -> Result<(), PluginError> {
        self.destroy(true)
    }

    fn destroy(&self, force: bool) -> Result<(), PluginError> {
        match self.exit()? {
            Some(_) => Ok(()),
            None if force => Ok(fs::remove_file(&self.file)?),
            None => Err(PluginError::other("the timer is still running")),
        }
    }
}

fn main() -> ExitCode {
    hostler::serve(Plugin::driver("timer", "0.1.0", |(), _| Ok(Timers)))
}
