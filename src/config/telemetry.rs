//! What agent files say of metrics: the `telemetry` block, and where the agent would serve HTTP.

use std::time::Duration;

use super::cursor::Parsed;
use super::keys;
use super::section::{Section, replace};
use crate::schema::tree::Place;
use crate::schema::value::Value;

/// The keys that make Nomad push its metrics somewhere.
const SINKS: [&str; 5] = [
    "circonus_api_token",
    "circonus_submission_url",
    "datadog_address",
    "statsd_address",
    "statsite_address",
];

/// A setting, and where it stands.
pub(crate) type Located<T> = (T, Place);

#[derive(Clone, Debug, Default)]
pub(crate) struct Telemetry {
    pub(crate) prometheus: bool,
    pub(crate) allocation_metrics: bool,
    pub(crate) node_metrics: bool,
    pub(crate) interval: Option<Duration>,
    pub(crate) disable_hostname: bool,
    pub(crate) use_node_name: bool,
    pub(crate) meta_as_labels: bool,
    /// An empty list allows every key.
    pub(crate) allowed_meta: Vec<String>,
    /// Whether a metric that no prefix matches is left out.
    pub(crate) deny_by_default: bool,
    /// Each prefix, and whether it allows.
    pub(crate) prefixes: Vec<(String, bool)>,

    pub(crate) bind_addr: Option<Located<String>>,
    pub(crate) http_addresses: Option<Located<String>>,
    pub(crate) http_port: Option<u16>,
    pub(crate) advertise_http: Option<Located<String>>,
    /// Where `tls { http = true }` stands.
    pub(crate) http_tls: Option<Place>,
}

impl Telemetry {
    /// Takes what one file sets.
    pub(super) fn add(&mut self, top: Section<'_>, warnings: &mut Vec<String>) -> Parsed<()> {
        replace(&mut self.bind_addr, placed_text(top, "bind_addr")?);
        for addresses in top.blocks("addresses")? {
            replace(&mut self.http_addresses, placed_text(addresses, "http")?);
        }
        for advertise in top.blocks("advertise")? {
            replace(&mut self.advertise_http, placed_text(advertise, "http")?);
        }
        for ports in top.blocks("ports")? {
            replace(&mut self.http_port, super::client::positive::<u16>(ports, "http", 65535)?);
        }
        for tls in top.blocks("tls")? {
            if tls.get("http", Value::to_bool)? == Some(true) {
                self.http_tls = Some(tls.node.place.clone());
            }
        }
        top.blocks("telemetry")?.into_iter().try_for_each(|block| self.add_block(block, warnings))
    }

    fn add_block(&mut self, block: Section<'_>, warnings: &mut Vec<String>) -> Parsed<()> {
        keys::TELEMETRY.check(block, warnings)?;
        for (key, setting) in [
            ("prometheus_metrics", &mut self.prometheus),
            ("publish_allocation_metrics", &mut self.allocation_metrics),
            ("publish_node_metrics", &mut self.node_metrics),
            ("disable_hostname", &mut self.disable_hostname),
            ("use_node_name", &mut self.use_node_name),
            ("include_alloc_metadata_in_metrics", &mut self.meta_as_labels),
        ] {
            *setting = block.get(key, Value::to_bool)?.unwrap_or(*setting);
        }
        replace(&mut self.interval, block.duration("collection_interval")?);
        if let Some(keys) = block.texts("allowed_metadata_keys_in_metrics")? {
            self.allowed_meta = keys;
        }
        if let Some(allows) = block.get("filter_default", Value::to_bool)? {
            self.deny_by_default = !allows;
        }
        if let Some(rules) = block.texts("prefix_filter")? {
            let parse = |rule: &String| match rule.split_at_checked(1) {
                Some((sign @ ("+" | "-"), prefix)) => Ok((prefix.to_owned(), sign == "+")),
                _ => Err(block
                    .error("prefix_filter", format!("{rule:?} neither allows nor blocks"))
                    .with_help("begin it with + or -")),
            };
            let rules = rules.iter().filter(|rule| !rule.is_empty());
            self.prefixes = rules.map(parse).collect::<Parsed<_>>()?;
        }
        for key in SINKS {
            if block.text(key)?.is_some() {
                keys::warn(warnings, || {
                    (block.error(key, "hostler pushes no metrics"))
                        .with_help("set prometheus_metrics, and scrape the agent")
                });
            }
        }
        Ok(())
    }

    /// Whether the filters let through a metric such as `nomad.client.uptime`. The longest prefix
    /// decides, and of two equal ones, the one that blocks.
    pub(crate) fn allows(&self, metric: &str) -> bool {
        let matching = self.prefixes.iter().filter(|(prefix, _)| metric.starts_with(prefix));
        let deciding = matching.max_by_key(|(prefix, allows)| (prefix.len(), !allows));
        deciding.map_or(!self.deny_by_default, |(_, allows)| *allows)
    }
}

fn placed_text(block: Section<'_>, key: &str) -> Parsed<Option<Located<String>>> {
    Ok(block.text(key)?.zip(block.entry(key).map(|entry| entry.value.place.clone())))
}
