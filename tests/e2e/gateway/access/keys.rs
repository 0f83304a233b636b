//! API keys, local accounts, and web pages.

use std::os::unix::net::UnixStream;

use nix::unistd::{User, geteuid};
use serde_json::json;

use super::rig::{KEY, PATIENCE, Rig, bearer, exchange, hello, key_entry, keyed, rest};
use crate::harness::Scratch;

fn own_name() -> String {
    User::from_uid(geteuid()).unwrap().unwrap().name
}

#[test]
fn a_key_gives_its_user_and_groups_and_goes_no_further() {
    let mut intern = key_entry("sam", "k-intern");
    intern["groups"] = json!(["interns"]);
    let rig = Rig::new(json!({"api_keys": [intern, key_entry("ci", KEY)]}));
    let session = rig.session(&format!("aUtHoRiZaTiOn:   bEaReR  {KEY}\r\n"));
    assert!(rig.call(&session, "mock_echo").text.contains("marco"));
    let refused = rig.call(&rig.session(&bearer("k-intern")), "mock_echo");
    assert!(refused.text.contains("tools.deny"), "{refused:?}");
    for (user, decision) in [("ci", "allow"), ("sam", "deny")] {
        rig.state.await_audit(
            &["--tool", "echo", "--user", user, "--decision", decision],
            1,
        );
    }
    let borrowed = session.replace(KEY, "k-intern");
    assert_eq!(rig.call(&borrowed, "mock_echo").status, 404);
    let (_, bare) = session.split_once("\r\n").unwrap();
    assert_eq!(rig.call(bare, "mock_echo").status, 401);
    assert_eq!(rig.mock.acted(), ["echo"]);
    rig.assert_never_recorded(KEY);
}

#[test]
fn bad_keys_get_401_and_a_receipt() {
    let mut old = key_entry("old", "k-old");
    old["expires"] = json!("2020-01-01");
    let rig = Rig::new(json!({"api_keys": [old, key_entry("ci", KEY)]}));
    let digest = key_entry("", KEY)["sha256"].take();
    let cases = [
        ("missing", vec![String::new()]),
        ("expired", vec![bearer("k-old")]),
        (
            "unknown_key",
            vec![bearer(&format!("{KEY}0")), bearer(digest.as_str().unwrap())],
        ),
        (
            "malformed",
            vec![
                bearer(""),
                bearer("ключ"),
                bearer(KEY).repeat(2),
                format!("Authorization: {KEY}\r\n"),
                format!("Authorization: Basic {KEY}\r\n"),
            ],
        ),
    ];
    for (reason, attempts) in cases {
        for headers in &attempts {
            let reply = rig.send(hello(headers));
            assert_eq!(reply.status, 401, "{headers}");
            assert!(reply.header("www-authenticate").starts_with("Bearer "));
        }
        rig.assert_refusals(reason, attempts.len() as u32);
    }
    rig.assert_never_recorded(KEY);
}

#[test]
fn a_flood_of_failures_is_summarised_and_hides_no_other_kind() {
    let mut rig = Rig::new(keyed(json!({})));
    for _ in 0..200 {
        assert_eq!(rig.send(hello(&bearer("guess"))).status, 401);
    }
    rig.send(hello(""));
    rig.assert_refusals("missing", 1);
    rig.metrics()
        .assert_count("gateway_refusals_total", &[], 201);
    rig.stop();
    let receipts = rig.state.audit(&["--rule", "gateway.unknown_key"]);
    let summary = receipts.last().unwrap()["detail"].as_str().unwrap();
    assert_eq!(receipts.len(), 31);
    assert!(summary.starts_with("refused 170 more"), "{summary}");
    assert_eq!(rig.process.stderr().matches("not known").count(), 31);
    rig.state.verified();
}

#[test]
fn a_reload_ends_a_revoked_keys_stream_and_never_opens_the_door() {
    let rig = Rig::new(json!({"api_keys": [key_entry("ci", KEY), key_entry("bo", "k-bo")]}));
    let stream = rig.open_stream(&rig.session(&bearer("k-bo")));
    rig.reload(keyed(json!({})));
    rest(stream);
    assert_eq!(rig.assert_refusals("lapsed", 1)[0]["user"], "bo");
    assert_eq!(rig.send(hello(&bearer("k-bo"))).status, 401);
    assert_eq!(rig.send(hello(&bearer(KEY))).status, 200);
    rig.reload(json!({}));
    assert_eq!(rig.send(hello("")).status, 401);
    assert_eq!(rig.send(hello(&bearer(KEY))).status, 401);
}

