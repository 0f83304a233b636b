//! Takes the server's answer to the judge, and on to the caller.

use std::{io, rc::Rc};

use bytes::Bytes;
use guard_engine::{
    MAX_FRAME_BYTES, Side,
    http::{decode, event_of, failure, frame_of, is_event_stream},
    is_json_message,
};
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{self, HeaderValue},
    http::{request, response::Parts},
    upgrade::OnUpgrade,
};
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;

use super::{
    BODY_PATIENCE, Link, cannot_carry,
    events::Filter,
    opening::note_tunnel,
    request::{Exchange, Opened},
};
use crate::{
    http::{Inflow, Outflow, Outlet, UNINSPECTABLE},
    session::{Passage, Waited},
};

const INTERNAL_ERROR: i32 = -32603;

/// Passes on a request that carries no message. Its answer may still be one of MCP's streams.
pub async fn of_other_route(
    link: Rc<Link>,
    mut head: request::Parts,
    body: Outflow,
) -> Response<Outflow> {
    let upgrade = head.extensions.remove::<OnUpgrade>();
    let mut response = match link
        .upstream
        .send(Request::from_parts(head.clone(), body))
        .await
    {
        Ok(response) => response,
        Err(_) => return server_gone(),
    };
    if let Some(upgrade) = upgrade.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS)
    {
        if link.site.claims(&head)
            || response
                .headers()
                .get(header::SEC_WEBSOCKET_PROTOCOL)
                .is_some_and(|it| it == "mcp")
        {
            note_tunnel(&link.site, &link.who, "WebSocket");
        }
        spawn_local(tunnel(upgrade, hyper::upgrade::on(&mut response)));
    }
    let (answer, body) = response.into_parts();
    link.site
        .note_other_response(&link.who, &head, answer.status);
    let is_readable =
        !answer.headers.contains_key(header::CONTENT_ENCODING) || link.site.claims(&head);
    // The official clients read the answer to their GET as events, whatever its type.
    let is_asked_for = answer.status == StatusCode::OK
        && head.method == hyper::Method::GET
        && head
            .headers
            .get(header::ACCEPT)
            .is_some_and(|it| it == "text/event-stream");
    match is_readable && (is_event_stream(&answer.headers) || is_asked_for) {
        true => filtered(Filter::new(link, Rc::new(head), None), answer, body, None),
        false => Response::from_parts(answer, Outflow::passing(Bytes::new(), body)),
    }
}

async fn tunnel(client: OnUpgrade, server: OnUpgrade) {
    if let Ok((client, server)) = tokio::try_join!(client, server) {
        let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
        let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
    }
}

fn server_gone() -> Response<Outflow> {
    cannot_carry(
        StatusCode::BAD_GATEWAY,
        "the server did not answer, and may or may not have acted",
    )
}

fn filtered(
    filter: Filter,
    mut head: Parts,
    body: Incoming,
    opened: Option<Opened>,
) -> Response<Outflow> {
    if head.headers.contains_key(header::CONTENT_ENCODING) {
        return cannot_carry(
            StatusCode::BAD_GATEWAY,
            "the server compressed its event stream",
        );
    }
    head.headers.remove(header::CONTENT_LENGTH);
    let (outlet, outflow) = Outflow::fed();
    spawn_local(async move { filter.run(body, &outlet, opened).await });
    Response::from_parts(head, outflow)
}

async fn send(exchange: &Exchange, request: Request<Outflow>) -> io::Result<(Parts, Incoming)> {
    let Exchange { link, head, talk } = exchange;
    let (answer, body) = link.upstream.send(request).await?.into_parts();
    link.site.note_response(&link.who, talk, head, &answer);
    Ok((answer, body))
}

/// Sends a judged request, and answers in the server's own way.
pub async fn of_exchange(
    exchange: Exchange,
    request: Request<Outflow>,
    opened: Opened,
) -> Response<Outflow> {
    let Ok((mut head, body)) = send(&exchange, request).await else {
        return server_gone();
    };
    if is_event_stream(&head.headers) {
        let filter = Filter::new(exchange.link, exchange.head, Some(exchange.talk));
        return filtered(filter, head, body, Some(opened));
    }
    let body = match judge_whole(&exchange, &head, body, &opened).await {
        Whole::Unchanged { sent, .. } => return Response::from_parts(head, Outflow::whole(sent)),
        Whole::Replaced(line) => line,
    };
    let headers = &mut head.headers;
    headers.remove(header::CONTENT_ENCODING);
    headers.remove(header::TRANSFER_ENCODING);
    headers.insert(header::CONTENT_LENGTH, body.len().into());
    headers.insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/json"),
    );
    Response::from_parts(head, Outflow::whole(body))
}

