//! A client that sends much at once, and an upstream that is slow to start.

use std::collections::HashSet;

use serde_json::json;

use super::{Caller, fixture, policy, shown, upstream};
use crate::harness::message::{call, notification};
use crate::harness::{Mock, Scratch, scaled, words};

#[test]
fn every_pipelined_call_is_answered_even_after_the_input_ends() {
    let mock = Mock::new();
    let upstreams = json!({"mock": {"command": words(&mock.command())}});
    let mut caller = Caller::start("handshake", &policy(upstreams, ""));
    let count = scaled(1500, 20_000);
    let calls = (0..count).map(|id| call(id, "mock_echo", json!({"text": "hello"})));
    caller.client.send(String::from_iter(calls));
    caller.client.close_input();
    let mut answered = HashSet::new();
    for _ in 0..count {
        let reply = caller.client.receive();
        assert!(reply["result"].is_object(), "{reply}");
        assert!(answered.insert(reply["id"].as_u64()));
    }
}

#[test]
fn a_cancellation_gets_past_the_calls_that_wait() {
    require!(NodeSdk);
    let mut caller = Caller::start(
        "handshake",
        &policy(json!({"a": upstream("a", "handshake")}), ""),
    );
    let hanging = (0..512).map(|id| call(id, "a_hang", json!({})));
    caller.client.send(String::from_iter(hanging));
    caller.send("dropped", "tools/call", json!({"name": "a_exit"}));
    caller.send("last", "tools/call", json!({"name": "a_show"}));
    for id in [json!("dropped"), json!(0)] {
        (caller.client).send(notification(
            "notifications/cancelled",
            json!({"requestId": id}),
        ));
    }
    assert_eq!(shown(&caller.next("id", "last"))["tool"], "show");
}

/// The gateway answers without the upstream, which starts only after `delay`.
fn assert_appears_late(delay: &str) {
    let files = Scratch::new();
    let script = format!("until [ -e \"$0\" ]; do sleep 0.05; done; sleep {delay}; exec \"$@\"");
    let start = ["sh", "-c", &script, files.path("go").to_str().unwrap()].map(String::from);
    let upstreams = json!({
        "mute": {"command": ["sleep", "600"], "list_timeout_seconds": 1, "start_timeout_seconds": 1},
        "slow": {"command": ([start.to_vec(), words(&fixture("slow"))].concat()), "list_timeout_seconds": 1},
    });
    let mut caller = Caller::start("handshake", &policy(upstreams, ""));
    assert_eq!(
        caller.ask("tools/list", json!({}))["result"]["tools"],
        json!([])
    );
    caller.process.await_log("upstream mute is down");
    files.write("go", "");
    std::thread::sleep(std::time::Duration::from_secs(delay.parse().unwrap()));
    caller.next("method", "notifications/tools/list_changed");
    assert_eq!(shown(&caller.call("slow_show"))["seen"][0], "initialize");
    assert!(!caller.process.stderr().contains("upstream slow is down"));
}

#[test]
fn a_slow_upstream_appears_once_it_has_started() {
    require!(NodeSdk);
    assert_appears_late("0");
}

#[test]
#[ignore = "only with --full"]
fn an_upstream_may_take_70_seconds_to_start() {
    require!(NodeSdk);
    assert_appears_late("70");
}
