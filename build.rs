//! Generates the protocol's messages from `proto/`, without `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use protobuf::{Message, descriptor::FileDescriptorSet};
use protobuf_codegen::{Codegen, Customize};

fn main() -> Result<(), Box<dyn Error>> {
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
