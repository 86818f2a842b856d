//! The calls that every plugin takes: go-plugin's own, and Nomad's base service.

use std::time::Duration;

use super::{Connection, Pending, Stream};
use crate::model::PluginInfo;
use crate::plugin::Context;
use crate::schema::Spec;
use crate::wire::codec::{self, decode};
use crate::wire::convert;
use crate::wire::proto::{base, health, plugin};

/// A piece of what a Go plugin wrote to its `os.Stdout` or `os.Stderr`. It ignores line ends.
pub(crate) struct Printed {
    pub(crate) to_stderr: bool,
    pub(crate) bytes: Vec<u8>,
}

impl Connection {
    pub(crate) fn info(&self) -> Pending<PluginInfo> {
        self.call(codec::PLUGIN_INFO, &plugin::Empty::new(), |bytes| {
            convert::base::read_info(decode(bytes)?)
        })
    }

    pub(crate) fn schema(&self) -> Pending<Option<Spec>> {
        self.call(codec::CONFIG_SCHEMA, &plugin::Empty::new(), convert::spec::read_schema_reply)
    }

    pub(crate) fn set_config(
        &self,
        msgpack: Vec<u8>,
        context: &Context,
        api_version: &str,
    ) -> Pending<()> {
        let request = base::SetConfigRequest {
            msgpack_config: msgpack,
            nomad_config: Some(convert::base::write_context(context)).into(),
            plugin_api_version: api_version.to_owned(),
            ..Default::default()
        };
        self.call(codec::SET_CONFIG, &request, |_| Ok(()))
    }

    /// `SetConfig` as Nomad's loader sends it to validate a config: with nothing about the agent.
    pub(crate) fn try_config(&self, msgpack: Vec<u8>, api_version: &str) -> Pending<()> {
        let request = base::SetConfigRequest {
            msgpack_config: msgpack,
            plugin_api_version: api_version.to_owned(),
            ..Default::default()
        };
        self.call(codec::SET_CONFIG, &request, |_| Ok(()))
    }

    /// go-plugin always says SERVING, so all that counts is that an answer comes. The caller keeps
    /// the deadline.
    pub(crate) fn health(&self) -> Pending<()> {
        let request = health::HealthCheckRequest { service: "plugin".into(), ..Default::default() };
        self.call_within(None, codec::HEALTH, &request, |_| Ok(()))
    }

    /// Asks the process to exit. It stops serving inside the call, which therefore usually fails.
    pub(crate) fn shutdown(&self, timeout: Duration) -> Pending<()> {
        self.call_within(Some(timeout), codec::SHUTDOWN, &plugin::Empty::new(), |_| Ok(()))
    }

    /// A Go plugin's prints block unless this stream is read. Old ones do not have it.
    pub(crate) fn stdio(&self) -> Stream<Printed> {
        self.stream(codec::STDIO, &plugin::Empty::new(), |bytes| {
            let piece: plugin::StdioData = decode(bytes)?;
            let to_stderr = piece.channel.enum_value() == Ok(plugin::stdio_data::Channel::STDERR);
            Ok(Printed { to_stderr, bytes: piece.data })
        })
    }
}
