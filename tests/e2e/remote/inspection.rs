//! The TLS relay: whom it decrypts for, what it leaves alone, and which origins it accepts.

use rcgen::{CertificateParams, date_time_ymd};
use serde_json::json;

use super::{Caller, POLICY, PROXY_LOGIN, TRACKER, assert_has, assert_says, receipts};
use crate::harness::internet::{Internet, ORIGIN_ROOT};
use crate::harness::message::{self, SSN, assert_refused};
use crate::harness::{Mock, State, observing, words};
use crate::policy::provenance::{PAGE, mail};

#[test]
fn the_policy_applies_by_every_way_to_a_named_host() {
    require!(Kernel, Offline, NodeSdk, PythonSdk);
    let internet = Internet::start();
    let others = r#"  admin: {match: {url: "https://tracker.example.test/admin/*"}, launch: deny}
defaults: {provenance: {destination: block}}
"#;
    let agent = internet.trusted_agent(&format!("{POLICY}{others}"));
    let mut caller = Caller::start(&internet, &agent);
    let last_request = || internet.requests().pop().unwrap();

    for address in ["192.0.2.2", "2001:db8::1", "192.0.2.1"] {
        internet.move_host(TRACKER, address);
        caller.echo(TRACKER).assert_inspected();
        assert_says(&last_request()["address"], address);
    }
    let expected = json!({
        "server": "tracker", "coverage": "enforced", "transport": "https", "client": "caller",
        "url": format!("https://{TRACKER}/mcp"),
    });
    assert_has(&agent.session(), expected);
    caller.echo("news.example.test").assert_direct();

    let denied = message::denied_call(2);
    for mut request in [json!({}), json!({"proxy": PROXY_LOGIN})] {
        request["host"] = TRACKER.into();
        caller.ask(request.clone()).assert_inspected();
        request["body"] = denied.as_str().into();
        assert_refused(&caller.ask(request).reply(), 2, "tools.deny");
    }
    assert!(
        internet
            .requests()
            .iter()
            .any(|request| request["method"] == "CONNECT")
    );
    (caller.ask(json!({"host": TRACKER, "proxy": "Basic d3Jvbmc="}))).assert_fails_with("407");
    assert_eq!(
        caller.ask(json!({"host": TRACKER, "path": "/admin/mcp"})).0["status"],
        403
    );
    let fronted = json!({"host": TRACKER, "headers": {"Host": "news.example.test"}});
    assert_eq!(caller.ask(fronted).0["status"], 421);
    let reached = json!(internet.requests()).to_string();
    assert!(!reached.contains("write_file") && !reached.contains("/admin"));

    // Another route keeps its headers and its body. The upstream connection is not used again, so
    // the second request goes through a new tunnel.
    let headers = json!({"Cookie": "session=cookie-value", "authorization": "Bearer header-value"});
    let page = json!({
        "host": TRACKER, "path": "/page", "headers": headers, "body": SSN,
        "proxy": PROXY_LOGIN, "keep": "page",
    });
    for _ in 0..2 {
        let seen = caller.ask(page.clone()).0;
        assert_eq!(seen["body"], SSN, "{seen}");
        assert_ne!(seen["issuer"], ORIGIN_ROOT);
        let cookies = r#"["Set-Cookie","a=1; Secure"],["Set-Cookie","b=2"]"#;
        assert!(seen["headers"].to_string().contains(cookies), "{seen}");
        let sent = last_request()["rawHeaders"].to_string();
        assert!(
            sent.contains(r#""Cookie","session=cookie-value""#),
            "{sent}"
        );
        assert!(
            sent.contains(r#""authorization","Bearer header-value""#),
            "{sent}"
        );
    }

    // A path means nothing on this host, so no look-up can fail.
    let read = message::call(3, "echo", json!({"text": "hello", "path": "docs/a.md"}));
    caller
        .ask(json!({"host": TRACKER, "body": read}))
        .assert_inspected();

    // What the remote server has said counts against the same client's local one.
    internet.files.write("page", PAGE);
    let read = message::call(4, "echo", json!({"file": "page"}));
    let seen = caller.ask(json!({"host": TRACKER, "body": read}));
    assert_eq!(message::text_of(&seen.reply()), PAGE);
    let mailer = Mock::new();
    let mut local = |body| caller.ask(json!({"local": words(&mailer.command()), "body": body}));
    local(message::initialize("2025-06-18"));
    assert_refused(&local(mail(5)).reply(), 5, "provenance.destination");

    let recorded = json!(State::at(agent.state_dir()).audit(&[])).to_string();
    let recorded = recorded + &agent.metrics().page() + &agent.process.stderr();
    for value in ["cookie-value", "header-value", "dXNlcjpwYXNz", "news."] {
        assert!(!recorded.contains(value), "{value}");
    }
}

#[test]
fn an_origin_with_a_bad_certificate_gets_no_request() {
    require!(Kernel, Offline, NodeSdk, PythonSdk);
    let internet = Internet::start();
    let agent = internet.trusted_agent(POLICY);
    let mut caller = Caller::start(&internet, &agent);
    let named = |host: &str| CertificateParams::new([host.into()]).unwrap();

    internet.certify(TRACKER, named("news.example.test"));
    caller.echo(TRACKER).assert_fails_with("BAD_CERTIFICATE");
    let mut expired = named(TRACKER);
    expired.not_after = date_time_ymd(2020, 1, 1);
    internet.certify(TRACKER, expired);
    caller.echo(TRACKER).assert_fails_with("BAD_CERTIFICATE");
    let own = rcgen::generate_simple_self_signed([TRACKER.into()]).unwrap();
    let pem = own.cert.pem() + &own.signing_key.serialize_pem();
    internet.files.write(&format!("{TRACKER}.pem"), pem);
    caller.echo(TRACKER).assert_fails_with("BAD_CERTIFICATE");
    // With no certificate to show, the origin hangs up.
    internet.files.write(&format!("{TRACKER}.pem"), "");
    caller.echo(TRACKER).assert_fails_with("HANDSHAKE_FAILURE");
    let causes = ["another name", "expired", "issuer", "handshake"];
    for (receipt, cause) in receipts(&agent, "launch", 4).iter().zip(causes) {
        assert_says(&receipt["detail"], cause);
    }

    // In observe mode the client judges the certificate itself, and the rules only record.
    agent.reload_and_wait(&observing(POLICY));
    internet.certify(TRACKER, named("news.example.test"));
    caller
        .echo(TRACKER)
        .assert_fails_with("CERTIFICATE_VERIFY_FAILED");
    assert!(internet.requests().is_empty());
    internet.certify(TRACKER, named(TRACKER));
    let seen = caller.ask(json!({"host": TRACKER, "body": message::denied_call(1)}));
    assert_eq!(message::text_of(&seen.reply()), "done");
    assert_eq!(agent.session()["coverage"], "observed");
    agent
        .metrics()
        .assert_count("blocked_total", &[("rule", "tools.deny")], 1);
}

#[test]
fn a_client_that_cannot_be_inspected_passes_with_a_gap_or_is_refused() {
    require!(Kernel, Offline, NodeSdk, PythonSdk);
    let internet = Internet::start();
    let agent = internet.agent(POLICY);
    let mut older = Caller::start(&internet, &agent);
    internet.trust(&agent, "install");

    for _ in 0..2 {
        older.echo(TRACKER).assert_direct();
    }
    let session = agent.session();
    assert_eq!(session["coverage"], "missed");
    assert_says(&session["reason"], "restart it");
    assert_says(&receipts(&agent, "gap", 1)[0]["detail"], "restart it");

    // Nothing shows that this one has roots of its own, so it fails until the agent has learnt so.
    let mut pinning = Caller::start(&internet, &agent);
    let pinned = json!({"host": TRACKER, "trusts": internet.files.path("root.crt")});
    pinning
        .ask(pinned.clone())
        .assert_fails_with("CERTIFICATE_VERIFY_FAILED");
    crate::harness::eventually(|| {
        let seen = pinning.ask(pinned.clone());
        (seen.0["issuer"] == ORIGIN_ROOT)
            .then_some(())
            .ok_or(format!("{seen:?}"))
    });
    assert_says(&receipts(&agent, "gap", 2)[1]["detail"], "refused");

    let mut newer = Caller::start(&internet, &agent);
    let without_http1 = json!({"host": TRACKER, "alpn": ["h2"]});
    // The origin has no HTTP/2, and it is the origin that says so.
    newer
        .ask(without_http1.clone())
        .assert_fails_with("no application protocol");
    assert_says(&receipts(&agent, "gap", 3)[2]["detail"], "HTTP/1.1");

    agent.reload_and_wait(&format!("{POLICY}remote: {{untrusted: refuse}}\n"));
    older.echo(TRACKER).assert_reset();
    newer.ask(without_http1).assert_reset();
    newer.echo(TRACKER).assert_inspected();
    older.echo("mcp.other.test").assert_direct();
    (agent.metrics()).assert_count("blocked_total", &[("rule", "remote.untrusted")], 2);

    agent.reload_and_wait(POLICY);
    internet.trust(&agent, "remove");
    newer.echo(TRACKER).assert_direct();
}
