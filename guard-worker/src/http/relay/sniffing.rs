//! Tells HTTP/1.1 from whatever else a server's port may carry, by a connection's first bytes.

use std::time::Duration;

use guard_host::identity::Identity;
use tokio::{net::TcpStream, time};

use super::HEAD_PATIENCE;
use crate::http::Site;

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";
const SNIFF_BYTES: usize = 64;
const TLS_HANDSHAKE: u8 = 0x16;

#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    Http,
    Http2,
    Tls,
    Other,
    /// The client left, or said nothing for too long.
    Silent,
}

pub async fn await_first_bytes(client: &TcpStream, server: &TcpStream) -> Opening {
    let (mut start, mut greeting) = ([0; SNIFF_BYTES], [0]);
    let sniff = async {
        loop {
            let len = tokio::select! {
                biased;
                len = client.peek(&mut start) => len.unwrap_or(0),
                // An HTTP server that speaks first is only saying that it has given up waiting.
                len = server.peek(&mut greeting) => return match (len, greeting) {
                    (Ok(1), [first]) if first != b'H' => Opening::Other,
                    _ => Opening::Silent,
                },
            };
            match opening_of(start.get(..len).unwrap_or_default()) {
                Some(opening) => return opening,
                // A peek does not wait for more.
                None => time::sleep(Duration::from_millis(20)).await,
            }
        }
    };
    time::timeout(HEAD_PATIENCE, sniff)
        .await
        .unwrap_or(Opening::Silent)
}

/// Any token is a method to some server, which would then read the next request too.
fn opening_of(start: &[u8]) -> Option<Opening> {
    // What Python's `str.split` skips in Latin-1.
    let is_space = |byte: &&u8| matches!(byte, b'\t'..=b'\r' | 0x1C..=b' ' | 0x85 | 0xA0);
    let is_token = |byte: &&u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    match start {
        [] => Some(Opening::Silent),
        [TLS_HANDSHAKE, ..] => Some(Opening::Tls),
        _ if start.starts_with(HTTP2_PREFACE) => Some(Opening::Http2),
        _ if HTTP2_PREFACE.starts_with(start) => None,
        _ => match start.iter().skip_while(is_space).find(|it| !is_token(it)) {
            None => (start.len() == SNIFF_BYTES).then_some(Opening::Http),
            Some(b'\r' | b'\n') => Some(Opening::Other),
            Some(next) if is_space(&next) => Some(Opening::Http),
            Some(_) => Some(Opening::Other),
        },
    }
}

/// Records a connection that passes unread, if it could be carrying MCP.
pub fn note_unread(site: &Site, who: &Identity, opening: Opening) {
    match opening {
        Opening::Tls => note_tunnel(site, who, "TLS"),
        Opening::Http2 => note_tunnel(site, who, "HTTP/2"),
        _ => {}
    }
}

pub fn note_tunnel(site: &Site, who: &Identity, protocol: &'static str) {
    let name = who.name_under(&site.shared.policy()).name;
    site.shared.metrics.count_unread_connection(&name, protocol);
    let words = format!("a connection passed unread, since it uses {protocol}");
    site.note_gap(who, &words);
}
