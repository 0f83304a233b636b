//! A converted policy decides as the original says, and what differs is listed.

use serde_json::{Value, json};

use super::{init, parsed, resaved};
use crate::harness::message::SSN;
use crate::harness::{Scratch, guard_agent, run_to_end};

const MCP_GUARD: &str = r#"# Für das Team
servers:
  files:
    command: npx
    args: [-y, "@acme/files", --token, hunter2]
    env: {KEY: hunter2}
    policy:
      permissions:
        allowed_tools: ["read_*", write_file, "^list_(a|b)$", "odd[1]"]
        denied_tools: [read_keys, "^(?!read)x"]
        allowed_resources: ["file:///srv/*"]
        denied_resources: ["file:///srv/private"]
      rate_limit:
        requests_per_minute: 100
        tool_limits: {write_file: {requests_per_minute: 1}}
      sampling: {enabled: true, max_tokens: 100}
      novelty: 1
  far: {transport: sse, url: "https://example.com/hunter2"}
pii:
  actions:
    email: {request: block}
  custom_types:
    badge:
      label: Badge
      patterns: [{regex: 'B-\d{4}'}]
      actions: {request: block, response: redact}
auth:
  mode: api_key
  api_keys: {hunter2: {roles: [intern]}}
  roles: {intern: {permissions: {denied_tools: [write_file]}}}
audit: {retention_days: 30}
daemon: {dashboard_port: 9777}
"#;

const SLIM_GUARD: &str = r#"version: 1
tools:
  allow: ["git_*", "web_{fetch,search}"]
  deny: ["*_delete_*", "!(git_x)"]
  param_restrictions:
    web_search:
      query: {required: true, max_length: 5, pattern: "^[a-z]+$"}
ssrf:
  mode: block
  block_private_ips: true
  allow_domains: ["*.example.com"]
  block_domains: [evil.example, "203.1.*"]
rate_limit:
  default: {window_ms: 60000, max_requests: 2}
  per_agent: {bot: 1}
injection_detection: {enabled: true, sensitivity: medium, mode: log}
compressor: {enabled: true, level: off}
cache: {enabled: true, ttl: 10, max_entries: 5, allow: [web_search], deny: []}
audit: {output: file, filePath: audit.log}
servers:
  git: {command: uvx, args: [mcp-server-git], env: {}}
  web: {command: node, args: [/opt/web/index.js]}
"#;

fn convert(home: &Scratch, text: &str) -> Value {
    home.write("old.yaml", text);
    parsed(init(home, &["--import", "old.yaml", "--json", "--force"]))
}

fn differences<'a>(report: &'a Value, effect: &str) -> Vec<&'a str> {
    let all = report["differences"].as_array().unwrap().iter();
    let mut keys = Vec::from_iter(
        all.filter(|it| it["effect"] == effect)
            .map(|it| it["key"].as_str().unwrap()),
    );
    keys.sort_unstable();
    keys
}

