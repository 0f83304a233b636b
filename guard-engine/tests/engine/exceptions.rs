//! Exceptions lift one rule, or all, where all of their keys fit.

use guard_engine::{Answer, Answers, Decision, Ledger, Policy, Question, Session, Side, Step};
use serde_json::json;

use crate::harness::*;

fn excepting(exception: &str) -> Session {
    let text = format!("version: 1\ndefaults: {{{NO_WRITES}}}\nexceptions: [{{{exception}}}]");
    let peers = peers("files", "ada", "1");
    Session::new(policy(&text), peers, Ledger::default())
}

fn ssn_to(tool: &str) -> Line {
    client(call(1, tool, json!({"text": SSN})))
}

#[test]
fn every_key_of_an_exception_must_fit() {
    for fitting in [
        "rule: pii.ssn",
        "rule: pii",
        "server: 'fi*'",
        "user: ada, tool: payroll, reason: HR",
    ] {
        check_in(&mut excepting(fitting), [ssn_to("payroll")]);
    }
    for other in [
        "rule: pii.email",
        "rule: pii, server: mail",
        "user: bob",
        "tool: pay",
    ] {
        check_in(
            &mut excepting(other),
            [ssn_to("payroll").refused("pii.ssn", 1)],
        );
    }
}

#[test]
fn an_exception_for_a_tool_covers_its_results_and_its_place_in_the_list() {
    let list = result(2, json!({"tools": [{"name": "write_file"}]}));
    check_in(
        &mut excepting("tool: write_file"),
        [
            client(call(1, "write_file", json!({}))),
            server(text_result(1, SSN)),
            server(list),
            server(text_result(3, SSN)).redacted("pii.ssn", SSN),
        ],
    );
}

#[test]
fn other_rules_still_apply_and_so_does_framing() {
    check_in(
        &mut excepting("rule: tools.deny"),
        [ssn_to("write_file").refused("pii.ssn", 1)],
    );
    let broken = call(1, "read", json!({})) + ",";
    check_in(
        &mut excepting("user: ada"),
        [client(broken).refused("frame.syntax", 1)],
    );
}

#[test]
fn an_exception_ends_with_its_last_day_or_at_its_time() {
    const NEW_YEAR_2027_MS: u64 = 1_798_761_600_000;
    for expiry in ["2026-12-31", "2027-01-01T00:00:00Z"] {
        let mut session = excepting(&format!("rule: tools.deny, expires: {expiry}"));
        let write = frame(call(1, "write_file", json!({})));
        for (now, expected) in [
            (NEW_YEAR_2027_MS - 1, Decision::Allow),
            (NEW_YEAR_2027_MS, Decision::Block),
        ] {
            let step = session.judge(Side::Client, &write, now, &Answers::offline());
            assert!(
                matches!(step, Step::Decided(verdict) if verdict.decision == expected),
                "{expiry} at {now}"
            );
        }
    }
}

#[test]
fn an_exception_that_could_not_work_is_an_error() {
    for (exception, words) in [
        ("expires: 2027-01-01", "needs `rule`"),
        ("rule: pi.ssn", "no exception can be made"),
        ("rule: frame.utf8", "no exception can be made"),
        ("user: ada, expires: soon", "expected a date"),
        ("rule: '{pii.ssn,frame.utf8}'", "no exception can be made"),
        ("rule: pii, path: fixtures", "must start with"),
        ("rule: pii, path: ", "has no value"),
        ("rule: ssrf, host: 'https://a.example'", "is not a host"),
        ("rule: pii, fingerprint: 536-90", "is not a fingerprint"),
    ] {
        let text = format!("version: 1\nexceptions:\n  - {{{exception}}}\n");
        let error = Policy::parse("p.yaml", text.as_bytes()).unwrap_err();
        assert!(
            error.line() == 3 && error.cause().contains(words),
            "{error}"
        );
    }
}

/// Whether the SSN in the result of a call with these arguments is let through.
fn shows_ssn(exception: &str, arguments: serde_json::Value) -> bool {
    let mut session = excepting(exception);
    say(&mut session, Side::Client, call(1, "read_file", arguments));
    say(&mut session, Side::Server, text_result(1, SSN)).decision == Decision::Allow
}

