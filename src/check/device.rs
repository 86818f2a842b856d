//! The checks of a device plugin.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::time::Duration;

use super::report::{Outcome, Problem, ReportBuilder, fail, quote_first_few, skip, warn};
use super::subject::Subject;
use super::{ending, reservation};
use crate::model::{DeviceGroup, DeviceGroupStats, Reservation, sort};
use crate::plugin::{ErrorKind, PluginError};
use crate::wire::client::{RemoteDevice, Stream};
use crate::wire::fingerprint::InvalidAttribute;

pub(super) const NAMES: &[&str] = &[
    "fingerprint",
    "device-attributes",
    "fingerprint-stream",
    "device-ids",
    "device-stats",
    "reserve",
    "reserve-unknown",
    "reserve-none",
];
const DROPS: &str =
    "it drops the plugin's devices, and does not ask again until the agent restarts";
/// Short, for a plugin that lets one pass before its first report.
const STATS_INTERVAL: Duration = Duration::from_millis(100);
/// How many devices are reserved, one at a time.
const MAX_RESERVED: usize = 32;
const UNKNOWN_ID: &str = "hostler-check-no-such-device";

pub(super) fn run(subject: &mut Subject, results: &mut ReportBuilder) {
    let device = match subject.connection() {
        Ok(connection) => RemoteDevice(connection),
        Err(problem) => {
            results.record("fingerprint", Err(problem));
            return results.skip(&[NAMES, &["cancellation"]].concat(), "it has died");
        }
    };
    let (fingerprints, mut stats) = (device.fingerprints(), None);
    drop(device);
    if let Some(groups) = first(subject, results, &fingerprints) {
        results.record("fingerprint-stream", stays_open(subject, &fingerprints));
        results.record("device-ids", addressable(&groups).and_then(|()| unique(&groups)));
        results.record("device-stats", statistics(subject, &groups, &mut stats));
        results.record("reserve", reserve_known(subject, &groups));
        results.record("reserve-unknown", reserve_invalid_ids(subject, &[UNKNOWN_ID.into()]));
        results.record("reserve-none", reserve_invalid_ids(subject, &[]));
    }
    results.skip(NAMES, "it has reported no valid fingerprint");
    results.record("cancellation", ending::cancellation(subject, (fingerprints, stats)));
}

fn first(
    subject: &mut Subject,
    results: &mut ReportBuilder,
    stream: &Stream<Vec<DeviceGroup>>,
) -> Option<Vec<DeviceGroup>> {
    let fix = "send a report at once, with a vendor, type and name for each group and an id for each device";
    let outcome = match subject.next(stream, subject.timeout) {
        Ok(Some(groups)) => {
            let devices: usize = groups.iter().map(|group| group.devices.len()).sum();
            let seen = format!("groups: {}; devices: {devices}", groups.len());
            Ok((groups, seen))
        }
        Ok(None) => {
            let seen = "the stream ended with no report, which says that it has no hardware here";
            results.record("fingerprint", Ok(seen.into()));
            results.skip(NAMES, "it has no hardware here");
            return None;
        }
        Err(error) if error.source().is_some_and(|cause| cause.is::<InvalidAttribute>()) => {
            results.record("fingerprint", Ok("a report came".into()));
            let fix = "give each attribute one value, and only a number a unit, from Nomad's table";
            results.record("device-attributes", Err(fail(error, [DROPS, fix])));
            return None;
        }
        Err(error) => Err(match error.kind() {
            ErrorKind::Disabled => warn(
                "it says that it is disabled",
                ["it stops the plugin", "enable it, with --config"],
            ),
            ErrorKind::TimedOut => warn(
                subject.seen("Fingerprint", &error),
                [
                    "the node registers up to 50s late",
                    "send a first report at once, even an empty one",
                ],
            ),
            _ => fail(subject.seen("Fingerprint", &error), [DROPS, fix]),
        }),
    };
    let groups = results.record_with_value("fingerprint", outcome)?;
    let count: usize = groups.iter().map(|group| group.attributes.len()).sum();
    results.record(
        "device-attributes",
        Ok(format!("values and units are valid; attributes: {count}")),
    );
    Some(groups)
}

fn stays_open(subject: &mut Subject, stream: &Stream<Vec<DeviceGroup>>) -> Outcome {
    let advice = [DROPS, "keep the stream open, and every report valid, until it is cancelled"];
    match subject.end_of(stream) {
        None => Ok("it stays open".into()),
        Some(None) => Err(fail("the stream ended after its first report", advice)),
        Some(Some(error)) => Err(fail(subject.seen("Fingerprint", &error), advice)),
    }
}

/// Each device, as `VENDOR/TYPE/NAME/ID`.
fn each_device(groups: &[DeviceGroup]) -> impl Iterator<Item = String> {
    groups
        .iter()
        .flat_map(|group| group.devices.iter().map(|it| format!("{}/{}", group.id(), it.id)))
}

/// Whether a job can name each group, and `Reserve` each device.
fn addressable(groups: &[DeviceGroup]) -> Result<(), Problem> {
    let parts = groups.iter().flat_map(|it| [&it.vendor, &it.kind, &it.name]);
    let with_slash: Vec<_> = parts.filter(|part| part.contains('/')).cloned().collect();
    if !with_slash.is_empty() {
        return Err(fail(
            format!("a vendor, type or name has a \"/\": {}", quote_first_few(&with_slash)),
            [
                "it splits a job's VENDOR/TYPE/NAME at each \"/\", so the job may ask for another group",
                "use another character there, such as \"-\"",
            ],
        ));
    }
    let mut owners = BTreeMap::new();
    for group in groups {
        for id in group.devices.iter().map(|device| &device.id) {
            if let Some(other) = owners.insert(id, group).filter(|it| it.key() != group.key()) {
                return Err(fail(
                    format!("the id {id:?} is in both {:?} and {:?}", other.id(), group.id()),
                    [
                        "its Reserve names only ids, so a task may get the other group's device",
                        "give each device an id that no other group of the plugin has",
                    ],
                ));
            }
        }
    }
    Ok(())
}

