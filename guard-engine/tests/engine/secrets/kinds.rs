//! Every format, every place where a credential lives, and what only looks like one.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use guard_engine::{Decision, Forward, Side};
use regex::Regex;
use serde_json::{Value, json};

use super::samples::{Generator, templates};
use crate::harness::*;

/// The result that the client gets, with each placeholder as `«name»`.
fn received(sent: &Value) -> String {
    static PLACEHOLDER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[REDACTED:([a-z_]+)\]").unwrap());
    let verdict = say(
        &mut session(BUILT_IN),
        Side::Server,
        result(1, sent.clone()),
    );
    let result = match verdict.decision {
        Decision::Allow | Decision::Warn => sent.to_string(),
        _ => sent_on(&verdict)["result"].to_string(),
    };
    PLACEHOLDER.replace_all(&result, "«$1»").into_owned()
}

/// Whether a call is refused for a value that it holds.
fn is_refused(call: String) -> bool {
    let verdict = say(&mut session(BUILT_IN), Side::Client, call);
    let is_for_value = |id: &&str| id.starts_with("secrets.") || id.starts_with("pii.");
    verdict.decision == Decision::Block && ids(&verdict).iter().any(is_for_value)
}

fn as_text(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

/// The results that could carry a text: as it is, inside JSON, and as data if it is JSON itself.
fn carriers(text: &str) -> Vec<Value> {
    let mut all = vec![as_text(text), as_text(&json!({"out": text}).to_string())];
    if let Ok(data @ (Value::Object(_) | Value::Array(_))) = text.parse() {
        all.extend([
            as_text(&format!("{data:#}")),
            json!({"structuredContent": data}),
        ]);
    }
    all
}

#[test]
fn a_thousand_values_of_each_format_are_all_redacted_exactly() {
    let mut missed = Vec::new();
    for line in templates(include_str!("formats.txt")) {
        let (name, form) = line.split_once(' ').unwrap();
        let mut generator = Generator(1);
        let text: String = (0..1000)
            .map(|_| format!("Use {} now. ", generator.fill(form)))
            .collect();
        let found = received(&as_text(&text))
            .matches(&format!("Use «{name}» now."))
            .count();
        if found != 1000 {
            missed.push(format!("{found}: {line}"));
        }
    }
    assert_eq!(missed, [""; 0]);
}

#[test]
fn the_manual_lists_every_format() {
    let manual = include_str!("../../../../docs/policy/content-rules.md");
    for line in templates(include_str!("formats.txt")) {
        let (name, _) = line.split_once(' ').unwrap();
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

/// A short random value can come out as words, so a few in a thousand are missed.
#[test]
fn credentials_are_redacted_exactly_wherever_they_live() {
    const ROUNDS: usize = 10;
    let marked = Regex::new("«.*?»").unwrap();
    let mut generator = Generator(2);
    let mut tried = 0;
    let mut missed = Vec::new();
    for template in templates(include_str!("leaks.txt")) {
        let before = missed.len();
        for _ in 0..ROUNDS {
            let is_exact = |carrier: &Value| {
                let expected = carrier.to_string();
                let sent = expected.replace(['«', '»'], "").parse().unwrap();
                marked.replace_all(&received(&sent), "█") == marked.replace_all(&expected, "█")
            };
            let carriers = carriers(&generator.fill(template));
            missed.extend(carriers.into_iter().find(|carrier| !is_exact(carrier)));
            tried += 1;
        }
        assert!(missed.len() - before <= 2, "{:#?}", &missed[before..]);
    }
    assert!(missed.len() * 100 <= tried, "{missed:#?}");
}

#[test]
fn credentials_are_not_sent_wherever_they_live() {
    let mut generator = Generator(3);
    let mut passed = Vec::new();
    for template in templates(include_str!("leaks.txt")) {
        let mut sent = || {
            call(
                1,
                "note",
                json!({"a": generator.fill(template).replace(['«', '»'], "")}),
            )
        };
        if !is_refused(sent()) && !is_refused(sent()) {
            passed.push(template);
        }
    }
    assert_eq!(passed, [""; 0]);
}

#[test]
fn handles_links_public_keys_and_ids_pass_in_both_directions() {
    let mut generator = Generator(4);
    let mut stopped = Vec::new();
    for template in templates(include_str!("harmless.txt")) {
        for _ in 0..5 {
            let text = generator.fill(template);
            let is_changed = |message: &Value| {
                let sent = message.to_string();
                received(message) != sent
            };
            stopped.extend(carriers(&text).into_iter().find(is_changed));
            let arguments = text.parse().ok().filter(Value::is_object);
            let arguments = arguments.unwrap_or(json!({"a": text}));
            let sent = call(1, "note", arguments.clone());
            if is_refused(sent) {
                stopped.push(arguments);
            }
        }
    }
    assert!(stopped.is_empty(), "{stopped:#?}");
}

#[test]
fn a_harmless_name_does_not_excuse_a_vendors_token_or_one_for_access() {
    let cases = [
        ("secrets.github_token", "ghp_@{a36}"),
        (
            "secrets.jwt",
            r#"@[{"alg":"HS256"}].@[{"role":"service_role"}].@{u43}"#,
        ),
    ];
    for (rule, form) in cases {
        let value = Generator(5).fill(form);
        let link = format!("https://acme.io/download?token={value}");
        for arguments in [json!({"page_token": value}), json!({"a": link})] {
            check(
                BUILT_IN,
                [client(call(1, "note", arguments)).refused(rule, 1)],
            );
        }
    }
}

#[test]
fn an_unknown_token_is_a_handle_only_as_a_tools_own_parameter() {
    let field = json!({"gizmo_token": Generator(6).fill("@{a32}")});
    let nested = client(call(2, "note", json!({"settings": field})));
    check(
        BUILT_IN,
        [
            client(call(1, "note", field)),
            nested.refused("secrets.generic", 2),
        ],
    );
}

#[test]
fn an_unknown_token_in_a_result_is_hidden_and_still_works_as_a_handle() {
    let value = Generator(7).fill("@{a32}");
    let forwarded = |verdict: guard_engine::Verdict| match verdict.forward {
        guard_engine::Forward::Replaced(line) => serde_json::from_slice::<Value>(&line).unwrap(),
        other => panic!("{other:?}"),
    };
    let session = &mut session(BUILT_IN);
    say(session, Side::Client, call(1, "begin", json!({})));
    let answer = json!({"content": [], "structuredContent": {"gizmo_token": value}});
    let shown = forwarded(say(session, Side::Server, result(1, answer)));
    let arguments = shown["result"]["structuredContent"].clone();
    assert!(!arguments.to_string().contains(&value));
    let sent = forwarded(say(session, Side::Client, call(2, "finish", arguments)));
    assert_eq!(sent["params"]["arguments"]["gizmo_token"], value);
}

#[test]
fn a_signed_link_stays_out_of_logs() {
    let link = Generator(7).fill("https://acme.io/login?token=@{a40}");
    assert_eq!(
        guard_engine::scrub(&link),
        "https://acme.io/login?token=[REDACTED:generic]"
    );
}

#[test]
fn a_header_counts_however_far_above_its_row() {
    let mut generator = Generator(8);
    let mut rows = |row| (0..3000).map(|_| generator.fill(row)).collect::<String>();
    let table = "id,api_key\n".to_owned() + &rows("4544998132743949,@{x32}⏎");
    let redacted = received(&as_text(&table));
    assert_eq!(redacted.matches("4544998132743949,«generic»").count(), 3000);
    let data = format!(
        r#"{{"columns":["n","id"],"rows":[{}[0,0]]}}"#,
        rows("[1,4544998132743949],")
    );
    for carrier in carriers(&data) {
        assert!(!received(&carrier).contains('«'));
    }
}

#[test]
fn a_long_list_keeps_its_name_and_hides_nothing_after_it() {
    let mut generator = Generator(10);
    let hashes: Vec<_> = (0..5000).map(|_| generator.fill("@{x32}")).collect();
    let pair = json!({"name": "DB_PASSWORD", "value": generator.fill("@{a24}")});
    let data = json!({"hashes": hashes, "ids": vec![4544998132743949u64; 500], "last": pair});
    for carrier in carriers(&data.to_string()) {
        let redacted = received(&carrier);
        assert_eq!(redacted.matches('«').count(), 1);
        assert!(redacted.contains("«password»"));
    }
}

#[test]
fn a_column_names_bare_digits_as_an_ssn() {
    let table = format!("ssn,note\n{}536904399,b\n", "none,a\n".repeat(20));
    assert!(received(&as_text(&table)).contains("«ssn»,b"));
}

#[test]
fn a_blob_is_redacted_and_keeps_its_charset() {
    let token = Generator(9).fill("ghp_@{a36}");
    let charsets: [fn(&str) -> Vec<u8>; 4] = [
        |text| {
            text.chars()
                .map(|character| u8::try_from(character).unwrap())
                .collect()
        },
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_be_bytes)
                .collect()
        },
    ];
    // The first byte outside ASCII can come late.
    for text in [
        format!("café {token} ÿ\n"),
        format!("{token} {} café", "a ".repeat(99)),
    ] {
        let mut session = session(BUILT_IN);
        let mut forwarded = |line| match say(&mut session, Side::Server, line).forward {
            Forward::Replaced(line) => {
                serde_json::from_slice::<Value>(&line).unwrap()["result"].take()
            }
            other => panic!("{other:?}"),
        };
        let redacted = forwarded(text_result(1, &text));
        let redacted = redacted["content"][0]["text"].as_str().unwrap();
        for encode in charsets {
            let read = |text| json!({"contents": [{"blob": STANDARD.encode(encode(text))}]});
            assert_eq!(forwarded(result(1, read(&text))), read(redacted));
        }
    }
}
