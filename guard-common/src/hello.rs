//! Finds the host that a connection is for: in a TLS ClientHello, or in a `CONNECT` to a proxy.
//!
//! The probes give the reader one byte at a time, so it can stop at the end of any segment.

use bytemuck::{Pod, Zeroable};

use crate::{ProgramName, records::codes};

const MAX_NAME_BYTES: u32 = 254;
const RECORD_HEADER_BYTES: u32 = 5;
/// After the record's header, the handshake's header, the version and the random bytes.
const SESSION_ID_OFFSET: u32 = RECORD_HEADER_BYTES + 4 + 2 + 32;
const SERVER_NAME_EXTENSION: u32 = 0;
/// A host with this prefix is taken to serve MCP, whoever names it.
const MCP_HOST_PREFIX: &[u8; 4] = b"mcp.";

/// A host and port, with a user who connects there, as a map's key.
///
/// A name is hashed from its end, so that the probes meet each of its domains on the way. The
/// supervisor goes by the name itself, so a collision only delays a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct HostKey {
    pub hash: u64,
    pub port: u32,
    pub uid: u32,
}

impl HostKey {
    pub const ANY_USER: u32 = u32::MAX;

    /// A name that starts with a dot stands for every name below it.
    pub fn new(name: &str, port: u16, uid: u32) -> Self {
        let port = port.into();
        let mut key = Self { hash: 0, port, uid };
        name.bytes().rev().for_each(|byte| key.prepend(byte));
        key
    }

    /// One step of FNV-1a.
    #[inline(always)]
    pub fn prepend(&mut self, byte: u8) {
        self.hash = (self.hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01B3);
    }
}

/// The host and port that a connection is for.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Destination {
    /// In lower case, with no final dot, and padded with zeros.
    pub name: [u8; 256],
    pub port: u32,
}

impl Destination {
    pub fn name(&self) -> &str {
        let name = self.name.split(|byte| *byte == 0).next();
        name.and_then(|name| str::from_utf8(name).ok())
            .unwrap_or_default()
    }

    #[inline(always)]
    pub fn has_mcp_prefix(&self) -> bool {
        let [a, b, c, d, ..] = self.name;
        u32::from_ne_bytes([a, b, c, d]) == u32::from_ne_bytes(*MCP_HOST_PREFIX)
    }
}

codes! {
    /// What a [`HelloReader`] takes its next byte for.
    Part {
        /// It has given up: the connection names no host.
        NONE = 0,
        SESSION_ID_LENGTH = 1,
        CIPHERS_LENGTH = 2,
        COMPRESSION_LENGTH = 3,
        EXTENSION_HEADER = 4,
        NAME_LENGTH = 5,
        NAME = 6,
        CONNECT_HOST = 7,
        CONNECT_PORT = 8,
        /// It has the whole destination.
        DONE = 9,
    }
}

/// Reads the start of what a client sends, as far as the name of the host.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct HelloReader {
    pub destination: Destination,
    /// Where in the stream the next byte is that it needs.
    pub offset: u32,
    /// Non-zero if the client is talking to a proxy.
    pub is_proxied: u32,
    part: Part,
    /// Where the record ends.
    end: u32,
    /// The bytes that are left of this part, and the number that those so far make.
    left: u32,
    number: u32,
    name_len: u32,
    last_byte: u32,
}

impl Default for HelloReader {
    fn default() -> Self {
        Self::zeroed()
    }
}

impl HelloReader {
    /// Whether a connection that starts with these bytes may name a host.
    #[inline(always)]
    pub fn is_interested(first: [u8; 8]) -> bool {
        matches!(first, [0x16, 3, _, _, _, 1, ..]) || Self::is_connect(first)
    }

    #[inline(always)]
    fn is_connect(first: [u8; 8]) -> bool {
        u64::from_ne_bytes(first) == u64::from_ne_bytes(*b"CONNECT ")
    }

    /// For a new reader. `port` is the one that the socket is connected to.
    #[inline(always)]
    pub fn start(&mut self, first: [u8; 8], port: u16) {
        if Self::is_connect(first) {
            (self.part, self.offset, self.end) = (Part::CONNECT_HOST, 8, u32::MAX);
            self.is_proxied = 1;
        } else {
            let [_, _, _, high, low, ..] = first;
            self.end = RECORD_HEADER_BYTES + u32::from(u16::from_be_bytes([high, low]));
            self.destination.port = port.into();
            self.expect(Part::SESSION_ID_LENGTH, SESSION_ID_OFFSET, 1);
        }
    }

    #[inline(always)]
    pub fn needs_more(&self) -> bool {
        self.part != Part::NONE && self.part != Part::DONE
    }

    #[inline(always)]
    pub fn has_destination(&self) -> bool {
        self.part == Part::DONE
    }

