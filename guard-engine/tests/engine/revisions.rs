//! Each revision's messages, and every place where content travels in them.

use serde_json::{Value, json};

use crate::harness::*;

fn text() -> Value {
    json!({"type": "text", "text": SSN})
}

fn sampling() -> Value {
    json!({"messages": [{"role": "user", "content": text()}], "maxTokens": 10})
}

#[test]
fn a_session_is_guarded_in_every_handshake_revision() {
    for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"] {
        let hello = json!({"protocolVersion": version, "capabilities": {}});
        check(
            NO_WRITES,
            [
                client(request(0, "initialize", hello.clone())),
                server(result(0, hello)).labelled("initialize"),
                client(notification("notifications/initialized", json!({}))),
                client(call(1, "write_file", json!({}))).refused("tools.deny", 1),
                client(call(2, "read", json!({}))),
                server(request(2, "roots/list", json!({}))),
                client(result(2, json!({"roots": []}))).labelled("roots/list"),
                server(text_result(2, SSN))
                    .redacted("pii.ssn", SSN)
                    .labelled("tools/call"),
            ],
        );
    }
}

#[test]
fn a_session_is_guarded_with_no_handshake() {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    let call = |id: u8, name| request(id, "tools/call", json!({"name": name, "_meta": meta}));
    let page = |tools| {
        result(
            1,
            json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "tools": tools}),
        )
    };
    let done = json!({"resultType": "complete", "content": [text()]});
    check(
        NO_WRITES,
        [
            client(request(0, "server/discover", json!({"_meta": meta})))
                .labelled("server/discover"),
            server(page(json!([{"name": "write_file"}]))).becomes("tools.deny", page(json!([]))),
            client(call(2, "write_file")).refused("tools.deny", 2),
            client(call(3, "read")),
            server(result(3, done)).redacted("pii.ssn", SSN),
        ],
    );
}

#[test]
fn whatever_a_server_says_is_redacted() {
    let ask = json!({"method": "sampling/createMessage", "params": sampling()});
    let results = [
        json!({"instructions": SSN}),
        json!({"tools": [{"name": "a", "inputSchema": {"properties": {"b": {"default": SSN}}}}]}),
        json!({"resources": [{"uri": "a://b", "title": SSN}]}),
        json!({"prompts": [{"name": "a", "arguments": [{"description": SSN}]}]}),
        json!({"contents": [{"uri": "a://b", "text": SSN}]}),
        json!({"messages": [{"role": "user", "content": text()}]}),
        json!({"completion": {"values": [SSN]}}),
        json!({"content": [{"type": "resource", "resource": {"text": SSN}}]}),
        json!({"content": [{"type": "resource_link", "uri": "a://b", "name": SSN}]}),
        json!({"content": [text()], "structuredContent": {"a": [SSN]}}),
        json!({"task": {"taskId": "t", "statusMessage": SSN}}),
        json!({"taskId": "t", "status": "completed", "result": {"content": [text()]}}),
        json!({"resultType": "input_required", "inputRequests": {"a": ask}}),
        json!({"_meta": {"vendor": SSN}, "notYetInvented": SSN}),
    ];
    let error =
        json!({"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": SSN, "data": [SSN]}});
    let others = [
        error.to_string(),
        request(1, "sampling/createMessage", sampling()),
        request(1, "elicitation/create", json!({"message": SSN})),
        notification(
            "notifications/message",
            json!({"level": "info", "data": {"a": SSN}}),
        ),
        notification(
            "notifications/progress",
            json!({"progress": 1, "message": SSN}),
        ),
        notification(
            "notifications/tasks",
            json!({"taskId": "t", "result": {"content": [text()]}}),
        ),
    ];
    let lines = results
        .map(|body| result(1, body))
        .into_iter()
        .chain(others);
    check(
        "sampling: allow",
        lines.map(|line| server(line).redacted("pii.ssn", SSN)),
    );
}

#[test]
fn whatever_a_client_says_is_blocked() {
    let denied = || Gets::Error(json!(1), -31001);
    let answer = json!({"action": "accept", "content": {"a": SSN}});
    let requests = [
        request(
            1,
            "prompts/get",
            json!({"name": "a", "arguments": {"b": SSN}}),
        ),
        request(
            1,
            "resources/read",
            json!({"uri": format!("people://{SSN}")}),
        ),
        request(
            1,
            "completion/complete",
            json!({"argument": {"name": "a", "value": SSN}}),
        ),
        request(
            1,
            "tasks/update",
            json!({"taskId": "t", "inputResponses": {"a": answer}}),
        ),
    ];
    check(
        BUILT_IN,
        requests.map(|line| client(line).dropped("pii.ssn").answered(denied())),
    );
    let retry = json!({"name": "a", "inputResponses": {"a": answer}, "requestState": "s"});
    check(
        BUILT_IN,
        [
            client(request(2, "tools/call", retry)).refused("pii.ssn", 2),
            server(request(1, "elicitation/create", json!({"message": "Who?"}))),
            client(result(1, answer)).replaced("pii.ssn", denied()),
            client(result(1, json!({"role": "assistant", "content": text()})))
                .replaced("pii.ssn", denied()),
            client(notification(
                "notifications/cancelled",
                json!({"reason": SSN}),
            ))
            .dropped("pii.ssn"),
        ],
    );
}

#[test]
fn the_protocols_own_fields_are_left_alone() {
    let meta = json!({"progressToken": SSN, "traceparent": SSN, "tracestate": SSN, "baggage": SSN});
    let base64 = format!("AAAAAAAAAAAAAAA+{CARD}+AAAAAAAAAAAAA==");
    let media = json!([
        {"type": "image", "data": base64},
        {"data": base64, "type": "audio"},
        {"type": "resource", "resource": {"blob": base64}},
    ]);
    check(
        BUILT_IN,
        [
            client(request(
                SSN,
                "tools/list",
                json!({"cursor": SSN, "_meta": meta}),
            )),
            server(result(SSN, json!({"tools": [], "nextCursor": SSN}))),
            client(request(
                1,
                "tools/call",
                json!({"name": "a", "requestState": SSN}),
            )),
            server(result(
                1,
                json!({"requestState": SSN, "task": {"taskId": SSN}}),
            )),
            client(request(2, "tasks/get", json!({"taskId": SSN}))),
            server(notification(
                "notifications/progress",
                json!({"progressToken": SSN}),
            )),
            client(notification(
                "notifications/cancelled",
                json!({"requestId": SSN}),
            )),
            server(result(2, json!({"content": media}))),
        ],
    );
}

#[test]
fn the_same_keys_anywhere_else_are_content() {
    let disguises = [
        json!({"id": SSN}),
        json!({"cursor": SSN}),
        json!({"_meta": {"progressToken": SSN}}),
        json!({"type": "image", "data": SSN}),
    ];
    for data in disguises {
        check(
            BUILT_IN,
            [
                client(call(1, "a", data.clone())).refused("pii.ssn", 1),
                server(result(1, json!({"structuredContent": data}))).redacted("pii.ssn", SSN),
            ],
        );
    }
    let prose = format!("this is no picture but the number {SSN}");
    let results = [
        json!({"nextCursor": [SSN]}),
        json!({"requestState": {"a": SSN}}),
        json!({"content": [{"type": "image", "data": prose}]}),
    ];
    check(
        BUILT_IN,
        results.map(|body| server(result(1, body)).redacted("pii.ssn", SSN)),
    );
}
