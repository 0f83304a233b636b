//! The child without privileges that makes a sink's requests, as its parent sees it.

use std::{
    fs::File,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::progress;
pub use super::progress::overwrite as note_progress;
use crate::{
    child,
    ipc::{self, Message},
    policy_file::fetch::network_variables,
};

/// For one request.
pub const DEADLINE: Duration = Duration::from_secs(10);

/// One request. With it comes the sink's progress file, locked.
#[derive(Serialize, Deserialize)]
pub struct Post {
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Body,
    /// What the file is to hold once the sink has accepted. The child writes it, so that a parent
    /// which is killed or exits meanwhile causes no duplicate.
    pub progress: String,
}

/// What a request carries.
#[derive(Serialize, Deserialize)]
pub enum Body {
    /// In Slack's markup.
    Text(String),
    /// Signed lines.
    Receipts(Vec<String>),
}

/// What the sink answered.
#[derive(Serialize, Deserialize)]
pub struct Response {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// How many receipts a collector left out of a request that it accepted.
    pub rejected: u64,
    /// A collector's own words on that, made printable.
    pub warning: String,
}

/// The response, or why there was none.
#[derive(Serialize, Deserialize)]
pub struct SendResult(pub Result<Response, String>);

impl Message for Post {
    const MAX_BYTES: usize = 2 * progress::MAX_BYTES;
}

impl Message for SendResult {
    const MAX_BYTES: usize = 16 << 10;
}

/// A running child, which keeps its connection between requests. Dropping it kills it.
pub(super) struct Sender {
    process: Child,
    socket: UnixStream,
}

impl Sender {
    pub fn start() -> anyhow::Result<Self> {
        let (socket, their_end) = UnixStream::pair()?;
        socket.set_read_timeout(Some(DEADLINE))?;
        socket.set_write_timeout(Some(DEADLINE))?;
        let process = child::own_subcommand("__send")
            .envs(network_variables())
            .stdin(OwnedFd::from(their_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start the sender")?;
        Ok(Self { process, socket })
    }

    pub fn post(&self, post: &Post, progress: &File) -> anyhow::Result<SendResult> {
        ipc::send(&self.socket, post, &[progress.as_fd()]).context("the sender has ended")?;
        self.socket.set_read_timeout(Some(2 * DEADLINE))?;
        let answer = child::receive(&self.socket);
        Ok(answer.context("the sender does not answer")?.0)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
