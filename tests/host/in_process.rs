//! Plugins that are Rust values.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use crossbeam_channel::Receiver;
use hostler::model::{Device, DeviceGroup, DriverFingerprint, PluginState, Reservation, TaskEvent};
use hostler::plugin::{Context, DevicePlugin, Driver, Plugin, PluginError, Refresh};
use hostler::schema::{Config, Spec, Type};
use serde_json::{Value, json};

use crate::hosting::*;
use crate::support::{DEADLINE, Sandbox};

struct Quiet(Context);

impl Driver for Quiet {
    fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
        self.0.emit(TaskEvent::new("alloc", "task", "asked"));
        Ok(DriverFingerprint::healthy())
    }
}

pub fn quiet_driver(name: &str) -> Plugin {
    Plugin::driver(name, "1.0.0", |(), context| Ok(Quiet(context.clone())))
}

/// Reports one device, named by its config and by how often it has been asked.
struct Counter {
    prefix: String,
    asked: Arc<AtomicI64>,
    bell: Receiver<()>,
}

impl DevicePlugin for Counter {
    fn fingerprint(&self) -> Result<Vec<DeviceGroup>, PluginError> {
        let asked = self.asked.fetch_add(1, SeqCst);
        assert_ne!(asked, 2, "a third fingerprint");
        Ok(vec![DeviceGroup::new(
            "v",
            "t",
            "n",
            [Device::healthy(format!("{}{asked}", self.prefix))],
        )])
    }

    fn reserve(&self, _: &[String]) -> Result<Reservation, PluginError> {
        panic!("a reservation")
    }

    fn refresh(&self) -> Refresh {
        Refresh::on(self.bell.clone())
    }
}

#[test]
fn a_panic_on_any_thread_is_the_plugins_crash_alone() {
    let sandbox = Sandbox::new();
    let (ring, bell) = crossbeam_channel::unbounded();
    let asked = Arc::<AtomicI64>::default();
    let new = move |config: Value, _: &Context| {
        Ok(Counter {
            prefix: config["prefix"].as_str().unwrap().into(),
            asked: asked.clone(),
            bell: bell.clone(),
        })
    };
    let counter = Plugin::device("counter", "1.0.0", new)
        .schema(Spec::object([("prefix", Spec::attr(Type::String).required())]))
        .default_config(Config::from_value(&json!({"prefix": "x"})).unwrap());
    let stillborn = Plugin::driver("stillborn", "1.0.0", |(), _| -> Result<Quiet, _> {
        panic!("a constructor")
    });
    let host = start(builder(&sandbox).plugin(counter).plugin(stillborn));
    assert_contains(
        host.first_batch().failed[0].last_error.as_ref().unwrap(),
        &["panicked: a constructor"],
    );
    let reports = |id: &str| {
        let node = node_where(&host, id, |node| node.devices()[0].devices == [Device::healthy(id)]);
        status(&node, "counter")
    };

    reports("x0");
    ring.send(()).unwrap();
    assert_eq!(reports("x1").restarts, 0);
    ring.send(()).unwrap();
    assert_contains(reports("x3").last_error.unwrap(), &["a third fingerprint"]);
    assert_contains(
        host.devices().reserve("v/t/n", &["x3"]).unwrap_err(),
        &["panicked: a reservation"],
    );
    let status = reports("x4");
    assert_eq!((status.restarts, status.state), (2, PluginState::Running));
}

#[test]
fn a_driver_emits_events_and_is_out_of_reach_once_its_host_has_gone() {
    let sandbox = Sandbox::new();
    let (sender, events) = crossbeam_channel::unbounded();
    let handler: hostler::TaskEventHandler =
        Arc::new(move |event| sender.send(event.message.clone()).unwrap());
    let host = start(
        builder(&sandbox)
            .plugin(quiet_driver("quiet"))
            .task_events(move |_, _| Some(handler.clone())),
    );
    assert_eq!(events.recv_timeout(DEADLINE).unwrap(), "asked");
    let (driver, mut updates) = (host.drivers().dispense("quiet").unwrap(), host.subscribe());
    drop(host);
    assert_contains(driver.fingerprint().unwrap_err(), &["stopped"]);
    assert_eq!(updates.by_ref().count(), 1);
}
