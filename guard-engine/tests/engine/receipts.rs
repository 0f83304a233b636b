//! Signing and verifying receipts.

use std::sync::Arc;

use ed25519_dalek::{Signer, SigningKey};
use guard_engine::receipt::{Chain, Draft, Event, Head, Issuer, Subject, Verifier, VerifyError};
use guard_engine::{Policy, Side};
use serde_json::{Value, json};

use crate::harness::*;

fn issuer(seed: u8) -> Issuer {
    let key = SigningKey::from_bytes(&[seed; 32]);
    Issuer::new(key.verifying_key(), "host", move |payload| {
        key.sign(payload).to_bytes()
    })
}

fn sign(chain: &mut Chain, issuer: &Issuer, event: Event) -> String {
    let text = Some("é \"q\" \\ 😀".to_owned());
    let subject = Subject {
        session: text.clone(),
        user: text.clone(),
        client: text.clone(),
        server: text.clone(),
        package: text.clone(),
        package_version: text.clone(),
        container: text.clone(),
        pod: text.clone(),
        namespace: text.clone(),
        pid: Some(7),
        mode: text.clone(),
        policy_digest: text,
    };
    let mut line = Vec::new();
    chain
        .sign(
            issuer,
            &Draft::new(event, Arc::new(subject), 1234).saying("a b"),
            &mut line,
        )
        .unwrap();
    String::from_utf8(line).unwrap()
}

fn chain_of(events: &[Event]) -> Vec<String> {
    let mut chain = Chain::default();
    events
        .iter()
        .map(|event| sign(&mut chain, &issuer(1), *event))
        .collect()
}

fn sample() -> Vec<String> {
    chain_of(&[
        Event::PolicyLoad,
        Event::SessionStart,
        Event::FileRotation,
        Event::SessionEnd,
        Event::Checkpoint,
    ])
}

fn verify_with(lines: &[String], checkpoints: Vec<Head>) -> Result<Verifier, (usize, VerifyError)> {
    let mut verifier = Verifier::new(
        [1, 2].map(|seed| issuer(seed).public_key()).into(),
        checkpoints,
    );
    for (index, line) in lines.iter().enumerate() {
        verifier
            .check(line.as_bytes())
            .map_err(|flaw| (index, flaw))?;
    }
    Ok(verifier)
}

fn flaw(lines: &[String]) -> Option<(usize, VerifyError)> {
    verify_with(lines, Vec::new()).err()
}

/// The receipts of these lines, as a driver would sign them.
pub fn payloads(rules: &str, lines: &[(Side, String)]) -> Vec<Value> {
    let mut session = session(rules);
    let mut signed = Vec::new();
    session.keep_receipts("s".into(), &[9; 32]);
    for (from, line) in lines {
        for message in judge(&mut session, *from, &frame(line)).messages {
            if let Some(draft) = Draft::of_message(&message, *from, &Arc::default(), 0) {
                Chain::default()
                    .sign(&issuer(1), &draft, &mut signed)
                    .unwrap();
            }
        }
    }
    let lines = signed.split_inclusive(|byte| *byte == b'\n');
    let verified =
        lines.inspect(|line| assert_eq!(flaw(&[String::from_utf8_lossy(line).into()]), None));
    verified
        .map(|line| serde_json::from_slice::<Value>(line).unwrap()["payload"].take())
        .collect()
}

#[test]
fn a_line_is_its_own_canonical_form_and_a_checkpoint_seals() {
    let lines = sample();
    for line in &lines {
        let canonical =
            serde_json_canonicalizer::to_string(&line.parse::<Value>().unwrap()).unwrap();
        assert_eq!(canonical + "\n", *line);
    }
    assert!(verify_with(&lines, Vec::new()).unwrap().is_sealed());
    assert!(!verify_with(&lines[..4], Vec::new()).unwrap().is_sealed());
}

