//! Starts an owner's checks, and takes their results.

use std::io;
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

use super::restart;
use crate::alloc::command::AllocCommand;
use crate::alloc::event::EventKind;
use crate::alloc::record::{AllocRecord, Stage};
use crate::alloc::scope::TaskScope;
use crate::alloc::service_state::{Check, Owner, Service, ServiceState, is_acceptable};
use crate::alloc::shared::Shared;
use crate::alloc::task_runner::{env, handle, interpolate};
use crate::alloc::view::AllocEntry;
use crate::consul::Notice;
use crate::job::{CheckKind, InitialStatus, OnUpdate, ServiceCheck};
use crate::model::{CheckResult, CheckStatus, ExecResult};
use crate::plugin::{Cancel, ErrorKind};
use crate::services::{
    Observation, Probe, Resolved, Schedule, Streak, Target, consul_check_id, nomad_check_id,
};
use crate::sys::shortage::is_shortage;
use crate::sys::thread::lock;

/// Wakes the allocation's runner, which judges its health, and those who follow it.
pub(super) fn announce(shared: &Shared, alloc: &AllocEntry) {
    let job = &alloc.record().spec.job.id;
    alloc.send(AllocCommand::TaskChanged);
    alloc.changes.notify(job);
    shared.changes.notify(job);
}

/// The way from a check's run back to its owner. It keeps neither the host nor the allocation alive.
#[derive(Clone)]
pub(super) struct Reporter {
    shared: Weak<Shared>,
    alloc: Weak<AllocEntry>,
    pub(super) owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    OwnRun,
    Consul,
}

impl Reporter {
    pub(super) fn new(shared: &Arc<Shared>, alloc: &Arc<AllocEntry>, owner: Owner) -> Self {
        Self { shared: Arc::downgrade(shared), alloc: Arc::downgrade(alloc), owner }
    }

    /// The task that a check belongs to, unless it is the whole group's.
    fn task_of(
        &self,
        record: &AllocRecord,
        service: &Resolved,
        check: &ServiceCheck,
    ) -> Option<usize> {
        let name = check.task.as_ref().or(service.spec.task.as_ref());
        self.owner
            .or_else(|| record.spec.group.tasks.iter().position(|task| Some(&task.name) == name))
    }

    /// Gives each service its checks, with whether it is for Consul. A check that the owner has
    /// already goes on as it is. After an error, nothing has changed.
    pub(super) fn attach_checks(
        &self,
        shared: &Shared,
        record: &AllocRecord,
        state: &mut ServiceState,
        services: impl Iterator<Item = (Resolved, bool)>,
        is_recovering: bool,
    ) -> io::Result<Vec<Service>> {
        enum Origin {
            /// The places of the old service and of its check.
            Kept(usize, usize),
            New(Box<Check>),
        }
        let old = state.owners.get(&self.owner).map_or(&[][..], Vec::as_slice);
        let mut planned = Vec::new();
        for (new, is_in_consul) in services {
            let is_same =
                |it: &Service| it.resolved.id == new.id && it.is_in_consul == is_in_consul;
            let earlier = old.iter().position(is_same);
            let mut unused = Vec::from_iter(earlier.map_or(0..0, |at| 0..old[at].checks.len()));
            let mut origins = Vec::new();
            for index in 0..new.spec.checks.len() {
                let kept = earlier.and_then(|at| {
                    let before = &old[at].resolved;
                    let place = unused.iter().position(|&it| {
                        before.spec.checks[it] == new.spec.checks[index]
                            && before.check_endpoints[it] == new.check_endpoints[index]
                            && (before.spec.provider, &before.spec.task)
                                == (new.spec.provider, &new.spec.task)
                    })?;
                    Some(Origin::Kept(at, unused.remove(place)))
                });
                state.next_serial += 1;
                origins.push(match kept {
                    Some(kept) => kept,
                    None => {
                        let mut check = self.start(
                            shared,
                            record,
                            &new,
                            index,
                            is_in_consul,
                            state.next_serial,
                        )?;
                        check.result.is_recovering = is_recovering;
                        Origin::New(Box::new(check))
                    }
                });
            }
            planned.push((new, is_in_consul, origins));
        }
        let old = state.owners.remove(&self.owner).unwrap_or_default();
        let mut old = Vec::from_iter(
            old.into_iter().map(|it| Vec::from_iter(it.checks.into_iter().map(Some))),
        );
        let services = planned.into_iter().map(|(resolved, is_in_consul, origins)| {
            let checks = origins.into_iter().filter_map(|origin| match origin {
                Origin::Kept(service, check) => old[service][check].take(),
                Origin::New(check) => Some(*check),
            });
            Service { resolved, is_in_consul, checks: checks.collect() }
        });
        Ok(services.collect())
    }

