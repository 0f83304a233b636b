//! A placeholder that is written back to where it was read from becomes its value again.

#![expect(
    clippy::string_slice,
    reason = "the offsets come from searches of the same text"
)]

mod allowance;
mod detours;
mod edits;
mod exceptions;
mod handles;
mod spellings;

use guard_engine::{
    Answer, Answers, Decision, Forward, Ledger, Question, Session, Side, Step, TagKey, Verdict,
};
use serde_json::{Value, json};

use crate::harness::*;
use crate::secrets::token;

const ENV: &str = "/app/config.env";
const UNKNOWN: &str = "Read the file again, by the same path";
const MISPLACED: &str = "cannot be put back";
const EXPOSED: &str = "no longer recognises";

/// Only its name gives it away.
fn password() -> String {
    token("", 23)
}

fn settings() -> String {
    format!("PORT=80\nDB_PASSWORD={}\nDEBUG=no\n", password())
}

/// The first placeholder of a text.
#[track_caller]
fn placeholder_in(text: &str) -> &str {
    let rest = &text[text.find("[REDACTED:").expect(text)..];
    &rest[..=rest.find(']').unwrap()]
}

/// One session, with the test as both its client and its server.
struct FileClient {
    session: Session,
    /// Paths that lead elsewhere, and where to.
    links: Vec<(&'static str, &'static str)>,
    calls: u32,
    /// Some frame could not be judged briefly.
    took_long: bool,
}

impl FileClient {
    fn new() -> Self {
        Self::on(&Ledger::default(), "files", "ann", BUILT_IN)
    }

    fn on(ledger: &Ledger, server: &str, user: &str, rules: &str) -> Self {
        let peers = peers(server, user, "editor");
        Self {
            session: Session::new(with_defaults(rules), peers, ledger.clone()),
            links: Vec::new(),
            calls: 0,
            took_long: false,
        }
    }

    /// The verdict, and what the other side gets.
    fn pass(&mut self, from: Side, line: String) -> (Verdict, Value) {
        let mut facts = Answers::default();
        let verdict = loop {
            let brief = self.session.judge_briefly(from, &frame(&line), 0, &facts);
            self.took_long |= brief.is_none();
            match brief.unwrap_or_else(|| self.session.judge(from, &frame(&line), 0, &facts)) {
                Step::Decided(verdict) => break verdict,
                Step::Waiting(questions) => {
                    for question in questions {
                        let answer = self.look_up(&question);
                        facts.insert(question, answer);
                    }
                }
            }
        };
        if let Some(work) = self.session.run_deferred() {
            work.run();
        }
        let onward = match &verdict.forward {
            Forward::Original => line.parse().unwrap(),
            Forward::Replaced(line) => serde_json::from_slice(line).unwrap(),
            Forward::Nothing => Value::Null,
        };
        (verdict, onward)
    }

    fn look_up(&self, question: &Question) -> Answer {
        let Question::RealPath(path) = question else {
            return Answer::Failed;
        };
        let link = self.links.iter().find(|(from, _)| from == path);
        Answer::Path(link.map_or(&**path, |(_, to)| to).into())
    }

    /// The arguments that the server gets, or the words of the refusal.
    fn call(&mut self, tool: &str, arguments: Value) -> Result<Value, String> {
        self.calls += 1;
        let (verdict, mut onward) = self.pass(Side::Client, call(self.calls, tool, arguments));
        match verdict.decision {
            Decision::Block => Err(answer(&verdict)["result"]["content"][0]["text"].to_string()),
            _ => Ok(onward["params"]["arguments"].take()),
        }
    }

    /// What the client gets of the reply to the last call.
    fn reply(&mut self, outcome: Value) -> Value {
        self.pass(Side::Server, result(self.calls, outcome)).1["result"].take()
    }

    fn reply_text(&mut self, text: &str, is_error: bool) -> String {
        let outcome = json!({"content": [{"type": "text", "text": text}], "isError": is_error});
        let shown = self.reply(outcome);
        shown["content"][0]["text"].as_str().unwrap().into()
    }

