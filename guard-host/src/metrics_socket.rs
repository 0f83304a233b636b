//! The listener for `/metrics`, which the supervisor binds and the worker serves.

use std::net::{SocketAddr, TcpListener};

use anyhow::Context;

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot serve metrics on {address}"))?;
    log::info!("metrics on http://{}/metrics", listener.local_addr()?);
    Ok(listener)
}
