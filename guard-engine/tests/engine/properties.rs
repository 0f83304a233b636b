//! What must hold for any input. Every run uses the same seed.

use guard_engine::{Decision, Forward, Frame, Framer, Side, Verdict, is_json_message, recognise};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::harness::*;

/// Text made of pieces that stress escaping, and long enough at times to be indexed.
fn text() -> impl Strategy<Value = String> {
    let pieces = vec![
        "a",
        " ",
        "\"",
        "\\",
        "\n",
        "\0",
        "é",
        "😀",
        "]},",
        "7 ",
        " 536-90-4399 ",
    ];
    let piece =
        prop_oneof![20 => select(pieces).prop_map(String::from), 1 => Just("x".repeat(300))];
    prop::collection::vec(piece, 0..8).prop_map(|pieces| pieces.concat())
}

fn data() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        select(vec![
            json!(null),
            json!(true),
            json!(false),
            json!(-0.5),
            json!(1e30)
        ]),
        any::<i16>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 40, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::vec(("[a-c\"\\\\é]{0,3}", inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

/// The bytes with a few replaced, inserted or removed.
fn damaged(bytes: impl Strategy<Value = String>) -> impl Strategy<Value = Vec<u8>> {
    let byte = select(b"{}[]\",:\\ \t\r0-+.eEutn\x00\x1f\x7f\xc3\xff".to_vec());
    let edits = prop::collection::vec((any::<Index>(), 0..2usize, prop::option::of(byte)), 0..3);
    (bytes, edits).prop_map(|(text, edits)| {
        let mut bytes = text.into_bytes();
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..(at + removed).min(bytes.len()), inserted);
        }
        bytes
    })
}

fn message() -> impl Strategy<Value = String> {
    (0..3u8, data(), 0..5u8).prop_map(|(id, data, kind)| match kind {
        0 => call(id, "read", data),
        1 => call(id, "write_file", data),
        2 => result(id, json!({"structuredContent": data})),
        3 => result(
            id,
            json!({"tools": [data, {"name": "write_file"}, {"name": "read"}]}),
        ),
        _ => format!(
            "[{},{}]",
            call(id, "read", data),
            call(9, "write_file", json!({}))
        ),
    })
}

fn stream() -> impl Strategy<Value = Vec<u8>> {
    let line = prop_oneof![4 => damaged(message()), 1 => prop::collection::vec(any::<u8>(), 0..20)];
    let ending = select(vec!["\n", "\n", "\r\n", "\n\n", ""]);
    let ended = (line, ending).prop_map(|(line, ending)| [&line, ending.as_bytes()].concat());
    prop::collection::vec(ended, 0..6).prop_map(|lines| lines.concat())
}

fn relay<'a>(from: Side, reads: impl Iterator<Item = &'a [u8]>) -> Vec<(Frame, Verdict)> {
    let mut framer = Framer::new();
    let mut session = session(NO_WRITES);
    let mut frames = Vec::new();
    for read in reads {
        framer.push(read);
        frames.extend(std::iter::from_fn(|| framer.next_frame()));
    }
    frames.extend(framer.finish());
    let judged = |frame| {
        let verdict = judge(&mut session, from, &frame);
        (frame, verdict)
    };
    frames.into_iter().map(judged).collect()
}

fn side() -> impl Strategy<Value = Side> {
    select(vec![Side::Client, Side::Server])
}

/// The text as Python writes it, with everything outside ASCII escaped.
fn ascii_only(json: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(escape).collect()
}

fn check_validator(value: &[u8]) {
    let line = [br#"{"jsonrpc":"2.0","result":"#, value, b"}"].concat();
    // When it skips a string, serde_json checks the escapes but not the encoding.
    let is_json =
        str::from_utf8(&line).is_ok_and(|line| serde_json::from_str::<IgnoredAny>(line).is_ok());
    let expected = is_json && !line.contains(&b'\r');
    assert_eq!(is_json_message(&line), expected, "{}", line.escape_ascii());
}

proptest! {
    #![proptest_config(seeded(2, 400))]

    #[test]
    fn any_chunking_gives_the_same_verdicts(
        from in side(),
        stream in stream(),
        sizes in prop::collection::vec(1..200usize, 1..8),
    ) {
        let mut rest = stream.as_slice();
        let reads = sizes.iter().cycle().map_while(|&size| {
            rest.split_off(..size.min(rest.len())).filter(|read| !read.is_empty())
        });
        prop_assert_eq!(relay(from, reads), relay(from, [stream.as_slice()].into_iter()));
    }

    #[test]
    fn allowed_bytes_are_unchanged_and_the_guard_writes_only_messages(
        from in side(),
        stream in stream(),
    ) {
        let mut framed = Vec::new();
        for (frame, verdict) in relay(from, stream.chunks(64)) {
            framed.extend_from_slice(frame.bytes().unwrap());
            let is_allowed = verdict.decision <= Decision::Warn;
            prop_assert_eq!(verdict.forward == Forward::Original, is_allowed);
            let is_last_edit = is_edit_of_last_line(&frame, &verdict);
            let replaced = match verdict.forward {
                Forward::Replaced(line) if is_last_edit => Some([&line, &b"\n"[..]].concat().into()),
                Forward::Replaced(line) => Some(line),
                _ => None,
            };
            for line in replaced.iter().chain(&verdict.reply) {
                prop_assert!(line.ends_with(b"\n") && is_json_message(line), "{line:?}");
            }
        }
        prop_assert_eq!(framed, stream);
    }

    #[test]
    fn the_validator_agrees_with_serde_json(
        values in prop::collection::vec(damaged(data().prop_map(|data| data.to_string())), 8),
    ) {
        for value in values {
            check_validator(&value);
        }
    }

    #[test]
    fn the_validator_agrees_on_long_strings_dense_with_escapes(
        bodies in prop::collection::vec(damaged(r#"(abc|é|\\[nt"]){0,60}(\\\\|\\u00e9)?(x|\\[nr"]){0,60}"#), 8),
    ) {
        for body in bodies {
            check_validator(&[b"\"", body.as_slice(), b"\""].concat());
        }
    }

    #[test]
    fn a_redaction_reaches_every_string_and_changes_nothing_else(data in data(), escaped: bool) {
        let line = result(1, json!({"structuredContent": [data, SSN]}));
        let line = if escaped { ascii_only(&line) } else { line };
        check(BUILT_IN, [server(line).redacted("pii.ssn", SSN)]);
    }

    #[test]
    fn a_denied_name_is_found_behind_any_data(before in data(), after in data()) {
        let params = json!({"arguments": before, "name": "write_file", "z": after});
        let line = format!(r#"{{"params":{params},"method":"tools/call","id":1}}"#).replace(SSN, "");
        prop_assert_eq!(recognise(line.as_bytes()), guard_engine::Recognition::Mcp);
        check(NO_WRITES, [
            client(&line).refused("tools.deny", 1),
            client(line + ",").refused("frame.syntax", 1),
        ]);
    }
}
