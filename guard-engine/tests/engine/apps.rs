//! Compression and the Apps extension: the client, not a wrapper, decides who calls what.

use guard_engine::{Decision, Session, Side};
use serde_json::{Value, json};

use crate::compression::{invoke, names, page};
use crate::harness::*;

fn tools() -> [Value; 5] {
    let tool = |name: &str, meta: Value| {
        let schema = json!({"type": "object", "properties": {"id": {"type": "string"}}});
        json!({"name": name, "description": "Does it.", "inputSchema": schema, "_meta": meta})
    };
    [
        tool("show", json!({"ui": {"resourceUri": "ui://shop/view"}})),
        tool("show_old", json!({"ui/resourceUri": "ui://shop/old"})),
        tool("purchase", json!({"ui": {"visibility": ["app"]}})),
        tool("refund", json!({"ui": {"visibility": ["model"]}})),
        tool("search", json!({})),
    ]
}

fn listed(level: &str) -> (Session, Vec<Value>) {
    let mut session = session(&format!("compression: {level}"));
    let shown = page(&mut session, None, json!({"tools": tools()}));
    (session, shown)
}

#[test]
fn every_level_keeps_the_link_to_a_view_and_who_may_call() {
    for level in ["light", "normal", "extreme", "maximum", "lazy"] {
        let (_, shown) = listed(level);
        for (tool, original) in shown.iter().zip(&tools()[..4]) {
            assert_eq!(tool["name"], original["name"], "{level}");
            assert_eq!(tool["_meta"], original["_meta"], "{level}");
        }
        assert_eq!(shown[2], tools()[2], "{level}");
    }
}

#[test]
fn wrappers_neither_name_nor_reach_a_tool_that_is_hidden_from_the_model() {
    let (mut session, shown) = listed("light");
    assert_eq!(
        names(&shown[4..]),
        [
            "mcp__list_tools",
            "mcp__get_tool_schema",
            "mcp__invoke_tool"
        ]
    );
    assert!(
        shown[5]["description"]
            .as_str()
            .unwrap()
            .ends_with("of: search")
    );
    assert_eq!(shown[6]["_meta"]["ui"]["visibility"], json!(["model"]));
    for line in [
        call(1, "mcp__list_tools", json!({})),
        call(1, "mcp__get_tool_schema", json!({"tool_name": "purchase"})),
        call(1, "mcp__get_schema", json!({"tool_name": "purchase"})),
        invoke(1, "purchas", json!({})),
        invoke(1, "purchase", json!({})),
    ] {
        let said = answer(&say(&mut session, Side::Client, &line)).to_string();
        assert!(
            said.contains("search") && !said.contains("purchase"),
            "{said}"
        );
    }
    // A view calls it by its own name.
    check_in(&mut session, [client(call(2, "purchase", json!({})))]);
    say(
        &mut session,
        Side::Server,
        notification("notifications/tools/list_changed", json!({})),
    );
    let late = say(&mut session, Side::Client, invoke(3, "purchase", json!({})));
    assert_eq!(late.decision, Decision::Block);
}
