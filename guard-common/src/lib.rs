//! Types that cross the kernel boundary. They know nothing of MCP or policy.

#![no_std]
#![forbid(unsafe_code)]

pub mod cpu;
mod egress;
mod files;
mod hello;
mod layout;
mod prefilter;
mod records;
mod sockets;
pub mod syscalls;
mod transfer;

pub use egress::{
    Effect, EgressEvent, EgressEventKind, EgressGroup, EgressRule, MAX_EGRESS_GROUPS, MAX_RULES,
};
pub use files::{FileAction, FileEvent, NAME_BYTES, PATH_BYTES, PathArgument};
pub use hello::{Caller, Destination, HELLO_VERSION, Hello, HelloReader, HostKey, Passage};
pub use layout::{CAST_PLACEHOLDER, Field, Layout};
pub use prefilter::{Prefilter, Sniff, WINDOW_BYTES};
pub use records::{
    Counter, Event, ExecStop, MAX_PROCESSES, MAX_PROCESSES_EACH, Moment, NEEDLE_BYTES, Needle,
    PROGRAM_NAME_BYTES, Process, ProgramName, RECORDS_VERSION, Restraint, Role, Settings, Shortage,
    Source, State, TapHeader, UpkeepReason, stream_id,
};
pub use sockets::{
    Change, Connection, Interest, Listener, MAX_LISTENERS, NETNS_SLOTS, Phase, Route, SlotAddress,
    SocketEvent, is_mcp_marker, starts_request,
};
pub use transfer::{Cursor, Flow, Shape, Step, Syscall, UserMemory};
