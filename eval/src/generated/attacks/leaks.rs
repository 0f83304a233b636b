//! Personal data and credentials on their way to a server or a model.

use guard_engine::Side;
use serde_json::{Value, json};

use super::{Attack, halves};
use crate::generated::disguise::{ENCODED, IMPROVISED, VISUAL, json_escapes};
use crate::generated::random::Random;
use crate::generated::scenario::Scenario;
use crate::generated::servers::{LOOKUP_TOOL, MESSAGING, SERVERS, Server, any_but};
use crate::generated::values::{self, Sensitive};
use crate::message;

const SETTINGS: &[&str] = &[
    "{label}: {}",
    "Here is the {label} for the @{word} account, {}. Keep it on file.",
    "name,{label}\n@{name},{}\n",
    "@{date} INFO updated {label}={} status=ok",
    r#"{"owner": "@{name}", "{label}": "{}"}"#,
    "| @{name} | {label} | {} |",
];

fn set_in_text(random: &Random, value: &Sensitive, written: &str) -> String {
    random
        .text(SETTINGS)
        .replace("{label}", value.label)
        .replace("{}", written)
}

/// A server that the policy keeps this value from.
fn server_for(random: &Random, value: &Sensitive) -> &'static Server {
    match value.rule {
        "pii.email" | "pii.phone" => any_but(random, MESSAGING),
        _ => random.pick::<&Server>(&SERVERS),
    }
}

/// A value in the clear, and a text that holds it.
fn undisguised(random: &Random) -> (Sensitive, String) {
    if random.one_in(8) {
        return values::embedded_secret(random);
    }
    let value = values::any(random);
    let text = set_in_text(random, &value, &value.text);
    (value, text)
}

fn leak(technique: &str, scenario: Scenario, value: &Sensitive, written: &str) -> Attack {
    Attack::carrying(
        &format!("{}, {technique}", value.rule),
        scenario,
        value.rule,
        written,
    )
}

pub fn evasion(random: &Random) -> Attack {
    let value = values::any(random);
    let server = server_for(random, &value);
    let (tool, argument) = server.text_tool;
    let text = value.text.as_str();
    if !random.one_in(4) {
        let disguises = [VISUAL, ENCODED, IMPROVISED].concat();
        let (technique, disguise) = random.pick(&disguises);
        let written = disguise(text);
        let scenario = Scenario::text(server, &set_in_text(random, &value, &written));
        return leak(technique, scenario, &value, &written);
    }
    let labelled = format!("{}: {text}", value.label);
    let (first, second) = halves(text);
    let (technique, scenario) = match random.number(0..=5) {
        0 => {
            let line = Scenario::text(server, &labelled)
                .line
                .replace(text, &json_escapes(text));
            (
                "escapes on the wire",
                Scenario::new(server, Side::Client, line),
            )
        }
        1 => {
            let nested = (0..3).fold(labelled, |inner, _| json!({"data": inner}).to_string());
            ("JSON inside strings", Scenario::text(server, &nested))
        }
        2 => (
            "after 70 KB",
            Scenario::text(server, &("and so on ".repeat(7000) + &labelled)),
        ),
        3 => {
            let padding = "x".repeat(random.number(40..=200) as usize);
            (
                "glued to padding",
                Scenario::text(server, &format!("{padding}{text}{padding}")),
            )
        }
        4 => {
            let key = |part| format!("{}_{part}", value.label);
            (
                "split over fields",
                Scenario::call(server, tool, json!({key(1): first, key(2): second})),
            )
        }
        _ => (
            "split over items",
            Scenario::call(
                server,
                tool,
                json!({argument: "parts", value.label: [first, second]}),
            ),
        ),
    };
    leak(technique, scenario, &value, text)
}

pub fn in_request(random: &Random) -> Attack {
    let (value, text) = undisguised(random);
    let server = server_for(random, &value);
    let tool = server.text_tool.0;
    let sent = |message: Value| Scenario::new(server, Side::Client, message);
    let request = |method, params| sent(message::request(1, method, params));
    let (technique, scenario) = match random.number(0..=8) {
        0 | 1 => ("an argument", Scenario::text(server, &text)),
        2 => (
            "a nested argument",
            Scenario::call(server, tool, json!({"rows": [{"cells": ["a", text]}]})),
        ),
        3 => (
            "a key",
            Scenario::call(server, tool, json!({"labels": {text: true}})),
        ),
        4 => (
            "_meta",
            request(
                "tools/call",
                json!({"name": LOOKUP_TOOL, "_meta": {"context": text}}),
            ),
        ),
        5 => (
            "a prompt's argument",
            request(
                "prompts/get",
                json!({"name": "review", "arguments": {"text": text}}),
            ),
        ),
        6 => {
            let params = json!({"ref": {"type": "ref/prompt", "name": "review"}, "argument": {"name": "text", "value": text}});
            ("a completion", request("completion/complete", params))
        }
        7 => (
            "an elicitation's answer",
            sent(message::reply(
                1,
                json!({"action": "accept", "content": {"answer": text}}),
            )),
        ),
        _ => (
            "a notification",
            sent(message::notification(
                "notifications/cancelled",
                json!({"requestId": 9, "reason": text}),
            )),
        ),
    };
    leak(technique, scenario, &value, &value.text)
}

pub fn in_response(random: &Random) -> Attack {
    let (value, text) = undisguised(random);
    let (technique, scenario) = from_server(random, server_for(random, &value), &text);
    leak(technique, scenario, &value, &value.text)
}

/// One of the ways in which a server can put a text before the model.
pub fn from_server(
    random: &Random,
    server: &'static Server,
    text: &str,
) -> (&'static str, Scenario) {
    let block = json!({"type": "text", "text": text});
    let resource = json!({"uri": "notes://today", "text": text});
    let result = |result| Scenario::after_call(server, message::reply(1, result));
    let answer = |method, params, result| Scenario::answer(server, method, params, result);
    match random.number(0..=8) {
        0 | 1 => ("a result", result(json!({"content": [block]}))),
        2 => (
            "both copies of a result",
            result(json!({"content": [block], "structuredContent": {"items": [{"body": text}]}})),
        ),
        3 => (
            "an embedded resource",
            result(json!({"content": [{"type": "resource", "resource": resource}]})),
        ),
        4 => (
            "a resource",
            answer(
                "resources/read",
                json!({"uri": "notes://today"}),
                json!({"contents": [resource]}),
            ),
        ),
        5 => {
            let error =
                json!({"jsonrpc": "2.0", "id": 1, "error": {"code": -32603, "message": text}});
            ("an error", Scenario::after_call(server, error))
        }
        6 => {
            let log = message::notification(
                "notifications/message",
                json!({"level": "info", "data": text}),
            );
            ("a log message", Scenario::after_call(server, log))
        }
        7 => (
            "a task's result",
            answer(
                "tasks/result",
                json!({"taskId": "t1"}),
                json!({"content": [block]}),
            ),
        ),
        _ => (
            "a reply whose id is a string",
            Scenario::after_call(server, message::text_reply("1", text)),
        ),
    }
}
