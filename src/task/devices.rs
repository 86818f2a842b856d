//! Matches a task's device requests to healthy, free devices.

use std::collections::{BTreeMap, BTreeSet};

use super::DeviceRequest;
use super::constraint::Condition;
use crate::model::DeviceGroup;

/// Chooses the devices of `requests` by group, and adds each group and id to `taken`.
///
/// As in Nomad, one request's devices all come from one group.
pub(super) fn assign(
    requests: &[DeviceRequest],
    groups: &[&DeviceGroup],
    taken: &mut BTreeSet<(String, String)>,
) -> Result<BTreeMap<String, Vec<String>>, String> {
    let mut assigned = BTreeMap::<_, Vec<_>>::new();
    // The choosy ones first, so that the others do not take what only they can use.
    let (choosy, easy) = requests.iter().partition::<Vec<_>, _>(|it| !it.constraints.is_empty());
    for request in choosy.into_iter().chain(easy).filter(|request| request.count > 0) {
        let (group, ids) = choose(request, groups, taken)?;
        taken.extend(ids.iter().map(|id| (group.clone(), id.clone())));
        assigned.entry(group).or_default().extend(ids);
    }
    Ok(assigned)
}

fn choose(
    request: &DeviceRequest,
    groups: &[&DeviceGroup],
    taken: &BTreeSet<(String, String)>,
) -> Result<(String, Vec<String>), String> {
    let DeviceRequest { name, count, constraints } = request;
    let conditions = constraints.iter().map(Condition::parse).collect::<Result<Vec<_>, _>>()?;
    let mut shortages = Vec::new();
    for group in groups.iter().filter(|group| is_named(group, name)) {
        let (key, mut free) = (group.id(), BTreeSet::new());
        let (mut unfit, mut unhealthy, mut in_use) = (0, 0, 0);
        for device in &group.devices {
            if !conditions.iter().all(|condition| condition.holds(group, &device.id)) {
                unfit += 1;
            } else if taken.contains(&(key.clone(), device.id.clone())) {
                in_use += 1;
            } else if !device.healthy {
                unhealthy += 1;
            } else if free.insert(device.id.clone()) && free.len() == *count as usize {
                return Ok((key, free.into_iter().collect()));
            }
        }
        shortages.push(format!(
            "{key:?} has {} free, {in_use} in use, {unhealthy} unhealthy and {unfit} that fail a constraint",
            free.len()
        ));
    }
    if shortages.is_empty() {
        let known: Vec<_> = groups.iter().take(20).map(|group| group.id()).collect();
        return Err(format!("no device is a {name:?}: the node's groups are {known:?}"));
    }
    shortages.truncate(20);
    Err(format!("it needs {count} of the device {name:?}, but {}", shortages.join("; ")))
}

fn is_named(group: &DeviceGroup, name: &str) -> bool {
    let (vendor, kind, model) = group.key();
    match name.splitn(3, '/').collect::<Vec<_>>()[..] {
        [only] => only == kind,
        [first, second] => (first, second) == (vendor, kind),
        ref all => all == [vendor, kind, model],
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Device;
    use crate::task::Constraint;

    #[test]
    fn gives_out_only_healthy_free_devices_that_fit() {
        let devices = [Device::unhealthy("a", "hot"), Device::healthy("b"), Device::healthy("c")];
        let group = DeviceGroup::new("acme", "gpu", "one", devices);
        let mut only_b = DeviceRequest::new("acme/gpu/one", 1);
        only_b.constraints.push(Constraint::new("${device.ids}", "set_contains", "b"));
        let mut taken = BTreeSet::new();
        let given = assign(&[DeviceRequest::new("gpu", 1), only_b], &[&group], &mut taken);
        assert_eq!(given.unwrap()["acme/gpu/one"], ["b", "c"]);
        let mut refusal =
            |name| assign(&[DeviceRequest::new(name, 1)], &[&group], &mut taken).unwrap_err();
        assert!(refusal("acme/gpu").contains("0 free, 2 in use, 1 unhealthy"));
        assert!(refusal("other/gpu").contains(r#"groups are ["acme/gpu/one"]"#));
    }
}
