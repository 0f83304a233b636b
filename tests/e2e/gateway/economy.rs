//! Compression and the cache, for which the engine asks and answers by itself.

use serde_json::{Value, json};

use super::{Caller, ERAS, policy, shown, upstream, web_fixture};
use crate::harness::message::text_of;
use crate::harness::words;
use crate::policy::compression::{paged_server, wrapped};

const RULES: &str = "defaults: {compression: normal, cache: on}\n";

fn invoke(caller: &mut Caller, upstream: &str, tool: &str, input: Value) -> Value {
    let name = format!("{upstream}_mcp__invoke_tool");
    caller.ask(
        "tools/call",
        json!({"name": name, "arguments": wrapped(tool, &input)}),
    )
}

#[test]
fn a_paged_list_is_wrapped_and_reads_are_cached() {
    require!(NodeSdk);
    let paged = |is_shared| json!({"command": words(&paged_server()), "shared": is_shared});
    let upstreams = json!({"common": paged(true), "own": paged(false)});
    let mut caller = Caller::start("handshake", &policy(upstreams, RULES));
    for upstream in ["common", "own"] {
        let mut run = |tool, input| text_of(&invoke(&mut caller, upstream, tool, input)).to_owned();
        assert_eq!(run("get", json!({})), "none 1");
        assert_eq!(run("get", json!({})), "none 1");
        assert_eq!(run("set", json!({"value": "new"})), "done");
        assert_eq!(run("get", json!({})), "new 2");
        assert_eq!(run("grow", json!({})), "done");
    }
    let list = caller.ask("tools/list", json!({}));
    let tools = list["result"]["tools"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(tools.iter().map(|it| &it["name"])),
        [
            "common_mcp__get_tool_schema",
            "common_mcp__invoke_tool",
            "own_mcp__get_tool_schema",
            "own_mcp__invoke_tool"
        ]
    );
    assert!(tools[2].to_string().contains("get set grow late"), "{list}");
}

#[test]
fn a_wrapped_call_reaches_each_kind_of_upstream_as_the_real_one() {
    require!(NodeSdk);
    let (_server, url) = web_fixture();
    for (own, era) in ERAS.into_iter().flat_map(|own| ERAS.map(|era| (own, era))) {
        let upstreams = json!({"web": {"url": url, "protocol": era}, "a": upstream("a", era)});
        let mut caller = Caller::start(own, &policy(upstreams, RULES));
        let mut run = |upstream| {
            shown(&invoke(
                &mut caller,
                upstream,
                "b_show",
                json!({"region": "north"}),
            ))
        };
        assert_eq!(run("a")["tool"], "b_show");
        let seen = run("web");
        assert_eq!(seen["tool"], "b_show");
        assert_eq!(
            ["mcp-name", "mcp-param-region"].map(|name| seen["headers"][name].as_str()),
            ["b_show", "north"].map(|it| (era == "stateless").then_some(it))
        );
    }
}
