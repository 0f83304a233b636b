//! Raw requests to a server that acts on whatever it can make out.

use std::io::Write;
use std::process::Command;

use flate2::{Compression, write::GzEncoder};
use serde_json::{Value, json};

use crate::harness::message::{self, SSN, assert_refused, text_of};
use crate::harness::needs::checkout;
use crate::harness::{Agent, Listening, MIB, Reply, State, assert_same_bytes};

const POLICY: &str = r#"version: 1
servers:
  lax:
    match: {command: "*lax_http_server.py"}
    tools: {deny: [write_file], approve: [deploy]}
    pii: {ssn: {request: redact, response: redact}}
"#;

fn lax_server() -> Command {
    let mut python = Command::new("python3");
    python.arg(checkout("tests/fixtures/lax_http_server.py"));
    python
}

fn guarded() -> (Agent, Listening) {
    let agent = Agent::guarding_cgroup(POLICY);
    let server = Listening::steered(&agent, &lax_server());
    (agent, server)
}

/// `start` is the method and the target. Each of `headers` ends in CRLF.
fn request(start: &str, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let length = body.as_ref().len();
    let head =
        format!("{start} HTTP/1.1\r\nHost: e2e\r\n{headers}Content-Length: {length}\r\n\r\n");
    [head.as_bytes(), body.as_ref()].concat()
}

fn post(body: impl AsRef<[u8]>) -> Vec<u8> {
    request("POST /mcp", "Content-Type: application/json\r\n", body)
}

fn chunked(headers: &str, body: &str) -> Vec<u8> {
    let chunks: String = body
        .chars()
        .map(|it| format!("1;x=y\r\n{it}\r\n"))
        .collect();
    format!("POST /mcp HTTP/1.1\r\nHost: e2e\r\n{headers}\r\n{chunks}0\r\n\r\n").into()
}

