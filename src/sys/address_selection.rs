//! go-sockaddr's sources of addresses, and its ways to filter and to sort them.

use std::cmp::Ordering;
use std::net::IpAddr;

use super::interface::{Address, Interfaces};
use crate::model::{Cidr, shorten, sort};

/// The blocks that go-sockaddr has for each RFC.
#[rustfmt::skip]
const RFCS: [(&str, &str); 28] = [
    ("919", "255.255.255.255/32"), ("1112", "224.0.0.0/4"), ("1122", "0.0.0.0/8 127.0.0.0/8"),
    ("1918", "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16"), ("2544", "198.18.0.0/15"),
    ("2765", "::ffff:0:0/96"), ("2928", "2001::/16"), ("3056", "2002::/16"),
    ("3068", "192.88.99.0/24 2002:c058:6301::/120"), ("3171", "224.0.0.0/4"),
    ("3330", "0.0.0.0/8 10.0.0.0/8 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.2.0/24 \
        192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 224.0.0.0/3"),
    ("3849", "2001:db8::/32"), ("3927", "169.254.0.0/16"), ("4038", "::ffff:0:0/96"),
    ("4193", "fc00::/7"), ("4291", "::/96 ::ffff:0:0/96 fe80::/9 ff00::/8"), ("4380", "2001::/32"),
    ("4773", "2001::/23"), ("4843", "2001:10::/28"), ("5180", "2001:200::/48"),
    ("5735", "192.0.2.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24"),
    ("5737", "192.0.2.0/24 198.51.100.0/24 203.0.113.0/24"), ("6052", "64:ff9b::/96"),
    ("6333", "192.0.0.0/29"), ("6598", "100.64.0.0/10"), ("6666", "100::/64"),
    ("6890", SPECIAL), ("7335", "192.0.0.0/29"),
];
/// The blocks of RFC 6890, which go-sockaddr calls private.
const SPECIAL: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
    192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 \
    203.0.113.0/24 240.0.0.0/4 ::/127 ::ffff:0:0/96 64:ff9b::/96 100::/64 2001::/16 2002::/16 \
    fc00::/7 fe80::/10";
const NOT_FORWARDABLE: &str = "0.0.0.0/8 127.0.0.0/8 169.254.0.0/16 192.0.0.0/24 192.0.2.0/24 \
    198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 ::/127 ::ffff:0:0/96 2001:10::/28 2001:db8::/32 \
    fe80::/10";

/// The flags of an interface that Go has, in its order.
pub(crate) const FLAGS: [(&str, libc::c_int); 6] = [
    ("up", libc::IFF_UP),
    ("broadcast", libc::IFF_BROADCAST),
    ("loopback", libc::IFF_LOOPBACK),
    ("pointtopoint", libc::IFF_POINTOPOINT),
    ("multicast", libc::IFF_MULTICAST),
    ("running", libc::IFF_RUNNING),
];

pub(super) fn unsupported(part: &str) -> String {
    format!("{:?} is not supported in it", shorten(part, 60))
}

fn is_in(blocks: &str, address: &Address) -> bool {
    blocks.split(' ').flat_map(str::parse).any(|block: Cidr| block.contains(address.ip))
}

fn is_default(address: &Address, interfaces: &Interfaces) -> bool {
    interfaces.default.as_ref() == Some(&address.interface)
}

/// The addresses that a function such as `GetPrivateInterfaces` gives.
pub(crate) fn source(name: &str, interfaces: &Interfaces) -> Result<Vec<Address>, String> {
    let mut addresses = interfaces.addresses.clone();
    sort::by_key(&mut addresses, |it| it.index);
    match name {
        "GetAllInterfaces" => {}
        "GetDefaultInterfaces" => addresses.retain(|it| is_default(it, interfaces)),
        "GetPrivateInterfaces" | "GetPublicInterfaces" => {
            addresses.retain(|it| it.is_up() && !is_in(NOT_FORWARDABLE, it));
            addresses.retain(|it| is_in(SPECIAL, it) == (name == "GetPrivateInterfaces"));
            sort(&mut addresses, "default,type,size", interfaces)?;
        }
        other => return Err(unsupported(other)),
    }
    Ok(addresses)
}

type Test<'a> = Box<dyn Fn(&Address) -> bool + 'a>;

/// `include`, or `exclude` if `keep` is false.
pub(crate) fn filter(
    mut addresses: Vec<Address>,
    selector: &str,
    value: &str,
    keep: bool,
) -> Result<Vec<Address>, String> {
    let selector = selector.to_lowercase();
    let tests: Vec<Test<'_>> = match &*selector {
        "flag" | "flags" => vec![flags_test(value)?],
        "name" | "address" | "port" => vec![test(&selector, value)?],
        _ => value.split('|').map(|it| test(&selector, it)).collect::<Result<_, _>>()?,
    };
    let first_match = |address: &Address| tests.iter().position(|test| test(address));
    addresses.retain(|it| first_match(it).is_some() == keep);
    if selector != "type" {
        sort::by_key(&mut addresses, first_match);
    }
    Ok(addresses)
}

