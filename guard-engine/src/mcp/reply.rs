//! The envelopes of the replies that the guard writes. Every `id` and value here is JSON already.

pub fn result(id: impl AsRef<[u8]>, result: &str) -> Vec<u8> {
    envelope(id.as_ref(), "result", result)
}

pub fn error(id: impl AsRef<[u8]>, error: &str) -> Vec<u8> {
    envelope(id.as_ref(), "error", error)
}

/// The result of a `tools/call` with one block of plain text.
pub fn text_result(id: impl AsRef<[u8]>, text: &str, is_error: bool) -> Vec<u8> {
    let text = serde_json::Value::from(text);
    let json = format!(
        r#"{{"resultType":"complete","isError":{is_error},"content":[{{"type":"text","text":{text}}}]}}"#
    );
    result(id, &json)
}

fn envelope(id: &[u8], key: &str, value: &str) -> Vec<u8> {
    let rest = format!(r#","{key}":{value}}}"#);
    [br#"{"jsonrpc":"2.0","id":"#, id, rest.as_bytes()].concat()
}
