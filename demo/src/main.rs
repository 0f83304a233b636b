//! An ordinary MCP client and server. Neither has any part in the guarding: the client starts the
//! server directly, and `cargo xtask run` starts the client under the agent.

mod client;
mod counters;
mod server;

use std::time::Duration;

use anyhow::{Context, Result, bail};

/// Only a hang takes this long.
const DEADLINE: Duration = Duration::from_secs(60);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("client") => tokio::time::timeout(DEADLINE, client::run())
            .await
            .context("the demo hung")?,
        Some("server") => server::serve().await,
        _ => bail!("usage: guard-demo client|server (or run `cargo xtask run`)"),
    }
}
