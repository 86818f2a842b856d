//! Gives a group its ports on the host's network.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};

use super::Port;
use crate::model::PortMapping;

/// Nomad's range, which lies below the kernel's own for outgoing connections.
const DYNAMIC: std::ops::RangeInclusive<u16> = 20_000..=32_000;

/// Chooses the numbers of `wanted` at `address`, and adds them to `taken`.
pub(super) fn assign(
    wanted: &[Port],
    address: Ipv4Addr,
    taken: &mut BTreeSet<i32>,
) -> Result<Vec<PortMapping>, String> {
    for (label, fixed) in wanted.iter().filter_map(|port| Some((&port.label, port.fixed?))) {
        if !taken.insert(fixed.into()) {
            return Err(format!(
                "port {label:?} needs {fixed}, which another task has: stop that task, or leave out static"
            ));
        }
    }
    let mut free = || {
        let skipped = crate::sys::random() as usize % DYNAMIC.len();
        let found = DYNAMIC.skip(skipped).chain(DYNAMIC.take(skipped)).find(|&number| {
            !taken.contains(&number.into())
                && TcpListener::bind((address, number)).is_ok()
                && UdpSocket::bind((address, number)).is_ok()
        })?;
        taken.insert(found.into());
        Some(found)
    };
    let mapping = |port: &Port| {
        let value = port.fixed.or_else(&mut free).ok_or_else(|| {
            format!("no port in {DYNAMIC:?} is free at {address} for {:?}", port.label)
        })?;
        Ok(PortMapping {
            label: port.label.clone(),
            value: value.into(),
            to: port.to.map_or(0, i32::from),
            host_ip: address.to_string(),
        })
    };
    wanted.iter().map(mapping).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_port_is_given_twice() {
        let (here, last) = (Ipv4Addr::LOCALHOST, i32::from(*DYNAMIC.end()));
        let fixed = [Port { fixed: Some(8080), ..Port::new("web") }];
        let mut taken: BTreeSet<_> = (0..last - 20).filter(|&number| number != 8080).collect();
        assert_eq!(assign(&fixed, here, &mut taken).unwrap()[0].value, 8080);
        assert!(assign(&fixed, here, &mut taken).unwrap_err().contains("another task"));
        let two = assign(&[Port::new("a"), Port::new("b")], here, &mut taken).unwrap();
        assert!(two[0].value != two[1].value && two.iter().all(|port| port.value >= last - 20));
        taken.extend(0..=last);
        assert!(assign(&[Port::new("c")], here, &mut taken).unwrap_err().contains("no port"));
    }
}
