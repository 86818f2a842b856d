//! The address at which this machine is reached.

use std::net::Ipv4Addr;

/// The address of the interface that has the default route, as in Nomad, or else the loopback's.
pub(crate) fn host_address() -> Ipv4Addr {
    let routes = std::fs::read_to_string("/proc/thread-self/net/route").unwrap_or_default();
    let default = |line| match str::split_whitespace(line).collect::<Vec<_>>()[..] {
        [interface, "00000000", _, _, _, _, metric, "00000000", ..] => {
            Some((metric.parse::<u32>().ok()?, interface))
        }
        _ => None,
    };
    let best = routes.lines().filter_map(default).min();
    best.and_then(|(_, interface)| address_of(interface)).unwrap_or(Ipv4Addr::LOCALHOST)
}

fn address_of(interface: &str) -> Option<Ipv4Addr> {
    let (mut list, mut found) = (std::ptr::null_mut(), None);
    // SAFETY: the call fills `list` with entries that live until they are freed, last of all. Each
    // has a name, and an address that is null or has the type that its family says.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            return None;
        }
        let mut next = list;
        while let (Some(entry), None) = (next.as_ref(), found) {
            if entry.ifa_addr.as_ref().is_some_and(|it| i32::from(it.sa_family) == libc::AF_INET)
                && std::ffi::CStr::from_ptr(entry.ifa_name).to_bytes() == interface.as_bytes()
            {
                let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                found = Some(Ipv4Addr::from(address.sin_addr.s_addr.to_ne_bytes()));
            }
            next = entry.ifa_next;
        }
        libc::freeifaddrs(list);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_an_interfaces_address() {
        assert_eq!(address_of("lo"), Some(Ipv4Addr::LOCALHOST));
        assert_eq!(address_of("no such one"), None);
    }
}