#[test]
fn it_does_not_listen_beyond_loopback_without_credentials() {
    for section in [json!({}), json!({"local_callers": {"users": [own_name()]}})] {
        Rig::assert_does_not_start("0.0.0.0:0", section, "without authentication");
    }
    Rig::assert_does_not_start("8080", json!({}), "HOST:PORT");
}

#[test]
fn an_emptied_list_of_keys_admits_nobody() {
    assert_eq!(
        Rig::new(json!({"api_keys": []})).send(hello("")).status,
        401
    );
    Rig::assert_does_not_start("127.0.0.1:0", json!({"api_keys": null}), "expected a list");
}

#[test]
fn on_loopback_the_kernel_names_the_caller() {
    let rig = Rig::new(json!({}));
    rig.call(&rig.session(""), "mock_echo");
    assert_eq!(
        rig.state.await_audit(&["--tool", "echo"], 1)[0]["user"],
        own_name()
    );
    rig.reload(json!({"local_callers": {"users": ["someone-else"]}}));
    assert_eq!(rig.send(hello("")).status, 403);
    rig.assert_refusals("account", 1);
}

#[test]
fn a_unix_socket_admits_listed_accounts() {
    let files = Scratch::new();
    let path = files.path("mcp.sock");
    let address = format!("unix:{}", path.display());
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    let mut rig = Rig::listening(&address, json!({}));
    let status = |headers: &str| {
        let stream = UnixStream::connect(&path).unwrap();
        stream.set_read_timeout(PATIENCE).unwrap();
        exchange(stream, hello(headers)).status
    };
    assert_eq!(status(""), 200);
    Rig::assert_does_not_start(&address, json!({}), "in use");
    rig.reload(json!({"local_callers": {"groups": ["no-such-group"]}}));
    assert_eq!(status(""), 403);
    // A reverse proxy on the socket must not lend its account to those behind it.
    rig.reload(keyed(json!({})));
    assert_eq!((status(""), status(&bearer(KEY))), (401, 200));
    rig.reload(keyed(json!({"local_callers": {"users": [own_name()]}})));
    assert_eq!((status(""), status(&bearer("wrong"))), (200, 401));
    rig.stop();
    assert!(!path.exists());
    let file = format!("unix:{}", files.write("notes", "mine").display());
    Rig::assert_does_not_start(&file, json!({}), "no socket");
    assert_eq!(files.read_text("notes"), "mine");
}

#[test]
fn other_sites_and_rebound_names_are_kept_out() {
    let rig = Rig::new(json!({}));
    let to_host = |host: &str| {
        let request = String::from_utf8(hello("")).unwrap();
        rig.send(request.replace("localhost", host)).status
    };
    let from = |origin: &str| rig.send(hello(&format!("Origin: {origin}\r\n")));
    for host in ["LOCALHOST:1", "127.0.0.1", "[::1]:80"] {
        assert_eq!(to_host(host), 200, "{host}");
    }
    for host in [
        "evil.test",
        "localhost.evil.test",
        "127.0.0.1.evil.test",
        "a@localhost",
    ] {
        assert_eq!(to_host(host), 403, "{host}");
    }
    assert_eq!(to_host("localhost\r\nHost: evil.test"), 400);
    assert_eq!(from("http://localhost:6274").status, 200);
    for origin in ["https://app.test", "null", "http://localhost.evil.test"] {
        assert_eq!(from(origin).status, 403, "{origin}");
    }
    rig.assert_refusals("host", 4);
    rig.assert_refusals("origin", 3);

    rig.reload(
        json!({"allowed_hosts": ["*.Corp.test"], "allowed_origins": ["https://App.test:443/"]}),
    );
    assert_eq!(
        (to_host("mcp.corp.test:8"), to_host("evilcorp.test")),
        (200, 403)
    );
    assert_eq!(from("http://localhost:6274").status, 403);
    let listed = from("https://app.test");
    assert_eq!(listed.status, 200);
    assert_eq!(
        listed.header("access-control-allow-origin"),
        "https://app.test"
    );
    let asking =
        "Origin: https://app.test\r\nAccess-Control-Request-Headers: authorization\r\n\r\n";
    let preflight = rig.send(super::rig::head("OPTIONS", asking));
    assert_eq!(
        preflight.header("access-control-allow-headers"),
        "authorization"
    );
}
