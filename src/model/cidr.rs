//! Blocks of IP addresses.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

/// The addresses that begin as one address does, such as `10.0.0.0/8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cidr {
    address: IpAddr,
    prefix: u32,
}

/// An address, moved to the top of 128 bits.
fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

impl Cidr {
    /// Whether it is of that family, begins at its first address, and has room for some hosts.
    pub(crate) fn is_subnet(&self, of_ipv6: bool) -> bool {
        self.address.is_ipv6() == of_ipv6
            && self.prefix <= if of_ipv6 { 126 } else { 30 }
            && bits(self.address) << self.prefix == 0
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        address.is_ipv4() == self.address.is_ipv4()
            && (bits(address) ^ bits(self.address)).leading_zeros() >= self.prefix
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

impl FromStr for Cidr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (address, prefix) = text.trim().split_once('/')?;
            let block = Self { address: address.parse().ok()?, prefix: prefix.parse().ok()? };
            (block.prefix <= if block.address.is_ipv4() { 32 } else { 128 }).then_some(block)
        };
        let shown = super::shorten(text, 60);
        parse()
            .ok_or_else(|| format!("{shown:?} is not a block of addresses such as \"10.0.0.0/8\""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holds_the_addresses_of_its_prefix_and_family() {
        for (block, address, expected) in [
            ("172.16.0.0/12", "172.31.255.255", true),
            ("172.16.0.0/12", "172.32.0.0", false),
            ("10.0.0.1/32", "10.0.0.1", true),
            ("0.0.0.0/0", "::1", false),
            ("fc00::/7", "fd00::2", true),
        ] {
            let holds = block.parse::<Cidr>().unwrap().contains(address.parse().unwrap());
            assert_eq!(holds, expected, "{block} {address}");
        }
        assert!(["10.0.0.0", "10.0.0.0/33", "x/8"].iter().all(|it| it.parse::<Cidr>().is_err()));
    }
}
