//! One MCP endpoint in front of several servers.

pub mod front;