    /// Takes the byte at [`Self::offset`].
    #[inline(always)]
    pub fn read(&mut self, byte: u8) {
        self.offset += 1;
        match self.part {
            Part::CONNECT_HOST if byte == b':' => self.end_name(Part::CONNECT_PORT),
            Part::CONNECT_HOST => self.add_to_name(byte),
            Part::CONNECT_PORT => self.add_to_port(byte),
            Part::NAME => {
                self.add_to_name(byte);
                if self.name_len == self.left && self.part == Part::NAME {
                    self.end_name(Part::DONE);
                }
            }
            _ => self.add_to_number(byte),
        }
        if self.offset >= self.end && self.part != Part::DONE {
            self.part = Part::NONE;
        }
    }

    #[inline(always)]
    fn expect(&mut self, part: Part, skipped: u32, bytes: u32) {
        self.offset += skipped;
        (self.part, self.left, self.number) = (part, bytes, 0);
    }

    /// See RFC 8446, section 4.1.2, and RFC 6066, section 3.
    #[inline(always)]
    fn add_to_number(&mut self, byte: u8) {
        let number = self.number << 8 | u32::from(byte);
        (self.number, self.left) = (number, self.left.saturating_sub(1));
        match self.part {
            _ if self.left > 0 => {}
            Part::SESSION_ID_LENGTH => self.expect(Part::CIPHERS_LENGTH, number, 2),
            Part::CIPHERS_LENGTH => self.expect(Part::COMPRESSION_LENGTH, number, 1),
            // The length of all extensions is skipped too.
            Part::COMPRESSION_LENGTH => self.expect(Part::EXTENSION_HEADER, number + 2, 4),
            // Past the length of the list, and the type of its one name.
            Part::EXTENSION_HEADER if number >> 16 == SERVER_NAME_EXTENSION => {
                self.expect(Part::NAME_LENGTH, 3, 2)
            }
            Part::EXTENSION_HEADER => self.expect(Part::EXTENSION_HEADER, number & 0xFFFF, 4),
            Part::NAME_LENGTH if number > 0 => self.expect(Part::NAME, 0, number),
            _ => self.part = Part::NONE,
        }
    }

    #[inline(always)]
    fn add_to_name(&mut self, byte: u8) {
        let byte = byte.to_ascii_lowercase();
        let is_allowed = matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_');
        if is_allowed && self.name_len < MAX_NAME_BYTES {
            self.set_name_byte(self.name_len, byte);
            (self.name_len, self.last_byte) = (self.name_len + 1, byte.into());
        } else {
            self.part = Part::NONE;
        }
    }

    #[inline(always)]
    fn end_name(&mut self, next: Part) {
        if self.last_byte == u32::from(b'.') {
            self.set_name_byte(self.name_len.wrapping_sub(1), 0);
        }
        self.part = next;
    }

    #[inline(always)]
    fn set_name_byte(&mut self, index: u32, byte: u8) {
        // The verifier must see the bound on the very register that is used.
        let index = core::hint::black_box(index) as u8;
        if let Some(slot) = self.destination.name.get_mut(usize::from(index)) {
            *slot = byte;
        }
    }

    #[inline(always)]
    fn add_to_port(&mut self, byte: u8) {
        let port = &mut self.destination.port;
        match byte {
            _ if *port > u32::from(u16::MAX) => self.part = Part::NONE,
            b'0'..=b'9' => *port = *port * 10 + u32::from(byte - b'0'),
            b' ' => self.part = Part::DONE,
            _ => self.part = Part::NONE,
        }
    }
}

/// The process in scope that connected a socket. Zero if that is not known.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Caller {
    pub pid: u32,
    pub uid: u32,
    /// All that is known of one that has exited before anyone could look.
    pub name: ProgramName,
}

codes! {
    /// What the probes do with a connection's segments.
    Passage {
        /// They pass, and are read.
        READING = 0,
        /// They pass.
        OPEN = 1,
        /// The one that completes the name is withheld, until the supervisor has acted.
        HELD = 2,
        /// The same, but the ring was full, so the next attempt to send it is reported.
        UNREPORTED = 3,
    }
}

/// Goes up whenever [`Hello`] changes, since a restart hands those that are held to a successor.
pub const HELLO_VERSION: u32 = 1;

/// The start of one outgoing connection: a map's value, and a record of the ring.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Hello {
    /// The socket's `SO_COOKIE`, which is its key.
    pub cookie: u64,
    pub inode: u64,
    pub key: HostKey,
    pub reader: HelloReader,
    pub caller: Caller,
    pub passage: Passage,
    /// How many bytes had left before the segment that completed the name.
    pub sent_bytes: u32,
    pub reserved: u32,
}
