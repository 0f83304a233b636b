//! An upstream, and a bridge under `wrap`, fall under the entries for their URL.

use serde_json::json;

use super::{Caller, policy, web_fixture};
use crate::harness::{State, eventually, run_to_end};

#[test]
fn an_entry_for_its_url_gives_an_upstream_its_rules() {
    let (_server, url) = web_fixture();
    let with_rules = |rules: &str| {
        let entry = format!("servers: {{tracker: {{match: {{url: '{url}'}}, {rules}}}}}");
        policy(json!({"web": {"url": format!("{url}?key=1")}}), &entry)
    };
    let mut caller = Caller::start("handshake", &with_rules("tools: {deny: ['*']}"));
    let refusal = caller.call("web_show").to_string();
    assert!(refusal.contains("tools.deny"), "{refusal}");

    (caller.state.files).replace("policy.yaml", with_rules("launch: deny"));
    eventually(|| {
        let reply = caller.call("web_show").to_string();
        reply.contains("launch.deny").then_some(()).ok_or(reply)
    });
}

#[test]
fn a_name_of_the_users_choice_does_not_start_a_bridge_to_a_denied_url() {
    let entry = "{match: {url: 'https://closed.test'}, launch: deny}";
    let state = State::new(&format!(
        "version: 1\nservers: {{closed: {entry}, open: {{}}}}"
    ));
    let wrap = |url| {
        let mut wrap = state.command("wrap");
        wrap.args(["--server", "open", "--", "/nonexistent/mcp-remote", url]);
        run_to_end(wrap, "")
    };
    let refused = wrap("https://CLOSED.test/mcp?key=1");
    assert!(refused.stderr.contains("launch.deny"), "{refused:?}");
    assert_eq!(wrap("https://other.test/mcp").code, Some(127));
}
