//! A value goes back as the file spelled it, without what the server put round the file's text.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;

fn key_lines() -> Vec<String> {
    let body = token("", 192);
    let body = (0..3).map(|line| body[line * 64..][..64].to_owned());
    let [first, last] = ["BEGIN", "END"].map(|verb| format!("-----{verb} PRIVATE KEY-----"));
    [first].into_iter().chain(body).chain([last]).collect()
}

/// The key, with `margin` before each line and a line break after each.
fn key(margin: impl Fn(usize) -> String) -> String {
    let lines = key_lines().into_iter().enumerate();
    lines
        .map(|(index, line)| format!("{}{line}\n", margin(index + 1)))
        .collect()
}

fn plain_key() -> String {
    key(|_| String::new())
}

#[test]
fn escaped_encoded_and_multi_line_values_come_back_byte_for_byte() {
    let github = token("ghp_", 36);
    for text in [
        plain_key(),
        plain_key().replace('\n', "\r\n"),
        format!("key: |\n{}a: b\n", key(|_| "    ".into())),
        key(|number| format!("{number}\t")),
        format!("@@ -0,0 +1,5 @@\n{}", key(|_| "+".into())),
        json!({"type": "service_account", "private_key": plain_key()}).to_string(),
        format!(
            "data: {}\n",
            STANDARD.encode(format!("token is {github} today"))
        ),
        format!("né \"{}\" 界\n", github.replace('_', "\\u005f")),
        format!("?t={}\n", github.replace('_', "%5F")),
        format!("postgres://app:{}%2F@db.corp.net/app", token("", 9)),
    ] {
        let mut talk = FileClient::new();
        let shown = talk.read(ENV, &text);
        assert_ne!(shown, text);
        assert_eq!(talk.write(ENV, &shown), Ok(text));
    }
}

#[test]
fn a_key_loses_the_line_numbers_and_the_json_that_the_server_added() {
    let account = json!({"private_key": plain_key()}).to_string();
    for (result, written, file) in [
        (key(|number| format!("{number:6}\t")), "{}\n", plain_key()),
        (
            json!({"content": plain_key()}).to_string(),
            "{}\n",
            plain_key(),
        ),
        (
            json!({"content": account}).to_string(),
            r#"{"private_key":"{}\n"}"#,
            account.clone(),
        ),
    ] {
        let mut talk = FileClient::new();
        let shown = talk.read(ENV, &result);
        assert_eq!(
            talk.write(ENV, &written.replace("{}", placeholder_in(&shown))),
            Ok(file)
        );
    }
}

#[test]
fn a_key_is_indented_as_its_placeholder_is() {
    let mut talk = FileClient::new();
    let shown = talk.read(ENV, &format!("key: |\n{}", key(|_| "  ".into())));
    let nested = format!("tls:\n  key: |\n    {}\n", placeholder_in(&shown));
    let wanted = format!("tls:\n  key: |\n{}", key(|_| "    ".into()));
    assert_eq!(talk.write(ENV, &nested), Ok(wanted));
}

#[test]
fn the_last_lines_of_a_key_are_redacted_from_a_diff() {
    let mut talk = FileClient::new();
    talk.read(ENV, &(plain_key() + "a=1\n"));
    talk.edit(&[("a=1", "a=2")]).unwrap();
    let line = &key_lines()[3];
    let diff = talk.reply_text(&format!("@@ -4,2 +4,2 @@\n {line}\n-a=1\n+a=2\n"), false);
    assert!(!diff.contains(line) && diff.ends_with("+a=2\n"), "{diff}");
}

#[test]
fn a_blob_goes_back_in_base64() {
    let mut talk = FileClient::new();
    talk.call("read_media_file", json!({"path": ENV})).unwrap();
    let blob = STANDARD.encode(settings());
    let shown = talk.reply(json!({"content": [{"type": "resource", "resource": {"blob": blob}}]}));
    let shown = shown["content"][0]["resource"]["blob"].as_str().unwrap();
    assert_ne!(shown, blob);
    assert_eq!(talk.write(ENV, shown), Ok(blob));
}

#[test]
fn a_line_that_two_values_share_gets_the_same_type_under_every_key() {
    let (key, line) = (key(|_| String::new()), &key_lines()[2]);
    let placeholder = |byte| {
        let ledger = Ledger::new(TagKey([byte; 16]));
        let mut talk = FileClient::on(&ledger, "files", "ann", BUILT_IN);
        talk.read(ENV, &format!("{key}\nAPI_TOKEN={line}\n"));
        untagged(placeholder_in(&talk.read(ENV, line))).to_string()
    };
    let placeholders = BTreeSet::from_iter((0..20).map(placeholder));
    assert_eq!(placeholders.len(), 1, "{placeholders:?}");
}
