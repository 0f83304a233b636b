//! What needs no trust: listing remote servers, and refusing the denied ones.

use serde_json::json;

use super::{Caller, POLICY, PROXY_LOGIN, TRACKER, assert_has, assert_says, receipts};
use crate::harness::internet::Internet;
use crate::harness::{State, eventually, observing};

const CONFIGURED: &str = "wiki.other.test";
const DENIALS: &str = r#"  banned: {match: {url: "https://banned.example.test/*"}, launch: deny}
  domain: {match: {url: "https://*.denied.test/*"}, launch: deny}
"#;

fn configure(caller: &Caller) {
    let server = json!({"type": "http", "url": format!("https://{CONFIGURED}/mcp")});
    let settings = json!({"mcpServers": {"wiki": server}});
    caller.home.write(".claude.json", settings.to_string());
}

#[test]
fn known_hosts_are_listed_and_no_others() {
    require!(Kernel, Offline, NodeSdk, PythonSdk);
    let internet = Internet::start();
    internet.move_host("mcp.other.test", "2001:db8::1");
    let agent = internet.agent(&observing(&format!("{POLICY}{DENIALS}")));
    let mut caller = Caller::start(&internet, &agent);
    configure(&caller);

    for request in [
        json!({"host": "news.example.test"}),
        json!({"host": "news.other.test", "proxy": PROXY_LOGIN}),
        json!({"host": TRACKER}),
        json!({"host": "Tracker.Example.Test"}),
        json!({"host": "mcp.other.test"}),
        json!({"host": "mcp.example.test", "proxy": PROXY_LOGIN}),
        json!({"host": CONFIGURED}),
        // The name comes in a later segment than the first.
        json!({"host": "banned.example.test", "mss": 88}),
    ] {
        caller.ask(request).assert_direct();
    }

    let sessions = agent.sessions(5);
    let pid = caller.process.pid().as_raw_pid();
    for (server, host) in [
        ("tracker", TRACKER),
        ("banned", "banned.example.test"),
        ("mcp.other.test", "mcp.other.test"),
        ("mcp.example.test", "mcp.example.test"),
        (CONFIGURED, CONFIGURED),
    ] {
        let session = sessions.iter().find(|session| session["server"] == server);
        let session = session.unwrap_or_else(|| panic!("no {server} in {sessions:#?}"));
        let expected = json!({
            "coverage": "missed", "transport": "https", "url": format!("https://{host}"),
            "user": "root", "client": "caller", "client_pid": pid,
        });
        assert_has(session, expected);
        let advice = if server == host {
            "no entry"
        } else {
            "trust install"
        };
        assert_says(&session["reason"], advice);
    }
    let metrics = agent.metrics();
    metrics.assert_count("sessions", &[("coverage", "missed")], 5);
    metrics.assert_count("launches_denied_total", &[("outcome", "observed")], 1);
    for receipt in receipts(&agent, "session_start", 5) {
        assert_has(&receipt, json!({"user": "root", "client": "caller"}));
        assert_says(&receipt["detail"], "missed: ");
    }

    drop(caller);
    agent.sessions(0);
    receipts(&agent, "session_end", 5);
    let all = json!(State::at(agent.state_dir()).audit(&[])).to_string();
    assert!(!(all + &metrics.page() + &agent.process.stderr()).contains("news."));
}

#[test]
fn a_denied_host_gets_no_handshake() {
    require!(Kernel, Offline, NodeSdk, PythonSdk);
    let internet = Internet::start();
    let agent = internet.agent(&format!("{POLICY}{DENIALS}"));
    let mut caller = Caller::start(&internet, &agent);
    let banned = "banned.example.test";

    for address in ["192.0.2.1", "192.0.2.2", "2001:db8::1"] {
        internet.move_host(banned, address);
        caller.echo(banned).assert_reset();
    }
    internet.move_host(banned, "192.0.2.1");
    caller
        .ask(json!({"host": banned, "mss": 88}))
        .assert_reset();
    caller
        .ask(json!({"host": banned, "proxy": PROXY_LOGIN}))
        .assert_reset();
    caller.echo("any.denied.test").assert_reset();
    assert!(internet.requests().is_empty());
    let refusals = receipts(&agent, "launch", 6);
    assert_has(
        &refusals[0],
        json!({"server": "banned", "client": "caller", "decision": "deny"}),
    );
    (agent.metrics()).assert_count("launches_denied_total", &[("server", "banned")], 5);

    // They share its address.
    let open = json!({"host": "mcp.other.test", "keep": "open"});
    let bystander = json!({"host": "news.example.test", "keep": "bystander"});
    for request in [&open, &bystander, &json!({"host": TRACKER})] {
        caller.ask(request.clone()).assert_direct();
    }
    agent.sessions(2);

    // As an allowlist, the policy refuses every known host that it does not name.
    configure(&caller);
    agent.reload_and_wait(&format!(
        "{POLICY}    launch: allow\ndefaults: {{launch: deny}}\n"
    ));
    assert!(caller.ask(open).0.get("error").is_some());
    caller.echo("mcp.other.test").assert_reset();
    caller.ask(bystander).assert_direct();
    caller.echo("news.other.test").assert_direct();
    caller.echo(TRACKER).assert_direct();
    // A host that has just been configured is found by its first connection.
    eventually(|| {
        let seen = caller.echo(CONFIGURED);
        seen.0.get("error").map(drop).ok_or(format!("{seen:?}"))
    });
    let before = internet.requests().len();
    caller.echo(CONFIGURED).assert_reset();
    assert_eq!(internet.requests().len(), before);
}
