//! Writes the lines that go out in place of a frame.

use std::borrow::Cow;

use bytes::Bytes;

use super::assess::{Assessment, Role};
use super::pending::PendingState;
use crate::mcp::{Method, Refusal};
use crate::model::{Decision, Forward, Side};

/// What the receiver and the sender get for a frame that cannot pass as it is.
pub(super) fn rewrite(
    from: Side,
    messages: &mut [Assessment<'_>],
    batch: bool,
    contact: Option<&str>,
) -> (Forward, Option<Bytes>) {
    let mut onward: Vec<Cow<'_, [u8]>> = Vec::new();
    let mut back = Vec::new();
    let is_edit_of_last_line = messages.iter().all(|message| {
        !message.report.hits.stops()
            && message
                .source
                .is_some_and(|source| !source.line().ends_with(b"\n"))
    });
    for message in messages {
        if message.report.hits.decision() == Decision::Hold {
            continue;
        }
        let Some(cause) = message.report.hits.blocker() else {
            let original = || Some(message.source?.raw().as_bytes().into());
            let edited = message.report.rewritten.take().map(Cow::Owned);
            onward.extend(edited.or_else(original));
            continue;
        };
        let Some(id) = &message.id else {
            continue;
        };
        let answer = |refusal: Refusal, method| {
            let receipt = message.receipt.as_ref().map(|receipt| &*receipt.id);
            let refusal = refusal.with_receipt(receipt).with_contact(contact);
            Cow::Owned(refusal.answer(id, method))
        };
        match message.role {
            Role::Request { .. } => {
                back.push(answer(Refusal::of_request(cause), message.method));
            }
            Role::Reply {
                request: Some((_, PendingState::Abandoned)),
                ..
            } => {}
            Role::Reply {
                request: None,
                has_content: true,
                ..
            } if from == Side::Server => {
                onward.push(answer(Refusal::of_reply(cause), Method::CallTool));
            }
            Role::Reply { .. } => onward.push(answer(Refusal::of_reply(cause), message.method)),
        }
    }
    let forward = match join(onward, batch) {
        None => Forward::Nothing,
        Some(line) if is_edit_of_last_line => Forward::Replaced(line.slice(..line.len() - 1)),
        Some(line) => Forward::Replaced(line),
    };
    (forward, join(back, batch))
}

/// One line from messages. Several that came in one line without a batch go out as a batch.
pub(super) fn join(mut messages: Vec<Cow<'_, [u8]>>, is_batch: bool) -> Option<Bytes> {
    let line = match messages.len() {
        0 => return None,
        1 if !is_batch => messages.pop()?.into_owned(),
        _ => {
            let mut batch = Vec::new();
            for message in messages {
                batch.push(if batch.is_empty() { b'[' } else { b',' });
                batch.extend_from_slice(&message);
            }
            batch.push(b']');
            batch
        }
    };
    Some(into_line(line))
}

pub(super) fn into_line(mut message: Vec<u8>) -> Bytes {
    if !message.ends_with(b"\n") {
        message.push(b'\n');
    }
    message.into()
}
