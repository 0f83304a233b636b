//! MCP over HTTP: what the socket tap, the transparent relay and the gateway share.

mod body;
mod body_reader;
pub mod relay;
mod server;
mod stream;
mod watcher;

pub use body::{Outflow, Outlet};
pub use body_reader::{Allowance, Inflow, ReadError};
pub use server::{SavedSite, Site};
pub use watcher::Watcher;

// JSON-RPC's codes.
pub const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;
pub const INTERNAL_ERROR: i32 = -32603;
/// The guard's own, for what it cannot inspect.
pub const UNINSPECTABLE: i32 = -31003;
