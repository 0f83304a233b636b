//! Streamable HTTP at its plainest: each POST to `/mcp` is answered with JSON, on a thread for each
//! connection. Any other request gets its own body back.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Mutex;
use std::thread;

use anyhow::{Result, anyhow};
use mock_server::{ADDRESS, ReadStyle};

use crate::methods::Methods;
use crate::{input, output};

struct Input<'a>(&'a OwnedFd, ReadStyle, &'a File);

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let Self(socket, style, mut received) = *self;
        let length = input::read_once(style, socket.as_fd(), buffer)?;
        received.write_all(buffer.split_at(length).0)?;
        Ok(length)
    }
}

pub fn serve(
    address: &str,
    folder: &Path,
    style: ReadStyle,
    received: &File,
    methods: Methods,
) -> Result<()> {
    let (listener, address): (OwnedFd, _) = if address.starts_with('/') {
        (UnixListener::bind(address)?.into(), address.into())
    } else {
        let listener = TcpListener::bind(address)?;
        let address = listener.local_addr()?.to_string();
        (listener.into(), address)
    };
    fs::write(folder.join(ADDRESS), address + "\n")?;
    let methods = &Mutex::new(methods);
    thread::scope(|scope| {
        loop {
            let socket = rustix::net::accept(&listener)?;
            scope.spawn(move || converse(Input(&socket, style, received), methods));
        }
    })
}

fn converse(input: Input, methods: &Mutex<Methods>) -> Result<()> {
    let socket = input.0;
    let mut input = BufReader::new(input);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if input.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let head = head.to_ascii_lowercase();
        let length = head
            .lines()
            .find_map(|it| it.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(Ok(0), str::parse)?];
        input.read_exact(&mut body)?;
        let mut kind = "text/plain";
        if head.starts_with("post /mcp ") {
            let mut methods = methods.lock().map_err(|_| anyhow!("a thread panicked"))?;
            let reply = methods.answer(&body)?;
            body = reply.map(|it| it.to_string()).unwrap_or_default().into();
            kind = "application/json";
        }
        let length = body.len();
        let head =
            format!("HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {length}\r\n\r\n");
        output::write_to(socket.as_fd(), &[head.as_bytes(), &body].concat())?;
    }
}
