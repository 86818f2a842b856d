//! Reads what a device plugin sends.
//!
//! Fingerprints are the hot path, so they go field by field straight into the model. That also
//! refuses a flood of empty entries at the first, before it has cost any memory.

use protobuf::CodedInputStream;
use protobuf::rt::skip_field_for_tag;

use crate::model::{Device, DeviceGroup, DeviceNode, Mount, Reservation, shorten};
use crate::plugin::PluginError;
use crate::wire::codec::undecodable;
use crate::wire::convert::attribute;
use crate::wire::proto::{device as pb, shared};

enum Bad {
    Bytes(protobuf::Error),
    Content(String),
}

impl From<protobuf::Error> for Bad {
    fn from(error: protobuf::Error) -> Self {
        Self::Bytes(error)
    }
}

/// The tag of the string or message in field `number`.
const fn delimited(number: u32) -> u32 {
    number << 3 | 2
}

/// The groups of a `FingerprintResponse`, valid and sorted.
pub(in crate::wire) fn read_groups(bytes: &[u8]) -> Result<Vec<DeviceGroup>, PluginError> {
    const GROUP: u32 = delimited(1);
    let mut groups = Vec::new();
    let read = fields(&mut CodedInputStream::from_bytes(bytes), |tag, input| match tag {
        GROUP => read_group(input).map(|group| groups.push(group)),
        _ => Ok(skip_field_for_tag(tag, input)?),
    });
    read.map_err(|bad| match bad {
        Bad::Bytes(cause) => undecodable("FingerprintResponse", cause),
        Bad::Content(message) => PluginError::other(message),
    })?;
    DeviceGroup::sort(&mut groups);
    Ok(groups)
}

fn read_group(input: &mut CodedInputStream) -> Result<DeviceGroup, Bad> {
    const VENDOR: u32 = delimited(1);
    const KIND: u32 = delimited(2);
    const NAME: u32 = delimited(3);
    const DEVICE: u32 = delimited(4);
    const ATTRIBUTE: u32 = delimited(5);
    let mut group = DeviceGroup::default();
    message(input, |tag, input| {
        match tag {
            VENDOR => group.vendor = input.read_string()?,
            KIND => group.kind = input.read_string()?,
            NAME => group.name = input.read_string()?,
            DEVICE => {
                group.devices.push(read_device(input)?);
                if group.devices.last().is_some_and(|device| device.id.is_empty()) {
                    group.validate().map_err(Bad::Content)?;
                }
            }
            ATTRIBUTE => read_attribute(input, &mut group)?,
            _ => skip_field_for_tag(tag, input)?,
        }
        Ok(())
    })?;
    group.validate().map_err(Bad::Content)?;
    Ok(group)
}

fn read_device(input: &mut CodedInputStream) -> Result<Device, Bad> {
    const ID: u32 = delimited(1);
    const HEALTHY: u32 = 2 << 3;
    const DESCRIPTION: u32 = delimited(3);
    const LOCALITY: u32 = delimited(4);
    let mut device = Device::default();
    message(input, |tag, input| {
        match tag {
            ID => device.id = input.read_string()?,
            HEALTHY => device.healthy = input.read_bool()?,
            DESCRIPTION => device.health_description = input.read_string()?,
            LOCALITY => {
                device.pci_bus_id = Some(input.read_message::<pb::DeviceLocality>()?.pci_bus_id)
            }
            _ => skip_field_for_tag(tag, input)?,
        }
        Ok(())
    })?;
    Ok(device)
}

fn read_attribute(input: &mut CodedInputStream, group: &mut DeviceGroup) -> Result<(), Bad> {
    const KEY: u32 = delimited(1);
    const VALUE: u32 = delimited(2);
    let (mut name, mut value) = (String::new(), shared::Attribute::new());
    message(input, |tag, input| {
        match tag {
            KEY => name = input.read_string()?,
            VALUE => value = input.read_message()?,
            _ => skip_field_for_tag(tag, input)?,
        }
        Ok(())
    })?;
    let value = attribute::read(value).map_err(|why| {
        let (name, id) = (shorten(&name, 200), group.id());
        Bad::Content(format!("attribute {name:?} of device group {:?}: {why}", shorten(&id, 200)))
    })?;
    group.attributes.insert(name, value);
    Ok(())
}

/// Gives `field` each field of the nested message that comes next.
fn message(
    input: &mut CodedInputStream,
    field: impl FnMut(u32, &mut CodedInputStream) -> Result<(), Bad>,
) -> Result<(), Bad> {
    let length = input.read_raw_varint64()?;
    let outer = input.push_limit(length)?;
    fields(input, field)?;
    if input.bytes_until_limit() > 0 {
        return Err(Bad::Content(
            "a FingerprintResponse cannot be decoded: it is cut short".into(),
        ));
    }
    input.pop_limit(outer);
    Ok(())
}

fn fields(
    input: &mut CodedInputStream,
    mut field: impl FnMut(u32, &mut CodedInputStream) -> Result<(), Bad>,
) -> Result<(), Bad> {
    while let Some(tag) = input.read_raw_tag_or_eof()? {
        field(tag, input)?;
    }
    Ok(())
}

pub(in crate::wire) fn read_reservation(message: pb::ReserveResponse) -> Reservation {
    let container = message.container_res.unwrap_or_default();
    let mount = |pb::Mount { task_path, host_path, read_only, .. }| Mount {
        host_path,
        task_path,
        read_only,
    };
    let node = |pb::DeviceSpec { task_path, host_path, permissions, .. }| DeviceNode {
        host_path,
        task_path,
        permissions,
    };
    Reservation {
        env: container.envs.into_iter().collect(),
        mounts: container.mounts.into_iter().map(mount).collect(),
        devices: container.devices.into_iter().map(node).collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;

    use super::super::write_groups;
    use super::*;
    use crate::model::Attribute;
    use crate::wire::codec::encode;

    fn groups() -> impl Strategy<Value = Vec<DeviceGroup>> {
        let device = (".{1,4}", any::<bool>(), ".{0,4}", proptest::option::of(".{0,4}")).prop_map(
            |(id, healthy, health_description, pci_bus_id)| Device {
                id,
                healthy,
                health_description,
                pci_bus_id,
            },
        );
        let attribute = prop_oneof![
            any::<bool>().prop_map(Attribute::from),
            any::<f64>().prop_map(Attribute::from),
            any::<i64>().prop_map(|number| Attribute::Int(number, "MiB".parse().ok())),
            ".{0,4}".prop_map(Attribute::from),
        ];
        let group = (".{1,4}", vec(device, 0..4), btree_map(".{0,4}", attribute, 0..4)).prop_map(
            |(name, devices, attributes)| DeviceGroup {
                attributes,
                ..DeviceGroup::new("v", "t", name, devices)
            },
        );
        vec(group, 0..3)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn reads_what_the_generated_code_writes(mut groups in groups()) {
            let bytes = encode(&write_groups(&groups));
            DeviceGroup::sort(&mut groups);
            prop_assert_eq!(read_groups(&bytes).unwrap(), groups);
        }

        #[test]
        fn damage_gives_an_error_or_valid_groups(groups in groups(), at: usize, byte: u8, cut: bool) {
            let mut bytes = encode(&write_groups(&groups));
            let at = at % bytes.len().max(1);
            if cut { bytes.truncate(at) } else { bytes.insert(at, byte) }
            prop_assert!(read_groups(&bytes).unwrap_or_default().iter().all(|group| group.validate().is_ok()));
        }
    }
}
