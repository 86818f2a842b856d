//! Matches a task's device requests to healthy, free devices.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::alloc::device_pool::{is_named, present};
use crate::alloc::device_use::DeviceIds;
use crate::job::constraint::Condition;
use crate::job::{Affinity, DeviceRequest};
use crate::model::{DeviceGroup, sort};

/// Chooses the devices of `requests`. `is_held` says whether a group and id are in use.
///
/// As in Nomad, one request's devices all come from one group.
pub(in crate::alloc) fn choose_devices(
    requests: &[DeviceRequest],
    groups: &[&DeviceGroup],
    is_held: impl Fn(&(String, String)) -> bool,
) -> Result<DeviceIds, String> {
    let (mut assigned, mut taken) = (DeviceIds::new(), BTreeSet::new());
    // The choosy ones first, so that the others do not take what only they can use.
    let (choosy, easy) = requests.iter().partition::<Vec<_>, _>(|it| !it.constraints.is_empty());
    for request in choosy.into_iter().chain(easy).filter(|request| request.count > 0) {
        let (group, ids) = choose(request, groups, &|it| taken.contains(it) || is_held(it))?;
        taken.extend(ids.iter().map(|id| (group.clone(), id.clone())));
        assigned.entry(group).or_default().extend(ids);
    }
    Ok(assigned)
}

/// Of the groups that have enough, the one whose best devices have the highest score.
fn choose(
    request: &DeviceRequest,
    groups: &[&DeviceGroup],
    is_taken: &dyn Fn(&(String, String)) -> bool,
) -> Result<(String, Vec<String>), String> {
    let DeviceRequest { name, count, constraints, affinities } = request;
    let conditions = constraints.iter().map(Condition::parse).collect::<Result<Vec<_>, _>>()?;
    let weighted = |it: &Affinity| Ok((Condition::parse(&it.condition)?, i64::from(it.weight)));
    let preferences = affinities.iter().map(weighted).collect::<Result<Vec<_>, String>>()?;
    let (mut offers, mut shortages) = (Vec::new(), Vec::new());
    for group in present(groups.iter().copied()).filter(|group| is_named(group, name)) {
        let (key, mut seen, mut free) = (group.id(), BTreeSet::new(), Vec::new());
        let (mut unfit, mut unhealthy, mut in_use) = (0, 0, 0);
        for device in &group.devices {
            if !conditions.iter().all(|condition| condition.holds(group, &device.id)) {
                unfit += 1;
            } else if is_taken(&(key.clone(), device.id.clone())) {
                in_use += 1;
            } else if !device.healthy {
                unhealthy += 1;
            } else if seen.insert(&device.id) {
                let met = preferences.iter().filter(|(it, _)| it.holds(group, &device.id));
                free.push((met.map(|(_, weight)| weight).sum::<i64>(), &device.id));
            }
        }
        sort::by_key(&mut free, |(score, _)| Reverse(*score));
        match free.get(..*count as usize) {
            Some(best) => {
                let ids = BTreeSet::from_iter(best.iter().map(|(_, id)| (*id).clone()));
                offers.push((best.iter().map(|(score, _)| score).sum::<i64>(), key, ids));
            }
            None => shortages.push(format!(
                "{key:?} has {} free, {in_use} in use, {unhealthy} unhealthy and {unfit} that fail a constraint",
                free.len()
            )),
        }
    }
    if let Some((_, key, ids)) = offers.into_iter().min_by_key(|(score, ..)| Reverse(*score)) {
        return Ok((key, ids.into_iter().collect()));
    }
    let known = describe_groups(groups);
    if shortages.is_empty() {
        return Err(format!("no device is a {name:?}: {known}"));
    }
    shortages.truncate(20);
    Err(format!("it needs {count} of the device {name:?}, but {}; {known}", shortages.join("; ")))
}

/// Which groups of devices the node has, for a message.
pub(in crate::alloc) fn describe_groups(groups: &[&DeviceGroup]) -> String {
    match Vec::from_iter(present(groups.iter().copied()).take(20).map(DeviceGroup::id)) {
        known if known.is_empty() => "the node has no devices".into(),
        known => format!("the node's groups are {known:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Constraint;
    use crate::model::Device;

    #[test]
    fn gives_out_only_healthy_free_devices_that_fit() {
        let devices = [Device::unhealthy("a", "hot"), Device::healthy("b"), Device::healthy("c")];
        let group = DeviceGroup::new("acme", "gpu", "one", devices);
        let mut only_b = DeviceRequest::new("acme/gpu/one", 1);
        only_b.constraints.push(Constraint::new("${device.ids}", "set_contains", "b"));
        let given = choose_devices(&[DeviceRequest::new("gpu", 1), only_b], &[&group], |_| false);
        assert_eq!(given.unwrap()["acme/gpu/one"], ["b", "c"]);
        let refusal = |name| {
            let requests = [DeviceRequest::new(name, 1)];
            choose_devices(&requests, &[&group], |(_, id)| id != "a").unwrap_err()
        };
        assert!(refusal("acme/gpu").contains("0 free, 2 in use, 1 unhealthy"));
        assert!(refusal("other/gpu").contains(r#"groups are ["acme/gpu/one"]"#));
    }

    #[test]
    fn prefers_the_group_and_the_devices_with_the_highest_score() {
        let group = |model, ids: [&str; 2]| {
            DeviceGroup::new("acme", "gpu", model, ids.map(Device::healthy))
        };
        let groups = [&group("one", ["a", "b"]), &group("two", ["c", "d"])];
        let model = |name| Constraint::new("${device.model}", "=", name);
        let id = Constraint::new("${device.ids}", "set_contains", "d");
        for (affinities, expected) in [
            (vec![], "a"),
            (vec![Affinity::new(model("two"), 50)], "c"),
            (vec![Affinity::new(model("one"), -1)], "c"),
            (vec![Affinity::new(model("none"), 100)], "a"),
            (vec![Affinity::new(model("one"), 10), Affinity::new(id, 20)], "d"),
        ] {
            let request = DeviceRequest { affinities, ..DeviceRequest::new("gpu", 1) };
            let given = choose_devices(&[request], &groups, |_| false).unwrap();
            assert_eq!(Vec::from_iter(given.into_values().flatten()), [expected]);
        }
    }
}
