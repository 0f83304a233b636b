//! A short message about a file with many values is not judged on a thread that others share.

use std::mem::take;

use super::*;

fn customers() -> String {
    String::from_iter((1000..1500).map(|row| format!("row{row} ssn: 536-90-{row}\n")))
}

#[test]
fn only_messages_about_that_file_take_long_and_they_are_judged_in_full() {
    let mut talk = FileClient::new();
    talk.read("/app/small.env", &settings());
    let shown = talk.read(ENV, &customers());
    talk.read("/app/small.env", &settings());
    talk.write("/app/new.txt", "hello").unwrap();
    assert!(!talk.took_long);

    let part = talk.ask(
        "read_text_file",
        json!({"path": ENV, "head": 1}),
        "536-90-1000",
    );
    assert_eq!(part, placeholder_in(&shown));
    assert!(take(&mut talk.took_long));
    let [old, new] = ["ssn: ", "SSN: "].map(|name| format!("{name}{part}"));
    let sent = talk.edit(&[(&old, &new)]).unwrap();
    assert_eq!(sent, [["ssn: 536-90-1000", "SSN: 536-90-1000"]]);
    assert!(talk.took_long);
}

#[test]
fn several_edits_of_a_smaller_file_take_long_too() {
    let mut talk = FileClient::new();
    talk.read(ENV, &(settings() + &"# A remark.\n".repeat(600)));
    let rename = ("DB_PASSWORD", "X");
    assert_refused(talk.edit(&[rename]), EXPOSED);
    assert!(!talk.took_long);
    let port = ("PORT", "PORT");
    assert_refused(talk.edit(&[port, port, port, port, rename]), EXPOSED);
    assert!(talk.took_long);
}
