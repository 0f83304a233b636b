//! Sends a request to one upstream, translating where the two sides' revisions differ.

use std::rc::Rc;

use guard_engine::Era;
use tokio::time::Instant;

use super::{lists::TOOLS, session::Session};
use crate::{
    json::{Object, raw},
    protocol::{
        CAPABILITIES_KEY, CLIENT_KEY, INTERNAL_ERROR, INVALID_PARAMS, LEVEL_KEY,
        RESOURCE_NOT_FOUND, Replied, VERSION_KEY, failure, message, result_of, success,
    },
    upstream::{Audience, Event, Flight, Leg, Link, MAX_QUESTIONS, is_input, lost, random_token},
};

const MAX_ROUNDS: usize = 32;
const MAX_TASK_AUDIENCES: usize = 1024;
const INPUT_KEY: &str = "input";

/// A call that a handshake upstream is still running, while a stateless caller finds its answer.
pub struct Parked {
    flight: Flight,
    question: Object,
    pub since: Instant,
}

impl Session {
    /// Puts a request in the upstream's revision.
    pub fn adapt(&self, link: &Link, mut request: Object) -> Object {
        request.edit("params", |params| {
            if link.is_stateless() != (self.era == Era::Stateless) {
                params.remove("task");
            }
            params.edit("_meta", |meta| match link.is_stateless() {
                true => self.stamp(&link.upstream, meta),
                false => {
                    for key in [VERSION_KEY, CAPABILITIES_KEY, CLIENT_KEY, LEVEL_KEY] {
                        meta.remove(key);
                    }
                }
            });
        });
        request
    }

    /// For a request that should be quick, and needs no input.
    pub async fn query(&self, leg: &Rc<Leg>, link: &Rc<Link>, request: Object) -> Replied {
        result_of(
            match Flight::launch(leg, link, self.adapt(link, request), None).await {
                Ok(flight) => flight.reply(leg.upstream.list_timeout).await,
                Err(reply) => reply,
            },
        )
    }

    pub async fn forward(
        self: &Rc<Self>,
        leg: &Rc<Leg>,
        request: Object,
        audience: Audience,
    ) -> Replied {
        let (link, method) = (
            leg.link().await?,
            request.text("method").unwrap_or_default(),
        );
        if method == "tools/call" && link.mirrors() && !leg.known.borrow().has_all_tools {
            self.read_whole_list(leg, &TOOLS).await;
            leg.known.borrow_mut().has_all_tools = true;
        }
        let request = self.adapt(&link, request);
        let reply = match (self.era, link.is_stateless()) {
            (Era::Handshake, true) => self.call_in_rounds(leg, &link, request, audience).await,
            (Era::Stateless, false) => self.call_or_resume(leg, &link, request, audience).await,
            _ => self.call(leg, &link, request, audience).await,
        };
        let mut reply = reply.unwrap_or_else(|it| it);
        reply.edit("result", |result| {
            leg.note_links(result);
            leg.expose_tasks(&method, result);
        });
        if self.era == Era::Stateless
            && reply.object("error").read("code") == Some(RESOURCE_NOT_FOUND)
        {
            reply.edit("error", |error| error.set("code", raw(INVALID_PARAMS)));
        }
        Ok(reply)
    }

    async fn call(
        &self,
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
                    ..self.audience()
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
        &self,
        leg: &Rc<Leg>,
        link: &Rc<Link>,
        mut request: Object,
        audience: Audience,
    ) -> Replied {
        for _ in 0..MAX_ROUNDS {
            let reply = self
                .call(leg, link, request.clone(), audience.clone())
                .await?;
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
                let answer = self.ask(leg, link, question, &audience.sink)?.await;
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
        &self,
        leg: &Rc<Leg>,
        link: &Rc<Link>,
        request: Object,
        audience: Audience,
    ) -> Replied {
        let params = request.object("params");
        let mut flight = match params.text("requestState") {
            None => Flight::launch(leg, link, request, Some(audience)).await?,
            Some(state) => {
                let parked = self.parked.borrow_mut().remove(&state);
                let parked = parked.filter(|it| Rc::ptr_eq(&it.flight.link, link));
                let Parked {
                    flight, question, ..
                } = parked
                    .ok_or_else(|| failure(INVALID_PARAMS, "Invalid or expired requestState"))?;
                let Some(answer) = params
                    .object("inputResponses")
                    .get(INPUT_KEY)
                    .and_then(Object::parse)
                else {
                    return self.park(flight, question);
                };
                flight.redirect(Some(audience));
                leg.answer(link, &question, success(answer)).await;
                flight
            }
        };
        loop {
            match flight.next(leg.upstream.call_timeout).await {
                Event::Reply(reply) => return Ok(reply),
                Event::Lost(reason) => return Err(lost(link, &reason)),
                Event::Question(question) => return self.park(flight, question),
                Event::Acknowledged => {}
            }
        }
    }

    fn park(&self, flight: Flight, question: Object) -> Replied {
        let state = random_token().filter(|_| self.parked.borrow().len() < MAX_QUESTIONS);
        let state =
            state.ok_or_else(|| failure(INTERNAL_ERROR, "too many calls are waiting for input"))?;
        let mut input = question.clone();
        drop((input.remove("jsonrpc"), input.remove("id")));
        let result = Object::default()
            .with("resultType", raw("input_required"))
            .with("inputRequests", Object::default().with(INPUT_KEY, input))
            .with("requestState", raw(&*state));
        flight.redirect(None);
        let since = Instant::now();
        self.parked.borrow_mut().insert(
            state,
            Parked {
                flight,
                question,
                since,
            },
        );
        Ok(success(result))
    }
}
