//! MCP over HTTP: what the socket tap, the transparent relay and the gateway share.

mod body;
mod body_reader;
pub(crate) mod relay;
mod server;
mod stream;
mod watcher;

pub use body::{BodySender, OutgoingBody};
pub use body_reader::{BodyQuota, BodyReader, ReadError};
pub(crate) use server::{HttpServerState, SavedHttpServer};
pub(crate) use watcher::Watcher;
