//! Turns a job's `service` block into what is registered for one allocation.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use super::address::{Endpoint, Networks};
use crate::job::{AddressMode, CheckKind, Service, ServiceCheck};

/// A group or a task of one allocation.
pub(crate) struct Workload<'a> {
    pub(crate) alloc_id: &'a str,
    /// A task's name, or `group-NAME`.
    pub(crate) name: &'a str,
    pub(crate) is_canary: bool,
    pub(crate) networks: Networks,
    /// Fills in `${...}`.
    pub(crate) fill: &'a dyn Fn(&str) -> Result<String, String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Resolved {
    pub(crate) id: String,
    /// The name as the job has it. Messages quote this one, since a secret may be filled in.
    pub(crate) written_name: String,
    /// With its variables filled in. A canary's tags and meta are in `tags` and `meta`.
    pub(crate) spec: Service,
    pub(crate) endpoint: Endpoint,
    pub(crate) tagged_addresses: BTreeMap<String, Endpoint>,
    /// One for each check. That of a script is empty.
    pub(crate) check_endpoints: Vec<Endpoint>,
}

impl Workload<'_> {
    pub(crate) fn resolve(&self, written: &Service) -> Result<Resolved, String> {
        self.try_resolve(written).map_err(|why| format!("service {:?}: {why}", written.name))
    }

    fn try_resolve(&self, written: &Service) -> Result<Resolved, String> {
        let spec = self.filled(written.clone())?;
        let (custom, port) = (spec.address.as_deref(), spec.port.as_deref());
        let endpoint = self.networks.endpoint(spec.address_mode, custom, port)?;
        let of_check = |(check, written): (&ServiceCheck, &ServiceCheck)| {
            let found = self.check_endpoint(&spec, check);
            found.map_err(|why| format!("check {:?}: {why}", written.name))
        };
        let tagged = |(name, text): (&String, &String)| {
            let bare = text.parse::<IpAddr>().map(|ip| SocketAddr::new(ip, endpoint.port));
            let with_port = || {
                let (host, port) = text.rsplit_once(':')?;
                Some(Endpoint {
                    host: host.trim_matches(['[', ']']).into(),
                    port: port.parse().ok()?,
                })
            };
            let bare = bare.ok().map(|it| Endpoint { host: it.ip().to_string(), port: it.port() });
            let found = bare.or_else(with_port).map(|found| (name.clone(), found));
            found.ok_or_else(|| {
                format!("the tagged address {name:?} must be an IP address or HOST:PORT")
            })
        };
        let (alloc, workload, port) = (self.alloc_id, self.name, port.unwrap_or_default());
        Ok(Resolved {
            id: format!("_nomad-task-{alloc}-{workload}-{}-{port}", spec.name),
            written_name: written.name.clone(),
            tagged_addresses: spec.tagged_addresses.iter().map(tagged).collect::<Result<_, _>>()?,
            check_endpoints: (spec.checks.iter().zip(&written.checks).map(of_check))
                .collect::<Result<_, _>>()?,
            endpoint,
            spec,
        })
    }

    fn check_endpoint(&self, service: &Service, check: &ServiceCheck) -> Result<Endpoint, String> {
        if check.kind == CheckKind::Script {
            return Ok(Endpoint::default());
        }
        let custom = service.address.as_deref().filter(|_| check.address_mode.is_none());
        let usual = if custom.is_some() { AddressMode::Auto } else { AddressMode::Host };
        let port = check.port.as_deref().or(service.port.as_deref());
        let port = port.ok_or("it needs a port: give one to it or to its service")?;
        self.networks.endpoint(check.address_mode.unwrap_or(usual), custom, Some(port))
    }

    fn filled(&self, mut service: Service) -> Result<Service, String> {
        let (canary_tags, canary_meta) =
            (std::mem::take(&mut service.canary_tags), std::mem::take(&mut service.canary_meta));
        if self.is_canary && !canary_tags.is_empty() {
            service.tags = canary_tags;
        }
        if self.is_canary && !canary_meta.is_empty() {
            service.meta = canary_meta;
        }
        for map in [&mut service.meta, &mut service.tagged_addresses] {
            let entries = map.iter().map(|(key, value)| Ok((self.text(key)?, self.text(value)?)));
            *map = entries.collect::<Result<_, String>>()?;
        }
        let mut texts = vec![&mut service.name];
        texts.extend(service.port.iter_mut().chain(&mut service.address).chain(&mut service.tags));
        for check in &mut service.checks {
            let headers = check.headers.iter().map(|(name, it)| Ok((self.text(name)?, it.clone())));
            check.headers = headers.collect::<Result<_, String>>()?;
            texts.extend([&mut check.name, &mut check.command, &mut check.path]);
            texts.extend(check.port.iter_mut().chain(&mut check.method).chain(&mut check.args));
            texts.extend(check.headers.values_mut().flatten().chain([&mut check.grpc_service]));
        }
        for text in texts {
            *text = self.text(text)?;
        }
        service.port.take_if(|port| port.is_empty());
        service.address.take_if(|address| address.is_empty());
        Ok(service)
    }

    fn text(&self, text: &str) -> Result<String, String> {
        if text.contains("${secret.") {
            return Err("it cannot name a secret: set a variable of the task's env to the secret, and name that".into());
        }
        if text.contains("${") { (self.fill)(text) } else { Ok(text.into()) }
    }
}
