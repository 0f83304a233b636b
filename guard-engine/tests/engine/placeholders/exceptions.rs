//! An exception for `pii.placeholder` covers no credential that is in the same call.

use super::*;

const STAFF: &str = "/app/staff.txt";
const OVER_CREDENTIALS: &str = "secrets.placeholder";

/// It has read a file with an SSN and one with a password. Returns their placeholders too.
fn excepted() -> (FileClient, [String; 2]) {
    let policy = policy("version: 1\nexceptions: [{rule: pii.placeholder, server: files}]");
    let mut talk = FileClient {
        session: Session::new(policy, peers("files", "ann", "editor"), Ledger::default()),
        ..FileClient::new()
    };
    let files = [(STAFF, "ssn: 536904399\n".into()), (ENV, settings())];
    let placeholders = files.map(|(path, text)| placeholder_in(&talk.read(path, &text)).into());
    (talk, placeholders)
}

#[test]
fn an_edit_that_exposes_personal_data_first_may_not_expose_a_credential_next() {
    let (mut talk, _) = excepted();
    let rename = |path, name| json!({"path": path, "oldText": name, "newText": "x"});
    let [of_ssn, of_password] = [rename(STAFF, "ssn"), rename(ENV, "DB_PASSWORD")];
    talk.call("edit_files", json!({"edits": [of_ssn]})).unwrap();
    let both = json!({"edits": [of_ssn, of_password]});
    assert_refused(talk.call("edit_files", both), OVER_CREDENTIALS);
}

#[test]
fn a_credentials_placeholder_does_not_reach_a_file_behind_one_of_personal_data() {
    let (mut talk, [ssn, password]) = excepted();
    let alone = format!("ssn: {ssn}\n");
    assert_eq!(talk.write("/app/other.txt", &alone), Ok(alone.clone()));
    let both = format!("{alone}DB_PASSWORD={password}\n");
    for path in ["/app/other.txt", ENV] {
        assert_refused(talk.write(path, &both), OVER_CREDENTIALS);
    }
    let command = "echo ssn=[REDACTED:ssn] API_KEY=[REDACTED:generic] >out";
    assert_refused(
        talk.call("bash", json!({"command": command})),
        OVER_CREDENTIALS,
    );
}

#[test]
fn an_edit_of_a_file_with_both_kinds_is_not_excepted_since_it_would_go_on_unchecked() {
    let (mut talk, _) = excepted();
    let shown = talk.read(ENV, &format!("ssn: 536904399\n{}", settings()));
    let bare = format!("{}\n", placeholder_in(&shown));
    // The second matches only where the placeholder is not replaced.
    let edits = [("PORT=80\n", &*bare), ("]\nDB_PASSWORD", "]\nX")];
    assert_refused(talk.edit(&edits), OVER_CREDENTIALS);
}

#[test]
fn a_file_with_only_personal_data_stays_excepted() {
    let (mut talk, _) = excepted();
    let untagged = "ssn: [REDACTED:ssn]\n";
    assert_eq!(talk.write(STAFF, untagged), Ok(untagged.into()));
}

#[test]
fn a_bare_marker_is_refused_over_the_kind_of_value_that_it_replaces() {
    let (mut talk, _) = excepted();
    let bare = "ssn: [REDACTED]\n";
    assert_eq!(talk.write(STAFF, bare), Ok(bare.into()));
    let mut talk = FileClient::new();
    let shown = talk.read(ENV, &format!("ssn: 536904399\n{}", settings()));
    let no_password = format!("ssn: {}\nDB_PASSWORD=[REDACTED]\n", placeholder_in(&shown));
    assert_refused(talk.write(ENV, bare), "pii.placeholder");
    assert_refused(talk.write(ENV, &no_password), OVER_CREDENTIALS);
    let neither = format!("{bare}DB_PASSWORD=[REDACTED]\n");
    assert_refused(talk.write(ENV, &neither), OVER_CREDENTIALS);
}

#[test]
fn guessing_at_personal_data_is_excepted_and_hides_no_edit_of_a_credential() {
    let (mut talk, _) = excepted();
    let edit = |path, old| json!({"path": path, "oldText": old, "newText": "x"});
    let guess = edit(STAFF, "36904");
    for _ in 0..8 {
        talk.call("edit_files", json!({"edits": [guess]})).unwrap();
    }
    let both = json!({"edits": [guess, edit(ENV, "DB_PASSWORD")]});
    assert_refused(talk.call("edit_files", both), OVER_CREDENTIALS);
}
