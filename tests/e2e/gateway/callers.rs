//! Callers over HTTP are kept apart from each other, and from the upstreams' secrets.

use std::io::{Read, Write};
use std::net::TcpStream;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{ERAS, await_exit, command, fixture, policy, shown, stateless, upstream, web_fixture};
use crate::harness::message::{call, initialize, request};
use crate::harness::{Client, Process, State, Wire, words};

pub struct ListeningGateway {
    pub address: String,
    _parts: (Process, Client, State),
}

fn key_of(user: &str) -> String {
    format!("the-test-key-that-belongs-to-{user}")
}

pub fn with_keys(upstreams: Value) -> String {
    let entry = |user| json!({"user": user, "sha256": hex::encode(digest(&SHA256, key_of(user).as_bytes()))});
    policy(
        upstreams,
        &format!("  api_keys: {}\n", json!(["ada", "bob"].map(entry))),
    )
}

impl ListeningGateway {
    pub fn start(policy: &str, flags: &[&str]) -> Self {
        let state = State::new(policy);
        let mut gateway = command(&state);
        gateway.args(["--listen", "127.0.0.1:0"]).args(flags);
        let (process, client) = Client::spawn(gateway, Wire::Pipes);
        let address = process.logged_between("listening on http://", "/mcp");
        Self {
            address,
            _parts: (process, client, state),
        }
    }

    /// Sends a request, and leaves its response to be read.
    pub fn begin(&self, verb: &str, user: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream
            .set_read_timeout(Some(std::time::Duration::from_secs(60)))
            .unwrap();
        let request = format!(
            "{verb} /mcp HTTP/1.1\r\nHost: {}\r\nAuthorization: Bearer {}\r\n\
             Content-Type: application/json\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n{body}",
            self.address,
            key_of(user),
            body.len(),
        );
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    /// The status, the session's header line and the body.
    pub fn send(&self, verb: &str, user: &str, headers: &str, body: &str) -> (u16, String, Value) {
        let (headers, mut response) = (
            format!("Accept: application/json\r\n{headers}"),
            String::new(),
        );
        let mut stream = self.begin(verb, user, &headers, body);
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        let session = head.lines().find(|line| line.starts_with("mcp-session-id"));
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        (
            status,
            format!("{}\r\n", session.unwrap_or_default()),
            body.parse().unwrap_or_default(),
        )
    }

    pub fn open(&self, user: &str) -> String {
        self.send("POST", user, "", &initialize("2025-11-25")).1
    }

    fn show(&self, user: &str, headers: &str, tool: &str) -> Value {
        shown(
            &self
                .send(
                    "POST",
                    user,
                    headers,
                    &call(1, tool, json!({"region": "é"})),
                )
                .2,
        )
    }
}

#[test]
fn callers_share_no_session_and_only_a_shared_process() {
    require!(NodeSdk);
    let mut common = upstream("common", "handshake");
    common["shared"] = json!(true);
    let policy = with_keys(json!({"own": upstream("own", "handshake"), "common": common}));
    let gateway = ListeningGateway::start(&policy, &["--max-sessions", "1"]);
    let (ada, bob) = (gateway.open("ada"), gateway.open("bob"));
    let pids = |tool| {
        [("ada", &ada), ("bob", &bob)].map(|(user, id)| gateway.show(user, id, tool)["pid"].take())
    };
    let (own, common) = (pids("own_show"), pids("common_show"));
    assert_ne!(own[0], own[1]);
    assert_eq!(common[0], common[1]);
    for verb in ["POST", "GET", "DELETE"] {
        let body = if verb == "POST" {
            call(1, "own_show", json!({}))
        } else {
            String::new()
        };
        assert_eq!(gateway.send(verb, "bob", &ada, &body).0, 404);
    }
    assert_eq!(gateway.send("DELETE", "ada", &ada, "").0, 200);
    await_exit(&own[0]);
    assert_eq!(gateway.show("bob", &bob, "common_show")["pid"], common[0]);
    // The idle session gives way.
    gateway.open("bob");
    await_exit(&own[1]);
}

#[test]
fn an_idle_session_expires_with_its_process() {
    require!(NodeSdk);
    let policy = with_keys(json!({"a": upstream("a", "handshake")}));
    let gateway = ListeningGateway::start(&policy, &["--idle-session", "3s"]);
    let session = gateway.open("ada");
    await_exit(&gateway.show("ada", &session, "a_show")["pid"]);
    assert_eq!(
        gateway
            .send("POST", "ada", &session, &request(1, "ping", json!({})))
            .0,
        404
    );
}

#[test]
fn an_upstream_gets_its_own_secrets_and_nothing_of_the_callers() {
    require!(NodeSdk);
    let (_server, url) = web_fixture();
    let secret = json!({"env": "GATEWAY_TEST_SECRET", "prefix": "Bearer "});
    let mut upstreams = json!({"local": {"command": words(&fixture("local")), "env": {"OWN": 1}}});
    for era in ERAS {
        upstreams[era] = json!({"url": url, "protocol": era, "headers": {"Authorization": secret}});
    }
    let gateway = ListeningGateway::start(&with_keys(upstreams), &[]);
    let headers =
        gateway.open("ada") + "Cookie: crumb\r\nMcp-Name: crumb\r\nMcp-Param-Region: crumb\r\n";
    for era in ERAS {
        let seen = gateway.show("ada", &headers, &format!("{era}_show"))["headers"].take();
        assert!(
            seen["authorization"]
                .as_str()
                .unwrap()
                .starts_with("Bearer ")
        );
        let text = seen.to_string();
        assert!(
            !text.contains("crumb") && !text.contains(&key_of("ada")),
            "{seen}"
        );
        let mirrored = ["mcp-name", "mcp-param-region"].map(|name| seen[name].as_str());
        assert_eq!(
            mirrored,
            ["show", "=?base64?w6k=?="].map(|it| (era == "stateless").then_some(it))
        );
    }
    let variables = gateway.show("ada", &headers, "local_show")["env"].to_string();
    assert!(variables.contains("\"OWN\"") && !variables.contains("GATEWAY_TEST_SECRET"));

    let body = request(1, "tools/call", stateless(json!({"name": "local_show"})));
    let mirrored = |name| {
        format!(
            "Mcp-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: {name}\r\n"
        )
    };
    let (status, _, reply) = gateway.send("POST", "ada", &mirrored("local_other"), &body);
    assert_eq!((status, &reply["error"]["code"]), (400, &json!(-32020)));
    let reply = gateway
        .send("POST", "ada", &mirrored("local_show"), &body)
        .2;
    assert_eq!(shown(&reply)["isStateless"], true);
}

#[test]
fn a_stream_is_not_to_be_buffered_and_a_mirrored_name_must_match_exactly() {
    require!(NodeSdk);
    let gateway =
        ListeningGateway::start(&with_keys(json!({"a": upstream("a", "handshake")})), &[]);
    let headers = format!("{}Accept: text/event-stream\r\n", gateway.open("ada"));
    let mut response = String::new();
    let mut stream = gateway.begin("POST", "ada", &headers, &call(1, "a_show", json!({})));
    stream.read_to_string(&mut response).unwrap();
    assert!(response.contains("x-accel-buffering: no\r\n"), "{response}");

    let body = request(1, "tools/call", stateless(json!({"name": "a_v1.0"})));
    for (name, status) in [("a_v1.0", 200), ("a_v1", 400)] {
        let headers = format!(
            "MCP-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: {name}\r\n"
        );
        assert_eq!(gateway.send("POST", "ada", &headers, &body).0, status);
    }
}
