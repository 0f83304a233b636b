//! A confinement's rules for connections, in the order in which the kernel tries them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{Confinement, Destination, shared};
use crate::detect::network::metadata_networks;
use crate::model::Decision;

/// What the kernel does with a connection that a rule matches. A destination that no rule allows is
/// refused as unlisted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EgressAction {
    Allow,
    /// Record it as metadata, if a later rule allows it.
    Note,
    /// Refuse it as metadata.
    Refuse,
}

impl Confinement {
    pub fn egress_rules(&self, name_servers: &[IpAddr]) -> Vec<(Destination, EgressAction)> {
        let any_port = |network| Destination {
            network,
            ports: 0..=u16::MAX,
        };
        let everywhere = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let everywhere = everywhere.map(|address| any_port(IpNet::new_assert(address, 0)));
        let listed = self.connect.as_deref().unwrap_or(&everywhere);
        let resolvers = name_servers.iter().map(|address| Destination {
            network: address.to_canonical().into(),
            ports: 53..=53,
        });
        let allow = |destination| (destination, EgressAction::Allow);
        let mut rules = Vec::from_iter(resolvers.chain(shared(&self.exempt, listed)).map(allow));
        let treatment = match self.metadata {
            Decision::Allow => None,
            Decision::Warn => Some(EgressAction::Note),
            _ => Some(EgressAction::Refuse),
        };
        if let Some(treatment) = treatment {
            rules.extend(metadata_networks().map(|network| (any_port(network), treatment)));
        }
        rules.extend(listed.iter().cloned().map(allow));
        rules
    }
}

impl Destination {
    /// Whether it is one metadata or link-local address, and not a range.
    pub(super) fn names_metadata(&self) -> bool {
        self.network.prefix_len() == self.network.max_prefix_len()
            && metadata_networks().any(|network| network.contains(&self.network))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layer(source: &str) -> Confinement {
        let mut layer = Confinement::LOOSEST;
        let source = serde_saphyr::from_str(source).unwrap();
        assert!(layer.overlay(&source).is_ok());
        layer
    }

    fn treatment(layers: &[&str]) -> Option<EgressAction> {
        let mut all = layer(layers[0]);
        layers[1..]
            .iter()
            .for_each(|source| all.tighten(&layer(source)));
        let address = IpAddr::from([169, 254, 169, 254]);
        let mut rules = all.egress_rules(&[]).into_iter();
        let first = rules.find(|(destination, _)| destination.network.contains(&address));
        first.map(|(_, treatment)| treatment)
    }

    #[test]
    fn only_the_layer_that_blocks_metadata_can_exempt_an_address() {
        let exact = "{metadata: block, connect: [169.254.169.254]}";
        let wide = "{metadata: block, connect: [0.0.0.0/0]}";
        let listing = "{connect: [169.254.169.254]}";
        for (layers, expected) in [
            (&[exact][..], EgressAction::Allow),
            (&[exact, "{}"], EgressAction::Allow),
            (&[exact, listing], EgressAction::Allow),
            (&[wide], EgressAction::Refuse),
            (&[wide, listing], EgressAction::Refuse),
            (&["{metadata: block}", exact], EgressAction::Refuse),
            (&[exact, "{metadata: block}"], EgressAction::Refuse),
            (&[exact, "{connect: [10.0.0.0/8]}"], EgressAction::Refuse),
        ] {
            assert_eq!(treatment(layers), Some(expected), "{layers:?}");
        }
    }
}
