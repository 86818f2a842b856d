//! Refuses a job whose services or templates this node cannot serve.

use crate::alloc::shared::Shared;
use crate::alloc::task_runner::env;
use crate::alloc::{Shortage, TaskError};
use crate::job::{Group, Job, Task, TemplateSource};
use crate::template::{Options, Template};

pub(in crate::alloc) fn check_node(shared: &Shared, job: &Job) -> Result<(), TaskError> {
    let mut groups = job.groups.iter().filter(|group| group.count > 0);
    groups
        .try_for_each(|group| check_group(shared, group))
        .map_err(|why| Shortage::Constraint.because(why))
}

fn check_group(shared: &Shared, group: &Group) -> Result<(), String> {
    let blocks = || group.tasks.iter().flat_map(|task| &task.consul).chain(&group.consul);
    let of_services = group.all_services().flat_map(|service| &service.cluster);
    let mut clusters = blocks().map(|block| &block.cluster).chain(of_services);
    if let Some(name) = clusters.find(|name| *name != "default") {
        return Err(format!(
            "only the Consul \"default\" is supported: remove the cluster {name:?}"
        ));
    }
    let Some(consul) = &shared.host.consul else {
        return group.tasks.iter().try_for_each(check_templates);
    };
    for block in blocks() {
        consul.check_namespace(block.namespace.as_deref())?;
        let Some(wanted) = &block.partition else { continue };
        let node = env::properties(shared, &shared.node());
        let own = node.get("attr.consul.partition").map_or("default", String::as_str);
        if wanted != own {
            return Err(format!(
                "group {:?} needs Consul's partition {wanted:?}, and the node's agent is in {own:?}",
                group.name
            ));
        }
    }
    Ok(())
}

/// A template with a `source` is judged when it is rendered.
fn check_templates(task: &Task) -> Result<(), String> {
    for template in &task.templates {
        let TemplateSource::Data(text) = &template.source else { continue };
        let options = Options {
            left_delimiter: template.left_delimiter.clone(),
            right_delimiter: template.right_delimiter.clone(),
            ..Options::default()
        };
        if let Ok(Template { consul_function: Some(name), .. }) =
            Template::parse(text.as_bytes(), &options)
        {
            return Err(format!(
                "task {:?}: template {:?} calls {name}, which needs Consul: add a consul block to the agent file",
                task.name, template.destination
            ));
        }
    }
    Ok(())
}
