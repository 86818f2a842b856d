//! Fingerprints for a fixture to send, in protobuf's JSON form.

use serde_json::{Value, json};

/// A typed attribute. The JSON type of `value` chooses among int, float, string and bool.
fn attribute(value: Value, unit: &str) -> Value {
    let key = match &value {
        Value::Bool(_) => "bool_val",
        Value::String(_) => "string_val",
        Value::Number(number) if number.is_f64() => "float_val",
        Value::Number(_) => "int_val",
        // An attribute with no value, which is invalid.
        _ => return json!({"unit": unit}),
    };
    json!({key: value, "unit": unit})
}

/// A device plugin's fingerprint.
pub fn devices(groups: impl IntoIterator<Item = Group>) -> Value {
    let groups: Vec<Value> = groups.into_iter().map(|group| group.0).collect();
    json!({"device_group": groups})
}

/// A group of devices. On its own, it converts into a whole fingerprint.
#[derive(Clone, Debug)]
pub struct Group(Value);

impl Group {
    /// An empty group, from `vendor/type/name`.
    #[track_caller]
    pub fn new(id: &str) -> Self {
        let [vendor, kind, name] = id.splitn(3, '/').collect::<Vec<_>>()[..] else {
            panic!("{id:?} is not vendor/type/name");
        };
        Self(json!({"vendor": vendor, "device_type": kind, "device_name": name, "devices": []}))
    }

    /// Adds a healthy device.
    pub fn healthy(self, id: &str) -> Self {
        self.device(json!({"ID": id, "healthy": true}))
    }

    /// Adds an unhealthy device.
    pub fn unhealthy(self, id: &str, description: &str) -> Self {
        self.device(json!({"ID": id, "health_description": description}))
    }

    /// Adds a healthy device with a locality.
    pub fn on_bus(self, id: &str, pci_bus_id: &str) -> Self {
        self.device(json!({"ID": id, "healthy": true, "hw_locality": {"pci_bus_id": pci_bus_id}}))
    }

    /// Adds an attribute.
    pub fn attr(self, name: &str, value: impl Into<Value>) -> Self {
        self.attr_in(name, value, "")
    }

    /// Adds an attribute with a unit.
    pub fn attr_in(mut self, name: &str, value: impl Into<Value>, unit: &str) -> Self {
        self.0["attributes"][name] = attribute(value.into(), unit);
        self
    }

    fn device(mut self, device: Value) -> Self {
        self.0["devices"].as_array_mut().unwrap().push(device);
        self
    }
}

impl From<Group> for Value {
    fn from(group: Group) -> Self {
        devices([group])
    }
}

/// A driver's fingerprint.
#[derive(Clone, Debug)]
pub struct Driver(Value);

impl Driver {
    /// Detected and healthy, with no attributes.
    pub fn healthy(description: &str) -> Self {
        Self(json!({"health": "HEALTHY", "health_description": description}))
    }

    /// Detected but unhealthy, with no attributes.
    pub fn unhealthy(description: &str) -> Self {
        Self(json!({"health": "UNHEALTHY", "health_description": description}))
    }

    /// Not detected.
    pub fn undetected(description: &str) -> Self {
        Self(json!({"health": "UNDETECTED", "health_description": description}))
    }

    /// Adds an attribute.
    pub fn attr(self, name: &str, value: impl Into<Value>) -> Self {
        self.attr_in(name, value, "")
    }

    /// Adds an attribute with a unit.
    pub fn attr_in(mut self, name: &str, value: impl Into<Value>, unit: &str) -> Self {
        self.0["attributes"][name] = attribute(value.into(), unit);
        self
    }

    /// Marks the fingerprint as failed.
    pub fn err(mut self, error: &str) -> Self {
        self.0["err"] = error.into();
        self
    }
}

impl From<Driver> for Value {
    fn from(driver: Driver) -> Self {
        driver.0
    }
}
