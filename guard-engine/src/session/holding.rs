//! Takes the messages that wait for an approver out of their frame.

use bytes::Bytes;

use super::assess::{Assessment, Role};
use crate::json::Value;
use crate::mcp::RawId;
use crate::model::{Decision, Held};

/// A request's key is added once it has been opened.
pub fn take_out(messages: &[Assessment<'_>], is_batch: bool) -> Vec<Held> {
    let held = |(index, message): (usize, &Assessment<'_>)| {
        let source = message.source?;
        let line = own_line(source, is_batch);
        let (key, token) = match message.role {
            Role::Reply { request, .. } => (request.map(|(key, _)| key), None),
            Role::Request { .. } => {
                let meta = source
                    .hint("params")
                    .and_then(|params| params.hint("_meta"));
                let token = meta.and_then(|meta| RawId::of(meta.hint("progressToken")?));
                (None, token.filter(|_| message.id.is_some()))
            }
        };
        Some(Held {
            line,
            index,
            key,
            deferral: None,
            progress_token: token.filter(|token| token.as_ref().len() <= super::MAX_ID_BYTES),
        })
    };
    (messages.iter().enumerate())
        .filter(|(_, message)| message.report.hits.decision() == Decision::Hold)
        .filter_map(held)
        .collect()
}

/// A message as a frame of its own.
pub fn own_line(message: Value<'_>, is_batch: bool) -> Bytes {
    if is_batch {
        [b"[", message.raw().as_bytes(), b"]\n"].concat().into()
    } else if message.line().ends_with(b"\n") {
        Bytes::copy_from_slice(message.line())
    } else {
        // Other lines may pass it, so a last line needs its end.
        [message.line(), b"\n"].concat().into()
    }
}
