#[test]
fn conforms() {
    let plugin = env!("CARGO_BIN_EXE_example-fs-device");
    let report = hostler::check::Check::new(plugin).run().unwrap();
    assert!(report.passed(), "{report}");
}
