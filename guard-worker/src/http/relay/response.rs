//! Takes the server's answer to the judge, and on to the caller.

use std::time::Duration;

use bytes::Bytes;
use guard_engine::{
    MAX_FRAME_BYTES, Side,
    http::{Unreadable, decode, event_of, failure, frame_of, is_encoded, is_event_stream},
    is_json_message,
};
use hyper::{
    Request, Response, StatusCode, body::Incoming, header, header::HeaderValue,
    http::response::Parts,
};
use tokio::task::spawn_local;

use super::{
    cannot_carry,
    events::{Filter, send_back},
    exchange::{Exchange, Opened},
    shutdown::{CUT_SHORT, try_again},
    upstream::Unanswered,
};
use crate::{
    http::{INTERNAL_ERROR, Inflow, Outflow, Outlet, UNINSPECTABLE},
    session::{Passage, Waited},
};

const NO_ANSWER: &str = "the server did not answer, and may or may not have acted";

pub fn server_gone() -> Response<Outflow> {
    Outflow::json(
        StatusCode::BAD_GATEWAY,
        failure(None, UNINSPECTABLE, &format!("guard-agent: {NO_ANSWER}")),
    )
}

pub fn filtered(
    filter: Filter,
    mut head: Parts,
    body: Incoming,
    opened: Option<Opened>,
) -> Response<Outflow> {
    if is_encoded(&head.headers) {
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

async fn send(
    exchange: &Exchange,
    request: Request<Outflow>,
    opened: &mut Opened,
) -> Result<(Parts, Incoming), Unanswered> {
    let Exchange {
        link, head, talk, ..
    } = exchange;
    // A caller that hangs up now may resume, and get the reply on another stream.
    opened.were_taken = true;
    let response = link.send(request).await;
    opened.were_taken = response.as_ref().is_ok_and(|it| it.status().is_success());
    let (answer, body) = response?.into_parts();
    link.site.note_response(&link.who, talk, head, &answer);
    Ok((answer, body))
}

/// Sends a judged request, and answers in the server's own way.
pub async fn of_exchange(
    exchange: Exchange,
    request: Request<Outflow>,
    mut opened: Opened,
) -> Response<Outflow> {
    let (mut head, body) = match send(&exchange, request, &mut opened).await {
        Ok(answer) => answer,
        Err(Unanswered::Unsent) => return try_again(&exchange.head.uri),
        Err(Unanswered::CutShort) if !opened.requests.is_empty() => {
            return Outflow::json(StatusCode::OK, failures(&opened, CUT_SHORT));
        }
        Err(_) => return server_gone(),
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
    mut opened: Opened,
    outlet: &Outlet,
) {
    let line = match send(&exchange, request, &mut opened).await {
        Err(Unanswered::Unsent) => {
            failures(&opened, "the guard is restarting, and nothing has run")
        }
        Err(Unanswered::CutShort) => failures(&opened, CUT_SHORT),
        Err(Unanswered::Failed) => failures(&opened, NO_ANSWER),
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
    // A server may send its head long before its result. The caller decides how long to wait.
    let mut body = Inflow::new(body, &exchange.link.allowance, Duration::MAX);
    let reading = exchange.link.notice.in_time(body.read_all(MAX_FRAME_BYTES));
    let Some(read) = reading.await else {
        return Whole::Replaced(failures(opened, CUT_SHORT));
    };
    let sent = match read {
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
        Err(Unreadable::Charset) if !head.status.is_success() => sent.clone(),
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
        None if head.status.is_success() && !opened.requests.is_empty() => frame,
        // Clients quote an error page to the model, so it is judged as the error that it becomes.
        None => frame_of(&failure(
            opened.requests.first().map(|it| &it.id),
            INTERNAL_ERROR,
            &String::from_utf8_lossy(&plain),
        )),
    };
    let passage = exchange.talk.conversation.pass(Side::Server, frame).await;
    match settle(exchange, passage.unwrap_or_default()).await {
        Passage {
            is_original: true, ..
        } => Whole::Unchanged { sent, message },
        Passage {
            onward: Some(line), ..
        } => Whole::Replaced(line),
        Passage {
            is_consumed: true, ..
        } => Whole::Replaced(Bytes::new()),
        _ => withheld(&"it could not be inspected"),
    }
}

/// Waits out whatever is held, since a whole body cannot go in parts.
async fn settle(exchange: &Exchange, mut passage: Passage) -> Passage {
    let (mut lines, mut held) = (
        Vec::from_iter(passage.onward.clone()),
        std::mem::take(&mut passage.held),
    );
    send_back(exchange, passage.back.take());
    while let Some(mut wait) = held.pop() {
        match wait.next().await {
            Ok(Waited::Progress(_)) => held.push(wait),
            Ok(Waited::Ruled(ruled)) => {
                lines.extend(ruled.onward);
                held.extend(ruled.held);
                send_back(exchange, ruled.back);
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
            .requests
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
