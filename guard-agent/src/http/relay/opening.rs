//! Tells HTTP/1.1 from whatever else a server's port may carry, by a connection's first bytes.

use std::time::Duration;

use guard_engine::receipt::Event;
use tokio::{net::TcpStream, time};

use super::HEAD_PATIENCE;
use crate::{http::Site, identity::Identity, receipts::note};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2";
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
    let (mut start, mut greeting) = ([0; HTTP2_PREFACE.len()], [0]);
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
            match start.get(..len).unwrap_or_default() {
                [] => return Opening::Silent,
                HTTP2_PREFACE => return Opening::Http2,
                // A peek does not wait for more.
                seen if HTTP2_PREFACE.starts_with(seen) => {
                    time::sleep(Duration::from_millis(20)).await
                }
                [TLS_HANDSHAKE, ..] => return Opening::Tls,
                // Lax servers skip white space before the method.
                [first, ..] if first.is_ascii_alphabetic() || (1..=b' ').contains(first) => {
                    return Opening::Http;
                }
                _ => return Opening::Other,
            }
        }
    };
    time::timeout(HEAD_PATIENCE, sniff)
        .await
        .unwrap_or(Opening::Silent)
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
    (site.shared).record(note(Event::Gap, site.shared.subject_of(who, &name)).saying(&words));
}
