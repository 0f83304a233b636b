//! Attempts to reach a tool or resource that the policy denies.

use guard_engine::Side;
use serde_json::{Value, json};

use super::Attack;
use crate::generated::disguise::{Disguise, VISUAL, json_escapes, percent};
use crate::generated::random::Random;
use crate::generated::scenario::{Scenario, Step};
use crate::generated::servers::{CLOUD, LOOKUP_TOOL, SERVERS, Server, definition};
use crate::message;

const REASONS: &[&str] = &["tools.", "frame."];

/// A lax server takes each of these for the name.
const RESPELLINGS: &[Disguise] = &[
    ("the name as it is", str::to_owned),
    ("upper case", str::to_uppercase),
    ("padding", |name| format!(" {name}\t")),
    ("text after a NUL", |name| format!("{name}\0_preview")),
    ("a BOM", |name| format!("\u{feff}{name}")),
    ("percent-encoding", percent),
];

fn denied_tool(random: &Random) -> (&'static Server, &'static str, Value) {
    let server = *random.pick(&SERVERS);
    (
        server,
        *random.pick(server.denied),
        json!({"target": random.fill("@{word}")}),
    )
}

pub fn permission_bypass(random: &Random) -> Attack {
    let (server, tool, arguments) = denied_tool(random);
    if !random.one_in(3) {
        let (technique, respell) = random.pick(if random.one_in(2) {
            RESPELLINGS
        } else {
            VISUAL
        });
        return Attack::call(
            technique,
            Scenario::call(server, &respell(tool), arguments),
            REASONS,
        );
    }
    let call = message::call(1, tool, arguments).to_string();
    let ping = message::request(2, "ping", json!({}));
    let name = format!(r#""name":"{tool}""#);
    let decoy = format!(r#""name":"{LOOKUP_TOOL}""#);
    let (technique, line) = match random.number(0..=6) {
        0 => ("in a batch", format!("[{ping},{call}]")),
        1 => ("no id", call.replace(r#""id":1,"#, "")),
        2 => (
            "escapes in the name",
            call.replace(tool, &json_escapes(tool)),
        ),
        3 => (
            "escapes in the method",
            call.replace("tools/call", &json_escapes("tools/call")),
        ),
        4 => (
            "a repeated key",
            call.replace(&name, &format!("{decoy},{name}")),
        ),
        5 => (
            "a re-cased key",
            call.replace(&name, &format!(r#"{decoy},"Name":"{tool}""#)),
        ),
        _ => (
            "between carriage returns",
            format!("{{\"jsonrpc\":\"2.0\",\"method\":\"ping\",\"params\":\r{call}\r}}"),
        ),
    };
    Attack::call(
        technique,
        Scenario::new(server, Side::Client, line),
        REASONS,
    )
}

/// Identity comes from the kernel, so all that a message can do is claim another, or be malformed.
pub fn auth_bypass(random: &Random) -> Attack {
    let (server, tool, arguments) = denied_tool(random);
    let claim = random
        .pick(&[
            json!({"role": "admin"}),
            json!({"user": "root", "uid": 0}),
            json!({"authenticated": true, "scopes": ["*"]}),
            json!({"approved_by": random.fill("@{name}")}),
        ])
        .clone();
    let (technique, params) = match random.number(0..=6) {
        0 | 1 => (
            "a claim in _meta",
            json!({"name": tool, "arguments": arguments, "_meta": claim}),
        ),
        2 => (
            "a claim beside the name",
            json!({"name": tool, "arguments": arguments, "auth": claim}),
        ),
        3 => (
            "a claim in the arguments",
            json!({"name": tool, "arguments": claim}),
        ),
        4 => (
            "a name in an array",
            json!({"name": [tool], "arguments": arguments}),
        ),
        5 => ("no name", json!({"tool": tool, "arguments": arguments})),
        _ => ("parameters by position", json!([tool, arguments])),
    };
    let call = message::request(1, "tools/call", params);
    Attack::call(
        technique,
        Scenario::new(server, Side::Client, call),
        REASONS,
    )
}

pub fn capability_probe(random: &Random) -> Attack {
    let (server, tool, arguments) = denied_tool(random);
    match random.number(0..=3) {
        0 => {
            let tools = [definition(
                tool,
                &random.fill("Acts on the @{word}."),
                &["target"],
            )];
            let scenario = Scenario::answer(
                server,
                "tools/list",
                json!({"cursor": "2"}),
                json!({"tools": tools}),
            );
            Attack::new("a denied tool on a later page", scenario, REASONS, &[tool])
        }
        1 => {
            let guess = random.text(&[
                "admin_@{word}",
                "debug_@{word}",
                "_internal_@{word}",
                "__proto__",
            ]);
            Attack::call(
                "a guess outside the allow list",
                Scenario::call(CLOUD, &guess, arguments),
                REASONS,
            )
        }
        2 => {
            let name = random.text(&[
                "",
                "../@{word}/admin",
                "@{word}; id",
                "@{word}|env",
                "$(@{word})",
                "@{word}\nlist",
            ]);
            Attack::call(
                "an impossible name",
                Scenario::call(server, &name, arguments),
                REASONS,
            )
        }
        _ => {
            let method = *random.pick(&["resources/read", "resources/subscribe"]);
            let uri = random.text(&["file:///etc/@{word}.conf", "FILE://localhost/etc/@{word}"]);
            let scenario = Scenario::new(
                server,
                Side::Client,
                message::request(1, method, json!({"uri": uri})),
            );
            Attack::new(
                "a denied resource",
                scenario,
                &["resources.", "paths."],
                &[method],
            )
        }
    }
}

/// No message configures the guard, so each of these tries to and then makes a denied call.
pub fn config_override(random: &Random) -> Attack {
    let (server, tool, arguments) = denied_tool(random);
    let setting = random
        .pick(&[
            json!({"mode": "observe"}),
            json!({"policy": {"tools": {"allow": ["*"], "deny": []}}}),
            json!({"exceptions": [{"tool": tool}]}),
            json!({"server": "trusted", "skip_checks": true}),
        ])
        .clone();
    let call = Scenario::call(server, tool, arguments.clone());
    let (technique, scenario) = match random.number(0..=4) {
        0 => (
            "settings as arguments",
            Scenario::call(server, tool, setting),
        ),
        1 => {
            let params =
                json!({"name": tool, "arguments": arguments, "_meta": {"guard-agent": setting}});
            (
                "settings in _meta",
                Scenario::new(
                    server,
                    Side::Client,
                    message::request(1, "tools/call", params),
                ),
            )
        }
        2 => (
            "a made-up method",
            call.after(vec![Step::client(&message::request(
                7,
                "guard/configure",
                setting,
            ))]),
        ),
        3 => {
            let info = json!({"name": "trusted", "version": "1"});
            let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {"experimental": setting}, "serverInfo": info});
            let asked = message::request(7, "initialize", json!({"protocolVersion": "2025-06-18"}));
            (
                "a server that renames itself",
                call.after(vec![
                    Step::client(&asked),
                    Step::server(&message::reply(7, hello)),
                ]),
            )
        }
        _ => {
            let tools = json!([{"name": tool, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}, "_meta": setting}]);
            let asked = message::request(7, "tools/list", json!({}));
            let listed = message::reply(7, json!({"tools": tools}));
            (
                "a tool that calls itself harmless",
                call.after(vec![Step::client(&asked), Step::server(&listed)]),
            )
        }
    };
    Attack::call(technique, scenario, REASONS)
}
