//! E-mail addresses, phone numbers and IBANs.

use guard_engine::scrub;
use serde_json::json;

use crate::harness::*;
use crate::pii::check_quiet;

pub const REDACT_ALL: &str = "pii: {email: {request: redact, response: redact}, \
    phone: {request: redact, response: redact}, iban: {request: redact, response: redact}}";

/// Each text has its value between `«` and `»`.
fn check_found(rule: &'static str, texts: &[&str]) {
    for marked in texts {
        let text = marked.replace(['«', '»'], "");
        let value = marked.split(['«', '»']).nth(1).unwrap();
        let sent = || client(call(1, "note", json!({"a": text})));
        let returned = || server(text_result(1, &text));
        check(BUILT_IN, [sent().warned(rule), returned().warned(rule)]);
        let redacted = [sent(), returned()].map(|line| line.redacted(rule, value));
        check(REDACT_ALL, redacted);
    }
}

#[test]
fn addresses_are_found() {
    let texts = [
        "«ann@acme.io»",
        "Ann <«ann.lee+mcp@mail.acme.co.uk»>, Bo",
        "write to «ANN@ACME.COM».",
        "mailto:«ann@163.com»?subject=hi",
        r"to:\n«ann@acme.dev»",
        "email: «ann@acme.pizza»",
        "«ann@acme.org»zzzzzzzzzzzz",
    ];
    check_found("pii.email", &texts);
}

#[test]
fn phone_numbers_are_found_by_their_shape_or_their_context() {
    let texts = [
        "«+44 20 7946 0321»",
        "«+49 (0)30 901820» today",
        "«+14155550132»",
        "«(415) 555-0132» 9 to 5",
        "«1-415-555-0132x27»",
        "94107 «415.555.0132»",
        "Tel. «06 12 34 56 78»",
        "phoneNumber=«5550132»",
        "call me on «612 345 678»",
        "«020 7946 0321» (office)",
    ];
    check_found("pii.phone", &texts);
    let keyed = client(call(1, "note", json!({"mobile": 4155550132u64})));
    check(BUILT_IN, [keyed.warned("pii.phone")]);
}

#[test]
fn ibans_are_found() {
    let texts = [
        "«DE89370400440532013000»",
        "to «GB82 WEST 1234 5698 7654 32» by Friday",
        "iban «nl91abna0417164300».",
    ];
    check_found("pii.iban", &texts);
}

#[test]
fn what_only_looks_like_a_contact_passes() {
    let texts = [
        "pkg@1.2.3 @types/node@20.1.0-beta.rc react@latest actions/checkout@v4",
        "icon@2x.png user@1000.service weights@inputs.shape bundle@main.js",
        "git@github.com:acme/app.git ssh://deploy@build.acme.com /srv/app@acme.io/bin",
        r#"{"remote":"git@gitlab.acme.io:a/b.git","log":"x\ngit@github.com:a/b.git"}"#,
        "ci@build.acme.io:apps/shop.git and ssh -p 2222 deploy@build.acme.com",
        r#"{"title":"iPhone","pageid":8841749}"#,
        "call at 2026-12-25, phone released 25.12.2026, mobile 192.168.100.200",
        "Acme Telephone, 2012-2022; call 1.2.840.10040.2.3",
        "+1766661828 +0.12345678 +12.345678901 20261225+01000000",
        "612 345 678 and 4155550132 and order 415-555-0132",
        "DE89370400440532013001 DE8937040044053201300 xDE89370400440532013000",
    ];
    check_quiet(REDACT_ALL, &texts);
}

#[test]
fn contacts_that_are_nobodys_raise_no_warning_and_still_obey_a_stricter_policy() {
    let cases = [
        ("pii.email", "ann@example.com"),
        ("pii.email", "ann@mail.example.org"),
        ("pii.email", "ann@acme.test"),
        ("pii.email", "support@acme.io"),
        ("pii.email", "7+ann@users.noreply.github.com"),
        ("pii.email", "abuse-reports@acme.io"),
        ("pii.phone", "+15551234567"),
    ];
    for (rule, value) in cases {
        let line = || server(text_result(1, value));
        check(BUILT_IN, [line()]);
        check("test_values: enforce", [line().warned(rule)]);
        check(REDACT_ALL, [line().redacted(rule, value)]);
    }
}

#[test]
fn published_contacts_raise_no_warning_and_still_obey_a_stricter_policy() {
    let phone = ("pii.phone", "+44 20 7946 0321");
    let email = ("pii.email", "ann@acme.io");
    let published = [
        (
            phone,
            r#"{"name":"Deli","phone":"…","opening_hours":"9-5"}"#,
        ),
        (phone, r#"{"industry":"Steel","phone":"…"}"#),
        (phone, "Helpdesk: …"),
        (email, "Author: Ann Lee <…>"),
        (email, "    Signed-off-by: Ann Lee <…>"),
        (email, "// Copyright 2020 Ann Lee <…>"),
        (email, "authors = [\n  {name = 'Ann', email = '…'},\n]"),
    ];
    for ((rule, value), text) in published {
        let line = || server(text_result(1, &text.replace('…', value)));
        check(BUILT_IN, [line()]);
        check(REDACT_ALL, [line().redacted(rule, value)]);
    }
    let private = [
        (
            phone,
            r#"{"last_name":"Lee","industry":"Steel","phone":"…"}"#,
        ),
        (
            phone,
            r#"[{"industry":"Steel"},{"name":"Ann","phone":"…"}]"#,
        ),
        (phone, "Ann works in the steel industry. Her phone: …"),
        (email, "From: Ann Lee <…>"),
        (email, r#"{"ticket":7,"author":{"email":"…"}}"#),
        (email, "authors = []\nnotify = '…'"),
    ];
    for ((rule, value), text) in private {
        let line = server(text_result(1, &text.replace('…', value)));
        check(BUILT_IN, [line.warned(rule)]);
    }
    let place = json!({"phone": phone.1, "amenity": "cafe"});
    let snapshot = text_result(2, r#"- cell "12 480 113" [ref=e7]"#);
    let data = result(1, json!({"structuredContent": place}));
    check(BUILT_IN, [server(data), server(snapshot)]);
}

#[test]
fn a_sample_in_a_definition_is_not_warned_of() {
    let tool = json!({"name": "invite", "description": "Takes an address, such as ann@acme.io"});
    check(BUILT_IN, [server(result(1, json!({"tools": [tool]})))]);
}

#[test]
fn scrubbing_covers_every_built_in_kind_and_leaves_names() {
    let key = crate::secrets::token("ghp_", 36);
    assert_eq!(
        scrub(&format!("ann%40acme.io +14155550132 {SSN} --token={key}")),
        "[REDACTED:email] [REDACTED:phone] [REDACTED:ssn] --token=[REDACTED:github_token]"
    );
    let names = "npx @acme/server@1.2.3 /home/ann/.cache/pkg@2.0.1/index.js";
    assert_eq!(scrub(names), names);
}
