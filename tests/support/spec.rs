//! What a fixture is, and how it is broken.

use serde_json::{Value, json};

use super::{Stream, report};

/// The settings of a fixture. `tests/fixtures/README.md` lists them all.
#[derive(Clone, Debug)]
pub struct Spec {
    pub(super) file_name: String,
    pub(super) settings: Value,
}

/// A way in which a fixture misbehaves, on every launch.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Ends its fingerprint stream with `device is not enabled`.
    Disabled,
    /// Opens its fingerprint stream and sends nothing until told to.
    NoFingerprint,
    /// Starts, and prints nothing.
    NoHandshake,
    /// Prints this line on stdout before its handshake.
    Rubbish(&'static str),
    /// Prints this line on stderr and exits with this code, before its handshake.
    ExitEarly(i32, &'static str),
    /// Handshakes with this protocol version instead of 2.
    ProtocolVersion(u32),
    /// Speaks only this API version.
    ApiVersion(&'static str),
    /// Speaks net/rpc instead of gRPC.
    NetRpc,
    /// Refuses its config with this reason.
    RefuseConfig(&'static str),
    /// Never answers this call, such as `SetConfig`, `Reserve` or `Health/Check`.
    Hang(&'static str),
    /// Fails this call with this text, and status Unknown.
    Fail(&'static str, &'static str),
    /// Answers this call with Unimplemented.
    Unimplemented(&'static str),
    /// Answers `Init` and the driver's `Shutdown` with Unimplemented, as older drivers do.
    NoInitOrShutdown,
    /// Ends each such stream after this many reports: with this error, or cleanly.
    EndStream(Stream, u32, Option<&'static str>),
    /// Its first fingerprint has this many bytes.
    Oversize(usize),
    /// Its first fingerprint is not protobuf.
    Undecodable,
    /// Its device group has no vendor.
    InvalidGroup,
    /// Its schema nests this many blocks.
    DeepSchema(u32),
    /// Writes a line of 1 MiB to descriptor 2, and then the line `after the long line`.
    LongStderrLine,
    /// Logs as fast as it can, for ever.
    LogFlood,
    /// Fingerprints as fast as it can, for ever.
    FingerprintFlood,
    /// Answers the controller's `Shutdown` and stays up. Ignores SIGTERM.
    IgnoreShutdown,
    /// Starts a child that holds its output open and outlives it.
    LingeringChild,
}

impl Spec {
    /// A fixture of any `type`, whose file and plugin are both called `name`.
    pub fn new(kind: &str, name: &str) -> Self {
        Self { file_name: name.to_owned(), settings: json!({"type": kind, "name": name}) }
    }

    /// A device plugin. It reports `fixture/gadget/NAME`, with healthy devices `dev0` and `dev1`.
    pub fn device(name: &str) -> Self {
        Self::new("device", name)
    }

    /// A driver. It reports `driver.NAME = true`, healthy, with the description `Healthy`.
    pub fn driver(name: &str) -> Self {
        Self::new("driver", name)
    }

    /// Gives the executable a name other than the plugin's.
    pub fn file_name(mut self, file_name: &str) -> Self {
        self.file_name = file_name.to_owned();
        self
    }

    /// Sets any setting.
    pub fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.settings[key] = value.into();
        self
    }

    /// The plugin's version. The default is `0.1.0`.
    pub fn version(self, version: &str) -> Self {
        self.set("version", version)
    }

    /// The API versions. The default is `v0.1.0`.
    pub fn api_versions(self, versions: &[&str]) -> Self {
        self.set("api_versions", versions)
    }

    /// The config schema, in the README's notation. The default is none.
    pub fn schema(self, schema: Value) -> Self {
        self.set("schema", schema)
    }

    /// The first fingerprint. See [`report`].
    pub fn fingerprint(self, report: impl Into<Value>) -> Self {
        self.set("fingerprint", report)
    }

    /// Serves `GRPCStdio` and honours `PLUGIN_UNIX_SOCKET_DIR`, as current go-plugin does.
    pub fn stdio(self) -> Self {
        self.set("stdio", true)
    }

    /// Listens on a loopback TCP port instead of a unix socket.
    pub fn tcp(self) -> Self {
        self.set("transport", "tcp")
    }

    /// The number of devices in the default fingerprint and in each report of a flood.
    pub fn flood_devices(self, devices: u32) -> Self {
        self.set("flood_devices", devices)
    }

    /// Runs a command at each launch.
    pub fn on_start(self, command: Value) -> Self {
        self.push("on_start", command)
    }

    /// Runs a command each time that a fingerprint stream opens.
    pub fn on_open(self, command: Value) -> Self {
        self.push("on_open", command)
    }

    /// Changes how one call, `Method` or `Service/Method`, is answered.
    pub fn call(mut self, name: &str, behaviour: Value) -> Self {
        self.settings["calls"][name] = behaviour;
        self
    }

    /// Adds a fault.
    pub fn fault(mut self, fault: Fault) -> Self {
        match fault {
            Fault::Disabled => self.fault(Fault::Fail("Fingerprint", "device is not enabled")),
            Fault::NoFingerprint => self.set("silent", true),
            Fault::NoHandshake => self.set("no_handshake", true),
            Fault::Rubbish(line) => self.set("stdout_first", format!("{line}\n")),
            Fault::ExitEarly(code, line) => {
                self.set("stderr_first", format!("{line}\n")).set("exit_first", code)
            }
            Fault::ProtocolVersion(version) => self.set("protocol_version", version),
            Fault::ApiVersion(version) => self.api_versions(&[version]),
            Fault::NetRpc => self.set("transport", "netrpc"),
            Fault::RefuseConfig(reason) => {
                self.call("SetConfig", json!({"error": format!("SetConfig failed: {reason}")}))
            }
            Fault::Hang(call) => self.call(call, json!({"hang": true})),
            Fault::Fail(call, error) => self.call(call, json!({"error": error})),
            Fault::Unimplemented(call) => self.call(call, json!({"code": "UNIMPLEMENTED"})),
            Fault::NoInitOrShutdown => self
                .fault(Fault::Unimplemented("Driver/Init"))
                .fault(Fault::Unimplemented("Driver/Shutdown")),
            Fault::EndStream(stream, after, error) => {
                self.settings["ends"][stream.name()] = json!({"after": after, "error": error});
                self
            }
            Fault::Oversize(bytes) => self
                .set("silent", true)
                .on_open(json!({"do": "oversize", "stream": "fingerprint", "bytes": bytes})),
            Fault::Undecodable => self
                .set("silent", true)
                .on_open(json!({"do": "undecodable", "stream": "fingerprint"})),
            Fault::InvalidGroup => self
                .fingerprint(report::devices([
                    report::Group::new("/gadget/invalid").healthy("dev0")
                ])),
            Fault::DeepSchema(depth) => self.set("schema_depth", depth),
            Fault::LongStderrLine => self.on_start(json!({
                "do": "write", "to": "2", "text": "x", "repeat": 1 << 20,
                "end": "\nafter the long line\n",
            })),
            Fault::LogFlood => self.on_start(json!({
                "do": "log", "level": "info", "message": "flood", "count": -1, "background": true,
            })),
            Fault::FingerprintFlood => self.on_open(json!({"do": "flood", "reports": -1})),
            Fault::IgnoreShutdown => self
                .set("ignore_sigterm", true)
                .call("GRPCController/Shutdown", json!({"ignore": true})),
            Fault::LingeringChild => self.on_start(json!({"do": "spawn"})),
        }
    }

    fn push(mut self, key: &str, command: Value) -> Self {
        match &mut self.settings[key] {
            Value::Array(commands) => commands.push(command),
            none => *none = json!([command]),
        }
        self
    }
}
