//! Generates the protocol's messages from `proto/`, without `protoc`, and tunes the link of a
//! release build.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, error::Error, fs};

use protobuf::{Message, descriptor::FileDescriptorSet};
use protobuf_codegen::{Codegen, Customize};

fn main() -> Result<(), Box<dyn Error>> {
    generate_messages()?;
    if env::var("PROFILE")? == "release" && env::var("HOST")? == env::var("TARGET")? {
        tune_link()?;
    }
    Ok(())
}

/// Makes this package's executables smaller, on disk and in memory. Each argument is tried first:
/// gold and mold cannot read the scripts, and glibc loads packed relocations only from 2.36 on.
fn tune_link() -> Result<(), Box<dyn Error>> {
    let root = env::var("CARGO_MANIFEST_DIR")?;
    let script = |name| {
        println!("cargo::rerun-if-changed={name}");
        format!("-T{root}/{name}")
    };
    for (instruction, argument) in [
        ("rustc-link-arg", script("cold.ld")),
        ("rustc-link-arg", "-Wl,-z,pack-relative-relocs".into()),
        ("rustc-link-arg-bin=hostler", script("no-unwind.ld")),
    ] {
        if links_and_runs(&argument)? {
            println!("cargo::{instruction}={argument}");
        }
    }
    Ok(())
}

/// Whether an empty program runs if it is linked as this package is, and with `argument`.
fn links_and_runs(argument: &str) -> Result<bool, Box<dyn Error>> {
    let program = Path::new(&env::var("OUT_DIR")?).join("empty");
    let source = program.with_extension("rs");
    fs::write(&source, "fn main() {}")?;
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.arg(source).arg("-o").arg(&program).arg(format!("-Clink-arg={argument}"));
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS")?.split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|it| it.status.success());
    Ok(succeeds(&mut rustc) && succeeds(&mut Command::new(program)))
}

fn generate_messages() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut inputs = Vec::new();
    let volumes = PathBuf::from("proto/csi_volumes.proto");
    for entry in fs::read_dir("proto")? {
        let path = entry?.path();
        if path.extension().is_some_and(|ext| ext == "proto") && path != volumes {
            inputs.push(path);
        }
    }
    inputs.sort();

    let out = PathBuf::from(env::var("OUT_DIR")?).join("proto");
    fs::create_dir_all(&out)?;
    // For `hostler check --trace`, which names the fields of any message.
    let mut parser = protobuf_parse::Parser::new();
    let file =
        parser.pure().include("proto").inputs(&inputs).parse_and_typecheck()?.file_descriptors;
    let descriptors = FileDescriptorSet { file, ..Default::default() }.write_to_bytes()?;
    fs::write(out.with_file_name("descriptors.bin"), descriptors)?;

    if ["CARGO_FEATURE_CSI", "CARGO_FEATURE_JOBS"].iter().all(|it| env::var_os(it).is_some()) {
        inputs.push(volumes);
    }
    Codegen::new()
        .pure()
        .include("proto")
        .inputs(inputs)
        // Nothing reflects on messages, and descriptors would double the generated code.
        .customize(Customize::default().lite_runtime(true))
        .out_dir(out)
        .run()?;
    Ok(())
}
