//! JSON-RPC's error codes, and the one builder of error replies.

use bytes::Bytes;

use super::RawId;

/// The message is not JSON.
pub const PARSE_ERROR: i32 = -32700;
/// The message is JSON, but not a request.
pub const INVALID_REQUEST: i32 = -32600;
/// The receiver has no such method.
pub const METHOD_NOT_FOUND: i32 = -32601;
/// The parameters do not fit the method.
pub const INVALID_PARAMS: i32 = -32602;
/// The receiver failed for a reason of its own.
pub const INTERNAL_ERROR: i32 = -32603;

/// MCP: the server has no resource with that URI.
pub const RESOURCE_NOT_FOUND: i32 = -32002;
/// MCP: an HTTP header differs from the part of the body that it repeats.
pub const HEADER_MISMATCH: i32 = -32020;
/// MCP: the request needs a capability that the client did not declare.
pub const MISSING_CAPABILITY: i32 = -32021;
/// MCP: the receiver does not speak the requested revision.
pub const UNSUPPORTED_VERSION: i32 = -32022;

/// The guard's own: the policy denies the message.
pub const DENIED: i32 = -31001;
/// The guard's own: a rate limit has been reached.
pub const RATE_LIMITED: i32 = -31002;
/// The guard's own: the message could not be inspected, or was lost.
pub const UNINSPECTABLE: i32 = -31003;

/// The JSON of a reply's `error` member.
pub fn object(code: i32, text: &str) -> String {
    let text = serde_json::Value::from(text);
    format!(r#"{{"code":{code},"message":{text}}}"#)
}

/// A whole error reply, with no line end. Its id is null if the request's is unknown.
pub fn reply(id: Option<&RawId>, code: i32, text: &str) -> Bytes {
    let id = id.map_or(&b"null"[..], AsRef::as_ref);
    super::reply::error(id, &object(code, text)).into()
}