    fn start(
        &self,
        shared: &Shared,
        record: &AllocRecord,
        service: &Resolved,
        index: usize,
        is_in_consul: bool,
        serial: u64,
    ) -> io::Result<Check> {
        let (spec, group) = (&service.spec.checks[index], &record.spec.group);
        let task = self.task_of(record, service, spec);
        let id = match is_in_consul {
            true => consul_check_id(&service.id, spec),
            false => {
                let task = task.map_or("", |index| &group.tasks[index].name);
                nomad_check_id(&record.id, &group.name, task, spec)
            }
        };
        let own = self.clone();
        let report: Box<dyn Fn(Observation) + Send> = match shared.host.consul.clone() {
            Some(consul) if is_in_consul => {
                let (service, check) = (service.id.clone(), id.clone());
                Box::new(move |result| consul.report_script(&service, &check, result))
            }
            _ => Box::new(move |result| own.take(serial, result, Source::OwnRun)),
        };
        let probe = match spec.kind {
            CheckKind::Script => {
                let (own, spec) = (self.clone(), spec.clone());
                let task =
                    task.or_else(|| group.tasks.iter().position(|it| it.lifecycle.is_none()));
                Some(Probe::Script(Arc::new(move |cancel| own.run_script(task?, &spec, cancel))))
            }
            _ if is_in_consul => None,
            _ => Some(Probe::Network(Arc::new(Target {
                check: spec.clone(),
                endpoint: service.check_endpoints[index].clone(),
                provider: service.spec.provider,
            }))),
        };
        let schedule =
            |probe| Schedule { probe, interval: spec.interval, timeout: spec.timeout, report };
        let status = match spec.initial_status {
            Some(InitialStatus::Passing) => CheckStatus::Passing,
            Some(InitialStatus::Warning) => CheckStatus::Warning,
            Some(InitialStatus::Critical) => CheckStatus::Critical,
            None => CheckStatus::Pending,
        };
        let of_service = self.owner.map(|index| group.tasks[index].name.clone());
        Ok(Check {
            serial,
            result: CheckResult {
                id,
                group: record.spec.name(),
                task: of_service.or_else(|| service.spec.task.clone()),
                service: service.spec.name.clone(),
                check: spec.name.clone(),
                status,
                status_code: None,
                output: "nomad: waiting to run".into(),
                time: SystemTime::now(),
                is_readiness: spec.on_update == OnUpdate::Ignore,
                is_from_consul: is_in_consul,
                is_recovering: false,
            },
            streak: Streak::default(),
            registered_at: Instant::now(),
            acceptable_since: is_acceptable(spec.on_update, status).then(Instant::now),
            unhealthy_since: None,
            _scheduled: probe.map(|probe| shared.checker.add(schedule(probe))).transpose()?,
        })
    }

