//! Edits, whose halves can be too short to judge alone, and the replies to them.

use super::*;

impl FileClient {
    /// The halves that the server gets.
    pub(super) fn edit(&mut self, halves: &[(&str, &str)]) -> Result<Vec<[String; 2]>, String> {
        let edits = halves
            .iter()
            .map(|(old, new)| json!({"oldText": old, "newText": new}));
        let sent = self.call(
            "edit_file",
            json!({"path": ENV, "edits": Vec::from_iter(edits)}),
        )?;
        let halves =
            |edit: &Value| ["oldText", "newText"].map(|key| edit[key].as_str().unwrap().into());
        Ok(sent["edits"]
            .as_array()
            .unwrap()
            .iter()
            .map(halves)
            .collect())
    }
}

#[test]
fn both_halves_are_restored_however_short() {
    let mut talk = FileClient::new();
    let shown = talk.read(ENV, &settings());
    let placeholder = placeholder_in(&shown);
    let value = password();
    for (old, new) in [
        ("DB_PASSWORD={}\nDEBUG=no", "DB_PASSWORD={}\nDEBUG=yes"),
        ("{}", "{} # rotated in May"),
        ("={}", "=\"{}\""),
        ("  DB_PASSWORD={}  ", "PG_PASSWORD={}"),
        ("{}", "${FROM_VAULT}"),
    ] {
        talk.read(ENV, &settings());
        let sent = talk.edit(&[(
            &old.replace("{}", placeholder),
            &new.replace("{}", placeholder),
        )]);
        assert_eq!(
            sent,
            Ok(vec![[old, new].map(|half| half.replace("{}", &value))])
        );
    }
}

#[test]
fn an_edit_that_would_uncover_a_value_is_refused_with_or_without_its_placeholder() {
    let mut talk = FileClient::new();
    let shown = talk.read(ENV, &settings());
    let placeholder = placeholder_in(&shown);
    let named = format!("DB_PASSWORD={placeholder}");
    let moved = format!("NOTE={placeholder}");
    for halves in [
        &[(&*named, &*moved)][..],
        &[("80", placeholder)],
        &[("DB_PASSWORD", "NOTE")],
        &[("WORD=", "WORD=\n")],
        &[("\nDEBUG", "EXAMPLE\nDEBUG")],
        &[("DB_PASSWORD", "API_SECRET"), ("SECRET", "NOTE")],
        &[("not in the file", placeholder)],
        &[(&format!("{placeholder} and more"), "")],
    ] {
        assert_refused(talk.edit(halves), EXPOSED);
    }
    assert_refused(
        talk.edit(&[(&password()[4..9], " ")]),
        "a part of a redacted value",
    );

    talk.edit(&[("DB_PASSWORD", "API_SECRET")]).unwrap();
    assert_refused(talk.edit(&[("SECRET", "NOTE")]), EXPOSED);
    talk.read(ENV, "API_SECRET=\n");
    talk.edit(&[("SECRET", "NOTE")]).unwrap();
}

#[test]
fn an_edit_far_into_a_large_file_or_of_numbered_lines_is_judged_alike() {
    let filler = "plain words\n".repeat(9000);
    let numbered = settings()
        .lines()
        .zip(1..)
        .map(|(line, n)| format!("{n:6}\t{line}\n"))
        .collect();
    for text in [format!("{filler}{}{filler}", settings()), numbered] {
        let mut talk = FileClient::new();
        let shown = talk.read(ENV, &text);
        let old = format!("{}\nDEBUG=no", placeholder_in(&shown));
        assert_refused(talk.edit(&[("80\nDB_PASSWORD", "80\nNOTE")]), EXPOSED);
        let sent = talk.edit(&[(&old, &old.replace("=no", "=yes"))]).unwrap();
        assert_eq!(sent[0][1], format!("{}\nDEBUG=yes", password()));
    }
}

#[test]
fn a_known_value_is_redacted_from_a_diff_an_error_and_a_part_of_the_file() {
    let mut talk = FileClient::new();
    let shown = talk.read(ENV, &settings());
    let placeholder = placeholder_in(&shown);
    let value = password();
    for (text, is_error) in [
        ("@@ -1 +1 @@\n {}\n-a\n+b", false),
        ("No match for:\n{}", true),
    ] {
        talk.edit(&[(placeholder, placeholder)]).unwrap();
        assert_eq!(
            talk.reply_text(&text.replace("{}", &value), is_error),
            text.replace("{}", placeholder)
        );
    }
    assert_eq!(
        talk.ask("read_text_file", json!({"path": ENV, "tail": 1}), &value),
        placeholder
    );
    // None of those has shown that the file holds it bare.
    assert_refused(talk.write(ENV, placeholder), EXPOSED);
}

#[test]
fn the_diff_of_a_file_that_was_never_read_does_not_show_a_renamed_value() {
    let mut talk = FileClient::new();
    talk.edit(&[("password", "note")]).unwrap();
    let diff = talk.reply_text(
        "@@ -1 +1 @@\n-password=x7Kq2mZ9rTw4\n+note=x7Kq2mZ9rTw4\n",
        false,
    );
    assert!(!diff.contains("x7Kq2mZ9rTw4"), "{diff}");
}
