//! Writes a job in the JSON of Nomad's API.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::{
    Affinity, Artifact, ChangeMode, Constraint, Consul, DeviceRequest, Disconnect, Group, Identity,
    Job, MigrateStrategy, Network, Port, ReschedulePolicy, ResourceRequest, RestartPolicy, Secret,
    SecretProvider, Service, ServiceCheck, Task, Template, TemplateSource, UpdateStrategy, Vault,
    Volume, VolumeMount,
};

/// The one field that Nomad lacks, and ignores. It is `false` where a task has a memory setting
/// that does not bind `raw_exec`, which only a job that was built in code can have.
pub(crate) const LIMITS_RAW_EXEC: &str = "LimitsRawExec";
/// Fields of a launched job, which HCL has no keys for.
pub(crate) const PARENT_ID: &str = "ParentID";
pub(crate) const PAYLOAD: &str = "Payload";
/// Nomad's default size of an ephemeral disk.
const DISK_MB: u64 = 300;

impl Job {
    /// The job as Nomad's API spells it: the object inside `{"Job": ...}`.
    ///
    /// [`JobFile`](crate::config::JobFile) reads it back to an equal job, with each group's ports
    /// and volumes in the order of their labels. What the job leaves to a default may be `null`.
    pub fn to_api_json(&self) -> String {
        format!("{:#}", job(self))
    }
}

pub(crate) fn job(job: &Job) -> Value {
    json!({
        "ID": job.id,
        "Name": job.name,
        "Namespace": job.namespace,
        "Type": job.kind,
        "Meta": job.meta,
        "Constraints": list(&job.constraints, constraint),
        "Periodic": job.periodic.as_ref().map(|it| json!({
            "Enabled": it.enabled,
            "SpecType": "cron",
            "Specs": it.crons,
            "TimeZone": it.time_zone,
            "ProhibitOverlap": it.prohibit_overlap,
        })),
        "ParameterizedJob": job.parameterized.as_ref().map(|it| json!({
            "Payload": it.payload,
            "MetaRequired": it.meta_required,
            "MetaOptional": it.meta_optional,
        })),
        PARENT_ID: job.parent_id,
        PAYLOAD: (!job.payload.is_empty()).then(|| STANDARD.encode(&job.payload)),
        "TaskGroups": list(&job.groups, group),
    })
}

fn group(group: &Group) -> Value {
    // Nomad refuses a task whose logs could fill the disk.
    let log_mb =
        |task: &Task| u64::from(task.logs.max_files) * u64::from(task.logs.max_file_size_mb);
    let most_log_mb = group.tasks.iter().map(log_mb).max().filter(|most| *most >= DISK_MB);
    json!({
        "Name": group.name,
        "Count": group.count,
        "Meta": group.meta,
        "Constraints": list(&group.constraints, constraint),
        "Networks": group_networks(group),
        "Services": list(&group.services, service),
        "Update": group.update.map(update),
        "Migrate": group.migrate.map(migrate),
        "Disconnect": disconnect(&group.disconnect),
        "Consul": group.consul.as_ref().map(consul),
        "RestartPolicy": group.restart.map(restart),
        "ReschedulePolicy": group.reschedule.map(reschedule),
        "EphemeralDisk": {
            "Sticky": group.ephemeral_disk.sticky,
            "Migrate": group.ephemeral_disk.migrate,
            "SizeMB": most_log_mb.map(|most| most + DISK_MB),
        },
        "ShutdownDelay": nanos(group.shutdown_delay),
        "Volumes": Value::from_iter(group.volumes.iter().map(|it| (&it.name, volume(it)))),
        "Tasks": list(&group.tasks, task),
    })
}

fn volume(volume: &Volume) -> Value {
    json!({
        "Name": volume.name,
        "Type": volume.kind,
        "Source": volume.source,
        "ReadOnly": volume.read_only,
        "PerAlloc": volume.per_alloc,
        "Sticky": volume.sticky,
        "AccessMode": volume.access_mode,
        "AttachmentMode": volume.attachment_mode,
        "MountOptions": volume.mount_options.as_ref().map(|it| {
            json!({"FSType": it.fs_type, "MountFlags": it.mount_flags})
        }),
    })
}

