//! Serves go-plugin's own services and Nomad's base service.

use crossbeam_channel::Sender;

use super::Routes;
use crate::model::PluginInfo;
use crate::plugin::PluginError;
use crate::wire::proto::health::{HealthCheckResponse, health_check_response::ServingStatus};
use crate::wire::proto::plugin::Empty;
use crate::wire::{codec, convert};

pub(super) fn register(routes: &mut Routes, stop: Sender<()>) {
    routes.unary(codec::HEALTH, |_, _: Empty, _| {
        Ok(HealthCheckResponse { status: ServingStatus::SERVING.into(), ..Default::default() })
    });
    routes.unary(codec::SHUTDOWN, move |_, _: Empty, _| {
        let _ = stop.try_send(());
        Ok(Empty::new())
    });
    routes.unary(codec::PLUGIN_INFO, |served, _: Empty, _| {
        let name = served.plugin.served_name().into();
        Ok(convert::base::write_info(&PluginInfo { name, ..served.plugin.info().clone() }))
    });
    routes.unary(codec::CONFIG_SCHEMA, |served, _: Empty, _| {
        Ok(convert::spec::write_schema_reply(served.plugin.schema.as_ref()))
    });
    routes.unary(codec::SET_CONFIG, |served, request, _| {
        let refuse = |error: PluginError| {
            PluginError::other(format!("SetConfig failed: {}", error.message()))
        };
        served.configure(request).map(|()| Empty::new()).map_err(refuse)
    });
}
