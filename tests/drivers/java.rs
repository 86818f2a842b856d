//! `java`, on the machine's JVM and with code that the tests compile.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use hostler::model::{DriverHealth, TaskConfig};
use hostler::plugin::Driver;
use serde_json::{Value, json};

use crate::builtin::Builtin;
use crate::lifecycle::{self, Subject};
use crate::support::process::run;

/// Runs its argument in a shell, and passes signals on. With two, it says where it is.
const SOURCE: &str = r#"
public class Shell {
    public static void main(String[] args) throws Exception {
        if (args.length == 2) {
            System.out.println(System.getProperty("greeting") + " " + args[0] + " " + args[1] + " "
                + System.getProperty("user.name") + " " + ProcessHandle.current().pid());
            return;
        }
        var shell = new java.util.concurrent.CompletableFuture<Process>();
        for (String name : new String[] {"HUP", "TERM"}) {
            sun.misc.Signal.handle(new sun.misc.Signal(name), signal -> {
                try {
                    new ProcessBuilder("sh", "-c", "kill -" + name + " " + shell.join().pid()).start();
                } catch (java.io.IOException error) {
                    throw new RuntimeException(error);
                }
            });
        }
        shell.complete(new ProcessBuilder("sh", "-c", args[0]).inheritIO().start());
        System.exit(shell.join().waitFor());
    }
}
"#;

static JAR: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("Shell.java"), SOURCE).unwrap();
    run(Command::new("javac").arg("Shell.java").current_dir(&dir));
    run(Command::new("jar").args(["cfe", "shell.jar", "Shell", "Shell.class"]).current_dir(&dir));
    fs::read(dir.path().join("shell.jar")).unwrap()
});

fn install(task_dir: &Path) {
    fs::write(task_dir.join("local/shell.jar"), &*JAR).unwrap();
}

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
