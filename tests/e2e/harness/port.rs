//! Servers that listen, and callers that speak just enough HTTP.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use mock_server::ADDRESS;
use serde_json::Value;

use super::needs::{checkout, installed};
use super::{Agent, Cgroup, Client, Mock, Process, Scratch, Wire, deadline};
use super::{at_home, eventually, offline};

pub const ACCEPT: &str = "accept: application/json, text/event-stream\r\n";

/// The mock server in its HTTP mode.
pub struct Port {
    pub mock: Mock,
    pub process: Process,
    pub address: String,
}

impl Port {
    pub fn open(scope: &Cgroup, address: &str) -> Self {
        Self::start(Mock::new(), address, |server| scope.enter(server))
    }

    pub fn start(mut mock: Mock, address: &str, launch: impl Fn(&Command) -> Command) -> Self {
        mock.options.listen = Some(address.into());
        mock.files.write(ADDRESS, "");
        let process = spawn_daemon(launch(&mock.command()));
        let address = eventually(|| {
            let written = mock.files.read_text(ADDRESS);
            let address = written.strip_suffix('\n').map(String::from);
            address.ok_or("the server does not listen".into())
        });
        Self {
            mock,
            process,
            address,
        }
    }

    pub fn number(&self) -> u16 {
        self.address.parse::<SocketAddr>().unwrap().port()
    }

    pub fn call(&self) -> Caller {
        match self.address.starts_with('/') {
            true => Caller::on(UnixStream::connect(&self.address).unwrap().into()),
            false => Caller::to(&self.address),
        }
    }
}

fn spawn_daemon(mut command: Command) -> Process {
    command.stdin(Stdio::null()).stdout(Stdio::null());
    Process::spawn(command)
}

/// One connection, kept alive.
pub struct Caller(BufReader<std::fs::File>);

impl Caller {
    pub fn to(address: &str) -> Self {
        Self::on(TcpStream::connect(address).unwrap().into())
    }

    fn on(socket: OwnedFd) -> Self {
        use rustix::net::sockopt::{Timeout, set_socket_timeout};
        set_socket_timeout(&socket, Timeout::Recv, Some(deadline())).unwrap();
        Self(BufReader::new(socket.into()))
    }

    #[track_caller]
    pub fn ask(&mut self, message: impl AsRef<str>) -> Value {
        serde_json::from_slice(&self.post("/mcp", ACCEPT, message.as_ref())).unwrap()
    }

    /// The body of the response.
    #[track_caller]
    pub fn post(&mut self, path: &str, headers: &str, body: &str) -> Vec<u8> {
        self.begin_post(path, headers, body);
        self.response()
    }

    /// The body of the next response.
    #[track_caller]
    pub fn response(&mut self) -> Vec<u8> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(self.0.read_line(&mut head).unwrap(), 0, "cut off: {head}");
        }
        let head = head.to_ascii_lowercase();
        let length = head
            .lines()
            .find_map(|it| it.strip_prefix("content-length: "));
        let mut body = vec![0; length.expect(&head).parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        body
    }

    /// Leaves the response unread.
    pub fn begin_post(&mut self, path: &str, headers: &str, body: &str) {
        let length = body.len();
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\n{headers}\
             content-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.0.read(&mut [0]).unwrap(), 0);
    }
}

/// The official client and server-everything, both in the scope and in a network of their own.
pub struct Everything {
    /// What `everything_client.mjs` prints.
    pub seen: Value,
    pub client: Process,
    _kept: (Client, Process, Scratch),
}

impl Everything {
    pub const POLICY: &str = "version: 1\ndefaults:\n  tools: {deny: [get-sum]}\n";

    pub fn converse(agent: &Agent, transport: &str, path: &str) -> Self {
        let home = Scratch::new();
        let mut server = Command::new(installed("node/node_modules/.bin/mcp-server-everything"));
        server.arg(transport).env("PORT", "3001");
        let server = spawn_daemon(agent.scope().enter(&offline(&at_home(&home, &server))));
        server.await_log("port 3001");
        let script = std::fs::read_to_string(checkout("tests/fixtures/everything_client.mjs"));
        let mut client = Command::new("nsenter");
        client.arg(format!("--net=/proc/{}/ns/net", server.pid().as_raw_pid()));
        client.arg(format!("--wd={}", installed("node").display()));
        client.args(["node", "--input-type=module", "--eval", &script.unwrap()]);
        client.arg(format!("http://localhost:3001{path}"));
        let (client, mut output) = agent.spawn(&at_home(&home, &client), Wire::Pipes);
        Self {
            seen: output.receive(),
            client,
            _kept: (output, server, home),
        }
    }
}
