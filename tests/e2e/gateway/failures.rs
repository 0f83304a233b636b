//! Upstreams that die, hang, are denied or are changed, and the gateway's own end.

use rustix::process::Signal;
use serde_json::json;

use super::{Caller, await_exit, command, policy, shown, upstream};
use crate::harness::{State, run_to_end};

#[test]
fn a_dead_or_hung_upstream_fails_alone_and_comes_back() {
    require!(NodeSdk);
    let upstreams = json!({
        "a": upstream("a", "handshake"),
        "b": upstream("b", "handshake"),
        "mute": {"command": ["sleep", "600"], "list_timeout_seconds": 1},
        "missing": {"command": ["/nonexistent"]},
        "banned": upstream("banned", "handshake"),
    });
    let mut caller = Caller::start(
        "handshake",
        &policy(upstreams, "servers: {banned: {launch: deny}}\n"),
    );
    let tools = caller.ask("tools/list", json!({}))["result"]["tools"].take();
    assert_eq!(tools.as_array().unwrap().len(), 2, "{tools}");
    assert_eq!(caller.call("missing_show")["error"]["code"], -32603);
    assert_eq!(caller.call("banned_show")["error"]["code"], -31001);
    caller.state.await_audit(&["--rule", "launch.deny"], 2);

    let before = ["a_show", "b_show"].map(|tool| shown(&caller.call(tool))["pid"].take());
    assert_eq!(caller.call("a_exit")["error"]["code"], -32603);
    assert_eq!(shown(&caller.call("b_show"))["pid"], before[1]);
    assert_ne!(shown(&caller.call("a_show"))["pid"], before[0]);
}

#[test]
fn a_reload_changes_the_upstreams_and_sigterm_leaves_nothing() {
    require!(NodeSdk);
    let only = |name: &str| policy(json!({name: upstream(name, "handshake")}), "");
    let mut caller = Caller::start("handshake", &only("a"));
    let old = shown(&caller.call("a_show"));
    caller.state.files.replace("policy.yaml", only("b"));
    caller.process.signal(Signal::HUP);
    caller.next("method", "notifications/tools/list_changed");
    await_exit(&old["pid"]);
    let new = shown(&caller.call("b_show"));

    caller.send(
        "slow",
        "tools/call",
        json!({"name": "b_hang", "_meta": {"progressToken": 1}}),
    );
    caller.next("method", "notifications/progress");
    caller.process.signal(Signal::TERM);
    assert!(caller.process.wait().success());
    await_exit(&new["pid"]);
    assert_eq!(caller.state.verified()["sealed"], true);
}

#[test]
fn a_bad_upstream_is_refused_at_the_start() {
    let bare = json!({"command": ["x"], "prefix": false});
    for (upstreams, cause) in [
        (json!({}), "no gateway.upstreams"),
        (json!({"a": {}}), "either `command` or `url`"),
        (json!({"a b": {"command": ["x"]}}), "letters, digits"),
        (json!({"a": {"url": "ftp://localhost"}}), "http or https"),
        (
            json!({"a": {"url": "http://localhost", "headers": {"Mcp-Name": "x"}}}),
            "sets this header",
        ),
        (
            json!({"a": {"command": ["x"], "env": {"K": {"env": "GATEWAY_UNSET"}}}}),
            "GATEWAY_UNSET is not set",
        ),
        (json!({"a": bare, "b": bare}), "only one upstream"),
    ] {
        let state = State::new(&policy(upstreams, ""));
        let mut gateway = command(&state);
        gateway.arg("--stdio");
        let finished = run_to_end(gateway, "");
        assert_eq!(finished.code, Some(2), "{finished:?}");
        assert!(finished.stderr.contains(cause), "{finished:?}");
    }
}

#[test]
fn a_role_and_a_servers_mode_decide_which_upstream_is_denied() {
    let upstreams = json!({"a": upstream("a", "handshake"), "b": upstream("b", "handshake")});
    let rules = "mode: observe\ncontact: the help desk\nservers: {a: {mode: enforce}}\n\
        roles: {all: {users: ['*'], defaults: {launch: deny}}}\n";
    let mut caller = Caller::start("handshake", &policy(upstreams, rules));
    let data = caller.call("a_show")["error"]["data"].take();
    assert_eq!(
        [&data["rule"], &data["contact"]],
        ["launch.deny", "the help desk"]
    );
    assert!(shown(&caller.call("b_show"))["pid"].is_number());
}
