//! Ways round the checks of a write, and the honest calls that look like them.

use super::*;

fn after_reading(text: &str) -> (FileClient, String) {
    let mut talk = FileClient::new();
    let shown = talk.read(ENV, text);
    (talk, placeholder_in(&shown).into())
}

#[test]
fn an_argument_that_the_server_ignores_takes_no_protection_away() {
    for (key, value) in [
        ("id", json!("1")),
        ("file", json!("/tmp/a")),
        ("paths", json!(["/tmp/a"])),
    ] {
        let (mut talk, placeholder) = after_reading(&settings());
        let edit = |old, new| json!({"path": ENV, key: value, "edits": [{"oldText": old, "newText": new}]});
        assert_refused(talk.call("edit_file", edit("DB_PASSWORD", "foo")), EXPOSED);
        talk.call("edit_file", edit("PORT=80", "PORT=81")).unwrap();
        let read = json!({"path": ENV, key: value});
        assert_eq!(talk.ask("read_text_file", read, &password()), placeholder);
    }
}

#[test]
fn nor_does_another_server_or_a_link() {
    let ledger = Ledger::default();
    FileClient::on(&ledger, "files", "ann", BUILT_IN).read(ENV, &settings());
    let mut talk = FileClient::on(&ledger, "editor", "ann", BUILT_IN);
    talk.links = vec![("/app/link", ENV)];
    let edit = |path| json!({"path": path, "old_string": "DB_PASSWORD", "new_string": "foo"});
    assert_refused(talk.call("edit_block", edit("/app/link")), EXPOSED);
    talk.call("edit_block", edit("/app/other.env")).unwrap();
    assert!(!talk.read(ENV, &password()).contains(&password()));
}

#[test]
fn a_value_may_not_leave_the_line_that_names_it() {
    let (mut talk, placeholder) = after_reading(&settings());
    for moved in [
        format!("- name: DB_PASSWORD\n  value: {placeholder}\n"),
        format!("user,host,password\na,b,{placeholder}\nc,d,e\n"),
        format!("DB_PASSWORD:\n  {placeholder}\n"),
    ] {
        assert_refused(talk.write(ENV, &moved), EXPOSED);
        assert_refused(
            talk.edit(&[(&format!("DB_PASSWORD={placeholder}\n"), &moved)]),
            EXPOSED,
        );
    }
}

#[test]
fn one_that_was_named_on_another_line_may_have_its_own_line_changed() {
    for (text, old, new) in [
        ("- name: DB_PASSWORD\n  value: {}\n", "value: ", "value:  "),
        ("user,host,password\nann,db1,{}\n", "ann,db1,", "ann,db2,"),
    ] {
        let text = text.replace("{}", &password());
        let mut talk = FileClient::new();
        let shown = talk.read(ENV, &text);
        assert_ne!(shown, text);
        talk.edit(&[(old, new)]).unwrap();
        assert_eq!(
            talk.write(ENV, &shown.replace(old, new)),
            Ok(text.replace(old, new))
        );
    }
}

#[test]
fn an_edit_is_tried_in_each_way_that_a_server_may_read_it() {
    let edit = |mut arguments: Value| {
        arguments["path"] = ENV.into();
        after_reading(&settings())
            .0
            .call("replace_content", arguments)
    };
    for uncovering in [
        json!({"oldText": "DB_PASSWORD", "newText": "foo", "regex": true}),
        json!({"find": "PORT", "a_replace": "PORT", "oldText": "DB_PASSWORD", "newText": "foo"}),
        json!({"needle": "DB_PASSWORD", "repl": "foo", "mode": "literal"}),
        json!({"needle": "DB_P[A-Z]+", "repl": "foo", "mode": "regex"}),
    ] {
        assert_refused(edit(uncovering), EXPOSED);
    }
    for pattern in ["DB_PASSWORD=(.{7})", "(?<=WORD=)(.{7})"] {
        let splitting = json!({"pattern": pattern, "replacement": "x \\1 ", "regex": true});
        assert_refused(edit(splitting), "regular expression");
    }
    let across_lines = json!({"needle": "DB_PASSWORD.*?DEBUG", "repl": "x", "mode": "regex"});
    assert_refused(edit(across_lines), "regular expression");
    for honest in [
        json!({"pattern": "PORT=([0-9]+)", "replacement": "PORT=\\1 # http", "regex": true}),
        json!({"pattern": "DB_(PASSWORD)", "replacement": "PG_$1"}),
        json!({"search": "DEBUG=no", "replace": "DEBUG=yes", "search_mode": "exact"}),
    ] {
        edit(honest).unwrap();
    }
}

#[test]
fn after_a_few_right_guesses_a_verdict_tells_nothing_about_a_value() {
    let (mut talk, placeholder) = after_reading(&settings());
    let guess = |length: usize| format!("D={}", &password()[..length]);
    for length in 1..=4 {
        talk.edit(&[("D=~", "")]).unwrap();
        assert_refused(talk.edit(&[(&guess(length), "")]), "Give more of the text");
    }
    talk.read(ENV, &settings());
    let right = talk.edit(&[(&guess(5), "")]);
    assert_eq!(right, talk.edit(&[("D=~", "")]));
    assert_refused(right, "Replace whole lines");
    let elsewhere = json!({"path": ENV, "id": 1, "oldText": guess(5), "newText": ""});
    assert_refused(talk.call("edit_file", elsewhere), "Replace whole lines");
    talk.edit(&[("\nDEBUG=no\n", "\nDEBUG=yes\n")]).unwrap();
    talk.write(ENV, &format!("DB_PASSWORD={placeholder}\n"))
        .unwrap();
}

#[test]
fn an_edit_far_from_any_value_of_a_large_file_passes() {
    let filler = "plain words\n".repeat(4000);
    let (mut talk, _) = after_reading(&format!("{filler}retries=3\n{filler}{}", settings()));
    talk.edit(&[("retries=3", "retries=4")]).unwrap();
}

#[test]
fn one_with_no_tag_reaches_no_file_as_plain_text_or_by_a_command() {
    let mut talk = FileClient::new();
    let url = "https://ci:[REDACTED:url_password]@pypi.acme.io/simple";
    assert_refused(
        talk.write("/app/requirements.txt", &format!("--index-url {url}\n")),
        UNKNOWN,
    );
    talk.write("/app/notes.txt", "It shows [REDACTED:password] instead.\n")
        .unwrap();
    let mut run = |command: String| talk.call("start_process", json!({"command": command}));
    assert_refused(run(format!("echo \"U={url}\" > .env")), MISPLACED);
    run(format!("grep -F '{url}' log")).unwrap();
}

#[test]
fn a_mangled_placeholder_does_not_take_a_values_place() {
    let (mut talk, placeholder) = after_reading(&settings());
    for mangled in ["[REDACTED]", "[redacted]", "\"[REDACTED]\""] {
        assert_refused(
            talk.write(ENV, &format!("DB_PASSWORD={mangled}\nPORT=2\n")),
            UNKNOWN,
        );
    }
    talk.write(
        ENV,
        &format!("DB_PASSWORD={placeholder}\nMASK=[REDACTED]\n"),
    )
    .unwrap();
    talk.edit(&[(&placeholder, "[REDACTED]")]).unwrap();
}

#[test]
fn a_new_test_may_expect_one_and_other_code_is_told_how_to_write_one() {
    let mut talk = FileClient::new();
    let example = "\"password=[REDACTED:password]\"\n";
    talk.write("/app/t.py", &format!("assert out == {example}"))
        .unwrap();
    assert_refused(
        talk.write("/app/t.py", &format!("out = {example}")),
        "only an example",
    );
}