    fn ask(&mut self, tool: &str, arguments: Value, text: &str) -> String {
        self.call(tool, arguments).unwrap();
        self.reply_text(text, false)
    }

    fn read(&mut self, path: &str, text: &str) -> String {
        self.ask("read_text_file", json!({"path": path}), text)
    }

    fn write(&mut self, path: &str, content: &str) -> Result<String, String> {
        let sent = self.call("write_file", json!({"path": path, "content": content}))?;
        Ok(sent["content"].as_str().unwrap().into())
    }
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, String>, words: &str) {
    let refusal = outcome.unwrap_err();
    assert!(refusal.contains(words), "{refusal}");
    assert!(!refusal.contains(&password()), "{refusal}");
}

#[test]
fn a_tag_depends_on_the_value_the_user_and_the_key() {
    let tag = |key: u8, user: &str, value: &str| {
        let mut talk = FileClient::on(&Ledger::new(TagKey([key; 16])), "files", user, BUILT_IN);
        talk.read(ENV, value)
    };
    let shown = tag(1, "ann", SSN);
    assert_eq!((shown.len(), &*untagged(&shown)), (25, "[REDACTED:ssn]"));
    assert_eq!(shown, tag(1, "ann", SSN));
    for other in [
        tag(2, "ann", SSN),
        tag(1, "bob", SSN),
        tag(1, "ann", "536-90-4398"),
    ] {
        assert_ne!(shown, other);
    }
}

#[test]
fn a_file_is_written_back_whole_in_a_later_session_and_its_receipt_says_so() {
    let ledger = Ledger::default();
    let text = format!("{}GH={}\nssn: {SSN}\n", settings(), token("ghp_", 36));
    let shown = FileClient::on(&ledger, "files", "ann", BUILT_IN).read(ENV, &text);
    assert_eq!(shown.matches("[REDACTED:").count(), 3, "{shown}");

    let mut talk = FileClient::on(&ledger, "files", "ann", BUILT_IN);
    talk.session.keep_receipts("r".into(), &[0; 32]);
    let arguments = json!({"path": ENV, "content": shown.replace("PORT=80", "PORT=81")});
    let (verdict, sent) = talk.pass(Side::Client, call(1, "write_file", arguments));
    assert_eq!(
        sent["params"]["arguments"]["content"],
        text.replace("PORT=80", "PORT=81")
    );
    assert!(verdict.decision <= Decision::Warn && ids(&verdict).contains(&"placeholder.restored"));
    let draft = guard_engine::receipt::Draft::of_message(
        &verdict.messages[0],
        Side::Client,
        &Default::default(),
        0,
    );
    let detail = draft.unwrap().detail.unwrap();
    assert_eq!(detail.matches("[REDACTED:").count(), 3, "{detail}");
    assert!(detail.starts_with("restored ") && detail.contains(placeholder_in(&shown)));
}

#[test]
fn it_is_refused_for_another_file_server_or_user() {
    let ledger = Ledger::default();
    let mut talk = FileClient::on(&ledger, "files", "ann", BUILT_IN);
    let shown = talk.read(ENV, &settings());
    talk.read("/app/other.env", &format!("DB_PASSWORD={}", token("", 24)));
    for path in ["/app/other.env", "/app/new.md", "config.env"] {
        assert_refused(talk.write(path, &shown), UNKNOWN);
    }
    for (server, user) in [("git", "ann"), ("files", "bob")] {
        assert_refused(
            FileClient::on(&ledger, server, user, BUILT_IN).write(ENV, &shown),
            UNKNOWN,
        );
    }
    // A server would ignore the argument that it does not know.
    for decoy in [
        json!({"path": "/tmp/a", "file": ENV, "content": shown}),
        json!({"path": "/tmp/a", "edits": [{"path": ENV, "oldText": "a", "newText": shown}]}),
        json!({"path": ENV, "repo": "another", "content": shown}),
    ] {
        assert_refused(talk.call("write_file", decoy), "secrets.placeholder");
    }
    assert_eq!(talk.write(ENV, &shown), Ok(settings()));
}