    /// Exit code 0 passes, 1 warns, and any other fails.
    fn run_script(
        &self,
        index: usize,
        check: &ServiceCheck,
        cancel: &Cancel,
    ) -> Option<Observation> {
        let scope =
            TaskScope { shared: self.shared.upgrade()?, alloc: self.alloc.upgrade()?, index };
        let record = scope.record();
        if record.stage != Stage::Running {
            return record.started_at.map(|_| Observation::failure("its task is not running"));
        }
        let live = crate::alloc::hooks::wait_for_run(&scope, cancel)?;
        let mut command = Vec::from_iter([&check.command].into_iter().chain(&check.args).cloned());
        // A group's check can name the variables of the task that it runs in.
        if self.owner.is_none() && command.iter().any(|word| word.contains("${")) {
            let variables = handle::unpack(&scope).0.config.env;
            let node = env::properties(&scope.shared, &scope.shared.node());
            let filled = command.iter().map(|word| interpolate::fill(word, &variables, &node));
            command = match filled.collect::<Result<_, String>>() {
                Ok(filled) => filled,
                Err(why) => return Some(Observation::failure(why)),
            };
        }
        match live.handle.exec(&command, check.timeout, cancel) {
            Ok(ExecResult { stdout, stderr, exit }) => {
                let status = match exit.exit_code {
                    _ if exit.is_success() => CheckStatus::Passing,
                    1 => CheckStatus::Warning,
                    _ => CheckStatus::Critical,
                };
                Some(Observation::new(status, [stdout, stderr].concat()))
            }
            // That says nothing of the task.
            Err(error) if error.kind() == ErrorKind::Unavailable || is_shortage(&error) => None,
            Err(_) if cancel.is_cancelled() => None,
            Err(error) => Some(Observation::failure(
                &*scope.view().redaction.apply(EventKind::Driver, error.message()),
            )),
        }
    }

    pub(super) fn consul_listener(
        &self,
        service: &Service,
    ) -> Arc<dyn Fn(Notice<'_>) + Send + Sync> {
        let (own, name) = (self.clone(), service.resolved.written_name.clone());
        let serials = Vec::from_iter(service.checks.iter().map(|check| check.serial));
        Arc::new(move |notice| match (notice, own.alloc.upgrade()) {
            (Notice::Check(index, verdict), _) => own.take(serials[index], verdict, Source::Consul),
            (Notice::Unregistered(why), Some(alloc)) => {
                let text = format!("service {name:?} is not registered yet: {why}");
                alloc.add_warning(own.owner.unwrap_or(0), &text);
            }
            (Notice::Unregistered(_), None) => {}
        })
    }

    fn take(&self, serial: u64, run: Observation, source: Source) {
        let (Some(shared), Some(alloc)) = (self.shared.upgrade(), self.alloc.upgrade()) else {
            return;
        };
        let (record, mut state) = (alloc.record(), lock(&alloc.services));
        let found = state.owners.get_mut(&self.owner).into_iter().flatten().find_map(|service| {
            let index = service.checks.iter().position(|check| check.serial == serial)?;
            Some((&service.resolved, index, &mut service.checks[index]))
        });
        let Some((service, index, check)) = found else { return };
        let spec = &service.spec.checks[index];
        let status = match source {
            Source::OwnRun if spec.kind != CheckKind::Script => {
                check.streak.count(spec, run.status)
            }
            _ => Some(run.status),
        };
        let result = &mut check.result;
        let is_change = status.is_some_and(|new| new != result.status) || result.is_recovering;
        result.status = status.unwrap_or(result.status);
        result.status_code = run.status_code;
        result.output = run.output;
        result.time = SystemTime::now();
        result.is_recovering = false;
        if is_change {
            let since = check.acceptable_since.unwrap_or_else(Instant::now);
            check.acceptable_since = is_acceptable(spec.on_update, result.status).then_some(since);
            if source == Source::OwnRun {
                shared.backend(&record).note_check(&service.id, index, result);
            }
            announce(&shared, &alloc);
        }
        restart::if_unhealthy(&alloc, self.task_of(&record, service, spec), spec, check);
    }
}
