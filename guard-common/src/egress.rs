//! Map values and records for egress. An egress group is a server with its descendants.

use bytemuck::{Pod, Zeroable};

use crate::records::codes;

pub const MAX_EGRESS_GROUPS: usize = 4096;
/// In one list. The policy's own limits keep a list shorter.
pub const MAX_RULES: u32 = 4096;

/// What the kernel knows of one egress group: a server with its descendants.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct EgressGroup {
    /// Its list of rules, or 0 if the process turned out to be no server.
    pub list: u32,
    /// Zero if what the rules refuse is only recorded.
    pub enforcing: u32,
    /// The second in which `reported` was counted.
    pub second: u64,
    /// Connections, programs and refused files.
    pub reported: [u32; 3],
    /// Nonzero if its files are confined, so that those which it is refused are reported.
    pub confines_files: u32,
}

codes! {
    /// What a rule does with a destination that it covers. One that none allows is refused.
    Effect {
        ALLOW = 0,
        /// Report it as metadata if a later rule allows it.
        NOTE = 1,
        /// Refuse it as metadata.
        REFUSE = 2,
    }
}

/// A range of destinations and what to do with it, keyed by its list and its index there. Addresses
/// are as in a [`crate::SlotAddress`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct EgressRule {
    pub network: [u32; 4],
    pub mask: [u32; 4],
    pub first_port: u16,
    pub last_port: u16,
    /// So that `::/0` does not take in the mapped addresses.
    pub is_v4: u32,
    pub effect: Effect,
}

codes! {
    /// What an egress group has done.
    EgressEventKind {
        /// It tried to reach a metadata or link-local address, which the rules only note.
        NOTED = 0,
        /// The same, against the rules.
        METADATA = 1,
        UNLISTED = 2,
        PROGRAM = 3,
        /// The record is the start of a [`crate::FileEvent`].
        FILE = 4,
        /// While it is observed, it has connected to a destination that is allowed and new.
        ALLOWED = 5,
    }
}

/// A connection or an exec in an egress group, as the kernel reports it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct EgressEvent {
    pub group: u32,
    pub kind: EgressEventKind,
    /// The address, or the program's name.
    pub object: [u32; 4],
    pub port: u16,
    pub is_datagram: u8,
    pub was_refused: u8,
}
