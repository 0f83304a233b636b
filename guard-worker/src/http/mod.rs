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
