//! The words of MCP that the gateway speaks itself.

use bytes::Bytes;
use guard_engine::{
    Cleared, Unjudged,
    mcp::{
        MAX_BATCH, error,
        error::{INVALID_PARAMS, METHOD_NOT_FOUND, PARSE_ERROR, UNSUPPORTED_VERSION},
    },
};
use serde_json::json;

use crate::json::{Object, elements, raw};

pub const STATELESS: &str = "2026-07-28";
pub const LAST_HANDSHAKE: &str = "2025-11-25";
pub const HANDSHAKES: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", LAST_HANDSHAKE];

pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";
const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
pub const LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
pub const RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";

pub const APPS_EXTENSION: &str = "io.modelcontextprotocol/ui";
pub const SKILLS_EXTENSION: &str = "io.modelcontextprotocol/skills";
pub const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// For each kind of list: its capability, its notification, and its key in a listener's filter.
pub const CHANGES: [(&str, &str, &str); 3] = [
    (
        "tools",
        "notifications/tools/list_changed",
        "toolsListChanged",
    ),
    (
        "prompts",
        "notifications/prompts/list_changed",
        "promptsListChanged",
    ),
    (
        "resources",
        "notifications/resources/list_changed",
        "resourcesListChanged",
    ),
];

const LEVELS: [&str; 8] = [
    "debug",
    "info",
    "notice",
    "warning",
    "error",
    "critical",
    "alert",
    "emergency",
];

/// A whole reply either way, so that `?` can return an early one.
pub type Replied<T = Object> = Result<T, Object>;

pub fn severity(level: &str) -> Option<usize> {
    LEVELS.iter().position(|known| *known == level)
}

/// Whether a server may ask for input, or log, on behalf of such a request.
pub fn takes_input(method: &str) -> bool {
    matches!(
        method,
        "tools/call" | "prompts/get" | "resources/read" | "tasks/result"
    )
}

/// Takes tasks out of either side's capabilities. The two kinds of revision have different ones.
pub fn remove_tasks(capabilities: &mut Object) {
    capabilities.remove("tasks");
    capabilities.edit("extensions", |extensions| {
        extensions.remove(TASKS_EXTENSION)
    });
}

pub fn own_info() -> Bytes {
    raw(json!({"name": "guard-agent", "version": env!("CARGO_PKG_VERSION")}))
}

fn envelope() -> Object {
    Object::default().with("jsonrpc", raw("2.0"))
}

/// A notification, or a request that has yet to get its id.
pub fn message(method: &str, params: Object) -> Object {
    envelope()
        .with("method", raw(method))
        .with("params", params)
}

pub fn success(result: Object) -> Object {
    envelope().with("result", result)
}

pub fn failure(code: i32, text: &str) -> Object {
    envelope()
        .with("id", "null")
        .with("error", error::object(code, text))
}

pub fn refused(refusal: &guard_engine::Refusal) -> Object {
    envelope().with("id", "null").with("error", refusal.error())
}

pub fn failure_with(code: i32, text: &str, data: impl Into<Bytes>) -> Object {
    let mut reply = failure(code, text);
    reply.edit("error", |error| error.set("data", data));
    reply
}

pub fn unknown_method() -> Object {
    failure(METHOD_NOT_FOUND, "Method not found")
}

pub fn unreadable() -> Object {
    failure(PARSE_ERROR, "Parse error: expected a JSON-RPC message")
}

/// The members of a batch that is neither empty nor too long.
pub fn batch_in(line: &Bytes) -> Option<Vec<Bytes>> {
    elements(line).filter(|members| (1..=MAX_BATCH).contains(&members.len()))
}

/// Writes out a message for the caller: the gateway's own, or an upstream's that a verdict has
/// cleared, with the caller's ids and names put back.
pub fn for_caller(message: &Object) -> Cleared {
    Cleared::unjudged(message.to_bytes(), Unjudged::Routed)
}

pub fn result_of(reply: Object) -> Replied {
    reply.get_object("result").ok_or(reply)
}

/// Gives a reply the id of its request.
pub fn answering(request: &Object, reply: Object) -> Object {
    let id = request.get("id").filter(|id| is_id(id)).cloned();
    reply.with("id", id.unwrap_or("null".into()))
}

pub fn is_id(json: &[u8]) -> bool {
    matches!(json.first(), Some(b'"' | b'-' | b'0'..=b'9'))
}

/// One of the gateway's own ids or tokens, as a lax peer may echo it.
pub fn serial(json: Option<&Bytes>) -> Option<u64> {
    let text = str::from_utf8(json?).ok()?.trim_matches('"');
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

pub fn is_stateless(request: &Object) -> bool {
    request.meta().has(VERSION_KEY) || request.text("method").as_deref() == Some("server/discover")
}

pub fn check_envelope(meta: &Object) -> Replied<String> {
    let has_capabilities = meta.get_object(CAPABILITIES_KEY).is_some();
    (meta.text(VERSION_KEY).filter(|_| has_capabilities)).ok_or_else(|| {
        let text = format!("params._meta needs {VERSION_KEY} and {CAPABILITIES_KEY}");
        failure(INVALID_PARAMS, &text)
    })
}

pub fn check_version(version: &str) -> Replied<()> {
    (version == STATELESS).then_some(()).ok_or_else(|| {
        let data = raw(json!({"supported": [STATELESS], "requested": version}));
        failure_with(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
    })
}

/// Adds what a stateless caller needs of every result.
pub fn complete_result(method: &str, result: &mut Object) {
    result.set_default("resultType", raw("complete"));
    let is_cacheable = method.ends_with("/list")
        || matches!(method, "resources/read" | "skills/get" | "server/discover");
    if is_cacheable && result.text("resultType").as_deref() == Some("complete") {
        result.set_default("ttlMs", "0");
        // The policy may give each caller another answer.
        result.set("cacheScope", raw("private"));
    }
    result.edit("_meta", |meta| meta.set(SERVER_KEY, own_info()));
}