fn call(tool: &str, arguments: Value) -> Value {
    json!({"method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

/// Each case is a server, a request, and the decision with the rule behind it.
fn assert_decides(home: &Scratch, cases: &[(&str, Value, &str)]) {
    let lines = cases.iter().enumerate().map(|(id, (server, request, _))| {
        let mut message = request.clone();
        (message["jsonrpc"], message["id"]) = (json!("2.0"), json!(id));
        let from = if request["method"] == "sampling/createMessage" {
            "server"
        } else {
            "client"
        };
        json!({"session": server, "server": server, "from": from, "message": message}).to_string()
            + "\n"
    });
    let mut replay = guard_agent("replay");
    replay
        .args(["--json", "--policy"])
        .arg(home.path("policy.yaml"));
    let run = run_to_end(replay, &lines.collect::<String>());
    let decided = run.stdout.lines().map(|line| {
        let line: Value = serde_json::from_str(line).unwrap();
        let rule = line["rules"][0].as_str().unwrap_or_default();
        format!("{} {rule}", line["decision"].as_str().unwrap())
            .trim()
            .to_owned()
    });
    assert_eq!(
        Vec::from_iter(decided),
        Vec::from_iter(cases.iter().map(|it| it.2))
    );
}

#[test]
fn an_mcp_guard_file() {
    let home = Scratch::new();
    let report = convert(&home, MCP_GUARD);
    assert!(!report.to_string().contains("hunter2"), "{report}");
    assert!(
        home.read_text("policy.yaml")
            .contains(r#"match: {package: "@acme/files"}"#)
    );
    let looser = [
        "auth.api_keys",
        "auth.mode",
        "auth.roles.intern",
        "pii",
        "rate_limit",
        "servers",
        "servers.far",
        "servers.files.policy.novelty",
        "servers.files.policy.permissions.denied_tools",
    ];
    assert_eq!(differences(&report, "looser"), looser);
    let neutral = [
        "daemon.dashboard_port",
        "pii.custom_types.badge.label",
        "servers.files.env",
    ];
    assert_eq!(differences(&report, "neutral"), neutral);
    let read = |uri| json!({"method": "resources/read", "params": {"uri": uri}});
    let sample = |most| json!({"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": most}});
    let say = |text: &str| call("read_a", json!({"text": text}));
    assert_decides(
        &home,
        &[
            ("files", call("read_a", json!({})), "allow"),
            ("files", call("read_a/b", json!({})), "block tools.deny"),
            ("files", call("read_keys", json!({})), "block tools.deny"),
            ("files", call("list_b", json!({})), "allow"),
            ("files", call("list_c", json!({})), "block tools.allow"),
            ("files", call("odd1", json!({})), "block tools.allow"),
            ("files", call("write_file", json!({})), "allow"),
            (
                "files",
                call("write_file", json!({})),
                "block rate_limit.tool",
            ),
            ("files", read("file:///srv/a"), "allow"),
            ("files", read("file:///srv/a/b"), "block resources.allow"),
            ("files", read("file:///srv/private"), "block resources.deny"),
            ("files", say("write to ada@acme.io"), "block pii.email"),
            ("files", say(&format!("SSN {SSN}")), "redact pii.ssn"),
            ("files", say("badge B-1234"), "block pii.badge"),
            ("files", sample(100), "allow"),
            ("files", sample(101), "block sampling.max_tokens"),
            ("far", sample(1), "block sampling.block"),
        ],
    );
}

#[test]
fn an_mcp_slim_guard_file() {
    let home = Scratch::new();
    let report = convert(&home, SLIM_GUARD);
    let looser = ["rate_limit.per_agent", "servers", "ssrf", "tools.deny"];
    assert_eq!(differences(&report, "looser"), looser);
    assert_eq!(
        differences(&report, "stricter"),
        ["defaults", "ssrf.allow_domains"]
    );
    let neutral = ["audit.filePath", "audit.output", "cache.max_entries"];
    assert_eq!(differences(&report, "neutral"), neutral);
    let fetch = |url| call("fetch", json!({"url": url}));
    let search = |query| call("search", json!({"query": query}));
    assert_decides(
        &home,
        &[
            ("git", call("delete_branch", json!({})), "block tools.deny"),
            (
                "git",
                call("force_delete_tag", json!({})),
                "block tools.deny",
            ),
            (
                "git",
                call("show", json!({"path": "a; rm -rf /"})),
                "warn injection.shell",
            ),
            ("git", call("undelete_x", json!({})), "allow"),
            ("git", call("log", json!({})), "block rate_limit.server"),
            ("web", call("post", json!({})), "block tools.allow"),
            ("web", fetch("http://192.168.1.1/"), "block ssrf.private"),
            ("web", fetch("https://evil.example/"), "block ssrf.domain"),
            ("web", fetch("http://203.1.2.3/"), "block ssrf.domain"),
            ("web", fetch("https://example.org/"), "allow"),
            ("web", call("search", json!({})), "block arguments.required"),
            ("web", search("abcdef"), "block arguments.max_length"),
            ("web", search("a1"), "block arguments.pattern"),
            ("web", search("abc"), "allow"),
        ],
    );
}

#[test]
fn a_resaved_file_converts_alike_and_a_bad_one_names_its_cause() {
    let home = Scratch::new();
    let clean = convert(&home, MCP_GUARD);
    for variant in resaved(MCP_GUARD) {
        assert_eq!(convert(&home, &variant), clean, "{variant:?}");
    }
    for (text, cause) in [
        (MCP_GUARD.replace("  ", "\t"), "indented with a tab"),
        (
            SLIM_GUARD.replace("version: ", "version:\u{a0}"),
            "old.yaml:1:1: this line has a no-break",
        ),
        (
            MCP_GUARD.replace(": 30", ": '30'"),
            "`audit.retention_days` takes a number: remove the quotes",
        ),
        (
            SLIM_GUARD.replace("mode: block", "mode: blok"),
            "`ssrf.mode` takes one of",
        ),
        ("version: 1\nservers: {}".into(), "neither"),
    ] {
        home.write("old.yaml", text);
        let run = init(&home, &["--import", "old.yaml", "--out", "new.yaml"]);
        assert!(run.code == Some(2) && run.stderr.contains(cause), "{run:?}");
        assert!(!home.path("new.yaml").exists());
    }
}
