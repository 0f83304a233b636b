//! The gateway's listener: connections, TLS, limits, and who is calling.

use std::{pin::Pin, rc::Rc};

use bytes::Bytes;
use hyper::{Response, http::request};

use crate::{http::Outflow, session::Shared};

/// Someone whom the front has let in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    /// The same for all requests of one caller and for no other's, whatever their `user` is.
    pub key: String,
    /// The name that rules and receipts use.
    pub user: String,
    pub groups: Vec<String>,
    /// Known for a local caller alone.
    pub uid: Option<u32>,
    pub pid: Option<i32>,
}

/// Answers a request for `/mcp`. Its body is whole and decoded, and its credentials are removed.
pub type Handler =
    Rc<dyn Fn(Caller, request::Parts, Bytes) -> Pin<Box<dyn Future<Output = Response<Outflow>>>>>;

pub struct Front(std::net::TcpListener);

impl Front {
    /// Binds `--listen`, and logs `listening on http://ADDR/mcp`.
    pub fn bind(address: &str, _shared: &Shared) -> anyhow::Result<Self> {
        Ok(Self(std::net::TcpListener::bind(address)?))
    }

    /// Serves until it is dropped.
    pub async fn serve(self, _shared: Rc<Shared>, _handler: Handler) -> anyhow::Result<()> {
        anyhow::bail!("not built yet")
    }
}
