//! A short message about a file with many values is not judged on a thread that others share.

use std::mem::take;

use super::*;

fn customers() -> String {
    String::from_iter((1000..1500).map(|row| format!("row{row} ssn: 536-90-{row}\n")))
}

#[test]
fn only_reads_of_that_file_take_long_and_all_is_judged_in_full() {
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
}

#[test]
fn a_cut_counts_once_although_its_edit_is_judged_twice() {
    let mut talk = FileClient::new();
    talk.read(ENV, &settings());
    let part = &password()[4..12];
    for _ in 0..4 {
        assert_refused(talk.edit(&[(part, "x")]), "also matches a part");
        assert!(take(&mut talk.took_long));
    }
    assert_refused(talk.edit(&[(part, "x")]), "too many edits");
}
