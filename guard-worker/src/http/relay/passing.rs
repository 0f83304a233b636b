//! Passes on the requests that carry no message: other routes, uploads and upgrades.

use std::rc::Rc;

use bytes::Bytes;
use guard_engine::http::{is_encoded, is_event_stream};
use hyper::{
    Method, Request, Response, StatusCode,
    body::Body,
    header::{ACCEPT, CONNECTION, HeaderValue, SEC_WEBSOCKET_PROTOCOL, UPGRADE},
    http::request::Parts,
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;

use super::{
    RelayedConnection,
    events::EventFilter,
    response::{filtered, server_gone},
    shutdown::try_again,
    sniffing::note_tunnel,
    upstream::Unanswered,
};
use crate::http::OutgoingBody;

/// The answer may still be one of MCP's streams.
pub async fn pass(
    connection: Rc<RelayedConnection>,
    mut head: Parts,
    body: OutgoingBody,
) -> Response<OutgoingBody> {
    let upgrade = head.extensions.remove::<OnUpgrade>();
    let has_body = !body.is_end_stream();
    let mut request = Request::from_parts(head.clone(), body);
    if has_body {
        // A server that leaves a body unread would take it for the next request, uninspected.
        let headers = request.headers_mut();
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        headers.remove(UPGRADE);
    }
    let mut response = match connection.send(request).await {
        Ok(response) => response,
        Err(Unanswered::Unsent) => return try_again(&head.uri),
        Err(_) => return server_gone(),
    };
    if has_body {
        // The caller's own connection need not end for that.
        response.headers_mut().remove(CONNECTION);
    }
    let has_switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    if let Some(upgrade) = upgrade.filter(|_| has_switched) {
        let protocol = response.headers().get(SEC_WEBSOCKET_PROTOCOL);
        if connection.state.head_is_mcp(&head) || protocol.is_some_and(|name| name == "mcp") {
            note_tunnel(&connection.state, &connection.identity, "WebSocket");
        }
        spawn_local(tunnel(upgrade, hyper::upgrade::on(&mut response)));
    }
    let (answer, body) = response.into_parts();
    (connection.state).note_other_response(&connection.identity, &head, answer.status);
    let is_readable = !is_encoded(&answer.headers) || connection.state.head_is_mcp(&head);
    // The official clients read the answer to their GET as events, whatever its type.
    let is_asked_for = answer.status == StatusCode::OK
        && head.method == Method::GET
        && (head.headers.get(ACCEPT)).is_some_and(|accept| accept == "text/event-stream");
    if is_readable && (is_event_stream(&answer.headers) || is_asked_for) {
        filtered(
            EventFilter::new(connection, Rc::new(head), None),
            answer,
            body,
            None,
        )
    } else {
        Response::from_parts(answer, OutgoingBody::passing(Bytes::new(), body))
    }
}

async fn tunnel(client: OnUpgrade, server: OnUpgrade) {
    if let Ok((client, server)) = tokio::try_join!(client, server) {
        let mut client = TokioIo::new(client);
        let mut server = TokioIo::new(server);
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    }
}
