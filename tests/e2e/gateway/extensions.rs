//! Views, skills and tasks of several upstreams, and lists and names as deployed servers have them.

use serde_json::{Value, json};

use super::{Caller, ERAS, policy, shown};
use crate::harness::message::assert_refused;
use crate::harness::needs::checkout;

fn upstream(arguments: &[&str], era: &str) -> Value {
    let script = checkout("tests/fixtures/gateway_extensions.mjs");
    let command = [&["node", script.to_str().unwrap()], arguments].concat();
    json!({"command": command, "protocol": era, "list_timeout_seconds": 60})
}

fn two(own: &str, era: &str, rules: &str) -> Caller {
    let upstreams = json!({"a": upstream(&["a"], era), "b": upstream(&["b"], era)});
    Caller::start(own, &policy(upstreams, rules))
}

/// One member of each item of a list.
fn each(items: &Value, pointer: &str) -> Vec<String> {
    let items = items.as_array().unwrap_or_else(|| panic!("{items}"));
    let texts = items
        .iter()
        .filter_map(|item| item.pointer(pointer)?.as_str());
    texts.map(String::from).collect()
}

/// The upstream that has served a URI, and the URI that it was asked for.
#[track_caller]
fn read(caller: &mut Caller, uri: &str) -> Value {
    let mut reply = caller.ask("resources/read", json!({"uri": uri}));
    assert_eq!(reply["result"]["contents"][0]["uri"], uri, "{reply}");
    reply["result"]["contents"][0]["text"].take()
}

#[test]
fn a_view_comes_from_its_own_upstream_and_calls_its_tools_by_their_own_names() {
    require!(NodeSdk);
    for era in ERAS {
        let mut caller = two(
            era,
            "handshake",
            "servers: {a: {tools: {deny: [refresh_a]}}}\n",
        );
        // Before any list, as from a client that has kept one.
        assert_eq!(
            read(&mut caller, "ui://charts/b.html"),
            "b ui://charts/b.html"
        );
        let seen = shown(&caller.call("refresh_b"));
        assert_eq!(seen, json!({"name": "b", "tool": "refresh_b"}));
        for (tool, cause) in [
            ("plan_b", "Unknown"),
            ("refresh_a", "Unknown"),
            ("open", "a or b"),
        ] {
            let reply = caller.call(tool);
            assert!(
                reply["error"]["message"].to_string().contains(cause),
                "{reply}"
            );
        }

        let list = caller.ask("tools/list", json!({}));
        let views = each(&list["result"]["tools"], "/_meta/ui/resourceUri");
        assert_eq!(
            Vec::from_iter(views.iter().map(|view| read(&mut caller, view))),
            [
                "a ui://common/view.html",
                "a ui://charts/a.html",
                "b ui://common/view.html",
                "b ui://charts/b.html"
            ]
        );
    }
}

#[test]
fn an_upstream_with_no_prefix_keeps_its_own_names_but_not_a_views() {
    require!(NodeSdk);
    let mut upstreams =
        json!({"a": upstream(&["a"], "handshake"), "b": upstream(&["b"], "handshake")});
    upstreams["a"]["prefix"] = json!(false);
    let mut caller = Caller::start("handshake", &policy(upstreams, ""));
    caller.ask("tools/list", json!({}));
    for (tool, owner) in [("open", "a"), ("unlisted", "a"), ("refresh_b", "b")] {
        assert_eq!(shown(&caller.call(tool))["name"], owner, "{tool}");
    }
}

