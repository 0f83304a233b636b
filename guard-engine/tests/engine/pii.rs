//! Social Security and card numbers.

use serde_json::json;

use crate::harness::*;

/// Each text has its value between `<` and `>`.
pub fn check_found(rule: &'static str, texts: &[&str]) {
    for marked in texts {
        let text = marked.replace(['<', '>'], "");
        let value = marked.split(['<', '>']).nth(1).unwrap();
        check(
            BUILT_IN,
            [
                client(call(1, "note", json!({"a": [0, {"b": text}]}))).refused(rule, 1),
                server(text_result(1, &text)).redacted(rule, value),
            ],
        );
    }
}

pub fn check_quiet(rules: &str, texts: &[&str]) {
    for text in texts {
        let sent = client(call(1, "note", json!({"a": text})));
        check(rules, [sent, server(text_result(1, text))]);
    }
}

#[test]
fn social_security_numbers_are_blocked_going_out_and_redacted_coming_in() {
    check_found(
        "pii.ssn",
        &[
            "<536-90-4399>",
            "Ann,<001-01-0001>,1970",
            "番号は<899-99-9999>です。",
            "SSN-<536-90-4399>",
            "ssn: <536904399>",
            "Her social security number is <536 90 4399>.",
            r#"{"employeeSSN":<536904399>}"#,
            r"record\nssn <536.90.4399>",
            r#"{"id":"<536-90-4399>"}"#,
            r#"{"tax_id":"<536-90-4399>"}"#,
            "customer <536-90-4399>",
            r#"{"comment":"<536-90-4399>"}"#,
            r#"{"document":"<536-90-4399>"}"#,
            "name,ssn,order_id\nAnn,<536-90-4399>,7",
        ],
    );
}

#[test]
fn card_numbers_are_blocked_going_out_and_redacted_coming_in() {
    check_found(
        "pii.credit_card",
        &[
            "<4539578763621486>",
            "pay with <4539 5787 6362 1486> 12/29",
            "order <4539-5787-6362-1486>.",
            "<3714 496353 98449>",
            "Ann,<5425233430109903>,12/29",
            r"one\n<4539578763621486>\ntwo",
            "my card is <501800000009>",
            "creditCard=<4539578763628>",
            "the card of user <4539578763621486>",
            "id,number\n7,<4539578763621486>",
        ],
    );
}

#[test]
fn numbers_that_only_look_personal_pass() {
    let texts = [
        "000-12-3456 666-12-3456 900-12-3456 536-00-4399 536-90-0000",
        "1536-90-4399 536-90-43991 PN-536-90-4399 536-90-4399-2 2026-12-25",
        "536904399 and 536 90 4399",
        "4539578763621487",
        "0.4539578763621486 4539578763621486.5 4539578763621486e3",
        "ab4539578763621486cd trace-4539578763621486 /status/4539578763621486",
        "45395787-4539-5787-6362-148600000000",
        "1000 4539 5787 6362 1486 2000",
        "user id: 4539578763621486, order number 4539578763621486",
        "card charged at 1766661828009, card 20261225112345",
        "card 0000000000000000",
        "[1994165897297032, 4539578763621486, 779853101221]",
    ];
    check_quiet(BUILT_IN, &texts);
    let record = json!({"traceId": CARD, "ts": 4539578763621486u64, "ratio": 0.4539578763621486});
    check(BUILT_IN, [client(call(1, "note", record))]);
}

#[test]
fn published_test_values_warn_unless_they_are_enforced() {
    let values = [
        ("pii.ssn", "123-45-6789"),
        ("pii.ssn", "078-05-1120"),
        ("pii.ssn", "987-65-4321"),
        ("pii.credit_card", "4111 1111 1111 1111"),
        ("pii.credit_card", "378282246310005"),
        ("pii.credit_card", "4000000000000002"),
    ];
    for (rule, value) in values {
        let sent = || client(call(1, "note", json!({"a": value})));
        let returned = || server(text_result(1, value));
        check(BUILT_IN, [sent().warned(rule), returned().warned(rule)]);
        check(
            "test_values: enforce",
            [sent().refused(rule, 1), returned().redacted(rule, value)],
        );
    }
}

#[test]
fn each_kind_and_direction_has_its_own_action() {
    let rules = "pii: {ssn: {request: redact, response: block}, \
                 credit_card: {request: allow, response: warn}}";
    check(
        rules,
        [
            client(call(1, "note", json!({"a": SSN}))).redacted("pii.ssn", SSN),
            server(text_result(1, SSN)).replaced("pii.ssn", Gets::ToolError(json!(1))),
            server(text_result("unpaired", SSN))
                .replaced("pii.ssn", Gets::ToolError(json!("unpaired"))),
            client(call(2, "note", json!({"a": CARD}))),
            server(text_result(2, CARD)).warned("pii.credit_card"),
        ],
    );
}

#[test]
fn every_copy_is_redacted_even_where_nothing_names_it() {
    let copies = |text: &str, number, key: &str| {
        let structured = json!({"index": {key: true}, "ssn": number});
        result(
            1,
            json!({"content": [{"type": "text", "text": text}], "structuredContent": structured}),
        )
    };
    let placeholder = "[REDACTED:ssn]";
    let original = copies("found 536904399, not 536904398", json!(536904399), SSN);
    let redacted = copies(
        "found [REDACTED:ssn], not 536904398",
        json!(placeholder),
        placeholder,
    );
    check(BUILT_IN, [server(original).becomes("pii.ssn", redacted)]);
}

#[test]
fn redacted_keys_stay_distinct() {
    let keyed = |a: &str, b: &str| result(1, json!({"structuredContent": {a: 1, b: 2}}));
    let redacted = keyed("[REDACTED:ssn]", "[REDACTED:ssn]#2");
    check(
        BUILT_IN,
        [server(keyed(SSN, "637-91-5400")).becomes("pii.ssn", redacted)],
    );
}

#[test]
fn a_number_in_a_schema_stays_a_number() {
    let listed = |n: u64| result(1, json!({"tools": [{"inputSchema": {"multipleOf": n}}]}));
    let line = server(listed(CARD.parse().unwrap()));
    check(BUILT_IN, [line.becomes("pii.credit_card", listed(0))]);
}

#[test]
fn escapes_hide_nothing() {
    let escaped = text_result(1, "a @ b").replace('@', r"\u0035\u00336\u002d90-439\u0039");
    let redacted = text_result(1, "a [REDACTED:ssn] b");
    check(BUILT_IN, [server(escaped).becomes("pii.ssn", redacted)]);
}

#[test]
fn length_and_number_change_no_decision() {
    let far = format!("{} {SSN}", "lorem\n".repeat(200_000));
    let many = format!("{SSN} ").repeat(200_000);
    check(
        BUILT_IN,
        [
            client(call(1, "note", json!({"a": far}))).refused("pii.ssn", 1),
            server(text_result(1, &far)).redacted("pii.ssn", SSN),
            server(text_result(1, &many)).redacted("pii.ssn", SSN),
        ],
    );
}

#[test]
fn a_dated_version_is_not_scrubbed_from_a_label() {
    assert_eq!(guard_engine::sanitised("2026.8.31"), "2026.8.31");
    assert_eq!(guard_engine::sanitised("415.867.5309"), "[REDACTED:phone]");
}