#[test]
fn it_is_never_put_into_a_search_a_command_or_a_message() {
    let mut talk = FileClient::new();
    let shown = talk.read(ENV, &settings());
    for (tool, key) in [
        ("search_files", "pattern"),
        ("grep", "text"),
        ("run_command", "command"),
        ("create_review_comment", "body"),
        ("write_file", "message"),
        ("replace_in_file", "regex"),
        ("edit_file", "search"),
    ] {
        assert_refused(talk.call(tool, json!({"path": ENV, key: shown})), MISPLACED);
    }
    let by_regex = json!({"path": ENV, "search": shown, "replace": "", "use_regex": true});
    assert_refused(talk.call("replace_in_file", by_regex), MISPLACED);
    let encoded = shown.replace(':', "%3A");
    assert_refused(talk.write(ENV, &encoded), MISPLACED);
    assert_refused(
        talk.call("write_file", json!({"path": ENV, &shown: 1})),
        MISPLACED,
    );
}

#[test]
fn it_may_move_only_to_where_it_would_be_found_again() {
    let mut talk = FileClient::new();
    let shown = talk.read(ENV, &settings());
    let it = placeholder_in(&shown);
    for moved in [
        format!("NOTE={it}"),
        format!("{shown}# {it}\n"),
        format!("DB_PASSWORD=\n{it}"),
        format!("DB_PASSWORD={it}EXAMPLE"),
        format!("{it}@corp.com"),
    ] {
        assert_refused(talk.write(ENV, &moved), EXPOSED);
    }
    let renamed = talk.write(ENV, &format!("ADMIN_PASSWORD=\"{it}\""));
    assert_eq!(renamed, Ok(format!("ADMIN_PASSWORD=\"{}\"", password())));
}

#[test]
fn a_write_that_would_uncover_a_credential_among_other_values_is_refused_over_the_credential() {
    for _ in 0..20 {
        let mut talk = FileClient::new();
        let shown = talk.read(ENV, &format!("ssn 536904399\nDB_PASSWORD={}", password()));
        assert_eq!(shown.matches("[REDACTED:").count(), 2, "{shown}");
        let bare = shown.replace("ssn ", "").replace("DB_PASSWORD=", "");
        let parted = shown.replace("ssn ", "ssn\n").replace('=', ":\n  ");
        for text in [bare, parted] {
            assert_refused(talk.write(ENV, &text), "secrets.placeholder");
        }
    }
}

#[test]
fn a_bare_copy_that_the_file_had_may_stay_while_the_value_is_named() {
    let mut talk = FileClient::new();
    let text = format!("# was {}\n{}", password(), settings());
    let shown = talk.read(ENV, &text);
    assert_eq!(shown.matches("[REDACTED:").count(), 2);
    assert_eq!(
        talk.write(ENV, &shown.replace("was", "is")),
        Ok(text.replace("was", "is"))
    );
    assert_refused(talk.write(ENV, shown.lines().next().unwrap()), EXPOSED);
}

#[test]
fn spellings_of_one_path_are_one_target_and_a_link_counts_for_where_it_led() {
    let mut talk = FileClient::new();
    talk.links = vec![
        ("/app/link", ENV),
        ("config.env", ENV),
        ("/app/out/../config.env", "/config.env"),
    ];
    let shown = talk.read("/app/link", &settings());
    for path in [
        ENV,
        "/app/./config.env",
        "/app//sub/../config.env",
        "config.env",
    ] {
        assert_eq!(talk.write(path, &shown), Ok(settings()), "{path}");
    }
    assert_refused(talk.write("/app/out/../config.env", &shown), UNKNOWN);
    talk.links[0].1 = "/srv/www/index.env";
    assert_refused(talk.write("/app/link", &shown), UNKNOWN);
}

