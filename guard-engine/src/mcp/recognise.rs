//! Tells an MCP session from other streams, and from a recording of one.

use super::{Body, Envelope, Method, RawId};
use crate::json::lenient::{Observer, Progress, Scanner, text_of};
use crate::json::{Document, Kind, Value, is_blank, lax_eq};

const VERSION_IN_META: &str = "io.modelcontextprotocol/protocolVersion";

/// Whether the first bytes of a stream are MCP.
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
    first_line(bytes, Signs::is_request)
}

/// The same, but a method that other protocols have too, such as `ping`, does not count.
pub fn recognise_strictly(bytes: &[u8]) -> Recognition {
    first_line(bytes, Signs::is_mcp_alone)
}

/// Whether any client could take a line of output, or the start of one, for a server's message.
/// A client's own request, as a filter echoes it, is none.
pub fn recognise_answer(bytes: &[u8]) -> Recognition {
    first_line(bytes, Signs::is_answer)
}

type Test = fn(&Signs) -> bool;

fn first_line(bytes: &[u8], test: Test) -> Recognition {
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let Some(line) = lines.find(|line| !is_blank(line)) else {
        return Recognition::Undecided;
    };
    let whole = read(line, test);
    // Python ends a line at a CR, and so reads each piece as a message of its own.
    let mut last_piece = Recognition::Other;
    if whole != Recognition::Mcp && line.contains(&b'\r') {
        let pieces = line.split(|&byte| byte == b'\r');
        for piece in pieces.filter(|piece| !is_blank(piece)) {
            last_piece = read(piece, test);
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

fn read(text: &[u8], test: Test) -> Recognition {
    let mut scanner = Scanner::default();
    let mut search = Search {
        test,
        signs: Signs::default(),
        has_passed: false,
    };
    for chunk in text.chunks(4096) {
        scanner.feed(chunk, &mut search);
        if search.has_passed || test(&search.signs) {
            return Recognition::Mcp;
        }
    }
    match scanner.progress() {
        Progress::Blank | Progress::Inside => Recognition::Undecided,
        Progress::NotJson | Progress::Closed => Recognition::Other,
    }
}

/// Looks among the messages of a line for one that passes a test.
struct Search {
    test: Test,
    signs: Signs,
    has_passed: bool,
}

/// What the message being read has shown so far.
#[derive(Default)]
struct Signs {
    has_method: bool,
    /// A method that only MCP has.
    own_method: bool,
    /// A method that other JSON protocols might have too.
    generic_method: bool,
    /// A method other than those that only a client sends.
    server_method: bool,
    has_outcome: bool,
    has_id: bool,
    has_ended: bool,
    json_rpc_2: bool,
    initialize: bool,
    dated_version: bool,
    version_in_meta: bool,
}

impl Signs {
    fn is_mcp_alone(&self) -> bool {
        self.own_method
            || (self.initialize && self.dated_version)
            || (self.has_method && self.version_in_meta)
    }

    fn is_request(&self) -> bool {
        self.is_mcp_alone() || (self.generic_method && self.json_rpc_2)
    }

    fn is_answer(&self) -> bool {
        // Plain JSON has such keys too, but a message may have its envelope last.
        let may_be_rpc = self.json_rpc_2 || self.has_id || self.own_method || !self.has_ended;
        (self.has_outcome || self.server_method) && may_be_rpc
    }
}

impl Observer for Search {
    fn key(&mut self, path: &[String]) {
        self.signs.version_in_meta |= is_path(path, &["params", "_meta", VERSION_IN_META]);
        self.signs.has_id |= is_path(path, &["id"]);
        self.signs.has_outcome |= is_path(path, &["result"]) || is_path(path, &["error"]);
    }

    fn scalar(&mut self, path: &[String], token: &[u8]) {
        let signs = &mut self.signs;
        let text = || text_of(token).unwrap_or_default();
        if is_path(path, &["method"]) {
            let method = Method::parse(&text());
            signs.has_method = true;
            signs.server_method |= !method.is_for_servers();
            match method {
                // The protocols of some coding agents have a `skills/list` too.
                Method::Other | Method::ListSkills => {}
                Method::Initialize => signs.initialize = true,
                method if method.is_generic() => signs.generic_method = true,
                _ => signs.own_method = true,
            }
        } else if is_path(path, &["jsonrpc"]) {
            signs.json_rpc_2 |= text() == "2.0";
        } else if is_path(path, &["params", "protocolVersion"]) {
            signs.dated_version |= is_date(&text());
        }
    }

    fn end(&mut self) {
        self.signs.has_ended = true;
        self.has_passed |= (self.test)(&std::mem::take(&mut self.signs));
    }
}

fn is_path(path: &[String], names: &[&str]) -> bool {
    path.len() == names.len() && path.iter().zip(names).all(|(key, name)| lax_eq(key, name))
}

fn is_date(text: &str) -> bool {
    let shape = |byte: u8| if byte.is_ascii_digit() { b'0' } else { byte };
    text.bytes().map(shape).eq(*b"0000-00-00")
}

/// The requests that a process has read, to pair with later replies.
///
/// Among a process's input, such a pair marks a recording: no client answers itself. Between its
/// input and its output, it marks a server.
#[derive(Default)]
pub struct RequestIds {
    requests: Vec<RawId>,
}

impl RequestIds {
    /// Keeps the search linear.
    const MAX_REQUESTS: usize = 256;

    /// Notes the requests of a line of input, and says whether it answers an earlier one.
    pub fn takes_reply(&mut self, line: &[u8]) -> bool {
        let is_reply = self.is_answered_by(line);
        let room = Self::MAX_REQUESTS.saturating_sub(self.requests.len());
        let requests = ids(line, |body| matches!(body, Body::Request { .. }));
        self.requests.extend(requests.into_iter().take(room));
        is_reply
    }

    pub fn is_answered_by(&self, line: &[u8]) -> bool {
        let is_known = |reply: &RawId| self.requests.iter().any(|id| id.is_like(reply));
        reply_ids(line).iter().any(is_known)
    }
}

/// The ids of the well-formed replies in a line.
pub fn reply_ids(line: &[u8]) -> Vec<RawId> {
    ids(line, |body| matches!(body, Body::Reply { .. }))
}

/// Whether a line is one `initialize` request of under 1 MiB. Nearly no other line is parsed.
pub fn is_initialize(line: &[u8]) -> bool {
    if line.len() >= 1 << 20 || memchr::memmem::find(line, b"initialize").is_none() {
        return false;
    }
    let Ok(document) = Document::parse(line) else {
        return false;
    };
    let method = document.root().hint("method").and_then(Value::as_str);
    method.is_some_and(|method| method.decode() == "initialize")
}

fn ids(line: &[u8], is_wanted: fn(Body<'_>) -> bool) -> Vec<RawId> {
    let Ok(document) = Document::parse(line) else {
        return Vec::new();
    };
    let id = |message| {
        Envelope::read(message)
            .ok()
            .filter(|envelope| is_wanted(envelope.body))?
            .id
    };
    match document.root() {
        batch if batch.kind() == Kind::Array => batch.elements().filter_map(id).collect(),
        message => id(message).into_iter().collect(),
    }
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
