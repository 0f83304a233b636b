//! Sends a request to one upstream, translating where the two sides' revisions differ.

use std::rc::Rc;

use guard_engine::{
    Era,
    mcp::error::{INVALID_PARAMS, RESOURCE_NOT_FOUND},
};

use super::{parked::INPUT_KEY, session::Session};
use crate::{
    downstream::Audience,
    json::{Object, raw},
    protocol::{Replied, failure, message, result_of, success},
    upstream::{
        Event, Flight, Leg, Link, answer_upstream, is_input,
        lists::{TOOLS, read_whole_list},
        lost,
    },
};

const MAX_ROUNDS: usize = 32;
const MAX_TASK_AUDIENCES: usize = 1024;

pub async fn forward(
    session: &Rc<Session>,
    leg: &Rc<Leg>,
    request: Object,
    audience: Audience,
) -> Replied {
    let (link, method) = (
        leg.link().await?,
        request.text("method").unwrap_or_default(),
    );
    if method == "tools/call" && link.mirrors() && !leg.known.borrow().has_all_tools {
        read_whole_list(leg, &TOOLS).await;
        leg.known.borrow_mut().has_all_tools = true;
    }
    let request = leg.adapt(&link, request);
    let reply = match (session.downstream.era, link.is_stateless()) {
        (Era::Handshake, true) => call_in_rounds(session, leg, &link, request, audience).await,
        (Era::Stateless, false) => call_or_resume(session, leg, &link, request, audience).await,
        _ => call(session, leg, &link, request, audience).await,
    };
    let mut reply = reply.unwrap_or_else(|it| it);
    reply.edit("result", |result| {
        leg.known.borrow_mut().note_links(result);
        leg.expose_tasks(&method, result);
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
    leg: &Rc<Leg>,
    link: &Rc<Link>,
    request: Object,
    audience: Audience,
) -> Replied {
    let progress_token = audience.progress_token.clone();
    let makes_task = progress_token.is_some() && request.object("params").has("task");
    let flight = Flight::launch(leg, link, request, Some(audience)).await?;
    if makes_task {
        let audiences = &mut leg.known.borrow_mut().task_audiences;
        audiences.insert(
            flight.id,
            Audience {
                progress_token,
                ..session.downstream.audience()
            },
        );
        if audiences.len() > MAX_TASK_AUDIENCES {
            audiences.pop_first();
        }
    }
    Ok(flight.reply(leg.upstream.call_timeout).await)
}

/// Turns each `input_required` result into requests to the caller, and retries with the answers.
async fn call_in_rounds(
    session: &Session,
    leg: &Rc<Leg>,
    link: &Rc<Link>,
    mut request: Object,
    audience: Audience,
) -> Replied {
    for _ in 0..MAX_ROUNDS {
        let reply = call(session, leg, link, request.clone(), audience.clone()).await?;
        let result = reply.object("result");
        if result.text("resultType").as_deref() != Some("input_required") {
            return Ok(reply);
        }
        let mut answers = Object::default();
        for (key, input) in result.object("inputRequests").members() {
            let input = Object::parse(input).unwrap_or_default();
            let method = input.text("method").filter(|it| is_input(it));
            let method = method.ok_or_else(|| lost(link, "it asked for an unknown input"))?;
            let question = message(&method, input.object("params"));
            let answer = session
                .server_requests
                .ask(leg, link, question, &audience.sink)?
                .await;
            let answer = answer.map_err(|_| lost(link, "its question was not answered"))?;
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
    Err(lost(link, "it kept asking for input"))
}

/// Turns each of the upstream's requests into an `input_required` result.
async fn call_or_resume(
    session: &Session,
    leg: &Rc<Leg>,
    link: &Rc<Link>,
    request: Object,
    audience: Audience,
) -> Replied {
    let params = request.object("params");
    let mut flight = match params.text("requestState") {
        None => Flight::launch(leg, link, request, Some(audience)).await?,
        Some(state) => {
            let (flight, question) = session
                .parked
                .take(&state, link)
                .ok_or_else(|| failure(INVALID_PARAMS, "Invalid or expired requestState"))?;
            let Some(answer) = params.object("inputResponses").get_object(INPUT_KEY) else {
                return session.parked.park(flight, question);
            };
            flight.redirect(Some(audience));
            answer_upstream(leg, link, &question, success(answer)).await;
            flight
        }
    };
    loop {
        match flight.next(leg.upstream.call_timeout).await {
            Event::Reply(reply) => return Ok(reply),
            Event::Lost(reason) => return Err(lost(link, &reason)),
            Event::Question(question) => return session.parked.park(flight, question),
            Event::Acknowledged => {}
        }
    }
}