fn group_networks(Group { network, ports, .. }: &Group) -> Value {
    if ports.is_empty() && *network == Network::default() {
        return Value::Null;
    }
    let mut value = networks(ports);
    value[0]["Mode"] = network.mode.to_string().into();
    value[0]["Hostname"] = json!(network.hostname);
    if let Some(dns) = &network.dns {
        value[0]["DNS"] =
            json!({"Servers": dns.servers, "Searches": dns.searches, "Options": dns.options});
    }
    if !network.cni_args.is_empty() {
        value[0]["CNI"] = json!({"Args": network.cni_args});
    }
    value
}

fn networks(ports: &[Port]) -> Value {
    let ports = |is_fixed: bool| {
        Value::from_iter(ports.iter().filter(|it| it.fixed.is_some() == is_fixed).map(port))
    };
    json!([{"ReservedPorts": ports(true), "DynamicPorts": ports(false)}])
}

fn port(port: &Port) -> Value {
    json!({
        "Label": port.label,
        "Value": port.fixed,
        "To": port.to,
        "HostNetwork": port.host_network,
        "IgnoreCollision": port.ignore_collision.then_some(true),
    })
}

fn service(service: &Service) -> Value {
    json!({
        "Name": service.name,
        "Provider": service.provider,
        "PortLabel": service.port,
        "Address": service.address,
        "AddressMode": service.address_mode,
        "Tags": service.tags,
        "CanaryTags": service.canary_tags,
        "Meta": service.meta,
        "CanaryMeta": service.canary_meta,
        "TaggedAddresses": service.tagged_addresses,
        "Weights": service.weights.map(|it| json!({"Passing": it.passing, "Warning": it.warning})),
        "EnableTagOverride": service.enable_tag_override,
        "OnUpdate": service.on_update,
        "TaskName": service.task,
        "Cluster": service.cluster,
        "Kind": service.kind,
        "Identity": service.identity.as_ref().map(identity),
        "Checks": list(&service.checks, check),
    })
}

fn check(check: &ServiceCheck) -> Value {
    json!({
        "Name": check.name,
        "Type": check.kind,
        "Interval": nanos(check.interval),
        "Timeout": nanos(check.timeout),
        "PortLabel": check.port,
        "AddressMode": check.address_mode,
        "Path": check.path,
        "Protocol": check.https.then_some("https"),
        "Method": check.method,
        "Header": check.headers,
        "Body": check.body,
        "TLSServerName": check.tls_server_name,
        "TLSSkipVerify": check.tls_skip_verify,
        "GRPCService": check.grpc_service,
        "GRPCUseTLS": check.grpc_use_tls,
        "Command": check.command,
        "Args": check.args,
        "TaskName": check.task,
        "InitialStatus": check.initial_status,
        "SuccessBeforePassing": check.success_before_passing,
        "FailuresBeforeCritical": check.failures_before_critical,
        "FailuresBeforeWarning": check.failures_before_warning,
        "OnUpdate": check.on_update,
        "Notes": check.notes,
        "CheckRestart": check.check_restart.map(|it| json!({
            "Limit": it.limit,
            "Grace": nanos(it.grace),
            "IgnoreWarnings": it.ignore_warnings,
        })),
    })
}

fn update(strategy: UpdateStrategy) -> Value {
    json!({
        "MaxParallel": strategy.max_parallel,
        "HealthCheck": strategy.health_check,
        "MinHealthyTime": nanos(strategy.min_healthy_time),
        "HealthyDeadline": nanos(strategy.healthy_deadline),
        "ProgressDeadline": nanos(strategy.progress_deadline),
        "Canary": strategy.canary,
        "AutoPromote": strategy.auto_promote,
        "AutoRevert": strategy.auto_revert,
        "Stagger": nanos(strategy.stagger),
    })
}

fn migrate(strategy: MigrateStrategy) -> Value {
    json!({
        "MaxParallel": strategy.max_parallel,
        "HealthCheck": strategy.health_check,
        "MinHealthyTime": nanos(strategy.min_healthy_time),
        "HealthyDeadline": nanos(strategy.healthy_deadline),
    })
}

