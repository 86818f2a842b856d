//! Reads an allocation's address from the result of its network's last plugin.

use std::net::IpAddr;

use serde_json::Value;

use crate::model::{AllocNetwork, DnsConfig};

/// It takes the first interface inside the namespace that has an address, or else any address.
pub(super) fn status(result: &Value) -> Result<AllocNetwork, String> {
    let mut addresses: Vec<(IpAddr, &Value)> = Vec::new();
    for entry in result["ips"].as_array().into_iter().flatten() {
        let ip = entry["address"].as_str().and_then(|it| it.split('/').next()?.parse().ok());
        let index = entry["interface"].as_u64().and_then(|it| usize::try_from(it).ok());
        let interface = index.map_or(&Value::Null, |index| &result["interfaces"][index]);
        addresses.extend(ip.map(|ip| (ip, interface)));
    }
    let is_outside = |interface: &Value| interface["sandbox"].as_str().is_none_or(str::is_empty);
    let best = addresses.iter().min_by_key(|(ip, it)| (ip.is_loopback(), is_outside(it)));
    let &(first, interface) = best.ok_or("its result has no address in \"ips\"")?;
    let of_family = |is_ipv6| {
        let mut own = addresses.iter().filter(|(_, it)| *it == interface);
        own.find(|(ip, _)| ip.is_ipv6() == is_ipv6).map(|(ip, _)| *ip)
    };
    let list = |key| {
        let values = result["dns"][key].as_array().into_iter().flatten();
        values.filter_map(Value::as_str).map(String::from).collect()
    };
    let dns = DnsConfig {
        servers: list("nameservers"),
        searches: list("search"),
        options: list("options"),
    };
    Ok(AllocNetwork {
        interface: interface["name"].as_str().unwrap_or("eth0").into(),
        address: of_family(false).unwrap_or(first).to_string(),
        address_ipv6: of_family(true).map(|ip| ip.to_string()).unwrap_or_default(),
        dns: Some(dns).filter(|dns| *dns != DnsConfig::default()),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn prefers_an_interface_inside_and_ipv4() {
        let result = json!({
            "interfaces": [{"name": "lo", "sandbox": "/n"}, {"name": "br0"}, {"name": "net1", "sandbox": "/n"}],
            "ips": [
                {"interface": 0, "address": "127.0.0.1/8"},
                {"interface": 1, "address": "10.0.0.1/24"},
                {"interface": 2, "address": "fd00::2/64"},
                {"interface": 2, "address": "10.0.0.2/24"},
            ],
            "dns": {},
        });
        let AllocNetwork { interface, address, address_ipv6, dns } = status(&result).unwrap();
        assert_eq!([interface, address, address_ipv6], ["net1", "10.0.0.2", "fd00::2"]);
        assert_eq!(dns, None);
    }

    #[test]
    fn an_ipv6_address_alone_is_the_address() {
        let result = json!({"ips": [{"address": "fd00::2/64"}], "dns": {"search": ["a"]}});
        let found = status(&result).unwrap();
        assert_eq!([found.address, found.address_ipv6], ["fd00::2"; 2]);
        assert_eq!(found.dns.unwrap().searches, ["a"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_result_gives_an_address_or_an_error(picks in any::<[u8; 4]>()) {
            let odd = [json!(null), json!(-1), json!(0), json!(u64::MAX), json!("10.0.0.2/8"), json!([null]), json!({})];
            let [interfaces, index, address, dns] = picks.map(|it| &odd[usize::from(it) % odd.len()]);
            let result = json!({"interfaces": interfaces, "ips": [{"interface": index, "address": address}], "dns": dns});
            let expected = address.is_string().then(|| "10.0.0.2".to_owned());
            prop_assert_eq!(status(&result).ok().map(|it| it.address), expected);
        }
    }
}
