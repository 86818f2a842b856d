//! The ids that Nomad gives checks, so that tools which know them work unchanged.

use md5::{Digest, Md5};
use sha1::Sha1;

use crate::job::ServiceCheck;
use crate::model::format_duration;

fn protocol(check: &ServiceCheck) -> &'static str {
    if check.https { "https" } else { "" }
}

fn flag(is_set: bool) -> &'static str {
    if is_set { "true" } else { "" }
}

fn address_mode(check: &ServiceCheck) -> String {
    check.address_mode.map(|mode| mode.to_string()).unwrap_or_default()
}

/// For a check that the node runs. `task` is the one that the check or its service belongs to.
pub(crate) fn nomad_check_id(
    alloc_id: &str,
    group: &str,
    task: &str,
    check: &ServiceCheck,
) -> String {
    let ServiceCheck { name, kind, on_update, path, .. } = check;
    let [port, method] = [&check.port, &check.method].map(|it| it.as_deref().unwrap_or_default());
    let mode = address_mode(check);
    let digest =
        Md5::new_with_prefix(format!("{alloc_id}{group}{task}{name}{kind}{port}{on_update}{mode}"))
            .chain_update((check.interval.as_nanos() as u64).to_le_bytes())
            .chain_update((check.timeout.as_nanos() as u64).to_le_bytes())
            .chain_update(format!(
                "{}{path}{method}{}",
                protocol(check),
                flag(check.tls_skip_verify)
            ));
    format!("{:x}", digest.finalize())
}

/// For a check in Consul.
pub(crate) fn consul_check_id(service_id: &str, check: &ServiceCheck) -> String {
    let count =
        |name: &str, count| if count > 0 { format!("{name}:{count}") } else { String::new() };
    let mut headers =
        Vec::from_iter(check.headers.iter().map(|(name, values)| name.clone() + &values.concat()));
    headers.sort();
    let parts: [&str; 23] = [
        service_id,
        &check.name,
        &check.kind.to_string(),
        &check.command,
        &check.args.concat(),
        &check.path,
        protocol(check),
        check.port.as_deref().unwrap_or_default(),
        &format_duration(check.interval),
        &format_duration(check.timeout),
        check.method.as_deref().unwrap_or_default(),
        &check.body,
        &check.on_update.to_string(),
        &check.notes,
        flag(check.tls_skip_verify),
        check.tls_server_name.as_deref().unwrap_or_default(),
        &headers.concat(),
        &address_mode(check),
        &check.grpc_service,
        flag(check.grpc_use_tls),
        &count("success", check.success_before_passing),
        &count("failures", check.failures_before_critical),
        &count("failures-before-warning", check.failures_before_warning),
    ];
    format!("_nomad-check-{:x}", Sha1::digest(parts.concat()))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::job::{AddressMode, CheckKind};

    #[test]
    fn the_ids_are_those_that_nomad_1_11_has_given() {
        let check = ServiceCheck {
            path: "/x".into(),
            method: Some("POST".into()),
            https: true,
            port: Some("p".into()),
            address_mode: Some(AddressMode::Host),
            body: "b".into(),
            tls_skip_verify: true,
            ..ServiceCheck::new(
                "c",
                CheckKind::Http,
                Duration::from_secs(1),
                Duration::from_secs(2),
            )
        };
        let id = nomad_check_id("30933bcf-ce26-e885-02bc-f9b1efae80af", "a", "t", &check);
        assert_eq!(id, "4415d407d3ad8850fd02b5169bef42b0");
        let check = ServiceCheck {
            notes: "NOTES".into(),
            tls_server_name: Some("web.test".into()),
            headers: [("A".into(), vec!["1".into()])].into(),
            success_before_passing: 2,
            failures_before_warning: 3,
            failures_before_critical: 4,
            ..check
        };
        let id = consul_check_id(
            "_nomad-task-0ae92eb4-eb75-6b4d-2891-d734b03db745-group-b-site-p",
            &check,
        );
        assert_eq!(id, "_nomad-check-15520d0e76771db0ae1309d34030faaab94eca84");
    }
}
