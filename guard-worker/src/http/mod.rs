//! MCP over HTTP: what the socket tap, the transparent relay and the gateway share.

mod body;
mod body_reader;
pub mod relay;
mod server;
mod stream;
mod watcher;

pub use body::{BodySender, OutgoingBody};
pub use body_reader::{BodyQuota, BodyReader, ReadError};
pub use server::{HttpServerState, SavedHttpServer};
pub use watcher::Watcher;
