//! Tells HTTP/1.1 from whatever else a server's port may carry, by a connection's first bytes.

use std::time::Duration;

use guard_host::identity::Identity;
use tokio::{net::TcpStream, time};

use super::HEAD_TIMEOUT;
use crate::http::HttpServerState;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";
const SNIFF_BYTES: usize = 64;
const TLS_HANDSHAKE: u8 = 0x16;

/// The protocol that a connection's first bytes show.
#[derive(Clone, Copy, PartialEq)]
pub enum FirstBytes {
    Http,
    Http2,
    Tls,
    Other,
    /// The client left, or said nothing for too long.
    Silent,
}

pub async fn await_first_bytes(client: &TcpStream, server: &TcpStream) -> FirstBytes {
    let mut start = [0; SNIFF_BYTES];
    let mut greeting = [0];
    let sniff = async {
        loop {
            let len = tokio::select! {
                biased;
                len = client.peek(&mut start) => len.unwrap_or(0),
                // An HTTP server that speaks first is only saying that it has given up waiting.
                len = server.peek(&mut greeting) => return match (len, greeting) {
                    (Ok(1), [first]) if first != b'H' => FirstBytes::Other,
                    _ => FirstBytes::Silent,
                },
            };
            match classify(start.get(..len).unwrap_or_default()) {
                Some(first_bytes) => return first_bytes,
                // A peek does not wait for more.
                None => time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    time::timeout(HEAD_TIMEOUT, sniff)
        .await
        .unwrap_or(FirstBytes::Silent)
}

/// Any token is a method to some server, which would then read the next request too.
fn classify(start: &[u8]) -> Option<FirstBytes> {
    // What Python's `str.split` skips in Latin-1.
    let is_space = |byte: &&u8| matches!(byte, b'\t'..=b'\r' | 0x1C..=b' ' | 0x85 | 0xA0);
    let is_token = |byte: &&u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    match start {
        [] => Some(FirstBytes::Silent),
        [TLS_HANDSHAKE, ..] => Some(FirstBytes::Tls),
        _ if start.starts_with(HTTP2_PREFACE) => Some(FirstBytes::Http2),
        _ if HTTP2_PREFACE.starts_with(start) => None,
        _ => match start
            .iter()
            .skip_while(is_space)
            .find(|byte| !is_token(byte))
        {
            None => (start.len() == SNIFF_BYTES).then_some(FirstBytes::Http),
            Some(b'\r' | b'\n') => Some(FirstBytes::Other),
            Some(next) if is_space(&next) => Some(FirstBytes::Http),
            Some(_) => Some(FirstBytes::Other),
        },
    }
}

/// Records a connection that passes unread, if it could be carrying MCP.
pub fn note_unread(state: &HttpServerState, identity: &Identity, first_bytes: FirstBytes) {
    match first_bytes {
        FirstBytes::Tls => note_tunnel(state, identity, "TLS"),
        FirstBytes::Http2 => note_tunnel(state, identity, "HTTP/2"),
        _ => {}
    }
}

pub fn note_tunnel(state: &HttpServerState, identity: &Identity, protocol: &'static str) {
    let name = identity.name_under(&state.shared.policy()).name;
    state
        .shared
        .metrics
        .count_unread_connection(&name, protocol);
    let words = format!("a connection passed unread, since it uses {protocol}");
    state.note_gap(identity, &words);
}
