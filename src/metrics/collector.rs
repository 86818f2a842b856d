//! Makes the page, on one thread and at most once in each `collection_interval`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::page::{Labels, Page};
#[cfg(feature = "tasks")]
use super::{allocations, usage::Sampler};
use super::{machine, plugins};
use crate::Host;
use crate::config::Telemetry;
use crate::listener::PageRequest;
use crate::model::Topology;
use crate::sys::load::CpuMeter;

/// Answers requests until no more can come.
pub(super) fn serve(
    host: &Host,
    settings: &Telemetry,
    name: Option<&str>,
    asked: &Receiver<PageRequest>,
) {
    let hostname = crate::sys::machine::hostname();
    let base = match (settings.use_node_name, settings.disable_hostname) {
        (true, _) => Labels::default().with("host", name.unwrap_or(&hostname)),
        (false, false) => Labels::default().with("host", &hostname),
        (false, true) => Labels::default(),
    };
    let mut collector = Collector {
        host,
        settings,
        base,
        topology: crate::sys::machine::topology(),
        cpu: CpuMeter::default(),
        #[cfg(feature = "tasks")]
        sampler: Sampler::new(),
    };
    // The least interval bounds the work, and the pages in memory, that clients can cause.
    let interval =
        settings.interval.unwrap_or(Duration::from_secs(1)).max(Duration::from_millis(100));
    let mut latest: Option<(Arc<str>, Instant)> = None;
    for reply in asked {
        latest.take_if(|(_, made)| made.elapsed() >= interval);
        let (page, _) = latest.get_or_insert_with(|| (collector.page().into(), Instant::now()));
        let _ = reply.send(page.clone());
    }
}

struct Collector<'a> {
    host: &'a Host,
    settings: &'a Telemetry,
    /// The labels of every series.
    base: Labels,
    topology: Topology,
    cpu: CpuMeter,
    #[cfg(feature = "tasks")]
    sampler: Sampler,
}

impl Collector<'_> {
    fn page(&mut self) -> String {
        let (mut page, node) = (Page::new(self.settings), self.node_labels());
        if self.settings.node_metrics {
            machine::add(&mut page, &mut self.cpu, &self.topology, &node);
        }
        #[cfg(feature = "tasks")]
        self.add_jobs(&mut page, &node);
        // Last, so that a plugin that fills the page displaces nothing else.
        plugins::add(&mut page, self.host, &self.base);
        page.render(&self.base)
    }

    fn node_labels(&self) -> Labels {
        let labels =
            self.base.and("node_status", "ready").with("node_scheduling_eligibility", "eligible");
        #[cfg(feature = "tasks")]
        let labels = {
            let properties = self.host.jobs().node_properties();
            let get =
                |name| properties.get(name).filter(|it| !it.is_empty()).map_or("none", |it| it);
            labels
                .with("node_id", get("node.unique.id"))
                .with("datacenter", get("node.datacenter"))
                .with("node_class", get("node.class"))
                .with("node_pool", get("node.pool"))
        };
        labels
    }

    #[cfg(feature = "tasks")]
    fn add_jobs(&mut self, page: &mut Page<'_>, node: &Labels) {
        let (statuses, tasks) = (self.host.jobs().list(), self.host.tasks());
        allocations::add_job_counts(page, &statuses, &self.base);
        allocations::add_counts(page, statuses.iter().flat_map(|job| &job.allocations), node);
        let all = Vec::from_iter(tasks.list().into_iter().map(|task| (task.clone(), task.info())));
        let snapshots = Vec::from_iter(all.iter().map(|(task, _)| task.snapshot()));
        allocations::add_capacity(page, tasks.shared(), &snapshots, node);
        if self.settings.allocation_metrics {
            self.sampler.refresh(&all);
        }
        for (task, (_, info)) in snapshots.iter().zip(&all) {
            let of = allocations::task_labels(&self.base, task, self.settings);
            allocations::add_history(page, task, info, &of);
            if let Some(sample) = self.sampler.get(&info.id) {
                allocations::add_usage(page, task, sample, &self.topology, &of);
            }
        }
    }
}
