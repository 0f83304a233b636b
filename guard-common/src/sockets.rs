//! Map values and records for steering and the socket tap. A socket goes by its inode number.

use bytemuck::{Pod, Zeroable};

use crate::records::codes;

/// The steering program cannot tell which network namespace it runs in, so each namespace gets a
/// copy with a number of its own, its slot. They count from 1.
pub const NETNS_SLOTS: u16 = 64;
pub const MAX_LISTENERS: usize = 4096;

/// An address and port in one slot. An IPv4 address is mapped into IPv6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C, align(4))]
pub struct SlotAddress {
    pub address: [u8; 16],
    pub port: u16,
    pub slot: u16,
}

impl SlotAddress {
    #[inline(always)]
    pub fn new(words: [u32; 4], port: u16, slot: u16) -> Self {
        Self {
            address: bytemuck::cast(words),
            port,
            slot,
        }
    }

    /// An IPv4 address, in network order, as the words of an IPv6 one.
    #[inline(always)]
    pub const fn mapped(address: u32) -> [u32; 4] {
        [0, 0, 0xFFFF_u32.to_be(), address]
    }
}

/// Where the connections to one [`SlotAddress`] are steered.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Route {
    /// The relay's listener.
    pub relay: u64,
    /// The server's. The route counts only while one of them listens.
    pub listeners: [u64; 4],
}

codes! {
    /// Which of a listener's connections the tap copies.
    Interest {
        /// Those on which a request looks like MCP.
        IF_MARKED = 0,
        /// All that speak HTTP.
        ALL = 1,
        NONE = 2,
    }
}

/// What the probes do with the connections of one listening socket.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Listener {
    pub interest: Interest,
    /// 0 unless it has been steered.
    pub slot: u32,
}

codes! {
    /// How far the tap has got with a connection.
    Phase {
        /// Nothing has been read. It is given up on unless it starts as HTTP.
        FRESH = 0,
        /// Each request is searched for a sign of MCP.
        WAITING = 1,
        COPIED = 2,
    }
}

/// A connection that a process in scope has accepted.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Connection {
    pub listener: u64,
    /// Names it in tap records.
    pub stream: u64,
    /// Bytes seen by the tap, indexed by [`crate::Flow`].
    pub offsets: [u64; 2],
    pub phase: Phase,
    pub reserved: u32,
}

codes! {
    /// What has happened to a socket.
    Change {
        LISTENING = 0,
        /// It has stopped listening.
        CLOSED = 1,
        /// The tap has started to copy it.
        COPYING = 2,
        /// A TCP connection that the tap has copied is ending.
        ENDING = 3,
    }
}

/// A record of the sockets' ring.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SocketEvent {
    pub change: Change,
    pub pid: u32,
    pub descriptor: u32,
    /// The rest is for [`Change::COPYING`].
    pub is_unix: u32,
    pub inode: u64,
    pub listener: u64,
    pub stream: u64,
    pub local: SlotAddress,
    pub peer: SlotAddress,
    /// Who connected, if it is a Unix socket.
    pub peer_pid: u32,
    pub peer_uid: u32,
}

/// Whether eight bytes of a request, in lower case and the last one lowest, suggest MCP.
#[inline(always)]
pub const fn is_mcp_marker(recent: u64) -> bool {
    // `text/event-stream`, two headers, a body, and the address to which older clients post.
    const MARKERS: [&[u8; 8]; 5] = [
        b"t-stream",
        b"mcp-sess",
        b"mcp-prot",
        b"\"jsonrpc",
        b"?session",
    ];
    let [first, second, third, fourth, fifth] = MARKERS;
    recent == u64::from_be_bytes(*first)
        || recent == u64::from_be_bytes(*second)
        || recent == u64::from_be_bytes(*third)
        || recent == u64::from_be_bytes(*fourth)
        || recent == u64::from_be_bytes(*fifth)
}

/// Whether a read that starts with these bytes starts a request.
#[inline(always)]
pub const fn starts_request(first: [u8; 4]) -> bool {
    matches!(
        &first,
        b"GET " | b"POST" | b"DELE" | b"PUT " | b"HEAD" | b"OPTI" | b"PATC"
    )
}
