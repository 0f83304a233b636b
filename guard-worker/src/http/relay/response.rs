//! Takes the server's answer to the session's driver, and on to the caller.

use std::time::Duration;

use guard_engine::{
    Cleared, MAX_FRAME_BYTES, Side, Unjudged,
    http::{Unreadable, decode, frame_of, is_encoded, is_event_stream},
    is_json_message,
    mcp::{
        error,
        error::{INTERNAL_ERROR, UNINSPECTABLE},
    },
};
use hyper::{
    Request, Response, StatusCode, body::Incoming, header, header::HeaderValue,
    http::response::Parts,
};
use tokio::task::spawn_local;

use super::{
    cannot_carry,
    events::{EventFilter, send_back},
    exchange::{Exchange, Opened},
    shutdown::{CUT_SHORT, try_again},
    upstream::Unanswered,
};
use crate::{
    http::{BodyReader, BodySender, OutgoingBody},
    session::Dispatch,
};

const NO_ANSWER: &str = "the server did not answer, and may or may not have acted";

pub fn server_gone() -> Response<OutgoingBody> {
    OutgoingBody::error(
        StatusCode::BAD_GATEWAY,
        UNINSPECTABLE,
        &format!("guard-agent: {NO_ANSWER}"),
    )
}

pub fn filtered(
    filter: EventFilter,
    mut head: Parts,
    body: Incoming,
    opened: Option<Opened>,
) -> Response<OutgoingBody> {
    if is_encoded(&head.headers) {
        return cannot_carry(
            StatusCode::BAD_GATEWAY,
            "the server compressed its event stream",
        );
    }
    head.headers.remove(header::CONTENT_LENGTH);
    let (sender, outgoing) = OutgoingBody::channel();
    spawn_local(async move { filter.run(body, &sender, opened).await });
    Response::from_parts(head, outgoing)
}

async fn send(
    exchange: &Exchange,
    request: Request<OutgoingBody>,
    opened: &mut Opened,
) -> Result<(Parts, Incoming), Unanswered> {
    let Exchange {
        connection,
        head,
        session,
        ..
    } = exchange;
    // A caller that hangs up now may resume, and get the reply on another stream.
    opened.were_taken = true;
    let response = connection.send(request).await;
    opened.were_taken = response
        .as_ref()
        .is_ok_and(|response| response.status().is_success());
    let (answer, body) = response?.into_parts();
    connection
        .state
        .note_response(&connection.identity, session, head, &answer);
    Ok((answer, body))
}

/// Sends a judged request, and answers in the server's own way.
pub async fn of_exchange(
    exchange: Exchange,
    request: Request<OutgoingBody>,
    mut opened: Opened,
) -> Response<OutgoingBody> {
    let (mut head, body) = match send(&exchange, request, &mut opened).await {
        Ok(answer) => answer,
        Err(Unanswered::Unsent) => return try_again(&exchange.head.uri),
        Err(Unanswered::CutShort) if !opened.requests.is_empty() => {
            return OutgoingBody::json(StatusCode::OK, failures(&opened, CUT_SHORT));
        }
        Err(_) => return server_gone(),
    };
    if is_event_stream(&head.headers) {
        let filter = EventFilter::new(exchange.connection, exchange.head, Some(exchange.session));
        return filtered(filter, head, body, Some(opened));
    }
    let body = match judge_whole(&exchange, &head, body, &opened).await {
        Whole::Unchanged { sent, .. } => {
            return Response::from_parts(head, OutgoingBody::whole(sent));
        }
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
    Response::from_parts(head, OutgoingBody::whole(body))
}

/// Sends a judged request, and puts its answer on a stream that is already open.
pub async fn into_stream(
    exchange: Exchange,
    request: Request<OutgoingBody>,
    mut opened: Opened,
    sender: &BodySender,
) {
    let line = match send(&exchange, request, &mut opened).await {
        Err(Unanswered::Unsent) => {
            failures(&opened, "the guard is restarting, and nothing has run")
        }
        Err(Unanswered::CutShort) => failures(&opened, CUT_SHORT),
        Err(Unanswered::Failed) => failures(&opened, NO_ANSWER),
        Ok((head, body)) if is_event_stream(&head.headers) => {
            let filter =
                EventFilter::new(exchange.connection, exchange.head, Some(exchange.session));
            return filter.run(body, sender, Some(opened)).await;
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
        let _ = sender.send(Ok(line.to_event())).await;
    }
}

/// What the caller gets for a response that is not a stream.
enum Whole {
    /// `message` is absent if the body is not JSON-RPC, as with an error page.
    Unchanged {
        sent: Cleared,
        message: Option<Cleared>,
    },
    Replaced(Cleared),
}

async fn judge_whole(exchange: &Exchange, head: &Parts, body: Incoming, opened: &Opened) -> Whole {
    let withheld = |why: &dyn std::fmt::Display| {
        Whole::Replaced(failures(
            opened,
            &format!("the reply was withheld, since {why}"),
        ))
    };
    // A server may send its head long before its result. The caller decides how long to wait.
    let mut body = BodyReader::new(body, &exchange.connection.quota, Duration::MAX);
    let reading = exchange
        .connection
        .shutdown
        .in_time(body.read_all(MAX_FRAME_BYTES));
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
                sent: Cleared::unjudged(sent, Unjudged::NotMcp),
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
            exchange.connection.state.note_message(&exchange.head, line);
            frame
        }
        Some(_) => frame,
        None if head.status.is_success() && !opened.requests.is_empty() => frame,
        // Clients quote an error page to the model, so it is judged as the error that it becomes.
        None => frame_of(&error::reply(
            opened.requests.first().map(|request| &request.id),
            INTERNAL_ERROR,
            &String::from_utf8_lossy(&plain),
        )),
    };
    let dispatch = exchange.session.driver.pass(Side::Server, frame).await;
    let dispatch = dispatch.unwrap_or_default();
    let is_original = dispatch.delivery.is_original;
    let is_consumed = dispatch.is_consumed();
    let mut lines = await_rulings(exchange, dispatch).await;
    if is_original {
        Whole::Unchanged {
            sent: Cleared::unjudged(sent, Unjudged::SameMessage),
            message: lines.pop().filter(|_| message.is_some()),
        }
    } else if lines.is_empty() && !is_consumed {
        withheld(&"it could not be inspected")
    } else {
        Whole::Replaced(Cleared::batch(lines))
    }
}

/// Waits out whatever is held, since a whole body cannot go in parts. Gives all that goes on.
async fn await_rulings(exchange: &Exchange, dispatch: Dispatch) -> Vec<Cleared> {
    let mut lines = Vec::from_iter(dispatch.delivery.onward);
    let mut held = dispatch.held;
    send_back(exchange, dispatch.delivery.reply);
    while let Some(wait) = held.pop() {
        if let Ok(Some(ruled)) = wait.ruling(async |_| {}).await {
            lines.extend(ruled.delivery.onward);
            held.extend(ruled.held);
            send_back(exchange, ruled.delivery.reply);
        }
    }
    lines
}

/// An error for each request that can no longer be answered.
pub fn failures(opened: &Opened, why: &str) -> Cleared {
    let words = format!("guard-agent: {why}");
    let errors = opened.requests.iter().map(|request| {
        let reply = error::reply(Some(&request.id), UNINSPECTABLE, &words);
        Cleared::unjudged(reply, Unjudged::OwnMessage)
    });
    Cleared::batch(errors.collect())
}
