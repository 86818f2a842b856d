//! `java`, on the machine's JVM and with code that the tests compile.

use std::process::Command;
use std::sync::Arc;

use hostler::model::{DriverHealth, TaskConfig};
use hostler::plugin::Driver;
use serde_json::{Value, json};

use crate::builtin::Builtin;
use crate::jar::install;
use crate::lifecycle::{self, Subject};

fn java() -> Builtin {
    Builtin::new("java", json!({}))
}

struct Java(Builtin);

impl Subject for Java {
    fn driver(&mut self) -> Arc<dyn Driver> {
        self.0.driver()
    }

    fn restart(&mut self) -> Arc<dyn Driver> {
        self.0.restart()
    }

    fn script(&mut self, script: &str, task: &mut TaskConfig) -> Value {
        install(&task.task_dir());
        json!({"jar_path": "local/shell.jar", "args": [script]})
    }
}

lifecycle::suite!(suite, Java(java()));

#[test]
fn reports_the_jvm() {
    let report = java().driver.fingerprint().unwrap();
    assert_eq!(report.health, DriverHealth::Healthy, "{}", report.description);
    let said =
        String::from_utf8(Command::new("java").arg("-version").output().unwrap().stderr).unwrap();
    for name in ["version", "runtime", "vm"] {
        let hostler::model::Attribute::String(value) =
            &report.attributes[&format!("driver.java.{name}")]
        else {
            panic!("{name} is not text");
        };
        assert!(!value.is_empty() && said.contains(value), "{name} is {value:?}, from {said:?}");
    }
}

#[test]
fn runs_a_class_with_options_in_isolation() {
    let java = java();
    let mut task = java.task(json!({
        "class": "Shell",
        "class_path": "/local/shell.jar",
        "jvm_options": ["-Xmx32m", "-Dgreeting=hello there"],
        "args": ["a b", "$c"],
    }));
    install(&task.config.task_dir());
    assert_eq!(java.output(&mut task), "hello there a b $c nobody 1\n");
    assert!(java.refusal(&mut java.task(json!({}))).contains("jar_path or class"));
}
