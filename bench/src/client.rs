//! A native client that does as little as it can.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use memchr::memmem;

pub const TOOL: &str = "read_text_file";
pub const DENIED_TOOL: &str = "write_file";

/// What a server's standard streams are made of.
#[derive(Clone, Copy, Debug)]
pub enum Wire {
    /// As Python and Rust clients give a server.
    Pipes,
    /// As Node and Bun do.
    Sockets,
}

impl Wire {
    /// Starts a process, and returns it with the far ends of its input and output.
    pub fn connect(self, mut command: Command) -> Result<(Child, File, File)> {
        let channel = || -> io::Result<(OwnedFd, OwnedFd)> {
            match self {
                Self::Pipes => io::pipe().map(|(a, b)| (a.into(), b.into())),
                Self::Sockets => UnixStream::pair().map(|(a, b)| (a.into(), b.into())),
            }
        };
        let ((stdin, input), (output, stdout)) = (channel()?, channel()?);
        Ok((
            command.stdin(stdin).stdout(stdout).spawn()?,
            input.into(),
            output.into(),
        ))
    }
}

/// A server's process, and the client's ends of its streams.
pub struct Client {
    pub process: Child,
    pub input: File,
    pub output: File,
    /// The last line, and what has come after it.
    buffer: Vec<u8>,
    line_end: usize,
    filled: usize,
    pub next_id: u64,
}

impl Client {
    pub fn new(command: Command, wire: Wire) -> Result<Self> {
        let (process, input, output) = wire.connect(command)?;
        Ok(Self {
            process,
            input,
            output,
            buffer: vec![0; 4096],
            line_end: 0,
            filled: 0,
            next_id: 0,
        })
    }

    pub fn initialized(server: Command, wire: Wire) -> Result<Self> {
        let mut client = Self::new(server, wire)?;
        let params = r#"{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"bench","version":"1.0.0"}}"#;
        client.request("initialize", params)?;
        client.receive()?;
        Ok(client)
    }

    /// A session that is past its handshake and its list of tools.
    pub fn open(server: Command, wire: Wire) -> Result<Self> {
        let mut client = Self::initialized(server, wire)?;
        client
            .input
            .write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n")?;
        client.request("tools/list", "{}")?;
        client.receive()?;
        Ok(client)
    }

    /// Returns the request's id.
    pub fn request(&mut self, method: &str, params: &str) -> Result<u64> {
        let id = self.next_id;
        self.next_id += 1;
        let line = format!(
            "{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"{method}\",\"params\":{params}}}\n"
        );
        self.input.write_all(line.as_bytes())?;
        Ok(id)
    }

    pub fn send_call(&mut self, tool: &str) -> Result<u64> {
        let params = format!(
            r#"{{"name":"{tool}","arguments":{{"path":"src/module_{}.rs"}}}}"#,
            self.next_id % 1000
        );
        self.request("tools/call", &params)
    }

    /// Times one round trip.
    pub fn call(&mut self) -> Result<Duration> {
        let start = Instant::now();
        self.send_call(TOOL)?;
        self.receive_result().map(|()| start.elapsed())
    }

    /// Fails unless the next line is the server's own answer to the last request.
    pub fn receive_result(&mut self) -> Result<()> {
        let awaited = self.next_id - 1;
        let line = self.receive()?;
        let start = || String::from_utf8_lossy(line.get(..400).unwrap_or(line)).into_owned();
        ensure!(
            id_of(line) == Some(awaited) && !is_from_guard(line),
            "not the result of call {awaited}: {}",
            start()
        );
        Ok(())
    }

    pub fn receive(&mut self) -> Result<&[u8]> {
        self.buffer.copy_within(self.line_end..self.filled, 0);
        self.filled -= std::mem::take(&mut self.line_end);
        let mut searched = 0;
        loop {
            let unsearched = self.buffer.get(searched..self.filled).unwrap_or_default();
            if let Some(at) = memchr::memchr(b'\n', unsearched) {
                self.line_end = searched + at + 1;
                return self.buffer.get(..self.line_end).context("the line is gone");
            }
            searched = self.filled;
            if self.filled == self.buffer.len() {
                self.buffer.resize(2 * self.filled, 0);
            }
            let len = self
                .output
                .read(self.buffer.get_mut(self.filled..).unwrap_or_default())?;
            ensure!(len > 0, "the server's output has ended");
            self.filled += len;
        }
    }

    /// Whether bytes have been read that [`Self::receive`] has not returned.
    pub fn has_buffered(&self) -> bool {
        self.filled > self.line_end
    }

    /// Ends the input, and fails unless the server then exits with success.
    pub fn finish(self) -> Result<()> {
        let Self {
            mut process, input, ..
        } = self;
        drop(input);
        let status = process.wait()?;
        ensure!(status.success(), "the server failed: {status}");
        Ok(())
    }
}

/// Both sides, and the guard, write the id first.
pub fn id_of(line: &[u8]) -> Option<u64> {
    let rest = line.strip_prefix(br#"{"jsonrpc":"2.0","id":"#)?;
    let digits = rest.get(..memchr::memchr(b',', rest)?)?;
    std::str::from_utf8(digits).ok()?.parse().ok()
}

pub fn is_from_guard(line: &[u8]) -> bool {
    let start = line.get(..100).unwrap_or(line);
    memmem::find(start, br#""isError":true"#).is_some()
        || memmem::find(start, br#","error":"#).is_some()
}