fn disconnect(disconnect: &Disconnect) -> Option<Value> {
    (*disconnect != Disconnect::default()).then(|| {
        json!({
            "LostAfter": disconnect.lost_after.map(nanos),
            "StopOnClientAfter": disconnect.stop_on_client_after.map(nanos),
            "Replace": disconnect.replace,
            "Reconcile": disconnect.reconcile,
        })
    })
}

fn consul(consul: &Consul) -> Value {
    json!({"Cluster": consul.cluster, "Namespace": consul.namespace, "Partition": consul.partition})
}

fn vault(vault: &Vault) -> Value {
    json!({
        "Role": vault.role,
        "Policies": vault.policies,
        "Namespace": vault.namespace,
        "Cluster": vault.cluster,
        "Env": vault.env,
        "DisableFile": vault.disable_file,
        "ChangeMode": vault.change_mode.name(),
        "ChangeSignal": change_signal(&vault.change_mode),
        "AllowTokenExpiration": vault.allow_token_expiration,
    })
}

fn identity(identity: &Identity) -> Value {
    json!({
        "Name": identity.name,
        "Audience": identity.audience,
        "Env": identity.env,
        "File": identity.file,
        "Filepath": identity.filepath,
        "TTL": identity.ttl.map(nanos),
        "ChangeMode": identity.change_mode.name(),
        "ChangeSignal": change_signal(&identity.change_mode),
        "ServiceName": identity.service_name,
    })
}

fn change_signal(mode: &ChangeMode) -> Option<&str> {
    match mode {
        ChangeMode::Signal(name) => Some(name),
        _ => None,
    }
}

fn task(task: &Task) -> Value {
    let (default, named): (Vec<_>, Vec<_>) =
        task.identities.iter().partition(|it| it.name == Identity::DEFAULT);
    json!({
        "Name": task.name,
        "Driver": task.driver,
        "Config": task.config.to_template_json(),
        "User": task.user,
        "Env": task.env,
        "Meta": task.meta,
        "Constraints": list(&task.constraints, constraint),
        "Resources": resources(&task.resources),
        "RestartPolicy": task.restart.map(restart),
        "KillTimeout": nanos(task.kill_timeout),
        "KillSignal": task.kill_signal,
        "ShutdownDelay": nanos(task.shutdown_delay),
        "Leader": task.leader,
        "Lifecycle": task.lifecycle.map(|it| json!({"Hook": it.hook, "Sidecar": it.sidecar})),
        "LogConfig": {
            "MaxFiles": task.logs.max_files,
            "MaxFileSizeMB": task.logs.max_file_size_mb,
            "Disabled": task.logs.disabled,
        },
        "Actions": list(&task.actions, |it| {
            json!({"Name": it.name, "Command": it.command, "Args": it.args})
        }),
        "CSIPluginConfig": task.csi_plugin.as_ref().map(|it| json!({
            "ID": it.id,
            "Type": it.kind.name(),
            "MountDir": it.mount_dir,
            "StagePublishBaseDir": it.stage_publish_base_dir,
            "HealthTimeout": nanos(it.health_timeout),
        })),
        "Artifacts": list(&task.artifacts, artifact),
        "Templates": list(&task.templates, template),
        "Services": list(&task.services, service),
        "Vault": task.vault.as_ref().map(vault),
        "Consul": task.consul.as_ref().map(consul),
        "Identity": default.first().copied().map(identity),
        "Identities": Value::from_iter(named.into_iter().map(identity)),
        "Secrets": list(&task.secrets, secret),
        "VolumeMounts": list(&task.volume_mounts, volume_mount),
        "DispatchPayload": task.dispatch_payload.as_ref().map(|it| json!({"File": it.file})),
    })
}

fn artifact(artifact: &Artifact) -> Value {
    json!({
        "GetterSource": artifact.source,
        "RelativeDest": artifact.destination,
        "GetterMode": artifact.mode,
        "GetterOptions": artifact.options,
        "GetterHeaders": artifact.headers,
        "GetterInsecure": artifact.insecure,
        "Chown": artifact.chown,
    })
}

