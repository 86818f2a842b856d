//! A jar that the tests compile.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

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

/// Puts it at `local/shell.jar`.
pub fn install(task_dir: &Path) {
    fs::write(task_dir.join("local/shell.jar"), &*JAR).unwrap();
}
