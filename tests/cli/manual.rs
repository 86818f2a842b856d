//! `hostler completions` and `hostler man`, through the programs that read them.

use std::fs;

use crate::rig::Rig;
use crate::support::{peers, process};

#[test]
fn bash_completes_commands_and_flags() {
    let rig = Rig::new();
    rig.write("script", rig.run("completions bash").exits(0).stdout);
    let complete = |command: &str, word: &str| {
        let script = r#". ./script; COMP_WORDS=(hostler $1 "$2"); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _hostler hostler "$2" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
        process::run(rig.program(peers::program("bash")).args(["-c", script, "-", command, word]))
    };
    assert_eq!(complete("", "fin"), "fingerprint\n");
    assert_eq!(complete("check", "--ju"), "--junit\n");
    assert_eq!(complete("status", "--con"), "--config\n");
}

#[test]
fn each_shell_has_a_script() {
    let rig = Rig::new();
    for (shell, mark) in [("zsh", "#compdef hostler"), ("fish", "complete -c hostler")] {
        let script = rig.run(&format!("completions {shell}")).exits(0).stdout;
        assert!(script.contains(mark) && script.contains("plugin-dir"), "{script}");
    }
    rig.run("completions csh").exits(2).says(&["bash", "zsh"]);
}

#[test]
fn man_shows_a_page_for_each_command() {
    let rig = Rig::new();
    rig.run("man manual/man1").exits(0);
    let show = |name: &str| {
        let mut man = rig.program(peers::program("man"));
        let ran = rig.start(man.args(["--warnings", "-M", "manual", name])).wait().exits(0);
        assert_eq!(ran.stderr, "");
        ran.stdout
    };
    let main = show("hostler");
    let listed: Vec<_> = main.lines().filter_map(|it| it.trim().strip_suffix("(1)")).collect();
    let listed = listed.into_iter().filter(|name| name.starts_with("hostler-"));
    let pages: Vec<_> = listed.map(show).collect();
    assert!(pages.iter().any(|page| page.contains("--junit")), "{main}");
    assert!(pages.iter().all(|page| page.contains("Example")), "{pages:#?}");
    let written = fs::read_to_string(rig.path("manual/man1/hostler.1")).unwrap();
    assert_eq!(rig.run("man").exits(0).stdout, written);
    rig.run("man agent.hcl").exits(2).says(&["\"agent.hcl/hostler.1\" cannot be written"]);
}
