//! Finds the frames in MCP's HTTP transports.

mod body;
mod events;
mod mirror;
mod wire;

pub use body::{
    SESSION_ID, SNIFF_BYTES, Unreadable, answer_to_removed_method, decode, frame_of,
    has_mcp_header, is_encoded, is_event_stream, is_for_mcp, may_be_json, route,
};
pub use events::{Event, EventReader};
pub use mirror::{header_of, mirror_edits, text_of};
pub use wire::{NotHttp, Part, Reassembler};
