//! The JSON-RPC envelope of a validated message.

use super::{Method, RawId};
use crate::cause::{self, Cause};
use crate::json::{Ambiguous, Kind, Value};

/// A JSON-RPC message's id, and whether it is a request or a reply.
pub struct Envelope<'a> {
    /// Absent in a notification, and when it is null.
    pub id: Option<RawId>,
    pub body: Body<'a>,
}

/// What a JSON-RPC message carries besides its id.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    /// A request or a notification. Peers run a call that has no id, so the two are judged alike.
    Request {
        method: Method,
        params: Option<Value<'a>>,
    },
    /// A result or an error.
    Reply { result: Option<Value<'a>> },
}

impl From<Ambiguous> for &'static Cause {
    fn from(_: Ambiguous) -> Self {
        cause::FRAME_DUPLICATE_KEY
    }
}

impl<'a> Envelope<'a> {
    pub fn read(message: Value<'a>) -> Result<Self, &'static Cause> {
        let [version, id, method, params, result, error] =
            message.fields(["jsonrpc", "id", "method", "params", "result", "error"])?;
        let answers = result.is_some() || error.is_some();
        let name = method.and_then(Value::as_str);
        let named = name.map(|name| Method::parse(&name.decode()));

        // Lax peers need no `jsonrpc`, but log lines have keys such as `method` and `error` too.
        let is_message = version.is_some()
            || named.is_some_and(|method| method != Method::Other)
            || (id.is_some() && answers && method.is_none());
        if !is_message {
            return Err(cause::FRAME_BANNER);
        }

        let body = match named {
            Some(method) if !answers => Body::Request { method, params },
            None if answers && method.is_none() => Body::Reply { result },
            _ => return Err(cause::FRAME_MALFORMED),
        };
        let id = id.filter(|id| id.kind() != Kind::Null);
        let id = id.map(|id| RawId::of(id).ok_or(cause::FRAME_MALFORMED));
        Ok(Self {
            id: id.transpose()?,
            body,
        })
    }
}
