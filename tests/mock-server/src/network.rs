//! The steps that reach the network, or start another process.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use mock_server::{Options, Step};

/// Follows redirects.
pub fn fetch(url: &str) -> Result<()> {
    let host = url.strip_prefix("http://").context("not an http URL")?;
    let host = host.trim_end_matches('/');
    let mut stream = TcpStream::connect(host)?;
    stream.write_all(format!("GET / HTTP/1.0\r\nhost: {host}\r\n\r\n").as_bytes())?;
    for line in BufReader::new(stream).lines() {
        if let Some(next) = line?.strip_prefix("location: ") {
            return fetch(next);
        }
    }
    Ok(())
}

pub fn send(to: SocketAddr, connects: bool) -> Result<()> {
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    if connects {
        socket.connect(to)?;
        socket.send(b"x")?;
    } else {
        socket.send_to(b"x", to)?;
    }
    Ok(())
}

pub fn spawn(on_start: Vec<Step>) -> Result<Child> {
    let options = Options {
        on_start,
        ..Options::default()
    };
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args().nth(1));
    command.arg(serde_json::to_string(&options)?);
    Ok(command.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?)
}