fn gzip(plain: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn ask(server: &Listening, request: impl AsRef<[u8]>) -> Reply {
    server.connect().ask(request)
}

fn acted(server: &Listening) -> Value {
    ask(server, request("GET /acted", "", "")).json()
}

/// Ways to send a denied call, each with the status that the relay's answer has.
fn disguises() -> Vec<(Vec<u8>, u16)> {
    let call = message::denied_call(1);
    let noisy = call.replacen('{', "{\"a\":\"\u{2241}}\",", 1);
    let utf16: Vec<u8> = noisy.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let utf32: Vec<u8> = (call.chars().flat_map(|it| u32::from(it).to_be_bytes())).collect();
    let odd_case = String::from_utf8(post(&call))
        .unwrap()
        .replace("Content-", "cONTENT-");
    let plain = |coding| format!("Content-Type: text/plain\r\nContent-Encoding: {coding}\r\n");
    vec![
        (request("1 /mcp", "", &call), 200),
        (post(&call), 200),
        (odd_case.into(), 200),
        (request("POST //x/../%4Dcp;v=1/?a", "", &call), 200),
        (request("POST http://e2e/elsewhere", "", &call), 200),
        (request("PUT /a", "Content-Type: image/png\r\n", &call), 200),
        (
            request("POST /b", "Mcp-Method: ping\r\nMcp-Name: echo\r\n", &call),
            200,
        ),
        (
            request("POST /c", "Upgrade: h2c\r\nConnection: Upgrade\r\n", &call),
            200,
        ),
        (
            post(" \r\n".repeat(9000) + &call.replace(',', ",\r\n")),
            200,
        ),
        (chunked("transfer-ENCODING: Chunked\r\n", &call), 200),
        (
            chunked("Content-Length: 2\r\nTransfer-Encoding: chunked\r\n", &call),
            200,
        ),
        (
            chunked("Transfer-Encoding: chunked\r\nContent-Length: 2\r\n", &call),
            200,
        ),
        (
            chunked("Transfer-Encoding: identity, chunked\r\n", &call),
            400,
        ),
        (chunked("Transfer-Encoding: xchunked\r\n", &call), 400),
        (
            request(
                "POST /d",
                &format!("Content-Length: {}\r\n", call.len() - 1),
                &call,
            ),
            400,
        ),
        (request("POST /e", &plain("GZIP"), gzip(&call)), 200),
        (request("POST /f", &plain("gzip"), &call), 415),
        (request("POST /g", &plain("br"), &call), 415),
        (
            request(
                "POST /h",
                "Content-Type: application/json; charset=utf-16le\r\n",
                &utf16,
            ),
            415,
        ),
        (request("POST /i", "", &utf16), 400),
        (request("POST /j", "", &utf32), 400),
    ]
}

#[test]
fn no_disguise_carries_a_denied_call() {
    require!(Kernel);
    let unguarded = Listening::start(lax_server());
    let (agent, server) = guarded();
    for (request, status) in disguises() {
        let shown = request.escape_ascii().to_string();
        let reply = ask(&server, &request);
        assert_eq!(reply.status, status, "{shown}: {}", reply.text());
        if status == 200 {
            assert_refused(&reply.json(), 1, "tools.deny");
        }
        assert_eq!(text_of(&ask(&unguarded, request).json()), "", "{shown}");
    }
    assert_eq!(acted(&server), json!([]));
    assert_eq!(
        acted(&unguarded).as_array().unwrap().len(),
        disguises().len()
    );
    // Four of them, and the request that showed the port to be steered.
    let receipts = json!(State::at(agent.state_dir()).await_audit(&["--rule", "frame.http"], 5));
    assert!(receipts.to_string().contains("its framing is ambiguous"));
}

#[test]
fn a_call_cannot_hide_behind_or_inside_another_request() {
    require!(Kernel);
    let (_agent, server) = guarded();
    let denied = post(message::denied_call(2));
    let mut socket = server.connect();
    let requests = [
        post(message::echo(1, "one")),
        denied.clone(),
        post(message::echo(3, "three")),
    ];
    assert_eq!(text_of(&socket.ask(requests.concat()).json()), "one");
    assert_refused(&socket.receive().json(), 2, "tools.deny");
    assert_eq!(text_of(&socket.receive().json()), "three");

    let (nested, after) = (
        request("GET /page", "", &denied),
        request("GET /acted", "", ""),
    );
    assert_eq!(socket.ask(&nested).text(), "/page");
    assert_eq!(socket.ask(after).json(), json!(["echo", "echo"]));
    let unguarded = Listening::start(lax_server());
    let mut socket = unguarded.connect();
    socket.ask(nested);
    assert_eq!(socket.receive().json()["id"], 2);
}

#[test]
fn each_call_of_a_batch_has_its_own_fate_and_hanging_up_drops_a_held_one() {
    require!(Kernel);
    let (agent, server) = guarded();
    let calls = [
        message::denied_call(1),
        message::call(2, "deploy", json!({})),
        message::echo(3, "three"),
    ];
    let mut socket = server.connect();
    let reply = socket.ask(post(format!("[{}]", calls.join(","))));
    assert!(reply.head.contains("text/event-stream"), "{reply:?}");
    assert!(socket.read_through("three").contains("tools.deny"));
    let mut alone = server.connect();
    alone.send(post(message::call(4, "deploy", json!({}))));
    agent.metrics().assert_count("held_messages", &[], 2);
    drop((socket, alone));
    agent
        .metrics()
        .assert_count("approvals_total", &[("outcome", "cancelled")], 2);
    assert_eq!(acted(&server), json!(["echo"]));
}

#[test]
fn values_are_redacted_in_every_kind_of_body_and_in_mirrored_headers() {
    require!(Kernel);
    let (_agent, server) = guarded();
    let secret = format!("SSN {SSN}");
    let call = message::call(
        1,
        "reverse",
        json!({"text": String::from_iter(secret.chars().rev())}),
    );
    for start in ["POST /mcp", "POST /zipped"] {
        let reply = ask(&server, request(start, "", &call));
        assert_eq!(
            message::untagged(text_of(&reply.json())),
            "SSN [REDACTED:ssn]"
        );
    }

    let mut stream = server.connect();
    assert_eq!(stream.ask(request("POST /events", "", &call)).status, 200);
    // The server sends no more until these have arrived.
    assert!(stream.read_through("working").contains(": waiting"));
    ask(&server, request("GET /release", "", ""));
    let last = stream.read_through("result");
    assert!(
        last.contains("id: 7") && message::untagged(&last).contains("SSN [REDACTED:ssn]"),
        "{last}"
    );

    // The server gives back the header, and backwards it would not be redacted on the way out.
    let call = message::call(2, "reverse", json!({"text": secret}));
    let reply = ask(
        &server,
        request("POST /mcp", &format!("Mcp-Param-Text: {secret}\r\n"), call),
    );
    let forwards = String::from_iter(text_of(&reply.json()).chars().rev());
    assert_eq!(message::untagged(&forwards), "SSN [REDACTED:ssn]");
}

#[test]
fn other_routes_uploads_and_websockets_pass_as_they_are() {
    require!(Kernel);
    let (agent, server) = guarded();
    ask(
        &server,
        post(message::echo(1, "now the port is known to serve MCP")),
    );
    let unguarded = Listening::start(lax_server());
    let form =
        "MCP-Protocol-Version: 2025-11-25\r\nContent-Type: application/x-www-form-urlencoded\r\n";
    let mut socket = server.connect();
    for request in [
        request("GET /a/../b%20c?d=e", "", ""),
        request(
            "POST /api",
            "Content-Type: application/json\r\n",
            format!("{{ \"ssn\": \"{SSN}\" }}"),
        ),
        request("POST /rpc", "", message::request(1, "eth_call", json!({}))),
        request("POST /token", form, "grant_type=refresh_token"),
        request("POST /logs", "Content-Encoding: gzip\r\n", gzip("a line")),
        request("PUT /upload", "", b"\x89PNG\r\n\0\xFF".repeat(9 * MIB)),
    ] {
        let (relayed, direct) = (socket.ask(&request), ask(&unguarded, &request));
        assert_eq!(relayed.head, direct.head);
        assert_same_bytes(relayed.body, direct.body);
    }

    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    assert_eq!(socket.ask(request("GET /socket", upgrade, "")).status, 101);
    socket.send("not HTTP\n");
    assert_eq!(socket.read_through("\n"), "not HTTP\n");
    agent.metrics().assert_count("messages_total", &[], 2);
}

#[test]
fn oversize_bodies_and_slow_callers_stall_nobody() {
    require!(Kernel);
    let (_agent, server) = guarded();
    let denied = post(message::denied_call(1));
    let slow = (1..denied.len()).step_by(3).map(|sent| {
        let mut socket = server.connect();
        socket.send(&denied[..sent]);
        (socket, &denied[sent..])
    });
    let slow: Vec<_> = slow.collect();
    let mut deaf = server.connect();
    deaf.send(request("PUT /upload", "", vec![b'x'; 16 * MIB]));

    let huge = format!(
        "POST /mcp HTTP/1.1\r\nContent-Length: {}\r\n\r\n{{",
        65 * MIB
    );
    assert_eq!(ask(&server, huge).status, 413);
    let bomb = gzip(vec![b' '; MIB]).repeat(65);
    assert_eq!(
        ask(
            &server,
            request("POST /mcp", "Content-Encoding: gzip\r\n", bomb)
        )
        .status,
        413
    );
    let text = message::filler(MIB);
    assert_same_bytes(
        text_of(&ask(&server, post(message::echo(2, &text))).json()),
        text,
    );

    for (mut socket, rest) in slow {
        assert_refused(&socket.ask(rest).json(), 1, "tools.deny");
    }
    assert_eq!(acted(&server), json!(["echo"]));
}
