//! The two changes to the firewall that no CNI plugin makes.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha512};

use crate::plugin::{Cancel, PluginError};
use crate::tool::{Call, Tool};

/// The chain that the `firewall` plugin leaves to the host.
pub(super) const ADMIN_CHAIN: &str = "NOMAD-ADMIN";

/// The built-in bridge and its subnets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Forwarding {
    pub(super) bridge: String,
    pub(super) ipv4: String,
    pub(super) ipv6: Option<String>,
}

/// One table of `iptables` or `ip6tables`.
struct Table<'a> {
    tool: Tool,
    name: &'static str,
    call: Call<'a>,
}

impl<'a> Table<'a> {
    fn open(program: &'a str, name: &'static str, cancel: &Cancel) -> Result<Self, PluginError> {
        let call = Call { cancel: cancel.clone(), ..Call::new(program) };
        Ok(Self { tool: Tool::find(program)?, name, call })
    }

    fn run(&self, args: &[&str]) -> Result<String, PluginError> {
        self.tool.run(&[&["-w", "-t", self.name], args].concat(), &self.call)
    }

    fn succeeds(&self, args: &[&str]) -> Result<bool, PluginError> {
        let args = [&["-w", "-t", self.name], args].concat();
        Ok(self.tool.output(&args, &self.call)?.status.success())
    }
}

impl Forwarding {
    /// Lets new connections reach the bridge on a host that drops forwarded packets, as one with
    /// Docker does. The rule serves all allocations, and stays with the bridge.
    pub(super) fn allow(&self, cancel: &Cancel) -> Result<(), PluginError> {
        for (program, subnet) in [("iptables", Some(&self.ipv4)), ("ip6tables", self.ipv6.as_ref())]
        {
            let Some(subnet) = subnet else { continue };
            let table = Table::open(program, "filter", cancel)?;
            let rule = |verb| [verb, ADMIN_CHAIN, "-o", &self.bridge, "-d", subnet, "-j", "ACCEPT"];
            if !table.succeeds(&rule("-C"))? {
                // It fails if the chain exists. Any other cause fails the next call too.
                table.succeeds(&["-N", ADMIN_CHAIN])?;
                table.run(&rule("-A"))?;
            }
        }
        Ok(())
    }
}

/// Removes the rules that `ipMasq` has made for an allocation. A plugin removes them itself only if
/// it still finds the addresses in the namespace.
pub(super) fn remove_masquerade(
    network: &str,
    id: &str,
    cancel: &Cancel,
) -> Result<(), PluginError> {
    let chain = masquerade_chain(network, id);
    let comment = format!("name: {network:?} id: {id:?}");
    // Without the program, no plugin can have made such rules.
    for table in ["iptables", "ip6tables"].iter().flat_map(|it| Table::open(it, "nat", cancel)) {
        if !table.succeeds(&["-S", &chain])? {
            continue;
        }
        for jump in table.run(&["-S", "POSTROUTING"])?.lines().filter(|it| it.ends_with(&chain)) {
            let source =
                jump.split(' ').skip_while(|word| *word != "-s").nth(1).unwrap_or_default();
            let matching = ["-s", source, "-m", "comment", "--comment", &comment, "-j", &chain];
            table.run(&[&["-D", "POSTROUTING"], &matching[..]].concat())?;
        }
        table.run(&["-F", &chain])?;
        table.run(&["-X", &chain])?;
    }
    Ok(())
}

/// The plugins derive it from the network's name and the container's id.
fn masquerade_chain(network: &str, id: &str) -> String {
    format!("CNI-{:.24x}", Sha512::digest(format!("{network}{id}")))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_a_chain_as_the_bridge_plugin_does() {
        let chain = super::masquerade_chain("nomad", "dab5637b-d2d9-baf5-7362-b60aa9af3eec");
        assert_eq!(chain, "CNI-6efed312b8961d08f29ecbcd");
    }
}
