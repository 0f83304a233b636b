//! MCP messages as lines, each with its LF, and checks on the answers.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

/// Made up, and valid. Published example numbers only raise a warning.
pub const SSN: &str = "536-90-4399";
pub const CARD: &str = "4539 7214 0863 5921";

pub const DENIED: i64 = -31001;
pub const UNINSPECTABLE: i64 = -31003;

pub fn line(message: Value) -> String {
    format!("{message}\n")
}

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> String {
    line(json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params}))
}

pub fn notification(method: &str, params: Value) -> String {
    line(json!({"jsonrpc": "2.0", "method": method, "params": params}))
}

pub fn result(id: impl Into<Value>, result: Value) -> String {
    line(json!({"jsonrpc": "2.0", "id": id.into(), "result": result}))
}

pub fn text_result(id: impl Into<Value>, text: &str) -> String {
    result(id, json!({"content": [{"type": "text", "text": text}]}))
}

pub fn log(text: &str) -> String {
    notification(
        "notifications/message",
        json!({"level": "info", "data": text}),
    )
}

pub fn initialize(version: &str) -> String {
    let client = json!({"name": "e2e", "version": "1.0.0"});
    let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": client});
    request(0, "initialize", params)
}

pub fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> String {
    request(
        id,
        "tools/call",
        json!({"name": tool, "arguments": arguments}),
    )
}

pub fn echo(id: impl Into<Value>, text: &str) -> String {
    call(id, "echo", json!({"text": text}))
}

/// A call that [`super::POLICY`] denies.
pub fn denied_call(id: impl Into<Value>) -> String {
    call(id, "write_file", json!({}))
}

/// Harmless text of exactly `length` bytes, that needs no escaping.
pub fn filler(length: usize) -> String {
    let phrase = "plain words and nothing else ";
    let mut text = phrase.repeat(length / phrase.len() + 1);
    text.truncate(length);
    text
}

/// The text with the tag taken out of each placeholder, since tags depend on a key.
pub fn untagged(text: impl AsRef<[u8]>) -> String {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\[REDACTED:[\w-]+):[a-z0-9]{10}\]").unwrap());
    let text = str::from_utf8(text.as_ref()).unwrap();
    TAG.replace_all(text, "$1]").into()
}

#[track_caller]
pub fn text_of(reply: &Value) -> &str {
    let text = reply["result"]["content"][0]["text"].as_str();
    text.unwrap_or_else(|| panic!("no text in {reply}"))
}

/// Checks the one shape of a refused call that every official client accepts.
#[track_caller]
pub fn assert_refused(reply: &Value, id: impl Into<Value>, rule: &str) {
    assert_eq!(reply["id"], id.into(), "{reply}");
    assert_eq!(reply["result"]["isError"], true, "{reply}");
    assert_eq!(reply["result"]["resultType"], "complete", "{reply}");
    assert_eq!(reply["result"].get("structuredContent"), None, "{reply}");
    assert!(text_of(reply).contains(rule), "{reply}");
}

/// The guard may not know that a frame it cannot read is a call, so either shape will do.
#[track_caller]
pub fn assert_uninspectable(reply: &Value) {
    if reply["error"]["code"] != UNINSPECTABLE {
        assert_refused(reply, reply["id"].clone(), "frame.");
    }
}
