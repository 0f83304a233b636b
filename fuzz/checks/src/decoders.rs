//! The decoders and the detectors behind them. The input is a text, which a leading `*` repeats
//! until it overflows a decoder's window.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use guard_engine::internals::{find_values, readings};
use guard_engine::{Decision, Frame, Policy, Side, sanitised};
use serde_json::{Value, json};

use crate::conversation::{Conversation, forwarded, policy};
use crate::input::dice;

const LONG_TEXT_BYTES: usize = 140 << 10;

/// Three passes at each of four depths make 120 readings, and folding can lengthen a text.
const MAX_GROWTH: usize = 256;

/// One SSN, as it is and in four encodings.
const PLANTED: [&str; 5] = [
    "536-90-4399",
    "%35%33%36-90-4399",
    r"\u0035\u00336-90-4399",
    "５３６-90-4399",
    "c3NuOiA1MzYtOTAtNDM5OQ==",
];

static REDACTING: LazyLock<Arc<Policy>> = LazyLock::new(|| {
    let kinds = ["email", "phone", "ssn", "credit_card", "iban"];
    let pii = kinds.map(|kind| format!("{kind}: {{request: redact, response: redact}}"));
    let others = "secrets: {request: redact}, injection: {sensitivity: high}";
    policy(&format!("pii: {{{}}}, {others}", pii.join(", ")))
});

pub fn check(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    if let Some(unit) = text.strip_prefix('*').filter(|unit| !unit.is_empty()) {
        return check_spans(&unit.repeat(LONG_TEXT_BYTES / unit.len() + 1));
    }
    check_spans(&text);
    check_result(&text);
    check_other_places(&text);
    let label = sanitised(&text);
    assert!(label.chars().count() <= 129 && !label.contains(char::is_control));
}

/// Every span can be cut from its reading, and its source from the text.
fn check_spans(text: &str) {
    let mut dice = dice(text.as_bytes());
    let mut total = 0;
    readings(text, |reading| {
        total += reading.text.len();
        let check = |span: Range<usize>| {
            assert!(reading.text.get(span.clone()).is_some(), "found {span:?}");
            let source = reading.source(span.clone());
            let is_sound = text
                .get(source.clone())
                .is_some_and(|original| !original.is_empty());
            assert!(is_sound, "{span:?} of {:?} is at {source:?}", reading.text);
        };
        find_values(reading.text, check);
        if !reading.text.is_empty() {
            let start = dice.usize(..reading.text.len());
            let end = dice.usize(start + 1..=reading.text.len());
            check(reading.text.floor_char_boundary(start)..reading.text.ceil_char_boundary(end));
        }
    });
    assert!(total <= MAX_GROWTH * text.len(), "read {total} bytes");
}

/// No text round a value hides it, a redaction changes nothing but the string, and JSON's own
/// escapes make no difference.
fn check_result(text: &str) {
    let mut dice = dice(text.as_bytes());
    let planted = PLANTED[dice.usize(..PLANTED.len())];
    let (before, after) = text.split_at(text.floor_char_boundary(text.len() / 2));
    let result = |text: &str| {
        let content = json!([{"type": "text", "text": text}]);
        json!({"jsonrpc": "2.0", "id": 1, "result": {"content": content}})
    };
    let line = result(&format!("{before}\n\nssn: {planted} and\n\n{after}")).to_string();
    let received = |line: String| {
        let frame = Frame::Line(line.into());
        let verdict = Conversation::new(&REDACTING).judge(Side::Server, &frame);
        assert_eq!(verdict.decision, Decision::Redact, "missed {planted}");
        let line = forwarded(&frame, &verdict).unwrap_or_default();
        serde_json::from_slice::<Value>(line).expect("valid JSON")
    };
    let message = received(line.clone());
    let redacted = message["result"]["content"][0]["text"].as_str();
    let redacted = redacted.expect("a text");
    assert_eq!(message, result(redacted));
    let copies = redacted.matches(planted).count();
    assert!(copies <= text.matches(planted).count(), "{redacted}");

    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    assert_eq!(received(line.encode_utf16().map(escape).collect()), message);
}

/// Each of these places has detectors of its own.
fn check_other_places(text: &str) {
    let (first, second) = text.split_once('\n').unwrap_or((text, ""));
    let call = json!({"name": "run", "arguments": {
        "path": first, "url": first, "command": text, "query": text, "to": [first, second],
    }});
    let tool = json!({"name": first, "description": text, "inputSchema": {"type": "object"}});
    let data = json!({"structuredContent": {first: second, "card": [first, second]}});
    let mut conversation = Conversation::new(&REDACTING);
    for (from, mut message) in [
        (
            Side::Client,
            json!({"method": "tools/call", "params": call}),
        ),
        (Side::Server, json!({"result": data})),
        (Side::Server, json!({"result": {"tools": [tool]}})),
    ] {
        (message["jsonrpc"], message["id"]) = ("2.0".into(), 1.into());
        conversation.judge(from, &Frame::Line(message.to_string().into()));
    }
}
