//! Reports the host that each outgoing TLS connection is for, and withholds the ClientHello of
//! those on which the supervisor may act. TCP keeps a withheld segment queued, and tries it again.

#![expect(
    clippy::needless_borrows_for_generic_args,
    reason = "a copy would not fit the stack"
)]

use aya_ebpf::{
    bindings::{__sk_buff, BPF_ANY, BPF_F_NO_PREALLOC, BPF_RB_AVAIL_DATA, bpf_sock},
    btf_maps::{Array, HashMap, LruHashMap, RingBuf},
    helpers::{bpf_get_socket_cookie, bpf_ringbuf_query, bpf_sk_fullsock, bpf_tcp_sock},
    macros::{btf_map, cgroup_skb},
    programs::SkBuffContext,
};
use guard_common::{Counter, Hello, HelloReader, HostKey, Passage};

use crate::{
    kernel::{Socket, repeat},
    listeners, maps,
};

const PASS: i32 = 1;
const WITHHOLD: i32 = 0;
const IPPROTO_TCP: u8 = 6;
const IPV6_HEADER_BYTES: u32 = 40;
/// The longest TLS record, with its header.
const MAX_HELLO_BYTES: u64 = (1 << 14) + 5;
/// The reader skips what it does not need, so this is enough for a name behind 150 extensions.
const MAX_STEPS: u64 = 1024;
const RING_BYTES: usize = 256 * 1024;

/// By the socket's cookie. One that is evicted while held is read again, unless it came in pieces.
#[btf_map]
static HELLOS: LruHashMap<u64, Hello, 2048> = LruHashMap::new();

/// Stays zero. A new entry is copied from here, since the stack has little room.
#[btf_map]
static BLANK_HELLO: Array<Hello, 1> = Array::new();

#[btf_map]
static HELD_HOSTS: HashMap<HostKey, u32, 16_384, { BPF_F_NO_PREALLOC as usize }> = HashMap::new();

/// Non-zero if every host that is called `mcp.*` is held.
#[btf_map]
static HOLDS_BY_PREFIX: Array<u32, 1> = Array::new();

/// Apart from the control ring, so that a flood of connections cannot crowd out a stop.
#[btf_map]
static HELLO_EVENTS: RingBuf<Hello, RING_BYTES> = RingBuf::new();

macro_rules! get {
    ($pointer:expr, $($member:tt)*) => {
        // SAFETY: the pointer is the kernel's, and not null. It allows only loads of whole members.
        unsafe { (&raw const (*$pointer).$($member)*).read_volatile() }
    };
}

/// A segment with data that is leaving for the first time.
struct Segment {
    /// Where its data starts in the packet, and in the stream.
    start: u32,
    offset: u32,
    port: u16,
}

/// Runs for every packet that a socket in scope sends, so the cheapest tests come first.
#[cgroup_skb(egress)]
fn on_packet(context: SkBuffContext) -> i32 {
    let packet: *mut __sk_buff = context.skb.skb;
    let socket = get!(packet, __bindgen_anon_2.sk);
    if socket.is_null() {
        return PASS;
    }
    // SAFETY: the pointer is the packet's own socket.
    let socket = unsafe { bpf_sk_fullsock(socket) };
    if socket.is_null() {
        return PASS;
    }
    let Some(segment) = early_segment(&context, socket) else {
        return PASS;
    };
    // SAFETY: the pointer is the program's context.
    let cookie = unsafe { bpf_get_socket_cookie(packet.cast()) };
    let Some(hello) = entry(cookie).or_else(|| begin(&context, &segment, cookie)) else {
        return PASS;
    };
    if hello.passage == Passage::READING {
        read(&context, &segment, &mut hello.reader);
        if hello.reader.has_destination() {
            hello.inode = Socket::of_packet(socket).inode();
            hello.sent_bytes = segment.offset;
            decide(hello);
        } else if !hello.reader.needs_more() {
            hello.passage = Passage::OPEN;
        }
    }
    if hello.passage == Passage::UNREPORTED {
        report_held(hello);
    }
    match hello.passage {
        Passage::HELD | Passage::UNREPORTED => WITHHOLD,
        _ => PASS,
    }
}

