//! The messages that the guard writes itself. None repeats anything from a peer but the id.

use super::error::{self, DENIED, RATE_LIMITED, UNINSPECTABLE};
use super::{Method, PartialFrame, RawId, reply};
use crate::cause::Cause;

/// The answer to a request that was not forwarded.
pub fn of_request(id: &RawId, method: Method, cause: &Cause) -> Vec<u8> {
    let outcome = "It was not forwarded and did not run.";
    refusal(id, method, cause, "refused this request", outcome)
}

/// What the requester gets in place of a reply that was not forwarded.
pub fn of_reply(id: &RawId, method: Method, cause: &Cause) -> Vec<u8> {
    let outcome = "The request did run, so repeating it repeats its effects.";
    refusal(id, method, cause, "withheld the reply", outcome)
}

/// The answer to a request whose reply may have been lost.
pub fn of_abandoned(id: &RawId, method: Method) -> Vec<u8> {
    let text = "guard-agent was interrupted while this request was under way, and its reply is \
                lost. It may or may not have run. Check its effects before you repeat it.";
    answer(id, method, UNINSPECTABLE, text)
}

/// The answers, a line each, to the requests in the first input of a server that is not let start.
pub fn of_unguarded(input: &[u8], text: &str) -> Vec<u8> {
    // Enough for a handshake and what a client sends on its heels.
    const MAX_ANSWERS: usize = 4;
    let lines = input.split_inclusive(|byte| *byte == b'\n');
    let requests = lines.flat_map(|line| PartialFrame::of(line).partial_messages);
    let answers = requests
        .filter_map(|request| Some(answer(&request.id?, request.method?, UNINSPECTABLE, text)));
    (answers.take(MAX_ANSWERS))
        .flat_map(|line| line.into_iter().chain(*b"\n"))
        .collect()
}

fn refusal(id: &RawId, method: Method, cause: &Cause, action: &str, outcome: &str) -> Vec<u8> {
    let rule = &cause.id;
    let reason = &cause.reason;
    let advice = &cause.advice;
    let text = format!("guard-agent {action} (rule {rule}): {reason}. {outcome} {advice}");
    let code = match rule.split_once('.') {
        Some(("frame", _)) => UNINSPECTABLE,
        Some(("rate_limit", _)) => RATE_LIMITED,
        _ => DENIED,
    };
    answer(id, method, code, &text)
}

/// A call gets a failed result, which its model can read. Any other request gets an error.
fn answer(id: &RawId, method: Method, code: i32, text: &str) -> Vec<u8> {
    match method {
        Method::CallTool => reply::text_result(id, text, true),
        _ => reply::error(id, &error::object(code, text)),
    }
}
