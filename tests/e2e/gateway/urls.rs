//! An upstream falls under the entries for its URL.

use serde_json::json;

use super::{Caller, policy, web_fixture};
use crate::harness::eventually;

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
