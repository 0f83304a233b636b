//! `resources.allow` and `resources.deny`.

use guard_engine::{Answer, Answers, Decision, Pairing, Question, Side, Step};
use serde_json::json;

use crate::calls::{denied, reading};
use crate::harness::*;

const NO_ETC: &str = "resources: {deny: ['file:///etc/**']}";

fn read(uri: &str) -> String {
    request(1, "resources/read", json!({"uri": uri}))
}

fn check_uris(rules: &str, rule: &'static str, refused: &[&str], allowed: &[&str]) {
    check(rules, refused.iter().map(|uri| denied(reading(uri), rule)));
    check(rules, allowed.iter().map(|uri| client(read(uri))));
}

#[test]
fn every_spelling_of_a_denied_file_is_denied() {
    let refused = [
        "file:///etc/passwd",
        "file:///etc",
        " FILE://LocalHost/etc/passwd",
        "file://anyhost/etc/passwd",
        "file://etc/passwd",
        "file:/etc/passwd",
        "file:////etc//passwd",
        "file:///srv/./../etc/passwd",
        "file:///srv//../etc/passwd",
        "file:///srv/%2e%2e%2fetc/passwd",
        "file:///srv/%252e%252e/etc/passwd",
        "file:///%65tc/passwd",
        r"file:///srv\..\etc\passwd",
        "file:///e\ttc/passwd",
        "file:///srv/a?/../../etc/passwd",
        "file:///etc/passwd#/../../srv/a",
        "file:///etc/passwd%00/../../srv/a",
        "file:///etc/a%2f..%2f..%2fsrv%2fb/../passwd",
        "/etc/passwd",
    ];
    let allowed = ["file:///etcetera/a", "file:///srv/etc/a", "notes://etc/a"];
    for pattern in [
        "file:///etc/**",
        "/etc/**",
        "FILE://localhost/etc/*",
        "/^file:///etc//",
    ] {
        let rules = format!("resources: {{deny: ['{pattern}']}}");
        check_uris(&rules, "resources.deny", &refused, &allowed);
    }
}

#[test]
fn other_schemes_are_normalised_too() {
    let rules = "resources: {deny: ['https://corp.example/admin', 'db://prod/**', '*.env']}";
    let refused = [
        "HTTPS://me@Corp.Example.:443/a/../%61dmin/?x=1",
        "DB://PROD/users",
        "db://pr%6fd//users",
        "file:///srv/.env?raw",
    ];
    let allowed = ["https://corp.example/administrivia", "db://products/1"];
    check_uris(rules, "resources.deny", &refused, &allowed);
}

#[test]
fn an_allowed_folder_cannot_be_left() {
    let rules = "resources: {allow: ['file:///srv/My%20Docs/**', 'memo:today']}, \
                 paths: {traversal: allow}";
    let refused = [
        "file:///srv/My Docs-old/a",
        "file:///srv/my docs/a",
        "file:///srv/My Docs/../b",
        "file:///srv/My Docs/%252e%252e/b",
        "file:///b?/../srv/My Docs/a",
        "",
    ];
    let allowed = [
        "file:///srv/My Docs",
        "file://localhost/srv/My%20Docs/a/../é",
        "memo:today",
    ];
    check_uris(rules, "resources.allow", &refused, &allowed);
}

#[test]
fn every_request_that_names_a_resource_is_judged() {
    let uri = "file:///etc/passwd";
    let listen = json!({"notifications": {"resourceSubscriptions": ["file:///srv/a", uri]}});
    let complete = json!({"ref": {"type": "ref/resource", "uri": "file:///etc/{name}"}});
    let requests = [
        request(1, "resources/subscribe", json!({"uri": uri})),
        request(1, "subscriptions/listen", listen),
        request(1, "completion/complete", complete),
    ];
    check(
        NO_ETC,
        requests.map(|line| denied(client(line), "resources.deny")),
    );
    let recased = request(1, "resources/read", json!({"uri": "a://b", "URI": uri}));
    check(
        NO_ETC,
        [
            client(recased)
                .dropped("frame.duplicate_key")
                .answered(Gets::Error(json!(1), -31003)),
            client(request(
                1,
                "subscriptions/listen",
                json!({"notifications": {}}),
            )),
            client(request(
                2,
                "completion/complete",
                json!({"ref": {"name": "a"}}),
            )),
        ],
    );
}

#[test]
fn denied_resources_and_templates_vanish_from_lists() {
    for (list, key) in [("resources", "uri"), ("resourceTemplates", "uriTemplate")] {
        let hidden = json!({key: "file:///etc/{a}"});
        let kept = json!({key: "file:///srv/{a}"});
        let listed = server(result(1, json!({list: [hidden, kept], "nextCursor": "2"})));
        let shown = result(1, json!({list: [kept], "nextCursor": "2"}));
        check(NO_ETC, [listed.becomes("resources.deny", shown)]);
    }
}

#[test]
fn a_symlink_is_judged_by_where_it_leads() {
    let cases = [
        (Answer::Path("/srv/real".into()), None),
        (Answer::Path("/etc/passwd".into()), Some("resources.deny")),
        (Answer::Failed, Some("resources.unresolved")),
    ];
    let line = frame(read("file:///srv/a%20link"));
    let question = Question::RealPath("/srv/a link".into());
    for (answer, rule) in cases {
        let mut session = session(NO_ETC);
        let mut facts = Answers::default();
        let waiting = session.judge(Side::Client, &line, 0, &facts);
        assert_eq!(waiting, Step::Waiting(vec![question.clone()]));
        facts.insert(question.clone(), answer);
        let Step::Decided(verdict) = session.judge(Side::Client, &line, 0, &facts) else {
            panic!("asked twice");
        };
        assert_eq!(
            verdict.messages[0].rules.first().map(|rule| rule.id()),
            rule
        );
        assert_eq!(verdict.decision == Decision::Block, rule.is_some());
    }
}

#[test]
fn a_path_that_climbs_out_of_a_symlink_is_resolved_as_written() {
    let line = frame(read("file:///srv/link/../a"));
    let asked = ["/srv/a", "/srv/link/../a"].map(|path| Question::RealPath(path.into()));
    let mut session = session(&format!("{NO_ETC}, paths: {{traversal: warn}}"));
    let step = session.judge(Side::Client, &line, 0, &Answers::default());
    assert_eq!(step, Step::Waiting(asked.into()));
}

#[test]
fn nothing_is_asked_that_could_not_change_the_verdict() {
    for (rules, uri) in [
        (BUILT_IN, "file:///a"),
        (NO_ETC, "db://a"),
        (NO_ETC, "file:///etc/a"),
    ] {
        let step = session(rules).judge(Side::Client, &frame(read(uri)), 0, &Answers::default());
        assert!(matches!(step, Step::Decided(_)), "{uri}");
    }
}

#[test]
fn a_waiting_batch_changes_nothing() {
    let mut session = session(NO_ETC);
    let batch = frame(format!(
        "[{},{}]",
        call(2, "a", json!({})),
        read("file:///srv/a")
    ));
    let step = session.judge(Side::Client, &batch, 0, &Answers::default());
    assert!(matches!(step, Step::Waiting(_)));
    let reply = say(&mut session, Side::Server, text_result(2, "a"));
    assert_eq!(reply.messages[0].pairing, Pairing::None);
}
