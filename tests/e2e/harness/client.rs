//! A client that sends and receives raw bytes, and gives up rather than hang.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::Shutdown;
use serde_json::{Value, json};

use super::{Process, deadline, excerpt, message};

/// How long a pipe must stay full to count as blocked.
const STALL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub enum Wire {
    /// As Python and Rust clients give a server.
    Pipes,
    /// As Node and Bun do.
    Sockets,
}

impl Wire {
    /// The reading and the writing end of one direction.
    fn channel(self) -> (OwnedFd, OwnedFd) {
        match self {
            Self::Pipes => io::pipe().map(|(a, b)| (a.into(), b.into())),
            Self::Sockets => UnixStream::pair().map(|(a, b)| (a.into(), b.into())),
        }
        .unwrap()
    }
}

pub struct Client {
    to_server: Option<OwnedFd>,
    from_server: OwnedFd,
    unread: Vec<u8>,
    at_eof: bool,
    has_sent: bool,
}

impl Client {
    pub fn spawn(mut server: Command, wire: Wire) -> (Process, Self) {
        let (stdin, to_server) = wire.channel();
        let (from_server, stdout) = wire.channel();
        for end in [&to_server, &from_server] {
            rustix::io::ioctl_fionbio(end, true).unwrap();
        }
        server.stdin(stdin).stdout(stdout);
        let client = Self {
            to_server: Some(to_server),
            from_server,
            unread: Vec::new(),
            at_eof: false,
            has_sent: false,
        };
        (Process::spawn(server), client)
    }

    /// Sends all of `bytes`, keeping whatever arrives meanwhile for later.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let mut rest = bytes.as_ref();
        self.has_sent = true;
        while !rest.is_empty() {
            let mut ends = vec![PollFd::new(self.input(), PollFlags::OUT)];
            if !self.at_eof {
                ends.push(PollFd::new(&self.from_server, PollFlags::IN));
            }
            assert!(is_ready(&mut ends, deadline()), "the server takes no input");
            self.read_available();
            rest = &rest[self.write_available(rest)..];
        }
    }

    /// Sends, without reading, until the far side stops taking bytes. Returns the rest.
    pub fn send_until_blocked<'a>(&self, mut rest: &'a [u8]) -> &'a [u8] {
        let writable = || is_ready(&mut [PollFd::new(self.input(), PollFlags::OUT)], STALL);
        while !rest.is_empty() && writable() {
            rest = &rest[self.write_available(rest)..];
        }
        rest
    }

    /// Half-closes: the server sees the end of its input, and can still answer.
    pub fn close_input(&mut self) {
        let end = self.to_server.take().unwrap();
        // Node does this to a socket. It does not apply to a pipe.
        rustix::net::shutdown(&end, Shutdown::Write).ok();
    }

    /// Closes both ends, as when the client dies.
    pub fn hang_up(&mut self) {
        self.to_server = None;
        self.from_server = File::open("/dev/null").unwrap().into();
    }

    #[track_caller]
    pub fn receive_bytes(&mut self, count: usize) -> Vec<u8> {
        while self.unread.len() < count {
            self.read_more();
        }
        let rest = self.unread.split_off(count);
        std::mem::replace(&mut self.unread, rest)
    }

    /// The next line, with its LF.
    #[track_caller]
    pub fn receive_line(&mut self) -> Vec<u8> {
        let mut searched = 0;
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.unread[searched..]) {
                return self.receive_bytes(searched + offset + 1);
            }
            searched = self.unread.len();
            self.read_more();
        }
    }

    #[track_caller]
    pub fn receive(&mut self) -> Value {
        let line = self.receive_line();
        let parsed = serde_json::from_slice(&line);
        parsed.unwrap_or_else(|error| panic!("{error}: {}", excerpt(&line)))
    }

    #[track_caller]
    pub fn receive_to_eof(&mut self) -> Vec<u8> {
        while !self.at_eof {
            self.read_more();
        }
        std::mem::take(&mut self.unread)
    }

    #[track_caller]
    pub fn ask(&mut self, request: impl AsRef<[u8]>) -> Value {
        self.send(request);
        self.receive()
    }

    /// Proves that the session is alive with a ping, and returns what came before its answer.
    #[track_caller]
    pub fn sync(&mut self) -> Vec<Value> {
        // A plain ping does not show a stream to be MCP.
        let version = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2025-06-18"}});
        let params = if self.has_sent { json!({}) } else { version };
        self.send(message::request("sync", "ping", params));
        let mut earlier = Vec::new();
        loop {
            let message = self.receive();
            if message["id"] == "sync" {
                assert_eq!(message["result"], json!({}), "{message}");
                return earlier;
            }
            earlier.push(message);
        }
    }

    /// The names of its two pipes, which are those of the server's unless a relay is between.
    pub fn pipes(&self) -> [std::path::PathBuf; 2] {
        let name = |end: &OwnedFd| std::fs::read_link(format!("/proc/self/fd/{}", end.as_raw_fd()));
        [self.input(), &self.from_server].map(|end| name(end).unwrap())
    }

    fn input(&self) -> &OwnedFd {
        self.to_server.as_ref().expect("the input is still open")
    }

    #[track_caller]
    fn read_more(&mut self) {
        let mut end = [PollFd::new(&self.from_server, PollFlags::IN)];
        assert!(!self.at_eof, "EOF after: {}", excerpt(&self.unread));
        let arrived = is_ready(&mut end, deadline());
        assert!(arrived, "silence after: {}", excerpt(&self.unread));
        self.read_available();
    }

    fn read_available(&mut self) {
        let mut buffer = [0; 64 * 1024];
        match rustix::io::read(&self.from_server, &mut buffer) {
            Ok(0) => self.at_eof = true,
            Ok(count) => self.unread.extend_from_slice(&buffer[..count]),
            Err(error) => assert_eq!(error, Errno::AGAIN),
        }
    }

    fn write_available(&self, bytes: &[u8]) -> usize {
        match rustix::io::write(self.input(), bytes) {
            Err(Errno::AGAIN) => 0,
            written => written.expect("the server's input is open"),
        }
    }
}

fn is_ready(ends: &mut [PollFd], timeout: Duration) -> bool {
    let timeout = timeout.try_into().unwrap();
    rustix::io::retry_on_intr(|| poll(ends, Some(&timeout))).unwrap() > 0
}
