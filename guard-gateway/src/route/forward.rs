//! Sends a request to one upstream, translating where the two sides' revisions differ.

use std::rc::Rc;

use guard_engine::{
    Era,
    mcp::error::{INVALID_PARAMS, RESOURCE_NOT_FOUND},
};

use super::{parked::INPUT_KEY, session::Session};
use crate::{
    downstream::Recipient,
    json::{Object, raw},
    protocol::{Replied, failure, message, result_of, success},
    upstream::{
        RequestEvent, UpstreamConnection, UpstreamRequest, UpstreamSession, answer_upstream,
        expired, is_input, lists::learn_tools, lost,
    },
};

const MAX_ROUNDS: usize = 32;
const MAX_TASK_RECIPIENTS: usize = 1024;

pub async fn forward(
    session: &Rc<Session>,
    upstream: &Rc<UpstreamSession>,
    request: Object,
    recipient: Recipient,
) -> Replied {
    let connection = upstream.connection().await?;
    let method = request.text("method").unwrap_or_default();
    if method == "tools/call" && connection.mirrors() {
        learn_tools(upstream).await;
    }
    let request = upstream.adapt(&connection, request);
    let reply = match (session.downstream.era, connection.is_stateless()) {
        (Era::Handshake, true) => {
            call_in_rounds(session, upstream, &connection, request, recipient).await
        }
        (Era::Stateless, false) => {
            call_or_resume(session, upstream, &connection, request, recipient).await
        }
        _ => call(session, upstream, &connection, request, recipient).await,
    };
    let mut reply = reply.unwrap_or_else(|reply| reply);
    reply.edit("result", |result| {
        upstream.catalogue.borrow_mut().note_links(result);
        upstream.expose_tasks(&method, result);
    });
    if session.downstream.era == Era::Stateless
        && reply.object("error").read("code") == Some(RESOURCE_NOT_FOUND)
    {
        reply.edit("error", |error| error.set("code", raw(INVALID_PARAMS)));
    }
    Ok(reply)
}

async fn call(
    session: &Session,
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    request: Object,
    recipient: Recipient,
) -> Replied {
    let progress_token = recipient.progress_token.clone();
    let makes_task = progress_token.is_some() && request.object("params").has("task");
    let in_flight = UpstreamRequest::start(upstream, connection, request, Some(recipient)).await?;
    if makes_task {
        let recipients = &mut upstream.catalogue.borrow_mut().task_recipients;
        recipients.insert(
            in_flight.id,
            Recipient {
                progress_token,
                ..session.downstream.recipient()
            },
        );
        if recipients.len() > MAX_TASK_RECIPIENTS {
            recipients.pop_first();
        }
    }
    Ok(in_flight.reply(upstream.config.call_timeout).await)
}

/// Turns each `input_required` result into requests to the caller, and retries with the answers.
async fn call_in_rounds(
    session: &Session,
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    mut request: Object,
    recipient: Recipient,
) -> Replied {
    for _ in 0..MAX_ROUNDS {
        let reply = call(
            session,
            upstream,
            connection,
            request.clone(),
            recipient.clone(),
        )
        .await?;
        let result = reply.object("result");
        if result.text("resultType").as_deref() != Some("input_required") {
            return Ok(reply);
        }
        let mut answers = Object::default();
        for (key, input) in result.object("inputRequests").members() {
            let input = Object::parse(input).unwrap_or_default();
            let method = input.text("method").filter(|method| is_input(method));
            let method = method.ok_or_else(|| lost(connection, "it asked for an unknown input"))?;
            let question = message(&method, input.object("params"));
            let answer = session
                .server_requests
                .ask(upstream, connection, question, &recipient.sink)?
                .await;
            let answer = answer.map_err(|_| lost(connection, "its question was not answered"))?;
            answers.set(key, result_of(answer)?);
        }
        request.edit("params", |params| {
            params.remove("requestState");
            params.set("inputResponses", answers);
            if let Some(state) = result.get("requestState") {
                params.set("requestState", state.clone());
            }
        });
    }
    Err(lost(connection, "it kept asking for input"))
}

/// Turns each of the upstream's requests into an `input_required` result.
async fn call_or_resume(
    session: &Session,
    upstream: &Rc<UpstreamSession>,
    connection: &Rc<UpstreamConnection>,
    request: Object,
    recipient: Recipient,
) -> Replied {
    let params = request.object("params");
    let mut in_flight = match params.text("requestState") {
        None => UpstreamRequest::start(upstream, connection, request, Some(recipient)).await?,
        Some(state) => {
            let (in_flight, question) = session
                .parked
                .take(&state, connection)
                .ok_or_else(|| failure(INVALID_PARAMS, "Invalid or expired requestState"))?;
            let Some(answer) = params.object("inputResponses").get_object(INPUT_KEY) else {
                return session.parked.park(in_flight, question);
            };
            in_flight.redirect(Some(recipient));
            answer_upstream(upstream, connection, &question, success(answer)).await;
            in_flight
        }
    };
    loop {
        match in_flight.next(upstream.config.call_timeout).await {
            RequestEvent::Reply(reply) => return Ok(reply),
            RequestEvent::Lost(reason) => return Err(lost(connection, &reason)),
            RequestEvent::Question(question) => return session.parked.park(in_flight, question),
            RequestEvent::Expired => return Err(expired(connection)),
            RequestEvent::Acknowledged(_) => {}
        }
    }
}
