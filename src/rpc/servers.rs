//! The servers that a node knows, in the order in which it tries them.

use std::net::Ipv6Addr;

const DEFAULT_PORT: u16 = 4647;
/// Of the servers that a heartbeat names. A cluster has three to seven that vote.
const MAX_LEARNED: usize = 64;
const MAX_ADDRESS: usize = 300;

#[derive(Debug)]
pub(super) struct Servers {
    /// These stay, since a server may advertise an address that this node cannot reach.
    configured: Vec<String>,
    order: Vec<String>,
}

impl Servers {
    pub(super) fn new(configured: &[String]) -> Self {
        let configured = configured.iter().map(|it| with_port(it.trim())).collect();
        let mut servers = Self { configured, order: Vec::new() };
        servers.replace_discovered(&[]);
        servers
    }

    pub(super) fn order(&self) -> &[String] {
        &self.order
    }

    /// Replaces all but the configured ones. A server that was known keeps its place.
    pub(super) fn replace_discovered(&mut self, named: &[String]) {
        let named = named.iter().filter(|it| (1..=MAX_ADDRESS).contains(&it.len()));
        let named = named.filter(|it| it.chars().all(|letter| letter.is_ascii_graphic()));
        let mut all: Vec<_> = named.take(MAX_LEARNED).map(|it| with_port(it)).collect();
        all.extend(self.configured.iter().cloned());
        self.order.retain(|known| all.contains(known));
        // Shuffled, so that nodes spread over the servers.
        while !all.is_empty() {
            let next = all.swap_remove(crate::sys::random() as usize % all.len());
            if !self.order.contains(&next) {
                self.order.push(next);
            }
        }
    }

    pub(super) fn move_to_end(&mut self, server: &str) {
        if let Some(at) = self.order.iter().position(|known| known == server) {
            self.order[at..].rotate_left(1);
        }
    }
}

fn with_port(server: &str) -> String {
    if server.parse::<Ipv6Addr>().is_ok() {
        format!("[{server}]:{DEFAULT_PORT}")
    } else if server.ends_with(']') || !server.contains(':') {
        format!("{server}:{DEFAULT_PORT}")
    } else {
        server.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_default_port_and_a_configured_one_stays() {
        let texts = |all: &[&str]| Vec::from_iter(all.iter().map(|it| it.to_string()));
        let sorted = |servers: &Servers| {
            let mut order = servers.order.clone();
            order.sort();
            order
        };
        let mut servers = Servers::new(&texts(&["a", "::1", "[::2]", "[::3]:1", "a:4647"]));
        assert_eq!(sorted(&servers), ["[::1]:4647", "[::2]:4647", "[::3]:1", "a:4647"]);

        let mut servers_of_one = Servers::new(&texts(&["a"]));
        servers_of_one.replace_discovered(&texts(&["b:1", "", "c\n:1"]));
        assert_eq!(servers_of_one.order, ["a:4647", "b:1"]);
        servers_of_one.move_to_end("a:4647");
        servers_of_one.replace_discovered(&texts(&["b:1", "c:1"]));
        assert_eq!(servers_of_one.order, ["b:1", "a:4647", "c:1"]);

        servers.replace_discovered(&Vec::from_iter((0..1000).map(|port| format!("b:{port}"))));
        assert_eq!(servers.order.len(), 4 + MAX_LEARNED);
    }
}
