//! Generates the protocol's messages from `proto/`, without `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use protobuf_codegen::{Codegen, Customize};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut inputs = Vec::new();
    for entry in fs::read_dir("proto")? {
        let path = entry?.path();
        if path.extension().is_some_and(|ext| ext == "proto") {
            inputs.push(path);
        }
    }
    inputs.sort();

    let out = PathBuf::from(env::var("OUT_DIR")?).join("proto");
    fs::create_dir_all(&out)?;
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