fn unique(groups: &[DeviceGroup]) -> Outcome {
    let mut seen = BTreeSet::new();
    let names = groups.iter().map(DeviceGroup::id).chain(each_device(groups));
    match &names.filter(|name| !seen.insert(name.clone())).collect::<Vec<_>>()[..] {
        [] => Ok("no group and no device is reported twice".into()),
        twice => Err(warn(
            format!("reported twice: {}", quote_first_few(twice)),
            [
                "it takes the report, and can place tasks on only one of the two",
                "report each group once, and give each of its devices an id of its own",
            ],
        )),
    }
}

fn statistics(
    subject: &mut Subject,
    groups: &[DeviceGroup],
    kept: &mut Option<Stream<Vec<DeviceGroupStats>>>,
) -> Outcome {
    let advice = [
        "it shows no statistics for the devices",
        "keep the stream open, and send a report at each interval if there is one",
    ];
    let stream = kept.insert(RemoteDevice(subject.connection()?).stats(STATS_INTERVAL));
    let limit = subject.grace / 4;
    let stats = match subject.next(stream, limit) {
        Ok(Some(stats)) => stats,
        Ok(None) => return Err(warn("the stream ended with no report", advice)),
        Err(error) if subject.died(&error) => {
            let advice = ["it launches the plugin again and again", "do not crash in Stats"];
            return Err(fail(subject.seen("Stats", &error), advice));
        }
        // A plugin with no statistics sends nothing.
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            return Err(skip(format!("it has sent none within {limit:?}")));
        }
        Err(error) => return Err(warn(subject.seen("Stats", &error), advice)),
    };
    let known: BTreeSet<_> = each_device(groups).collect();
    let named = stats.iter().flat_map(|it| it.devices.keys().map(|id| format!("{}/{id}", it.id())));
    let (known, unknown): (Vec<_>, Vec<_>) = named.partition(|name| known.contains(name));
    if unknown.is_empty() {
        return Ok(format!("they name only reported devices: {}", known.len()));
    }
    let advice = [
        "it shows them beside no device, and for no task",
        "use the vendor, type, name and ids of the fingerprint",
    ];
    Err(warn(
        format!("they name what the fingerprint does not: {}", quote_first_few(&unknown)),
        advice,
    ))
}

fn reserve(
    subject: &mut Subject,
    ids: &[String],
) -> Result<Result<Reservation, PluginError>, Problem> {
    let (device, ids) = (RemoteDevice(subject.connection()?), ids.to_vec());
    Ok(subject.call_on_thread(subject.timeout, move |_| device.reserve(&ids)))
}

/// Reserves the first healthy device of each group, and then the others.
fn reserve_known(subject: &mut Subject, groups: &[DeviceGroup]) -> Outcome {
    let healthy = groups.iter().map(|group| group.devices.iter().filter(|device| device.healthy));
    let mut ranked: Vec<_> = healthy.flat_map(Iterator::enumerate).collect();
    sort::by_key(&mut ranked, |(rank, _)| *rank);
    let mut first = None;
    for (_, device) in ranked.into_iter().take(MAX_RESERVED) {
        first.get_or_insert(reserve_one(subject, &device.id)?);
    }
    first.ok_or_else(|| skip("it reports no healthy device"))
}

fn reserve_one(subject: &mut Subject, id: &str) -> Outcome {
    let ids = [id.to_owned()];
    let nomad = "a task that is given the device fails to start";
    let reserved = reserve(subject, &ids)?.map_err(|error| {
        fail(subject.seen("Reserve", &error), [nomad, "reserve any id that the fingerprint has"])
    })?;
    if subject.observer.lacks("Reserve", "/container_res") {
        let advice = ["the agent panics", "return a ContainerReservation, even an empty one"];
        return Err(fail("the reply has no reservation", advice));
    }
    let id = quote_first_few(&ids);
    if let Err((seen, fix)) = reservation::check(&reserved) {
        let nomad = "a task that is given the device fails to start, or does not find it";
        return Err(fail(format!("for {id}, {seen}"), [nomad, fix]));
    }
    let (env, mounts, devices) =
        (reserved.env.len(), reserved.mounts.len(), reserved.devices.len());
    Ok(format!("{id} gives variables: {env}; mounts: {mounts}; device nodes: {devices}"))
}

fn is_empty(Reservation { env, mounts, devices }: &Reservation) -> bool {
    env.values().all(String::is_empty) && mounts.is_empty() && devices.is_empty()
}

/// Calls `Reserve` with an unknown id, or with no id.
fn reserve_invalid_ids(subject: &mut Subject, ids: &[String]) -> Outcome {
    let nomad = match ids {
        [] => "it never asks for none, but other hosts may",
        _ => "it asks for a device that has just gone, and would start the task without it",
    };
    let advice = [nomad, "return an error"];
    match reserve(subject, ids)? {
        Ok(nothing) if ids.is_empty() && is_empty(&nothing) => Ok("it reserves nothing".into()),
        Ok(_) => {
            Err(warn(format!("it makes a reservation for [{}]", quote_first_few(ids)), advice))
        }
        Err(error) if subject.died(&error) || error.kind() == ErrorKind::TimedOut => {
            Err(warn(subject.seen("Reserve", &error), advice))
        }
        Err(error) => Ok(format!("it refuses: {error}")),
    }
}
