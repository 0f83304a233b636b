//! An HTTP server on loopback, and raw connections to it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;

use super::{Agent, Client, Process, Wire, deadline, eventually};

pub struct Listening {
    pub url: String,
    _server: (Process, Client),
}

impl Listening {
    /// `server` prints its address on a line of its own.
    pub fn start(server: Command) -> Self {
        let (process, mut output) = Client::spawn(server, Wire::Pipes);
        let mut lines =
            std::iter::repeat_with(|| String::from_utf8(output.receive_line()).unwrap());
        let url = lines.find(|line| line.starts_with("http://")).unwrap();
        Self {
            url: url.trim().into(),
            _server: (process, output),
        }
    }

    /// Starts it in the agent's scope, and returns once the relay has refused one request for it.
    pub fn steered(agent: &Agent, server: &Command) -> Self {
        let server = Self::start(agent.scope().enter(server));
        eventually(|| {
            let probe =
                "GET / HTTP/1.1\r\nHost: e2e\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n";
            let reply = server.connect().ask(probe);
            (reply.text().contains("guard-agent").then_some(())).ok_or("it is not steered".into())
        });
        server
    }

    pub fn connect(&self) -> Socket {
        let stream = TcpStream::connect(self.url.strip_prefix("http://").unwrap()).unwrap();
        stream.set_read_timeout(Some(deadline())).unwrap();
        stream.set_write_timeout(Some(deadline())).unwrap();
        stream.set_nodelay(true).unwrap();
        Socket(BufReader::new(stream))
    }
}

pub struct Socket(BufReader<TcpStream>);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let parsed = serde_json::from_slice(&self.body);
        parsed.unwrap_or_else(|_| panic!("no JSON in {}{}", self.head, self.text()))
    }
}

impl Socket {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    #[track_caller]
    pub fn ask(&mut self, request: impl AsRef<[u8]>) -> Reply {
        self.send(request);
        self.receive()
    }

    /// A body is read only if its length is given.
    #[track_caller]
    pub fn receive(&mut self) -> Reply {
        let head = self.read_through("\r\n\r\n");
        let lower = head.to_lowercase();
        let length = lower
            .lines()
            .find_map(|it| it.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
        self.0.read_exact(&mut body).unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Reply { status, head, body }
    }

    /// Whole lines, until they hold `text`.
    #[track_caller]
    pub fn read_through(&mut self, text: &str) -> String {
        let mut lines = String::new();
        while !lines.contains(text) {
            let read = self.0.read_line(&mut lines).unwrap();
            assert!(read > 0, "the connection ends before {text:?}: {lines}");
        }
        lines
    }
}