/// Sends a judged request, and puts its answer on a stream that is already open.
pub async fn into_stream(
    exchange: Exchange,
    request: Request<Outflow>,
    opened: Opened,
    outlet: &Outlet,
) {
    let line = match send(&exchange, request).await {
        Err(_) => failures(
            &opened,
            "the server did not answer, and may or may not have acted",
        ),
        Ok((head, body)) if is_event_stream(&head.headers) => {
            let filter = Filter::new(exchange.link, exchange.head, Some(exchange.talk));
            return filter.run(body, outlet, Some(opened)).await;
        }
        Ok((head, body)) => match judge_whole(&exchange, &head, body, &opened).await {
            Whole::Replaced(line)
            | Whole::Unchanged {
                message: Some(line),
                ..
            } => line,
            Whole::Unchanged { .. } if head.status.is_success() => return,
            Whole::Unchanged { .. } => failures(
                &opened,
                &format!("the server answered {}", head.status.as_u16()),
            ),
        },
    };
    if !line.is_empty() {
        let _ = outlet.send(Ok(event_of(&line))).await;
    }
}

enum Whole {
    /// `message` is absent if the body is not JSON-RPC, as with an error page.
    Unchanged {
        sent: Bytes,
        message: Option<Bytes>,
    },
    Replaced(Bytes),
}

async fn judge_whole(exchange: &Exchange, head: &Parts, body: Incoming, opened: &Opened) -> Whole {
    let withheld = |why: &dyn std::fmt::Display| {
        Whole::Replaced(failures(
            opened,
            &format!("the reply was withheld, since {why}"),
        ))
    };
    let mut body = Inflow::new(body, &exchange.link.allowance, BODY_PATIENCE);
    let sent = match body.read_all(MAX_FRAME_BYTES).await {
        // No client reads the body of a 202.
        Ok(sent)
            if sent.is_empty()
                || (head.status == StatusCode::ACCEPTED && !sent.contains(&b'{')) =>
        {
            return Whole::Unchanged {
                sent,
                message: None,
            };
        }
        Ok(sent) => sent,
        Err(error) => return withheld(&error),
    };
    let plain = match decode(&head.headers, &sent) {
        Ok(plain) => plain,
        Err(guard_engine::http::Unreadable::Charset) if !head.status.is_success() => sent.clone(),
        Err(error) => return withheld(&error),
    };
    let frame = frame_of(&plain);
    let message = frame.bytes().filter(|line| is_json_message(line)).cloned();
    let frame = match &message {
        Some(line) if head.status.is_success() => {
            exchange.link.site.note_message(&exchange.head, line);
            frame
        }
        Some(_) => frame,
        None if head.status.is_success() && !opened.0.is_empty() => frame,
        // Clients quote an error page to the model, so it is judged as the error that it becomes.
        None => frame_of(&failure(
            opened.0.first().map(|it| &it.id),
            INTERNAL_ERROR,
            &String::from_utf8_lossy(&plain),
        )),
    };
    match settle(
        exchange,
        exchange
            .talk
            .conversation
            .pass(Side::Server, frame)
            .await
            .unwrap_or_default(),
    )
    .await
    {
        Passage {
            is_original: true, ..
        } => Whole::Unchanged { sent, message },
        Passage {
            onward: Some(line), ..
        } => Whole::Replaced(line),
        _ => withheld(&"it could not be inspected"),
    }
}

/// Waits out whatever is held, since a whole body cannot go in parts.
async fn settle(exchange: &Exchange, mut passage: Passage) -> Passage {
    let (mut lines, mut held) = (
        Vec::from_iter(passage.onward.clone()),
        std::mem::take(&mut passage.held),
    );
    super::events::send_back(exchange, passage.back.take());
    while let Some(mut wait) = held.pop() {
        match wait.next().await {
            Ok(Waited::Progress(_)) => held.push(wait),
            Ok(Waited::Ruled(ruled)) => {
                lines.extend(ruled.onward);
                held.extend(ruled.held);
                super::events::send_back(exchange, ruled.back);
            }
            Ok(Waited::Cancelled) | Err(_) => {}
        }
    }
    Passage {
        onward: (!lines.is_empty()).then(|| batch(lines)),
        ..passage
    }
}

/// An error for each request that can no longer be answered.
pub fn failures(opened: &Opened, why: &str) -> Bytes {
    let words = format!("guard-agent: {why}");
    batch(
        opened
            .0
            .iter()
            .map(|it| failure(Some(&it.id), UNINSPECTABLE, &words))
            .collect(),
    )
}

/// One message as it is. Several, each of which may be a batch, as one batch.
fn batch(lines: Vec<Bytes>) -> Bytes {
    if lines.len() <= 1 {
        return lines.into_iter().next().unwrap_or_default();
    }
    let members = lines.iter().map(|line| match line.trim_ascii() {
        [b'[', members @ .., b']'] => members,
        message => message,
    });
    [b"[", &*members.collect::<Vec<_>>().join(&b','), b"]"]
        .concat()
        .into()
}