fn template(template: &Template) -> Value {
    let mut value = json!({
        "DestPath": template.destination,
        "Envvars": template.env,
        "Perms": format!("{:04o}", template.perms),
        "Uid": template.uid,
        "Gid": template.gid,
        "LeftDelim": template.left_delimiter,
        "RightDelim": template.right_delimiter,
        "ErrMissingKey": template.error_on_missing_key,
        "Once": template.once,
        "ChangeMode": template.change_mode.name(),
        "Splay": nanos(template.splay),
        "Wait": template.wait.map(|it| json!({"Min": it.min.map(nanos), "Max": it.max.map(nanos)})),
    });
    match &template.source {
        TemplateSource::Data(text) => value["EmbeddedTmpl"] = json!(text),
        TemplateSource::File(path) => value["SourcePath"] = json!(path),
    }
    match &template.change_mode {
        ChangeMode::Noop | ChangeMode::Restart => {}
        ChangeMode::Signal(name) => value["ChangeSignal"] = json!(name),
        ChangeMode::Script(script) => {
            value["ChangeScript"] = json!({
                "Command": script.command,
                "Args": script.args,
                "Timeout": nanos(script.timeout),
                "FailOnError": script.fail_on_error,
            });
        }
    }
    value
}

fn secret(secret: &Secret) -> Value {
    let (provider, config) = match secret.provider {
        SecretProvider::Nomad => {
            ("nomad", secret.namespace.as_ref().map(|namespace| json!({"namespace": namespace})))
        }
        SecretProvider::VaultKv1 => ("vault", None),
        SecretProvider::VaultKv2 => ("vault", Some(json!({"engine": "kv_v2"}))),
    };
    json!({"Name": secret.name, "Provider": provider, "Path": secret.path, "Config": config})
}

fn volume_mount(mount: &VolumeMount) -> Value {
    json!({
        "Volume": mount.volume,
        "Destination": mount.destination,
        "ReadOnly": mount.read_only,
        "PropagationMode": mount.propagation_mode,
        "SELinuxLabel": mount.selinux_label,
    })
}

fn resources(resources: &ResourceRequest) -> Value {
    let memory_max = Some(resources.memory_max()).filter(|max| *max != 0);
    let states_memory = resources.limits_raw_exec
        || memory_max.is_some()
        || resources.memory_mb != ResourceRequest::default().memory_mb;
    let mut value = json!({
        "CPU": (resources.cores == 0).then_some(resources.cpu_mhz),
        "Cores": (resources.cores > 0).then_some(resources.cores),
        "MemoryMB": states_memory.then_some(resources.memory_mb),
        "MemoryMaxMB": memory_max,
        "Networks": resources.network.as_deref().map(networks),
        "Devices": list(&resources.devices, device),
    });
    if states_memory && !resources.limits_raw_exec {
        value[LIMITS_RAW_EXEC] = false.into();
    }
    value
}

fn device(device: &DeviceRequest) -> Value {
    json!({
        "Name": device.name,
        "Count": device.count,
        "Constraints": list(&device.constraints, constraint),
        "Affinities": list(&device.affinities, affinity),
    })
}

fn constraint(constraint: &Constraint) -> Value {
    json!({
        "LTarget": constraint.attribute,
        "Operand": constraint.operator,
        "RTarget": constraint.value,
    })
}

fn affinity(affinity: &Affinity) -> Value {
    let mut value = constraint(&affinity.condition);
    value["Weight"] = affinity.weight.into();
    value
}

fn restart(policy: RestartPolicy) -> Value {
    json!({
        "Attempts": policy.attempts,
        "Interval": nanos(policy.interval),
        "Delay": nanos(policy.delay),
        "Mode": policy.mode,
        "RenderTemplates": policy.render_templates,
    })
}

fn reschedule(policy: ReschedulePolicy) -> Value {
    json!({
        "Attempts": policy.attempts,
        "Interval": nanos(policy.interval),
        "Delay": nanos(policy.delay),
        "DelayFunction": policy.delay_function,
        "MaxDelay": nanos(policy.max_delay),
        "Unlimited": policy.unlimited,
    })
}

fn list<T>(items: &[T], write: impl Fn(&T) -> Value) -> Value {
    items.iter().map(write).collect()
}

fn nanos(duration: Duration) -> i64 {
    duration.as_nanos().try_into().unwrap_or(i64::MAX)
}
