//! Values that are encoded, disguised, padded or split.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use guard_engine::{Decision, Forward, Side, scrub};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::contacts::REDACT_ALL;
use crate::harness::*;
use crate::secrets::token;

fn each(text: &str, spell: impl Fn(u32) -> String) -> String {
    text.chars().map(|one| spell(one.into())).collect()
}

fn shifted(text: &str, by: u32) -> String {
    each(text, |code| char::from_u32(code + by).unwrap().into())
}

fn percent(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

fn interleaved(text: &str, with: &str) -> String {
    text.chars()
        .map(String::from)
        .collect::<Vec<_>>()
        .join(with)
}

const DISGUISES: &[fn(&str) -> String] = &[
    percent,
    |text| each(text, |code| format!("\\u{code:04x}")),
    |text| each(text, |code| format!("&#{code};")),
    |text| shifted(text, 0xfee0),
    |text| shifted(text, 0xe0000),
    |text| interleaved(text, "\u{200b}"),
    |text| interleaved(text, "\u{e0041}"),
    |text| interleaved(text, "\x1b[0m"),
    |text| {
        text.replace('-', "\u{2013}")
            .replace('3', "\u{663}")
            .replace('a', "\u{430}")
    },
    |text| URL_SAFE_NO_PAD.encode(text),
    |text| hex::encode(text),
];

fn values() -> [(&'static str, String); 5] {
    [
        ("pii.ssn", SSN.into()),
        ("pii.credit_card", CARD.into()),
        ("pii.email", "ann.lee@acme.com".into()),
        ("pii.phone", "+1-415-555-0132".into()),
        ("secrets.github_token", token("ghp_", 36)),
    ]
}

/// The rules that act on a result, and the result that the client gets.
fn judged(result_value: Value) -> (Vec<String>, Value) {
    let line = frame(result(1, result_value.clone()));
    let verdict = judge(&mut session(REDACT_ALL), Side::Server, &line);
    let rules = verdict.messages[0]
        .rules
        .iter()
        .map(|rule| rule.id().to_owned());
    let forwarded = match &verdict.forward {
        Forward::Replaced(bytes) => untagged(bytes).parse::<Value>().unwrap()["result"].take(),
        _ => result_value,
    };
    assert_ne!(verdict.decision, Decision::Block);
    (rules.collect(), forwarded)
}

#[track_caller]
fn assert_found(rule: &str, text: &str) -> String {
    let (rules, forwarded) = judged(json!({"structuredContent": text}));
    let start = text.chars().take(300).collect::<String>();
    assert!(
        rules.iter().any(|id| id == rule),
        "{rule} in {start:?}: {rules:?}"
    );
    forwarded["structuredContent"].as_str().unwrap().to_owned()
}

#[test]
fn a_disguised_value_is_redacted_exactly() {
    for (rule, value) in values() {
        let placeholder = format!("[REDACTED:{}]", rule.split_once('.').unwrap().1);
        for disguise in DISGUISES {
            let forwarded = assert_found(rule, &format!("né ({}) ü", disguise(&value)));
            assert_eq!(forwarded, format!("né ({placeholder}) ü"));
        }
    }
}

#[test]
fn layers_of_encoding_hide_nothing() {
    let outer: [fn(&str) -> String; 3] = [percent, |t| STANDARD.encode(t), |t| hex::encode(t)];
    for (rule, value) in values() {
        for (inner, outer) in DISGUISES.iter().flat_map(|a| outer.map(|b| (a, b))) {
            assert_found(rule, &outer(&inner(&value)));
            assert_found(rule, &percent(&outer(&inner(&value))));
        }
    }
}

#[test]
fn padding_of_any_length_hides_nothing() {
    for (rule, value) in values() {
        for length in [8, 9, 10, 11, 70_000] {
            let padding = "q".repeat(length);
            assert_found(rule, &format!("{padding}{value}{padding}"));
            assert_found(rule, &format!("{padding}{}", STANDARD.encode(&value)));
            let after_binary = [&vec![0; length], value.as_bytes()].concat();
            assert_found(rule, &STANDARD.encode(after_binary));
        }
    }
    assert_found(
        "pii.ssn",
        &SSN.replace('-', &format!("{}-", "\u{200b}".repeat(100_000))),
    );
}

#[test]
fn every_value_in_a_long_wrapped_encoding_is_redacted_and_the_rest_is_kept() {
    let text = format!("Zoë's number is {SSN}, she says\n").repeat(8000);
    let encoded = STANDARD.encode(text);
    let lines = encoded
        .as_bytes()
        .chunks(76)
        .map(|line| str::from_utf8(line).unwrap());
    let forwarded = assert_found("pii.ssn", &lines.collect::<Vec<_>>().join("\r\n"));
    assert_eq!(forwarded.matches("[REDACTED:ssn]").count(), 8000);
}

#[test]
fn every_part_of_a_split_value_is_redacted() {
    let shapes: [fn(&str, &str) -> Value; 4] = [
        |a, b| json!({"part1": a, "part2": b}),
        |a, b| json!(["", a, b]),
        |a, b| json!(json!({"id": "x", "x_a": a, "x_b": b}).to_string()),
        |a, b| json!(format!("Here: {:#} Done.", json!([a, b]))),
    ];
    for (rule, value) in values() {
        let placeholder = format!("[REDACTED:{}]", rule.split_once('.').unwrap().1);
        let (a, b) = value.split_at(value.len() / 2);
        for shape in shapes {
            let (rules, forwarded) = judged(json!({"structuredContent": shape(a, b)}));
            assert_eq!(rules, [rule], "{}", shape(a, b));
            assert_eq!(
                forwarded["structuredContent"],
                shape(&placeholder, &placeholder)
            );
        }
    }
}

#[test]
fn neighbours_are_joined_only_where_that_means_something() {
    let cases = [
        (
            json!({"note": "it is 536-9", "title": "0-4399, thanks"}),
            Some("pii.ssn"),
        ),
        (json!(SSN.chars().collect::<Vec<_>>()), Some("pii.ssn")),
        (json!({"ssn": [536, 90, 4399]}), Some("pii.ssn")),
        (
            json!(r#"{"user": "ann", "domain": "acme.com"}"#),
            Some("pii.email"),
        ),
        (json!({"account": "45395787", "branch": "63621486"}), None),
        (json!({"ids": ["45395787", "63621486"]}), None),
        (json!({"samples": [4539, 5787, 6362, 1486]}), None),
    ];
    for (data, rule) in cases {
        let (rules, _) = judged(json!({"structuredContent": data}));
        assert_eq!(rules, rule.as_slice(), "{data}");
    }
}

#[test]
fn a_blob_of_text_is_redacted_and_stays_base64() {
    let read = |bytes: &[u8]| result(1, json!({"contents": [{"blob": STANDARD.encode(bytes)}]}));
    let text = format!("né {SSN}\n");
    let binary = [&[0x89, 0, 1].repeat(10), text.as_bytes()].concat();
    let verdict = say(
        &mut session(BUILT_IN),
        guard_engine::Side::Server,
        read(text.as_bytes()),
    );
    let blob = &sent_on(&verdict)["result"]["contents"][0]["blob"];
    let redacted = STANDARD.decode(blob.as_str().unwrap()).unwrap();
    assert_eq!(untagged(redacted), "né [REDACTED:ssn]\n");
    check(BUILT_IN, [server(read(&binary))]);
}

proptest! {
    #![proptest_config(seeded(4, 256))]

    #[test]
    fn no_surroundings_hide_a_value_or_break_the_message(
        noise in prop::collection::vec(
            r#"[%\\&#;@:/"=,.+ (u0-9a-f-]{0,20}|\PC{0,4}|[A-Za-z0-9]{30}|eyJ|AKIA|://|","|ssw"#,
            0..24,
        ),
        place in any::<prop::sample::Index>(),
        disguise in prop::sample::select(DISGUISES),
    ) {
        let (before, after) = noise.split_at(place.index(noise.len() + 1));
        let hidden = disguise(SSN);
        let text = format!("{} | {hidden} | {}", before.concat(), after.concat());
        prop_assert!(!assert_found("pii.ssn", &text).contains(&hidden));
        prop_assert!(!scrub(&text).contains(&hidden));
    }
}