#[test]
fn a_path_covers_a_result_only_if_the_call_names_nothing_else() {
    let fixtures = "rule: pii.ssn, path: '**/tests/fixtures/**'";
    let inside = "/srv/app/tests/fixtures/a.txt";
    for (arguments, is_covered) in [
        (json!({"path": inside}), true),
        (json!({"paths": [inside, "tests/fixtures/b/c"]}), true),
        (json!({"uri": format!("file://{inside}")}), true),
        (json!({"path": "/srv/app/people.txt"}), false),
        (json!({"paths": [inside, "/srv/app/people.txt"]}), false),
        (json!({"path": "/srv/tests/fixtures/../people.txt"}), false),
        (json!({"path": "/srv/tests/fixtures/%2e%2e/a"}), false),
        (json!({"path": inside, "command": "cat people.txt"}), false),
        (json!({"path": inside, "url": "https://a.example"}), false),
        (json!({"path": inside, "pattern": "../../**"}), false),
        (json!({"path": inside, "to": "someone"}), false),
        (json!({}), false),
    ] {
        assert_eq!(
            shows_ssn(fixtures, arguments.clone()),
            is_covered,
            "{arguments}"
        );
    }
}

#[test]
fn a_link_does_not_carry_a_path_exception_elsewhere() {
    let link = "/srv/fixtures/link";
    for (real, expected) in [
        (Answer::Path("/srv/fixtures/a".into()), Decision::Allow),
        (Answer::Path("/srv/people.txt".into()), Decision::Redact),
        (Answer::Failed, Decision::Redact),
    ] {
        let mut session = excepting("rule: pii, path: /srv/fixtures");
        let read = frame(call(1, "read_file", json!({"path": link})));
        let (question, mut answers) = (Question::RealPath(link.into()), Answers::default());
        let asked = session.judge(Side::Client, &read, 0, &answers);
        assert_eq!(asked, Step::Waiting(vec![question.clone()]));
        answers.insert(question, real);
        verdict_of(session.judge(Side::Client, &read, 0, &answers));
        let reply = say(&mut session, Side::Server, text_result(1, SSN));
        assert_eq!(reply.decision, expected);
    }
}

#[test]
fn an_argument_that_the_tool_does_not_have_earns_no_exception() {
    let mut session = excepting("rule: pii, host: hr.corp.example");
    let schema = |key: &str| json!({"properties": {key: {}, "text": {}}});
    let tools = json!([{"name": "post", "inputSchema": schema("url")}, {"name": "mail", "inputSchema": schema("to")}]);
    let send = |tool, host| {
        client(call(
            2,
            tool,
            json!({"url": format!("https://{host}/"), "text": SSN}),
        ))
    };
    check_in(
        &mut session,
        [
            client(request(1, "tools/list", json!({}))),
            server(result(1, json!({"tools": tools}))),
            send("post", "hr.corp.example"),
            send("post", "a.hr.corp.example").refused("pii.ssn", 2),
            send("post", r"evil.example\@hr.corp.example").refused("pii.ssn", 2),
            send("post", "hr.corp.example;.evil.example").refused("pii.ssn", 2),
            send("post", "hr.corp.example/r?u=https://evil.example").refused("pii.ssn", 2),
            send("mail", "hr.corp.example").refused("pii.ssn", 2),
        ],
    );
}

#[test]
fn a_rule_on_one_path_or_host_is_lifted_for_that_one() {
    let read = |paths: &[&str]| client(call(1, "read", json!({"paths": paths})));
    let (key, other) = ("/srv/demo/.ssh/id_rsa", "/root/.ssh/id_rsa");
    check_in(
        &mut excepting("rule: paths.credentials, path: [/srv/demo, /opt/demo]"),
        [
            read(&[key, "/srv/a.txt"]),
            read(&[key, other]).refused("paths.credentials", 1),
        ],
    );
    let fetch = |host| client(call(1, "fetch", json!({"url": format!("http://{host}/")})));
    check_in(
        &mut excepting("rule: ssrf.private, host: 10.1.0.0/16"),
        [fetch("10.1.2.3"), fetch("10.2.2.3").warned("ssrf.private")],
    );
}

