//! The verifier. The input's first byte says what the rest is: edits to a signed chain, a new order
//! for its lines, text for a receipt, or a file of its own.

use std::sync::{Arc, LazyLock};

use ed25519_dalek::{Signer, SigningKey};
use guard_engine::receipt::{Chain, Draft, Event, Head, Issuer, Subject, Verifier};
use serde_json::Value;

use crate::input::edited;
use crate::oracle;

/// Each receipt's event and key. A chain may start with the first, or where a file does.
const EVENTS: [(Event, usize); 4] = [
    (Event::SessionStart, 0),
    (Event::KeyRotation, 1),
    (Event::FileRotation, 1),
    (Event::Checkpoint, 1),
];

static ISSUERS: LazyLock<[Issuer; 2]> = LazyLock::new(|| {
    [1, 2].map(|seed| {
        let key = SigningKey::from_bytes(&[seed; 32]);
        Issuer::new(key.verifying_key(), "host", move |payload| {
            key.sign(payload).to_bytes()
        })
    })
});

/// Each line, and the head of the chain after it.
static SIGNED: LazyLock<[(Vec<u8>, Head); 4]> = LazyLock::new(|| {
    let mut chain = Chain::default();
    EVENTS.map(|(event, key)| {
        let line = sign(&mut chain, event, key, "é \"😀\" \\");
        (line, chain.0.expect("a head"))
    })
});

pub fn check(input: &[u8]) {
    let Some((mode, rest)) = input.split_first() else {
        return;
    };
    let lines = SIGNED.each_ref().map(|(line, _)| line.as_slice());
    match mode % 4 {
        0 => check_file(&edited(&lines.concat(), rest)),
        1 => {
            let order = rest.iter().take(8).map(|byte| lines[usize::from(byte % 4)]);
            check_file(&order.collect::<Vec<_>>().concat());
        }
        2 => check_signing(&String::from_utf8_lossy(rest)),
        _ => check_file(rest),
    }
}

fn sign(chain: &mut Chain, event: Event, key: usize, text: &str) -> Vec<u8> {
    let subject = Subject {
        user: Some(text.into()),
        pid: Some(7),
        ..Subject::default()
    };
    let draft = Draft::new(event, Arc::new(subject), 1234);
    let mut line = Vec::new();
    let signed = chain.sign(&ISSUERS[key], &draft, &mut line);
    signed.expect("a draft can be signed");
    line
}

fn verifier(checkpoints: Vec<Head>) -> Verifier {
    let keys = ISSUERS.iter().map(Issuer::public_key);
    Verifier::new(keys.collect(), checkpoints)
}

/// The lines that pass are an unbroken run of those that were signed, and say what those said.
fn check_file(file: &[u8]) {
    let mut verifier = verifier(vec![SIGNED[EVENTS.len() - 1].1]);
    for line in file.split_inclusive(|byte| *byte == b'\n') {
        let before = verifier.head();
        if verifier.check(line).is_err() {
            assert_eq!(verifier.head(), before);
            let due = SIGNED.get(before.map_or(0, |head| head.count as usize));
            assert!(due.is_none_or(|due| due.0 != line), "refused a sound line");
            continue;
        }
        let is_same = |(signed, _): &(Vec<u8>, Head)| meaning(signed) == meaning(line);
        let index = SIGNED.iter().position(is_same).expect("a signed line");
        assert_eq!(verifier.head(), Some(SIGNED[index].1));
        let event = EVENTS[index].0;
        match before {
            Some(head) => assert_eq!(head.count, index as u64),
            None => assert!(index == 0 || event == Event::FileRotation),
        }
        assert_eq!(verifier.is_sealed(), event == Event::Checkpoint);
        assert_eq!(verifier.unmet().is_empty(), event == Event::Checkpoint);
    }
}

/// What a line says. By RFC 8785 that leaves out white space, order, escapes and a number's form.
fn meaning(line: &[u8]) -> Value {
    fn with_doubles(value: Value) -> Value {
        match value {
            Value::Number(number) => number.as_f64().into(),
            Value::Array(items) => items.into_iter().map(with_doubles).collect(),
            Value::Object(members) => (members.into_iter())
                .map(|(key, value)| (key, with_doubles(value)))
                .collect(),
            other => other,
        }
    }
    let json = oracle::valid_line(line).expect("a line that passes is JSON");
    with_doubles(serde_json::from_str(json).expect("a line that passes has a value"))
}

/// The signer's canonical form is the verifier's, whatever a receipt holds.
fn check_signing(text: &str) {
    let mut chain = Chain::default();
    let mut verifier = verifier(Vec::new());
    let line = sign(&mut chain, Event::Launch, 0, text);
    assert_eq!(verifier.check(&line), Ok(()));
    assert_eq!(verifier.head(), chain.0);
}