#[test]
fn skills_are_merged_and_each_file_comes_from_its_skills_upstream() {
    require!(NodeSdk);
    for era in ERAS {
        let mut caller = two("stateless", era, "");
        let hello = caller.ask("server/discover", json!({}));
        let offered = hello["result"]["capabilities"]["extensions"]
            .as_object()
            .unwrap();
        assert!(offered.contains_key("io.modelcontextprotocol/skills"));
        assert!(!offered.contains_key("com.example/unknown"));
        assert_eq!(
            offered.contains_key("io.modelcontextprotocol/tasks"),
            era == "stateless"
        );

        let skills = caller.ask("skills/list", json!({}))["result"]["skills"].take();
        let files = each(&skills, "/resources/1/uri");
        assert_eq!(
            Vec::from_iter(files.iter().map(|file| read(&mut caller, file))),
            [
                "a skill://common/notes/a.md",
                "a skill://listed-a/notes/a.md",
                "b skill://common/notes/a.md",
                "b skill://listed-b/notes/a.md"
            ]
        );
        for (skill, file) in skills.as_array().unwrap().iter().zip(&files) {
            let got = caller.ask("skills/get", json!({"uri": skill["uri"]}));
            assert_eq!(got["result"]["skill"], *skill);
            assert_eq!(got["result"]["cacheScope"], "private");
            let folder = json!({"uri": file.strip_suffix("/a.md")});
            let listed = caller.ask("resources/directory/read", folder);
            assert_eq!(listed["result"]["resources"][0]["uri"], *file, "{listed}");
        }

        let got = caller.ask("skills/get", json!({"uri": "skill://unlisted-b/SKILL.md"}));
        assert_eq!(got["result"]["skill"]["frontmatter"]["description"], "Of b");
        assert_eq!(
            read(&mut caller, "skill://unlisted-b/x"),
            "b skill://unlisted-b/x"
        );
        let missing = caller.ask("skills/get", json!({"uri": "skill://none/SKILL.md"}));
        assert_eq!(missing["error"]["code"], -32602);
    }
}

#[test]
fn a_subscription_to_tasks_reaches_their_upstreams_and_ends_with_them() {
    require!(NodeSdk);
    let mut caller = two("stateless", "stateless", "");
    let wanted = json!({"taskIds": ["a_job", "a_unknown", "b_job", "c_job"]});
    caller.send(
        "watch",
        "subscriptions/listen",
        json!({"notifications": wanted}),
    );
    let granted = caller.client.receive()["params"]["notifications"].take();
    assert_eq!(granted, json!({"taskIds": ["a_job", "b_job"]}));
    let mut news = [(); 2].map(|()| caller.client.receive()["params"].take());
    news.sort_by_key(|notice| notice["taskId"].to_string());
    for (notice, name) in news.iter().zip(["a", "b"]) {
        assert_eq!(notice["taskId"], format!("{name}_job"));
        assert_eq!(notice["statusMessage"], name);
        assert_eq!(
            notice["_meta"]["io.modelcontextprotocol/subscriptionId"],
            "watch"
        );
    }
    for tool in ["a_exit", "b_exit"] {
        caller.send(tool, "tools/call", json!({"name": tool}));
    }
    assert_eq!(
        caller.next("id", "watch")["result"]["resultType"],
        "complete"
    );
}

#[test]
fn a_list_ends_whatever_an_empty_cursor_means_to_its_upstream() {
    require!(NodeSdk);
    let kinds = ["continues", "refuses", "restarts", "single", "stuck"];
    let upstreams = kinds.map(|kind| (kind, upstream(&[kind, kind], "handshake")));
    let mut caller = Caller::start("handshake", &policy(Value::from_iter(upstreams), ""));
    let (mut names, mut params) = (Vec::new(), json!({}));
    for is_last in [false, false, true] {
        let page = caller.ask("prompts/list", params)["result"].take();
        names.extend(each(&page["prompts"], "/name"));
        assert_eq!(page["nextCursor"].is_null(), is_last, "{page}");
        params = json!({"cursor": page["nextCursor"]});
    }
    assert_eq!(
        names.join(" "),
        "continues_one refuses_one restarts_one single_one stuck_one \
         continues_two refuses_two restarts_two stuck_two continues_three"
    );
}

#[test]
fn a_long_name_is_cut_and_still_judged_as_the_whole() {
    require!(NodeSdk);
    let mut caller = two("handshake", "handshake", "");
    let names = each(
        &caller.ask("tools/list", json!({}))["result"]["tools"],
        "/name",
    );
    assert_eq!(names.len(), 12);
    assert_eq!(names.iter().map(String::len).max(), Some(64));
    let whole = "list_all_the_open_pull_requests_of_a_repository_sorted_by_their_";

    // Another gateway, which has listed nothing.
    let rules = "servers: {b: {rate_limit: {tools: {'*_their_size': 1/h}}}}\n";
    let mut caller = two("stateless", "handshake", rules);
    for (name, end) in names[10..].iter().zip(["age", "size"]) {
        let seen = shown(&caller.call(name));
        assert_eq!(seen, json!({"name": "b", "tool": format!("{whole}{end}")}));
    }
    assert_refused(
        &caller.call(&format!("b_{whole}size")),
        "asked",
        "rate_limit.tool",
    );
}
