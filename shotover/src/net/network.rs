//! A range of IP addresses, as operators write it.

use ipnet::IpNet;
use serde::Deserialize;
use std::net::IpAddr;

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not an IP address or a network like \"10.2.0.0/16\"")]
pub(crate) struct BadNetwork(String);

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Network(IpNet);

impl Network {
    pub fn contains(self, client: IpAddr) -> bool {
        self.0.contains(&client.to_canonical())
    }
}

impl TryFrom<String> for Network {
    type Error = BadNetwork;

    fn try_from(text: String) -> Result<Self, BadNetwork> {
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        network.map(Self).map_err(|_| BadNetwork(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_holds_the_addresses_with_its_prefix() {
        for (network, client, expected) in [
            ("10.2.0.0/16", "10.2.255.1", true),
            ("10.2.0.0/16", "10.3.0.0", false),
            ("10.2.0.0/16", "::ffff:10.2.0.9", true),
            ("10.2.0.9", "10.2.0.8", false),
            ("0.0.0.0/0", "200.1.1.1", true),
            ("fd00::/8", "fdab::1", true),
            ("fd00::/8", "10.2.0.9", false),
        ] {
            let network = Network::try_from(network.to_owned()).unwrap();
            assert_eq!(network.contains(client.parse().unwrap()), expected, "{network:?} {client}");
        }
        assert!(Network::try_from("10.0.0.0/33".to_owned()).is_err());
    }
}