#[test]
fn a_change_to_any_byte_of_the_last_receipt_is_caught() {
    let mut lines = chain_of(&[Event::PolicyLoad, Event::Checkpoint]);
    let original = lines[1].clone();
    for index in (0..original.len() - 1).filter(|index| original.as_bytes()[*index].is_ascii()) {
        for bit in [0x01, 0x20] {
            let mut bytes = original.clone().into_bytes();
            bytes[index] ^= bit;
            lines[1] = String::from_utf8(bytes).unwrap();
            assert_eq!(flaw(&lines).map(|(line, _)| line), Some(1), "{}", lines[1]);
        }
    }
    for (from, to) in [
        (r#"{"payload":{"#, r#"{"payload":{"decision":"deny","#),
        (r#"{"payload""#, r#"{"note":1,"payload""#),
    ] {
        lines[1] = original.replacen(from, to, 1);
        assert!(matches!(flaw(&lines), Some((1, VerifyError::Malformed(_)))));
    }
}

#[test]
fn every_removal_repeat_and_swap_is_caught() {
    let lines = sample();
    for index in 0..lines.len() {
        let mut removed = lines.clone();
        let mut repeated = lines.clone();
        repeated.insert(index, lines[index].clone());
        assert_eq!(flaw(&repeated), Some((index + 1, VerifyError::Link)));
        removed.remove(index);
        assert_eq!(
            flaw(&removed).is_some(),
            index < lines.len() - 1,
            "removing {index}"
        );
        for other in 0..index {
            let mut swapped = lines.clone();
            swapped.swap(index, other);
            assert!(flaw(&swapped).is_some(), "swapping {index} and {other}");
        }
    }
}

#[test]
fn a_chain_may_start_only_at_its_beginning_or_at_a_file_s() {
    let lines = sample();
    assert_eq!(
        verify_with(&lines[2..], Vec::new())
            .unwrap()
            .first_sequence(),
        3
    );
    assert_eq!(flaw(&lines[3..]), Some((0, VerifyError::Start)));
}

#[test]
fn a_stranger_s_key_and_a_retired_one_are_refused() {
    let mut chain = Chain::default();
    let first = sign(&mut chain, &issuer(1), Event::PolicyLoad);
    assert_eq!(
        flaw(&[first.clone(), sign(&mut { chain }, &issuer(3), Event::Gap)]),
        Some((1, VerifyError::Signature))
    );
    let rotation = sign(&mut chain, &issuer(2), Event::KeyRotation);
    assert_eq!(
        flaw(&[
            first.clone(),
            rotation.clone(),
            sign(&mut { chain }, &issuer(2), Event::Gap)
        ]),
        None
    );
    assert_eq!(
        flaw(&[first, rotation, sign(&mut chain, &issuer(1), Event::Gap)]),
        Some((2, VerifyError::RetiredKey))
    );
}

#[test]
fn a_checkpoint_shows_a_cut_tail_and_one_that_the_key_s_holder_rewrote() {
    let lines = sample();
    let checkpoint = verify_with(&[], Vec::new())
        .unwrap()
        .read_checkpoint(lines[4].as_bytes())
        .unwrap();
    assert_eq!(verify_with(&lines, vec![checkpoint]).unwrap().unmet(), []);
    assert_eq!(
        verify_with(&lines[..4], vec![checkpoint]).unwrap().unmet(),
        [checkpoint]
    );
    let rewritten = chain_of(&[Event::PolicyLoad; 6]);
    assert_eq!(
        verify_with(&rewritten, vec![checkpoint]).err(),
        Some((4, VerifyError::Checkpoint))
    );
}

#[test]
fn calls_and_whatever_a_rule_acted_on_get_one() {
    let calling = |tool| (Side::Client, call(1, tool, json!({"a": 1})));
    let receipts = payloads(
        &format!("{NO_WRITES}, rate_limit: {{server: 1/min}}"),
        &[
            (Side::Client, request(0, "ping", json!({}))),
            calling("read"),
            (Side::Server, text_result(1, SSN)),
            calling("write_file"),
            calling("read"),
            (Side::Server, "a banner".into()),
        ],
    );
    let summary: Vec<_> = receipts
        .iter()
        .map(|r| {
            json!([
                r["receipt_id"],
                r["tool_name"],
                r["decision"],
                r["action"],
                r["rules"]
            ])
        })
        .collect();
    assert_eq!(
        summary,
        [
            json!(["s-1", "read", "allow", "allow", []]),
            json!(["s-2", "read", "allow", "redact", ["pii.ssn"]]),
            json!(["s-3", "write_file", "deny", "block", ["tools.deny"]]),
            json!(["s-4", "read", "rate_limit", "block", ["rate_limit.server"]]),
            json!(["s-5", "<message>", "deny", "block", ["frame.banner"]]),
        ]
    );
    assert_eq!(
        receipts[0]["arguments_digest"],
        receipts[2]["arguments_digest"]
    );
}

#[test]
fn the_digest_of_the_arguments_depends_on_them_and_on_the_key() {
    let digest = |key, value| {
        let mut session = session(BUILT_IN);
        session.keep_receipts("s".into(), &[key; 32]);
        let verdict = say(
            &mut session,
            Side::Client,
            call(1, "read", json!({"a": value})),
        );
        verdict.messages[0]
            .receipt
            .clone()
            .unwrap()
            .arguments
            .unwrap()
    };
    assert!(digest(1, 1) != digest(1, 2) && digest(1, 1) != digest(2, 1));
}

#[test]
fn a_refusal_names_its_receipt_and_calls_can_be_refused_for_want_of_one() {
    let mut session = session(BUILT_IN);
    session.keep_receipts("s".into(), &[9; 32]);
    session.refuse_calls(true);
    let reply = say(&mut session, Side::Client, call(1, "read", json!({})))
        .reply
        .unwrap();
    assert!(
        str::from_utf8(&reply).unwrap().contains("Receipt s-1."),
        "{reply:?}"
    );
    check_in(
        &mut session,
        [
            client(call(2, "read", json!({}))).refused("audit.unavailable", 2),
            client(request(3, "ping", json!({}))),
        ],
    );
}

#[test]
fn a_bad_size_or_time_is_an_error_at_its_line() {
    for key in [
        "rotate_size: 12",
        "rotate_size: lots",
        "retention: 90",
        "rotate_age: 5ms",
    ] {
        let error = Policy::parse(
            "p.yaml",
            format!("version: 1\naudit:\n  {key}\n").as_bytes(),
        )
        .unwrap_err();
        assert!(
            error.line() == 3 && error.cause().contains("or `never`"),
            "{error}"
        );
    }
}
