//! Plugins that are Rust values.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::Duration;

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

#[test]
fn a_plugin_that_does_not_return_turns_unhealthy_and_starts_afresh_when_it_does() {
    /// Each fingerprint takes one turn from the channel.
    struct Slow(Receiver<()>);
    impl Driver for Slow {
        fn fingerprint(&self) -> Result<DriverFingerprint, PluginError> {
            let _ = self.0.recv();
            Ok(DriverFingerprint::healthy())
        }

        fn refresh(&self) -> Refresh {
            Refresh::every(Duration::from_millis(10))
        }
    }
    let sandbox = Sandbox::new();
    let (turns, taken) = crossbeam_channel::unbounded();
    turns.send(()).unwrap();
    let mut timing = timing();
    (timing.call, timing.health_interval) = (Duration::from_secs(1), Duration::from_millis(10));
    let slow = Plugin::driver("slow", "1.0.0", move |(), _| Ok(Slow(taken.clone())));
    let host = start(builder(&sandbox).plugin(slow).timing(timing));

    node_where(&host, "the driver unhealthy", |node| !node.driver("slow").unwrap().healthy);
    drop(turns);
    let node = node_where(&host, "the driver healthy", |node| node.driver("slow").unwrap().healthy);
    assert_eq!(
        messages(&node),
        ["plugin failed: it has not returned from a call within 1s", "Healthy"]
    );
    assert_eq!(status(&node, "slow").restarts, 1);
}
