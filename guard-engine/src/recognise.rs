//! Tells an MCP stream from any other by what its client writes.

use crate::json::lenient::{Listener, Progress, Scanner, text_of};
use crate::json::{Document, Kind, is_blank, lax_eq};
use crate::mcp::{Body, Envelope, Method};

const VERSION_IN_META: &str = "io.modelcontextprotocol/protocolVersion";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recognition {
    Mcp,
    Other,
    /// More bytes are needed.
    Undecided,
}

/// Whether a client's line, or the start of one, is an MCP request.
///
/// It reads as leniently as the laxest server, so that a flaw cannot hide a request. Blank lines
/// decide nothing and are skipped. Anything after the first other line is ignored.
pub fn recognise(bytes: &[u8]) -> Recognition {
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let Some(line) = lines.find(|line| !is_blank(line)) else {
        return Recognition::Undecided;
    };
    let whole = read(line);
    // Python ends a line at a CR, and so reads each piece as a message of its own.
    let mut last_piece = Recognition::Other;
    if whole != Recognition::Mcp && line.contains(&b'\r') {
        let pieces = line.split(|&byte| byte == b'\r');
        for piece in pieces.filter(|piece| !is_blank(piece)) {
            last_piece = read(piece);
            if last_piece == Recognition::Mcp {
                return Recognition::Mcp;
            }
        }
    }
    match whole {
        Recognition::Mcp => Recognition::Mcp,
        _ if line.ends_with(b"\n") => Recognition::Other,
        Recognition::Other => last_piece,
        Recognition::Undecided => Recognition::Undecided,
    }
}

fn read(text: &[u8]) -> Recognition {
    let (mut scanner, mut signs) = (Scanner::default(), Signs::default());
    for chunk in text.chunks(4096) {
        scanner.feed(chunk, &mut signs);
        if signs.is_mcp() {
            return Recognition::Mcp;
        }
    }
    match scanner.progress() {
        Progress::Blank | Progress::Inside => Recognition::Undecided,
        Progress::NotJson | Progress::Closed => Recognition::Other,
    }
}

/// What the message being read has shown so far.
#[derive(Default)]
struct Signs {
    /// Proof on its own, from this message or an earlier one in the line.
    conclusive: bool,
    has_method: bool,
    /// A method that other JSON protocols might have too.
    generic_method: bool,
    json_rpc_2: bool,
    initialize: bool,
    dated_version: bool,
    version_in_meta: bool,
}

impl Signs {
    fn is_mcp(&self) -> bool {
        self.conclusive
            || (self.initialize && self.dated_version)
            || (self.generic_method && self.json_rpc_2)
            || (self.has_method && self.version_in_meta)
    }
}

impl Listener for Signs {
    fn key(&mut self, path: &[String]) {
        self.version_in_meta |= is_path(path, &["params", "_meta", VERSION_IN_META]);
    }

    fn scalar(&mut self, path: &[String], token: &[u8]) {
        let text = || text_of(token).unwrap_or_default();
        if is_path(path, &["method"]) {
            self.has_method = true;
            match Method::parse(&text()) {
                Method::Other => {}
                Method::Initialize => self.initialize = true,
                method if method.is_generic() => self.generic_method = true,
                _ => self.conclusive = true,
            }
        } else if is_path(path, &["jsonrpc"]) {
            self.json_rpc_2 |= text() == "2.0";
        } else if is_path(path, &["params", "protocolVersion"]) {
            self.dated_version |= is_date(&text());
        }
    }

    fn end(&mut self) {
        *self = Self {
            conclusive: self.is_mcp(),
            ..Self::default()
        };
    }
}

fn is_path(path: &[String], names: &[&str]) -> bool {
    path.len() == names.len() && path.iter().zip(names).all(|(key, name)| lax_eq(key, name))
}

fn is_date(text: &str) -> bool {
    let shape = |byte: u8| if byte.is_ascii_digit() { b'0' } else { byte };
    text.bytes().map(shape).eq(*b"0000-00-00")
}

/// Whether a line is a JSON-RPC response, or a batch of them.
pub fn is_reply(line: &[u8]) -> bool {
    all_messages(line, |envelope| matches!(envelope.body, Body::Reply { .. }))
}

/// Whether a line is a well-formed JSON-RPC message of any kind, or a batch of them.
pub fn is_json_message(line: &[u8]) -> bool {
    all_messages(line, |_| true)
}

fn all_messages(line: &[u8], test: impl Fn(&Envelope<'_>) -> bool) -> bool {
    let Ok(document) = Document::parse(line) else {
        return false;
    };
    let root = document.root();
    let passes = |message| Envelope::read(message).is_ok_and(|envelope| test(&envelope));
    match root.kind() {
        Kind::Array => root.elements().next().is_some() && root.elements().all(passes),
        _ => passes(root),
    }
}
