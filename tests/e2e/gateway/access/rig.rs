//! A gateway in front of the mock server, and a client that sends exactly what it is given.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use guard_engine::Digest;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Agent, Metrics, Mock, Process, State, eventually, message, words};

pub const KEY: &str = "k-3f9c2a7be1d04c58";
pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

pub struct Rig {
    pub process: Process,
    pub state: State,
    pub mock: Mock,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub text: String,
}

pub fn key_entry(user: &str, key: &str) -> Value {
    json!({"user": user, "sha256": Digest::of(key).to_string()})
}

/// A `gateway` section that admits [`KEY`], with these other keys.
pub fn keyed(mut section: Value) -> Value {
    section["api_keys"] = json!([key_entry("ci", KEY)]);
    section
}

pub fn bearer(credential: &str) -> String {
    format!("Authorization: Bearer {credential}\r\n")
}

/// A request's head, which has yet to say how long its body is.
pub fn head(method: &str, headers: &str) -> String {
    format!(
        "{method} /mcp HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
         Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n{headers}"
    )
}

pub fn post(headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let (head, body) = (head("POST", headers), body.as_ref());
    let head = format!("{head}Content-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

pub fn hello(headers: &str) -> Vec<u8> {
    post(headers, message::initialize("2025-06-18"))
}

/// Sends the request, and reads until the gateway hangs up.
#[track_caller]
pub fn exchange(mut stream: impl Read + Write, request: impl AsRef<[u8]>) -> Reply {
    stream.write_all(request.as_ref()).unwrap();
    let text = rest(stream);
    let status = text.split(' ').nth(1).and_then(|it| it.parse().ok());
    Reply {
        status: status.unwrap_or_default(),
        text,
    }
}

/// What comes before the gateway hangs up, which it must.
#[track_caller]
pub fn rest(mut stream: impl Read) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_ne!(
            error.kind(),
            std::io::ErrorKind::WouldBlock,
            "it is still open"
        );
    }
    String::from_utf8_lossy(&bytes).into()
}

impl Reply {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let mut lines = self.text.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {self:?}"))
    }

    /// The header that continues the session which this reply opened.
    #[track_caller]
    pub fn session(&self) -> String {
        format!("Mcp-Session-Id: {}\r\n", self.header("mcp-session-id"))
    }
}

impl Rig {
    pub fn new(section: Value) -> Self {
        Self::listening("127.0.0.1:0", section)
    }

    pub fn listening(address: &str, section: Value) -> Self {
        Self::adjusted(address, section, |_| {})
    }

    pub fn adjusted(address: &str, section: Value, adjust: impl FnOnce(&mut Command)) -> Self {
        let mock = Mock::new();
        let state = State::new(&policy(&mock, section));
        let mut command = state.command("gateway");
        command.arg("--policy").arg(state.files.path("policy.yaml"));
        command.args(["--metrics", "127.0.0.1:0", "--listen", address]);
        command.stdin(Stdio::null());
        adjust(&mut command);
        let rig = Self {
            process: Process::spawn(command),
            state,
            mock,
        };
        eventually(|| {
            let is_up = rig.process.stderr().contains("listening on ");
            (is_up || rig.process.has_exited())
                .then_some(())
                .ok_or("it does not listen".into())
        });
        rig
    }

    #[track_caller]
    pub fn assert_does_not_start(address: &str, section: Value, cause: &str) {
        let mut rig = Self::listening(address, section);
        let log = rig.process.stderr();
        assert!(log.contains(cause), "{log}");
        assert_eq!(rig.process.wait().code(), Some(2));
    }

    pub fn address(&self) -> SocketAddr {
        let log = self.process.stderr();
        let (_, url) = log.split_once("listening on ").expect(&log);
        let bound: SocketAddr = url.split('/').nth(2).unwrap().parse().unwrap();
        ([127, 0, 0, 1], bound.port()).into()
    }

    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(PATIENCE).unwrap();
        stream
    }

    #[track_caller]
    pub fn send(&self, request: impl AsRef<[u8]>) -> Reply {
        exchange(self.connect(), request)
    }

    /// Opens a session, and gives the headers for its later requests.
    #[track_caller]
    pub fn session(&self, credentials: &str) -> String {
        let headers = format!("{credentials}{}", self.send(hello(credentials)).session());
        let ready = message::notification("notifications/initialized", json!({}));
        assert_eq!(self.send(post(&headers, ready)).status, 202);
        headers
    }

    #[track_caller]
    pub fn call(&self, session: &str, tool: &str) -> Reply {
        self.send(post(
            session,
            message::call(1, tool, json!({"text": "marco"})),
        ))
    }

    /// A session's own event stream, read up to its status.
    #[track_caller]
    pub fn open_stream(&self, session: &str) -> TcpStream {
        let (mut stream, mut status) = (self.connect(), [0; 12]);
        write!(stream, "{}\r\n", head("GET", session)).unwrap();
        stream.read_exact(&mut status).unwrap();
        assert_eq!(String::from_utf8_lossy(&status), "HTTP/1.1 200");
        stream
    }

    pub fn metrics(&self) -> Metrics {
        Agent::metrics_of(&self.process)
    }

    /// Waits for this many refusals in the metrics and in the receipts, which it returns.
    #[track_caller]
    pub fn assert_refusals(&self, reason: &str, count: u32) -> Vec<Value> {
        (self.metrics()).assert_count("gateway_refusals_total", &[("reason", reason)], count);
        let flags = ["--decision", "deny", "--rule", &format!("gateway.{reason}")];
        self.state.await_audit(&flags, count as usize)
    }

    #[track_caller]
    pub fn assert_never_recorded(&self, secret: &str) {
        let receipts = std::fs::read_to_string(self.state.current()).unwrap();
        let upstream = String::from_utf8(self.mock.received()).unwrap();
        for text in [
            receipts,
            upstream,
            self.process.stderr(),
            self.metrics().page(),
        ] {
            assert!(!text.contains(secret), "{text}");
        }
    }

    #[track_caller]
    pub fn reload(&self, section: Value) {
        let policy = policy(&self.mock, section);
        let digest = format!("sha256:{}", Digest::of(&policy));
        self.state.files.replace("policy.yaml", policy);
        self.process.signal(Signal::HUP);
        (self.metrics()).assert_count("policy_info", &[("digest", &digest)], 1);
    }

    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        self.process.wait();
    }
}

/// Nobody may call `write_file`, and members of `interns` may not call `echo`.
fn policy(mock: &Mock, mut section: Value) -> String {
    section["upstreams"] = json!({"mock": {"command": words(&mock.command())}});
    let denying = |tool| json!({"tools": {"deny": [tool]}});
    let roles = json!({"intern": {"groups": ["interns"], "defaults": denying("echo")}});
    json!({"version": 1, "defaults": denying("write_file"), "roles": roles, "gateway": section})
        .to_string()
}
