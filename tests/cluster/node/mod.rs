//! The node's own side: joining, running what the servers place, and faults.

mod faults;
mod joining;
mod stand_in;
mod storm;
mod takeover;

use std::fs;
use std::path::Path;

use crate::support::wait_for;

/// A script's start that notes the run in `journal`, as `ALLOCATION PID`.
fn note_run(journal: &Path) -> String {
    format!("echo $NOMAD_ALLOC_ID $$ >> {}", journal.display())
}

/// The allocation and the pid of each run, in order.
fn runs(journal: &Path) -> Vec<(String, u32)> {
    let text = fs::read_to_string(journal).unwrap_or_default();
    let lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    let run = |(alloc, pid): (&str, &str)| (alloc.to_owned(), pid.parse().unwrap());
    lines.map(|line| run(line.split_once(' ').unwrap())).collect()
}

fn pids_of(journal: &Path, alloc: &str) -> Vec<u32> {
    runs(journal).into_iter().filter(|(id, _)| id == alloc).map(|(_, pid)| pid).collect()
}

#[track_caller]
fn first_pid(journal: &Path, alloc: &str) -> u32 {
    wait_for("the allocation's first run", || pids_of(journal, alloc).first().copied())
}

/// A job of one group, `main`, with one `raw_exec` task, `work`.
fn job(name: &str, kind: &str, script: &str, in_group: &str, in_task: &str) -> String {
    let task = crate::rig::task("work", "raw_exec", script, in_task);
    format!(
        "job {name:?} {{\n type = {kind:?}\n group \"main\" {{\n {in_group}\n {task}\n }}\n }}\n"
    )
}
