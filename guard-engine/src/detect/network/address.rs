//! The addresses that are not on the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// From the least to the most dangerous.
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
        // Most clouds; ECS tasks and EKS pods; Tencent; Scaleway; Alibaba; Oracle; Azure's host.
        [169, 254, 169, 254]
        | [169, 254, 170, 2 | 23]
        | [169, 254, 0, 23]
        | [169, 254, 42, 42]
        | [100, 100, 100, 200]
        | [192, 0, 0, 192]
        | [168, 63, 129, 16] => Some(Zone::Metadata),
        [169, 254, ..] => Some(Zone::LinkLocal),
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
        // AWS; Google; Oracle and OpenStack; Linode; Scaleway.
        [0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254 | 0x23]
        | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254]
        | [0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe]
        | [0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe]
        | [0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 1]
        | [0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42] => Some(Zone::Metadata),
        [0xfe80..=0xfebf, ..] => Some(Zone::LinkLocal),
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
