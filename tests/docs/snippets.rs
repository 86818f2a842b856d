//! The blocks of HCL, TOML and Rust.

use std::os::unix::fs::symlink;
use std::process::Command;
use std::thread;

use crate::pages::{self, Block, Page};
use crate::scene::Scene;
use crate::support::{Sandbox, peers, process};

/// What the labels of `plugin` blocks stand for.
const EXECUTABLES: [(&str, &str); 2] =
    [("serial-ports", "target/debug/examples/serial-ports"), ("hostler-exec", "bin/hostler")];

fn has(text: &str, block: &str) -> bool {
    text.lines().any(|line| line.starts_with(&format!("{block} \"")))
}

/// Validates each of a page's agent files, and then its jobs under those files.
fn validate(page: &Page) {
    let blocks = page.blocks.iter().filter(|block| block.language == "hcl");
    let (jobs, configs): (Vec<_>, Vec<_>) =
        blocks.partition(|it| has(&it.text, "job") || has(&it.text, "task"));
    if jobs.is_empty() && configs.is_empty() {
        return;
    }
    let scene = Scene::new(&String::from_iter(configs.iter().map(|it| it.text.as_str())));
    let passes = |place: &str, args: &str| {
        let ran = scene.run(&format!("hostler validate --plugin-dir plugins {args}"));
        assert_eq!((ran.code, &*ran.stderr), (Some(0), ""), "{place}");
    };
    let mut flags = String::new();
    for (number, Block { place, text, .. }) in configs.into_iter().enumerate() {
        for (label, path) in EXECUTABLES.iter().filter(|(label, _)| text.contains(label)) {
            scene.rig.link(label, scene.rig.path(path));
        }
        scene.rig.write(&format!("{number}.hcl"), scene.moved(text));
        flags += &format!("--config {number}.hcl ");
        passes(place, &flags);
    }
    for Block { place, text, .. } in jobs {
        let job = if has(text, "job") { text } else { &format!("job \"whole\" {{\n{text}}}\n") };
        scene.rig.write("job.hcl", scene.moved(job));
        passes(place, &format!("{flags} job.hcl"));
    }
}

#[test]
fn hcl_is_a_valid_job_task_or_agent_file() {
    let pages = pages::all();
    thread::scope(|scope| pages.iter().for_each(|page| drop(scope.spawn(|| validate(page)))));
}

/// `.ci/package` also builds those of the README and of `docs/embedding.md`.
#[test]
fn cargo_takes_the_toml() {
    for Block { place, text, .. } in pages::blocks("toml") {
        let sandbox = Sandbox::new();
        symlink(peers::repository(""), sandbox.path("hostler")).unwrap();
        let is_manifest = text.starts_with("[dependencies]");
        let (manifest, config) = if is_manifest { (&*text, "") } else { ("", &*text) };
        let package = "[package]\nname = \"reader\"\nedition = \"2024\"\n";
        sandbox.write("reader/Cargo.toml", format!("{package}{manifest}"));
        sandbox.write("reader/.cargo/config.toml", config);
        sandbox.write("reader/src/lib.rs", "");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(sandbox.path("reader"));
        let read = process::run(cargo.args(["metadata", "--no-deps", "--format-version=1"]));
        assert_eq!(read.contains(r#"{"name":"hostler""#), is_manifest, "{place}");
    }
}

#[test]
fn rust_is_a_doctest_a_test_here_or_part_of_an_example() {
    let library = std::fs::read_to_string(peers::repository("src/lib.rs")).unwrap();
    let conforms = include_str!("conforms.rs").replace("example-fs-device", "my-plugin");
    let unindented = |code: &str| Vec::from_iter(code.lines().map(str::trim_start)).join("\n");
    let example = unindented(include_str!("../../examples/serial-box.rs"));
    for Block { place, text, .. } in pages::blocks("rust") {
        let page = place.split(':').next().unwrap();
        let is_doctest = library.contains(&format!("#[doc = include_str!(\"../{page}\")]"));
        let is_tested = is_doctest || text == conforms || example.contains(&unindented(&text));
        assert!(is_tested, "{place}: include its page in src/lib.rs, or quote the example exactly");
    }
}
