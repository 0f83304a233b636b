//! Hands a local caller's new connection to the relay, in place of the server's listener.

use aya_ebpf::{
    bindings::{bpf_sk_lookup, sk_action::SK_PASS},
    btf_maps::{HashMap, SockHash},
    macros::btf_map,
    programs::SkLookupContext,
};
use guard_common::{MAX_LISTENERS, Route, SlotAddress};

use crate::{kernel::AF_INET, listeners};

const IPPROTO_TCP: u32 = 6;
const LOOPBACK_DEVICE: u32 = 1;

#[btf_map]
static ROUTES: HashMap<SlotAddress, Route, MAX_LISTENERS> = HashMap::new();

#[btf_map]
static RELAYS: SockHash<u64, MAX_LISTENERS> = SockHash::new();

/// Where the relay is connecting from. Its socket is bound there, so nobody else's can be.
#[btf_map]
static DIALLING: HashMap<SlotAddress, u32, 1024> = HashMap::new();

macro_rules! slots {
    ($($slot:literal)*) => {$(
        const _: () = {
            #[unsafe(export_name = concat!("steer_", $slot))]
            #[unsafe(link_section = "sk_lookup")]
            extern "C" fn program(lookup: *mut bpf_sk_lookup) -> u32 {
                steer(lookup, $slot);
                SK_PASS
            }
        };
    )*};
}

slots! {
    1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
    33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 57 58 59 60 61 62 63 64
}

#[expect(
    clippy::needless_borrows_for_generic_args,
    reason = "a key that is moved is copied on the small stack"
)]
#[inline(never)]
fn steer(lookup: *mut bpf_sk_lookup, slot: u16) {
    macro_rules! get {
        ($($member:tt)*) => {
            // SAFETY: the kernel passes a valid context. It allows only loads of whole members.
            unsafe { (&raw const (*lookup).$($member)*).read_volatile() }
        };
    }
    if get!(protocol) != IPPROTO_TCP {
        return;
    }
    let (port, device) = (get!(local_port) as u16, get!(ingress_ifindex));
    let (local4, remote4) = (get!(local_ip4), get!(remote_ip4));
    let mut local = [
        get!(local_ip6[0]),
        get!(local_ip6[1]),
        get!(local_ip6[2]),
        get!(local_ip6[3]),
    ];
    let mut remote = [
        get!(remote_ip6[0]),
        get!(remote_ip6[1]),
        get!(remote_ip6[2]),
        get!(remote_ip6[3]),
    ];
    let mut any = [0; 4];
    if get!(family) == u32::from(AF_INET) {
        (local, remote) = (SlotAddress::mapped(local4), SlotAddress::mapped(remote4));
        any = SlotAddress::mapped(0);
    }
    // A call to the host's own address on another device counts as arriving on that device.
    let differs =
        local[0] ^ remote[0] | local[1] ^ remote[1] | local[2] ^ remote[2] | local[3] ^ remote[3];
    if device != LOOPBACK_DEVICE && differs != 0 {
        return;
    }
    let relay = match relay_for(&SlotAddress::new(local, port, slot)) {
        0 => relay_for(&SlotAddress::new(any, port, slot)),
        relay => relay,
    };
    let source = SlotAddress::new(remote, u16::from_be(get!(remote_port)), slot);
    if relay != 0 && DIALLING.get_ptr(&source).is_none() {
        // If this fails the server gets the connection, and the tap reports it.
        let _ = RELAYS.redirect_sk_lookup(&SkLookupContext::new(lookup), relay, 0);
    }
}

#[inline(always)]
fn relay_for(place: &SlotAddress) -> u64 {
    let Some(route) = ROUTES.get_ptr(place) else {
        return 0;
    };
    // SAFETY: the map is preallocated, so the value stays valid memory even if it is deleted.
    let route = unsafe { &*route };
    let is_live = route.listeners.iter().any(|it| listeners::is_live(*it));
    if is_live { route.relay } else { 0 }
}
