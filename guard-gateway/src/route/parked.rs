//! Calls that a handshake upstream is still running, while a stateless caller finds the answer to
//! its question.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use guard_engine::mcp::error::INTERNAL_ERROR;
use tokio::time::Instant;

use crate::{
    json::{Object, raw},
    protocol::{Replied, failure, success},
    upstream::{ANSWER_TIMEOUT, MAX_QUESTIONS, UpstreamConnection, UpstreamRequest, random_token},
};

/// The question's key in `inputRequests`, and its answer's in `inputResponses`.
pub const INPUT_KEY: &str = "input";

struct Parked {
    in_flight: UpstreamRequest,
    question: Object,
    since: Instant,
}

/// One session's calls that wait for input, by the `requestState` that the caller was given.
#[derive(Default)]
pub struct ParkedCalls(RefCell<HashMap<String, Parked>>);

impl ParkedCalls {
    /// Keeps the call, and gives the `input_required` reply that asks its question.
    pub fn park(&self, in_flight: UpstreamRequest, question: Object) -> Replied {
        let state = random_token().filter(|_| self.0.borrow().len() < MAX_QUESTIONS);
        let state =
            state.ok_or_else(|| failure(INTERNAL_ERROR, "too many calls are waiting for input"))?;
        let mut input = question.clone();
        input.remove("jsonrpc");
        input.remove("id");
        let result = Object::default()
            .with("resultType", raw("input_required"))
            .with("inputRequests", Object::default().with(INPUT_KEY, input))
            .with("requestState", raw(&*state));
        in_flight.redirect(None);
        let since = Instant::now();
        self.0.borrow_mut().insert(
            state,
            Parked {
                in_flight,
                question,
                since,
            },
        );
        Ok(success(result))
    }

    /// The call and its question. A state is good once, and only for the upstream that asked.
    pub fn take(
        &self,
        state: &str,
        connection: &Rc<UpstreamConnection>,
    ) -> Option<(UpstreamRequest, Object)> {
        let parked = self.0.borrow_mut().remove(state)?;
        Rc::ptr_eq(&parked.in_flight.connection, connection)
            .then_some((parked.in_flight, parked.question))
    }

    pub fn expire(&self) {
        self.0
            .borrow_mut()
            .retain(|_, parked| parked.since.elapsed() < ANSWER_TIMEOUT);
    }

    pub fn clear(&self) {
        self.0.take();
    }
}