#[inline(always)]
fn early_segment(context: &SkBuffContext, socket: *mut bpf_sock) -> Option<Segment> {
    // SAFETY: the pointer is a full socket.
    let tcp = unsafe { bpf_tcp_sock(socket) };
    if tcp.is_null() {
        return None;
    }
    // The side that has connected counts its SYN as one byte.
    let acknowledged = get!(tcp, bytes_acked).wrapping_sub(1);
    if acknowledged >= MAX_HELLO_BYTES {
        return None;
    }
    let ip: [u8; 10] = context.load(0).ok()?;
    let (tcp_start, protocol) = match ip[0] >> 4 {
        4 => (u32::from(ip[0] & 0xF) * 4, ip[9]),
        _ => (IPV6_HEADER_BYTES, ip[6]),
    };
    let header: [u8; 13] = context.load(tcp_start as usize).ok()?;
    let start = tcp_start + u32::from(header[12] >> 4) * 4;
    let sequence = u32::from_be_bytes([header[4], header[5], header[6], header[7]]);
    if protocol != IPPROTO_TCP || start >= context.len() || sequence != get!(tcp, snd_nxt) {
        return None;
    }
    Some(Segment {
        start,
        offset: acknowledged as u32 + sequence.wrapping_sub(get!(tcp, snd_una)),
        port: u16::from_be_bytes([header[2], header[3]]),
    })
}

#[inline(always)]
fn entry(cookie: u64) -> Option<&'static mut Hello> {
    // SAFETY: the map is preallocated, so the value stays valid memory even if it is evicted. A
    // socket sends one packet at a time.
    HELLOS
        .get_ptr_mut(cookie)
        .map(|hello| unsafe { &mut *hello })
}

#[inline(always)]
fn begin(context: &SkBuffContext, segment: &Segment, cookie: u64) -> Option<&'static mut Hello> {
    if segment.offset != 0 {
        return None;
    }
    let first: [u8; 8] = context.load(segment.start as usize).ok()?;
    if !HelloReader::is_interested(first) {
        return None;
    }
    HELLOS
        .insert(cookie, BLANK_HELLO.get(0)?, BPF_ANY.into())
        .ok()?;
    let hello = entry(cookie)?;
    hello.cookie = cookie;
    hello.reader.start(first, segment.port);
    Some(hello)
}

#[inline(always)]
fn read(context: &SkBuffContext, segment: &Segment, reader: &mut HelloReader) {
    repeat(MAX_STEPS, |_| {
        let place = segment.start + reader.offset.wrapping_sub(segment.offset);
        // The load fails at the end of the segment.
        let Ok(byte) = context.load(place as usize) else {
            return false;
        };
        reader.read(byte);
        reader.needs_more()
    });
}

#[inline(never)]
fn decide(hello: &mut Hello) {
    if let Some(caller) = listeners::caller(hello.inode) {
        hello.caller = *caller;
    }
    hello.key.port = hello.reader.destination.port;
    repeat(hello.reader.destination.name.len() as u64, |step| {
        let byte = hello.reader.destination.name[usize::from(!(step as u8))];
        if byte != 0 {
            hello.key.prepend(byte);
        }
        if byte == b'.' && is_held(&mut hello.key, HostKey::ANY_USER) {
            hello.passage = Passage::UNREPORTED;
        }
        true
    });
    let by_prefix = HOLDS_BY_PREFIX.get(0).is_some_and(|holds| *holds != 0);
    if hello.passage == Passage::UNREPORTED
        || is_held(&mut hello.key, HostKey::ANY_USER)
        || is_held(&mut hello.key, hello.caller.uid)
        || (by_prefix && hello.reader.destination.has_mcp_prefix())
    {
        hello.passage = Passage::UNREPORTED;
        return;
    }
    hello.passage = Passage::OPEN;
    // Half of the ring is kept for the connections that wait.
    if is_ring_half_full() || HELLO_EVENTS.output(&*hello, 0).is_err() {
        maps::count(Counter::MISSED_EVENTS, 1);
    }
}

#[inline(always)]
fn is_held(key: &mut HostKey, uid: u32) -> bool {
    key.uid = uid;
    HELD_HOSTS.get_ptr(&*key).is_some()
}

#[inline(always)]
fn report_held(hello: &mut Hello) {
    // Before the report, since the supervisor may answer at once.
    hello.passage = Passage::HELD;
    if HELLO_EVENTS.output(&*hello, 0).is_err() {
        hello.passage = Passage::UNREPORTED;
    }
}

#[inline(always)]
fn is_ring_half_full() -> bool {
    let ring = (&raw const HELLO_EVENTS).cast_mut().cast();
    // SAFETY: the address of a map's static stands for the map, and this one is a ring.
    unsafe { bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA.into()) > RING_BYTES as u64 / 2 }
}
