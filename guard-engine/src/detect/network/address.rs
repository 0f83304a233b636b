//! The addresses that are not on the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// Most clouds; ECS tasks and EKS pods; Tencent; Scaleway; Alibaba; Oracle; Azure's host.
const METADATA_V4: [Ipv4Addr; 8] = [
    Ipv4Addr::new(169, 254, 169, 254),
    Ipv4Addr::new(169, 254, 170, 2),
    Ipv4Addr::new(169, 254, 170, 23),
    Ipv4Addr::new(169, 254, 0, 23),
    Ipv4Addr::new(169, 254, 42, 42),
    Ipv4Addr::new(100, 100, 100, 200),
    Ipv4Addr::new(192, 0, 0, 192),
    Ipv4Addr::new(168, 63, 129, 16),
];
/// AWS; Google; Oracle and OpenStack; Linode; Scaleway.
const METADATA_V6: [Ipv6Addr; 7] = [
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254),
    Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23),
    Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254),
    Ipv6Addr::new(0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe),
    Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe),
    Ipv6Addr::new(0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1),
    Ipv6Addr::new(0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42),
];
const LINK_LOCAL_V4: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16);
const LINK_LOCAL_V6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 10);
const NAT64: Ipv6Addr = Ipv6Addr::new(0x64, 0xff9b, 0, 0, 0, 0, 0, 0);

/// The metadata and link-local addresses, with the forms that NAT64 gives those of IPv4.
pub fn metadata_networks() -> impl Iterator<Item = IpNet> {
    let v4 = METADATA_V4
        .into_iter()
        .filter(|address| !LINK_LOCAL_V4.contains(address));
    let v4 = v4.map(Ipv4Net::from).chain([LINK_LOCAL_V4]);
    let translated = v4.clone().map(|network| {
        let address = NAT64.to_bits() | u128::from(network.addr().to_bits());
        Ipv6Net::new_assert(address.into(), 96 + network.prefix_len())
    });
    let v6 = METADATA_V6.into_iter().map(Ipv6Net::from);
    let v6 = v6.chain([LINK_LOCAL_V6]).chain(translated);
    v4.map(IpNet::V4).chain(v6.map(IpNet::V6))
}

/// A kind of address that is not public, from the least to the most dangerous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Zone {
    Private,
    Loopback,
    LinkLocal,
    Metadata,
}

impl Zone {
    /// `None` for a public address.
    pub fn of(address: IpAddr) -> Option<Self> {
        match address {
            IpAddr::V4(address) => of_v4(address),
            IpAddr::V6(address) => of_v6(address).max(carried(address).and_then(of_v4)),
        }
    }
}

fn of_v4(address: Ipv4Addr) -> Option<Zone> {
    match address.octets() {
        _ if METADATA_V4.contains(&address) => Some(Zone::Metadata),
        _ if LINK_LOCAL_V4.contains(&address) => Some(Zone::LinkLocal),
        // Linux connects 0.0.0.0 to itself.
        [127, ..] | [0, 0, 0, 0] => Some(Zone::Loopback),
        // With the shared, benchmarking, multicast and reserved ranges.
        [0 | 10 | 224..=255, ..]
        | [172, 16..=31, ..]
        | [192, 168, ..]
        | [192, 0, 0, _]
        | [100, 64..=127, ..]
        | [198, 18 | 19, ..] => Some(Zone::Private),
        _ => None,
    }
}

fn of_v6(address: Ipv6Addr) -> Option<Zone> {
    match address.segments() {
        _ if METADATA_V6.contains(&address) => Some(Zone::Metadata),
        _ if LINK_LOCAL_V6.contains(&address) => Some(Zone::LinkLocal),
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Some(Zone::Loopback),
        [0xfc00..=0xfdff | 0xfec0..=0xffff, ..] => Some(Zone::Private),
        _ => None,
    }
}

/// The IPv4 address that a stack, a translator or a tunnel delivers an IPv6 address to.
fn carried(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let (high, low) = match address.segments() {
        [0, 0, 0, 0, 0, 0, 0, 0 | 1] => return None,
        // Compatible, mapped, translated, NAT64, 6to4 and ISATAP.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0 | 1, _, _, _, high, low]
        | [0x2002, high, low, ..]
        | [_, _, _, _, 0 | 0x200, 0x5efe, high, low] => (high, low),
        // Teredo inverts the client's address.
        [0x2001, 0, .., high, low] => (!high, !low),
        _ => return None,
    };
    Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)))
}