#[test]
fn a_group_is_any_of_the_users() {
    let mut session = excepting("rule: pii.ssn, group: 'pay*'");
    check_in(&mut session, [ssn_to("file").refused("pii.ssn", 1)]);
    session.set_groups(vec!["staff".into(), "payroll".into()]);
    check_in(&mut session, [ssn_to("file")]);
}

#[test]
fn an_exception_follows_its_package_when_the_server_gets_a_name() {
    let named = |entry: &str, excepted: &str, unlisted_name: &str| {
        let text = format!(
            "version: 1\nservers: {{files: {{match: {{{entry}}}}}, trusted: {{match: {{command: t}}}}}}\n\
             exceptions: [{{rule: pii, server: '{excepted}'}}]"
        );
        let mut session =
            Session::new(policy(&text), peers("files", "ada", "1"), Ledger::default());
        session.describe_server(unlisted_name.into(), None);
        say(
            &mut session,
            Side::Client,
            call(1, "a", json!({"text": SSN})),
        )
        .decision
    };
    assert_eq!(named("package: '@a/fs'", "@a/fs", "node"), Decision::Allow);
    assert_eq!(named("command: '*fs*'", "@a/fs", "@a/fs"), Decision::Allow);
    assert_eq!(named("command: '*fs*'", "@a/git", "@a/fs"), Decision::Block);
    assert_eq!(
        named("command: '*fs*'", "trusted", "trusted"),
        Decision::Block
    );
}

#[test]
fn one_that_does_nothing_is_noted() {
    let notes = |exception: &str| {
        let text = format!(
            "version: 1\nservers: {{filesystem: {{match: {{package: fs-server}}}}}}\n\
             defaults: {{pii: {{badge: {{pattern: 'B-[0-9]+'}}}}}}\nexceptions:\n  - {{{exception}}}"
        );
        let notes = policy(&text).notes(1_798_761_600_000).into_iter();
        notes.map(|note| note.cause).collect::<String>()
    };
    for (exception, words) in [
        ("rule: pii, expires: 2026-12-31", "line 5 has expired"),
        (
            "rule: secrets.privatekey",
            "did you mean `secrets.private_key`",
        ),
        ("rule: 'paths.x*'", "can match nothing"),
        ("rule: pii, server: FileSystem", "did you mean `filesystem`"),
        (
            "rule: tools.deny, fingerprint: fp-23456789abcd",
            "has no `fingerprint`",
        ),
    ] {
        assert!(notes(exception).contains(words), "{}", notes(exception));
    }
    for sound in [
        "rule: pii.badge, expires: 2027-01-01",
        "rule: cedar.anything, server: fs-server",
        "rule: secrets.github_token, server: some-unlisted-server",
    ] {
        assert_eq!(notes(sound), "");
    }
}

#[test]
#[expect(clippy::disallowed_methods, reason = "it reads the engine's source")]
fn every_rule_that_the_source_declares_is_known_to_validate() {
    fn sources(path: &std::path::Path) -> String {
        let Ok(entries) = std::fs::read_dir(path) else {
            return std::fs::read_to_string(path).unwrap_or_default();
        };
        entries
            .map(|entry| sources(&entry.unwrap().path()))
            .collect()
    }
    let text = sources(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let declaration = regex::Regex::new(r#"(?m)^ +[A-Z_]+ = "(\w+\.\w+)","#).unwrap();
    let declared: Vec<_> = declaration
        .captures_iter(&text)
        .map(|found| found[1].to_owned())
        .collect();
    let known: Vec<_> = guard_engine::built_in_rules().collect();
    let is_missing = |id: &&String| guard_engine::is_relaxed_by_default(id) && !known.contains(id);
    assert!(declared.len() > 50);
    assert_eq!(declared.iter().find(is_missing), None);
}
