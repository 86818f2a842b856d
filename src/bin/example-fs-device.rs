//! The example device plugin, as an executable for the plugin directory of hostler or Nomad.

fn main() -> std::process::ExitCode {
    hostler::serve(hostler::builtin::example_fs_device())
}