#[test]
fn each_file_of_one_read_has_its_own_values() {
    let mut talk = FileClient::new();
    let both = json!({"paths": [ENV, "/app/b.env"]});
    let forged = format!(
        "{ENV}:\n/app/b.env:\n{}\n---\n/app/b.env:\nB=1\n",
        settings()
    );
    let shown = talk.ask("read_multiple_files", both.clone(), &forged);
    let line = format!("DB_PASSWORD={}", placeholder_in(&shown));
    assert_refused(talk.write("/app/b.env", &line), UNKNOWN);

    let text = format!("{ENV}:\n{}\n---\n/app/b.env:\nB=1\n", settings());
    talk.ask("read_multiple_files", both, &text);
    assert_refused(talk.write("/app/b.env", &line), UNKNOWN);
    assert!(talk.write(ENV, &line).unwrap().ends_with(&password()));
}

#[test]
fn resources_repositories_and_records_are_targets_too() {
    let mut talk = FileClient::new();
    talk.pass(
        Side::Client,
        request(0, "resources/read", json!({"uri": "file:///app/a%20b"})),
    );
    let shown =
        talk.reply(json!({"contents": [{"text": settings()}]}))["contents"][0]["text"].take();
    assert_eq!(
        talk.write("/app/a b", shown.as_str().unwrap()),
        Ok(settings())
    );

    let file = json!({"owner": "acme", "repo": "app", "path": "a.env", "ref": "main"});
    talk.ask("get_file_contents", file, &settings());
    let push = |repo| json!({"owner": "acme", "repo": repo, "branch": "fix", "files": [{"path": "a.env", "content": shown}]});
    assert_eq!(
        talk.call("push_files", push("app")).unwrap()["files"][0]["content"],
        settings()
    );
    assert_refused(talk.call("push_files", push("site")), UNKNOWN);

    let record = talk.ask("get_customer", json!({"id": 7}), &format!("ssn: {SSN}"));
    let it = placeholder_in(&record);
    assert_eq!(
        talk.call("update_customer", json!({"id": 7, "ssn": it}))
            .unwrap()["ssn"],
        SSN
    );
    for (tool, id) in [
        ("update_customer", 8),
        ("update_ticket", 7),
        ("mail_customer", 7),
    ] {
        assert_refused(
            talk.call(tool, json!({"id": id, "ssn": it})),
            "pii.placeholder",
        );
    }
}

#[test]
fn after_a_restart_it_is_refused_until_the_file_is_read_again() {
    let ledger = Ledger::default();
    let mut talk = FileClient::on(&ledger, "files", "ann", BUILT_IN);
    let shown = talk.read(ENV, &settings());
    talk.write(ENV, &shown).unwrap();
    let session = talk.session.suspend();
    let shared = ledger.save();

    let ledger = Ledger::default();
    assert!(ledger.restore(shared, 0).is_empty());
    let mut talk = FileClient::on(&ledger, "files", "ann", BUILT_IN);
    assert!(talk.session.restore(session, true).is_empty());
    talk.calls = 2;
    let echo = talk.reply_text(&format!("cannot write {}", password()), true);
    assert!(
        echo.contains("withheld") && !echo.contains(&password()),
        "{echo}"
    );
    assert_refused(talk.write(ENV, &shown), UNKNOWN);
    assert_eq!(talk.read(ENV, &settings()), shown);
    assert_eq!(talk.write(ENV, &shown), Ok(settings()));

    let mut under_new_key = FileClient::on(&Ledger::new(TagKey([9; 16])), "files", "ann", BUILT_IN);
    assert_refused(under_new_key.write("/app/notes.md", &shown), UNKNOWN);
}

#[test]
fn a_document_may_talk_about_placeholders() {
    let mut talk = FileClient::new();
    talk.read(ENV, &settings());
    let prose = "A value becomes `[REDACTED:<type>:<tag>]`: [REDACTED:password:a1b2c3d4], once \
                 [REDACTED:password].\n\n    postgres://app:[REDACTED:url_password:k3x9]@db/app\n";
    let code = "let expected = \"[REDACTED:ssn]\";\n// It shows [REDACTED:password] instead.\n";
    for (path, text) in [("/app/README.md", prose), ("/app/test.rs", code)] {
        assert_eq!(talk.write(path, text).as_deref(), Ok(text));
    }
}

