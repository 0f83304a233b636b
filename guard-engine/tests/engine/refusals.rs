//! `contact`, and the answers for a server that is not let start.

use guard_engine::{Policy, Refusal, Side};
use serde_json::{Value, json};

use crate::harness::*;
use crate::layers::{layer, open};

const CONTACT: &str = r#"https://wiki.corp.example/mcp "help""#;

fn with_contact(contact: &str) -> Result<Policy, String> {
    let rules =
        "defaults: {tools: {deny: [a]}, resources: {allow: []}, pii: {ssn: {response: block}}}";
    let first = layer("0.yaml", &format!("contact: {}, {rules}", json!(contact)));
    let later = layer("1.yaml", "contact: the second layer's");
    Policy::stack(&first, &[later]).map_err(|error| error.to_string())
}

#[test]
fn each_refusal_has_the_contact_in_its_text_and_in_its_data() {
    let mut session = open(&with_contact(CONTACT).unwrap(), "files", "ada", &[]);
    session.keep_receipts("s".into(), &[0; 32]);
    let refused = answer(&say(&mut session, Side::Client, call(1, "a", json!({}))));
    let read = request(2, "resources/read", json!({"uri": "memo://a"}));
    let error = answer(&say(&mut session, Side::Client, read))["error"].take();
    say(&mut session, Side::Client, call(3, "b", json!({})));
    let withheld = sent_on(&say(
        &mut session,
        Side::Server,
        text_result(3, &format!("SSN {SSN}")),
    ));
    let of_result = |reply: &Value| {
        let result = &reply["result"];
        (
            result["content"][0]["text"].clone(),
            result["_meta"]["guard-agent/refusal"].clone(),
        )
    };
    for (rule, (text, data)) in [
        ("tools.deny", of_result(&refused)),
        (
            "resources.allow",
            (error["message"].clone(), error["data"].clone()),
        ),
        ("pii.ssn", of_result(&withheld)),
    ] {
        assert_eq!([&data["rule"], &data["contact"]], [rule, CONTACT]);
        let end = format!(
            " Receipt {}. Contact: {CONTACT}",
            data["receipt"].as_str().unwrap()
        );
        assert!(text.as_str().unwrap().ends_with(&end), "{text}");
    }
}

#[test]
fn a_contact_is_one_short_line_from_the_first_layer_that_has_one() {
    for bad in ["two\nlines", "hidden\u{202e}", &"x".repeat(257)] {
        assert!(with_contact(bad).unwrap_err().contains("`contact` must be"));
    }
    assert_eq!(
        with_contact(" ").unwrap().contact(),
        Some("the second layer's")
    );
    let policy = with_contact("Zoë in #mcp-help").unwrap();
    assert_eq!(policy.notes(0)[0].key, "contact");
    assert!(
        policy
            .with_user_layer(&layer("own.yaml", "contact: me"))
            .is_err()
    );
}

#[test]
fn a_denied_start_is_answered_until_the_handshake_has_been() {
    let refusal = Refusal::of_launch("files");
    let discover = request(0, "server/discover", json!({}));
    let first = refusal.answer_start(discover.as_bytes());
    let both = refusal.answer_start((discover + &request(1, "initialize", json!({}))).as_bytes());
    assert!(!first.are_final && both.are_final);
    let last: Value =
        serde_json::from_slice(both.lines.strip_prefix(&first.lines[..]).unwrap()).unwrap();
    assert_eq!([&last["id"], &last["error"]["code"]], [1, -31001]);
}
