//! The rules, as a client and a server meet them.

use serde_json::json;

use crate::harness::message::{self, CARD, DENIED, SSN, assert_refused, text_of};
use crate::harness::{Mock, POLICY, Session, Via, assert_same_bytes, eventually};

test_every_way!(
    a_denied_call_is_refused_and_counted,
    a_denied_resource_gets_an_error,
    denied_entries_vanish_from_every_page,
    personal_data_is_blocked_in_requests,
    personal_data_is_redacted_in_every_copy,
    a_named_server_gets_its_own_rules,
);

fn a_denied_call_is_refused_and_counted(via: Via) {
    let mut session = Session::open(via);
    let reply = session.client.ask(message::denied_call("first"));
    assert_refused(&reply, "first", "tools.deny");
    for look_alike in [
        "WRITE_FILE",
        " write_file ",
        "wr\u{456}te_file",
        "write_\u{200b}file",
    ] {
        let reply = session.client.ask(message::call(1, look_alike, json!({})));
        assert_refused(&reply, 1, "tools.deny");
    }
    assert_eq!(text_of(&session.client.ask(message::echo(2, "on"))), "on");
    assert_eq!(session.mock.acted(), ["echo"]);

    let metrics = session.agent.metrics();
    let server = ("server", Mock::NAME);
    metrics.assert_count("blocked_total", &[server, ("rule", "tools.deny")], 5);
    metrics.assert_count("sessions", &[server, ("coverage", "enforced")], 1);
    for (direction, decision, count) in [
        ("to_server", "block", 5),
        ("to_server", "allow", 1),
        ("to_client", "allow", 1),
    ] {
        let call = ("method", "tools/call");
        let labels = [
            server,
            call,
            ("direction", direction),
            ("decision", decision),
        ];
        metrics.assert_count("messages_total", &labels, count);
    }
    assert_eq!(metrics.get("/healthz").unwrap().0, 200);
    assert_eq!(metrics.get("/readyz").unwrap().0, 200);
    assert_eq!(metrics.get("/nothing").unwrap().0, 404);
}

fn a_denied_resource_gets_an_error(via: Via) {
    let read = |id, uri| message::request(id, "resources/read", json!({"uri": uri}));
    let mut session = Session::open(via);
    let refusal = session.client.ask(read(1, "file:///etc/hostname"));
    assert_eq!(refusal["id"], 1);
    assert_eq!(refusal["error"]["code"], DENIED, "{refusal}");

    let allowed = read(2, "file:///srv/notes.txt");
    assert_eq!(session.client.ask(&allowed)["result"], json!({}));
    assert_same_bytes(session.mock.received(), allowed);
}

fn denied_entries_vanish_from_every_page(via: Via) {
    let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
    let page = |tools| json!({"tools": tools, "nextCursor": "more", "x-new": 1});
    let mut session = Session::open(via);
    for (id, mut params) in [(1, json!({})), (2, json!({"cursor": "more"}))] {
        let listed = page(vec![tool("echo"), tool("write_file"), tool("read_file")]);
        let output = session.mock.output(message::result(id, listed));
        params["steps"] = json!([mock_server::Step::Emit(output)]);
        let reply = session
            .client
            .ask(message::request(id, "tools/list", params));
        assert_eq!(reply["result"], page(vec![tool("echo"), tool("read_file")]));
    }
}

fn personal_data_is_blocked_in_requests(via: Via) {
    let mut session = Session::open(via);
    for (rule, value) in [("pii.ssn", SSN), ("pii.credit_card", CARD)] {
        let reply = session
            .client
            .ask(message::echo(1, &format!("it is {value}")));
        assert_refused(&reply, 1, rule);
        let log = session.agent.process.stderr();
        let everything_said = format!("{reply} {log} {}", session.agent.metrics().page());
        assert!(!everything_said.contains(value), "{everything_said}");
    }
    let published = "SSN 123-45-6789, card 4111 1111 1111 1111";
    let reply = session.client.ask(message::echo(2, published));
    assert_eq!(text_of(&reply), published);
    assert_eq!(session.mock.acted(), ["echo"]);
}

fn personal_data_is_redacted_in_every_copy(via: Via) {
    // Far enough in that a scanner which gives up early misses it.
    let filler = message::filler(200_000);
    let text = format!("{filler} SSN {SSN}, card {CARD}.");
    let content = json!([{"type": "text", "text": text}]);
    let result =
        json!({"content": content, "structuredContent": {"rows": [text]}, "isError": true});
    let reply = message::result(1, result);
    let mut session = Session::open(via);
    session.server_says(1, &reply);

    let redacted = reply
        .replace(SSN, "[REDACTED:ssn]")
        .replace(CARD, "[REDACTED:credit_card]");
    assert_same_bytes(message::untagged(session.client.receive_line()), redacted);
    let labels = [("method", "tools/call"), ("decision", "redact")];
    let metrics = session.agent.metrics();
    metrics.assert_count("messages_total", &labels, 1);
}

fn a_named_server_gets_its_own_rules(via: Via) {
    // `wrap` is told the name, and `run` finds it by the match.
    let name = if via == Via::Wrap {
        Mock::NAME
    } else {
        "notes"
    };
    let policy = format!(
        "{POLICY}servers:
  other: {{match: {{command: '*other-server*'}}, tools: {{deny: [echo]}}}}
  {name}: {{match: {{command: '*mock-server *'}}, tools: {{deny: ['read_*']}}}}
"
    );
    let mut session = Session::open_under(via, &policy);
    for tool in ["read_file", "write_file"] {
        let reply = session.client.ask(message::call(1, tool, json!({})));
        assert_refused(&reply, 1, "tools.deny");
        let labels = [("server", name), ("tool", tool)];
        let metrics = session.agent.metrics();
        metrics.assert_count("blocked_total", &labels, 1);
    }
    assert_eq!(text_of(&session.client.ask(message::echo(2, "on"))), "on");
}

#[test]
fn sighup_reloads_the_policy_for_a_live_session() {
    require!(Kernel);
    let mut session = Session::open(Via::RunCgroup);
    session.agent.reload(&POLICY.replace("write_file", "echo"));
    eventually(|| {
        let reply = session.client.ask(message::echo(1, "still allowed"));
        let refused = reply["result"]["isError"] == true;
        refused.then_some(()).ok_or(reply.to_string())
    });
    assert_eq!(
        text_of(&session.client.ask(message::denied_call(2))),
        "done"
    );
}

#[test]
fn a_bad_reload_keeps_the_old_policy() {
    require!(Kernel);
    let mut session = Session::open(Via::RunCgroup);
    session.agent.reload("version: 1\nmdoe: observe\n");
    session.agent.process.await_log("mdoe");
    let reply = session.client.ask(message::denied_call(1));
    assert_refused(&reply, 1, "tools.deny");
}