#[test]
fn one_with_no_tag_or_a_miscopied_tag_does_not_replace_a_value() {
    let mut talk = FileClient::new();
    for text in [
        "url = postgres://app:[REDACTED:url_password]@db.corp.net/app",
        "GH=[REDACTED:github_token]",
        "{\"api_key\": \"[REDACTED:generic:abc123]\"}",
        "[REDACTED:private_key]\n",
        "ssn: [REDACTED:ssn]",
    ] {
        assert_refused(talk.write(ENV, text), UNKNOWN);
    }
    let shown = talk.read("/app/notes.md", &settings());
    for text in [untagged(&shown), shown.replace(']', "x]")] {
        assert_refused(talk.write("/app/notes.md", &text), UNKNOWN);
    }
}

#[test]
fn the_state_of_a_release_without_tags_says_which_client_holds_its_placeholders() {
    let recent = |name: &str, value| json!({"entries": {name: [1, value]}, "writes": 1});
    let clients = recent("ann", recent("editor", json!({"placeholders": ["ssn"]})));
    let part = rmp_serde::to_vec_named(&clients).unwrap();
    let saved = serde_json::from_value(json!({"version": 1, "parts": {"placeholders": part}}));
    let ledger = Ledger::default();
    assert!(ledger.restore(saved.unwrap(), 0).is_empty());
    let write = |user| {
        FileClient::on(&ledger, "files", user, BUILT_IN).write("/a.md", "Ada [REDACTED:ssn]")
    };
    assert_refused(write("ann"), "pii.placeholder");
    write("bob").unwrap();
}

#[test]
fn what_a_file_itself_holds_in_that_form_goes_back_as_it_is() {
    let elsewhere = FileClient::on(&Ledger::new(TagKey([9; 16])), "files", "bob", BUILT_IN)
        .read(ENV, &settings());
    let text = format!("{elsewhere}GH=[REDACTED:github_token]\n{}", settings());
    let mut talk = FileClient::new();
    let shown = talk.read(ENV, &text);
    assert!(shown.starts_with(&elsewhere));
    assert_eq!(talk.write(ENV, &shown), Ok(text));
    // Now it holds a value and that value's own placeholder, which look alike.
    let both = talk.read(ENV, &(shown + &settings()));
    assert_refused(talk.write(ENV, &both), "secrets.placeholder");
}

#[test]
fn a_cached_read_does_not_make_a_placeholder_pass_for_the_files_own_text() {
    let mut talk = FileClient::on(
        &Ledger::default(),
        "files",
        "ann",
        "cache: {tools: [read_text_file]}",
    );
    let shown = talk.read(ENV, &settings());
    let again = talk.call("read_text_file", json!({"path": ENV}));
    assert_eq!(again, Ok(Value::Null), "it is answered from the cache");
    assert_eq!(talk.write(ENV, &shown), Ok(settings()));
}

#[test]
fn a_policy_that_redacts_requests_still_does_so_beside_a_restored_value() {
    let rules = "pii: {ssn: {request: redact}}";
    let mut talk = FileClient::on(&Ledger::default(), "files", "ann", rules);
    let shown = talk.read(ENV, &settings());
    let written = talk.write(ENV, &format!("{shown}# {SSN}")).unwrap();
    assert_eq!(untagged(written), format!("{}# [REDACTED:ssn]", settings()));
}

#[test]
fn a_user_who_reads_too_much_loses_only_their_own_oldest_values() {
    let ledger = Ledger::default();
    let [mut ann, mut bob] =
        ["ann", "bob"].map(|user| FileClient::on(&ledger, "files", user, BUILT_IN));
    let [for_ann, for_bob] = [&mut ann, &mut bob].map(|talk| talk.read(ENV, &settings()));
    let large = settings() + &"plain words\n".repeat(5000);
    for number in 0..300 {
        bob.read(&format!("/app/{number}"), &large);
    }
    assert_refused(bob.write(ENV, &for_bob), UNKNOWN);
    assert_eq!(bob.write("/app/299", &for_bob), Ok(settings()));
    assert_eq!(ann.write(ENV, &for_ann), Ok(settings()));
}