fn test<'a>(selector: &'a str, value: &str) -> Result<Test<'a>, String> {
    let refused = || unsupported(&format!("{selector} {value}"));
    Ok(match (selector, &*value.to_lowercase()) {
        ("network", _) => {
            let whole = |ip: IpAddr| format!("{ip}/{}", if ip.is_ipv4() { 32 } else { 128 });
            let block: Cidr = value.parse().map_or_else(|_| value.into(), whole).parse()?;
            Box::new(move |it| block.contains(it.ip))
        }
        ("rfc" | "rfcs", number) => {
            let (_, blocks) = RFCS.iter().find(|(it, _)| *it == number).ok_or_else(refused)?;
            Box::new(|it| is_in(blocks, it))
        }
        ("size", bits) => {
            let bits: u32 = bits.parse().map_err(|_| refused())?;
            Box::new(move |it| it.prefix == bits)
        }
        ("type", "ipv4") => Box::new(|it| it.ip.is_ipv4()),
        ("type", "ipv6") => Box::new(|it| it.ip.is_ipv6()),
        ("type", "ip") => Box::new(|_| true),
        ("type", "unix") => Box::new(|_| false),
        #[cfg(feature = "tasks")]
        ("name" | "address" | "port", _) => {
            let pattern = regex_lite::Regex::new(value).map_err(|cause| cause.to_string())?;
            Box::new(move |it| match selector {
                "name" => pattern.is_match(&it.interface),
                "address" => pattern.is_match(&it.to_string()),
                _ => pattern.is_match("0"),
            })
        }
        _ => return Err(refused()),
    })
}

/// An address passes if its interface has all the flags, or if it is of one of the kinds.
fn flags_test(names: &str) -> Result<Test<'static>, String> {
    let (mut flags, mut kinds) = (0, Vec::<fn(&Address) -> bool>::new());
    for name in names.to_lowercase().split('|') {
        match name {
            "up" => flags |= libc::IFF_UP,
            "broadcast" => flags |= libc::IFF_BROADCAST,
            "multicast" => flags |= libc::IFF_MULTICAST,
            "point-to-point" => flags |= libc::IFF_POINTOPOINT,
            "loopback" => {
                flags |= libc::IFF_LOOPBACK;
                kinds.push(|it| it.ip.is_loopback());
            }
            "down" => kinds.push(|it| !it.is_up()),
            "forwardable" => kinds.push(|it| !is_in(NOT_FORWARDABLE, it)),
            "global unicast" => kinds.push(|it| !it.ip.is_loopback() && !it.is_link_local()),
            "link-local unicast" => kinds.push(Address::is_link_local),
            // An interface has no such address.
            "interface-local multicast" | "link-local multicast" | "unspecified" => {}
            _ => return Err(unsupported(&format!("flags {name}"))),
        }
    }
    Ok(Box::new(move |it| flags != 0 && it.flags & flags == flags || kinds.iter().any(|is| is(it))))
}

/// Sorts by keys such as `default,-size`.
pub(crate) fn sort(
    addresses: &mut [Address],
    keys: &str,
    interfaces: &Interfaces,
) -> Result<(), String> {
    let keys = keys.to_lowercase();
    let compare_by = |key: &str, a: &Address, b: &Address| {
        let (a, b) = if key.starts_with('-') { (b, a) } else { (a, b) };
        Some(match key.strip_prefix(['+', '-']).unwrap_or(key) {
            "default" => is_default(b, interfaces).cmp(&is_default(a, interfaces)),
            "name" => a.interface.cmp(&b.interface),
            "type" => a.ip.is_ipv6().cmp(&b.ip.is_ipv6()),
            "private" => is_in(SPECIAL, b).cmp(&is_in(SPECIAL, a)),
            "address" | "size" if a.ip.is_ipv6() != b.ip.is_ipv6() => Ordering::Equal,
            "address" => a.ip.cmp(&b.ip),
            "size" => a.prefix.cmp(&b.prefix),
            "port" => Ordering::Equal,
            _ => return None,
        })
    };
    let keys = || keys.split(',').map(str::trim);
    let is_unknown =
        |key: &&str| addresses.first().is_some_and(|it| compare_by(key, it, it).is_none());
    if let Some(key) = keys().find(is_unknown) {
        return Err(unsupported(&format!("sort {key}")));
    }
    let is_before = |a: &Address, b: &Address| {
        keys().filter_map(|key| compare_by(key, a, b)).find(|it| it.is_ne()) == Some(Ordering::Less)
    };
    // The order is not total across families, so the result depends on the algorithm. This is the
    // insertion sort that Go uses on short lists.
    for end in 1..addresses.len() {
        let passed = addresses[..end].iter().rev().take_while(|it| is_before(&addresses[end], it));
        let start = end - passed.count();
        addresses[start..=end].rotate_right(1);
    }
    Ok(())
}
