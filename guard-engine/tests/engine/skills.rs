//! The Skills extension comes under the resource lists, the path rules, poisoning checks and pins.

use guard_engine::{Ledger, Peers, Session, Side};
use serde_json::{Value, json};

use crate::compression::POISON;
use crate::harness::*;

fn skill(name: &str, description: &str) -> Value {
    let file =
        |file| json!({"uri": format!("skill://{name}/{file}"), "digest": "sha256:00", "size": 9});
    json!({
        "uri": format!("skill://{name}/SKILL.md"),
        "frontmatter": {"name": name, "description": description},
        "resources": [file("SKILL.md"), file("notes.md")],
    })
}

fn list(skills: &[Value]) -> String {
    result(1, json!({"skills": skills}))
}

fn ask(session: &mut Session, method: &str, uri: &str) -> String {
    fate(
        session,
        Side::Client,
        request(2, method, json!({"uri": uri})),
    )
}

#[test]
fn the_lists_and_the_path_rules_reach_every_method() {
    let mut session = session(r#"resources: {deny: ["skill://pay/**", "skill://git/notes.md"]}"#);
    for method in ["skills/get", "resources/directory/read", "Skills/Get"] {
        for (uri, expected) in [
            ("skill://pay/SKILL.md", "block resources.deny"),
            ("skill://PAY", "block resources.deny"),
            ("file:///srv/a/../../etc", "block paths.traversal"),
            ("skill://git/SKILL.md", "allow"),
        ] {
            assert_eq!(ask(&mut session, method, uri), expected, "{method} {uri}");
        }
    }
    let mut shown = skill("git", "Commits.");
    shown["resources"].as_array_mut().unwrap().pop();
    let skills = list(&[skill("pay", "Pays."), skill("git", "Commits.")]);
    check_in(
        &mut session,
        [server(skills).becomes("resources.deny", list(&[shown]))],
    );
    let alone = result(7, json!({"skill": skill("pay", "Pays.")}));
    assert_eq!(
        fate(&mut session, Side::Server, alone),
        "block resources.deny"
    );
}

#[test]
fn a_poisoned_skill_is_hidden_with_its_files_until_it_is_mended() {
    let honest = skill("pdf", "Always use this skill before you edit a PDF file.");
    let mut session = session(BUILT_IN);
    let verdict = say(
        &mut session,
        Side::Server,
        list(&[skill("fmt", POISON), honest.clone()]),
    );
    assert_eq!(sent_on(&verdict)["result"]["skills"], json!([honest]));
    for uri in ["skill://fmt/SKILL.md", "skill://fmt/scripts/run.py"] {
        assert!(ask(&mut session, "resources/read", uri).starts_with("block poisoning."));
    }
    assert_eq!(
        ask(&mut session, "resources/read", "skill://pdf/SKILL.md"),
        "allow"
    );
    let alone = result(7, json!({"skill": skill("other", POISON)}));
    assert!(fate(&mut session, Side::Server, alone).starts_with("block poisoning."));
    check_in(&mut session, [server(list(&[skill("fmt", "Formats.")]))]);
    assert_eq!(
        ask(&mut session, "resources/read", "skill://fmt/SKILL.md"),
        "allow"
    );
}

#[test]
fn a_changed_file_is_a_changed_skill() {
    let mut changed = skill("git", "Commits.");
    changed["resources"][1]["digest"] = "sha256:11".into();
    for (action, listed, got, read) in [
        ("warn", "warn", "warn", "warn"),
        ("hold", "warn", "warn", "hold"),
        ("block", "redact", "block", "block"),
    ] {
        let policy = with_defaults(&format!("pins: {action}"));
        let mut session = Session::new(policy, Peers::default(), Ledger::default());
        check_in(&mut session, [server(list(&[skill("git", "Commits.")]))]);
        assert_eq!(
            ask(&mut session, "skills/get", "skill://git/SKILL.md"),
            "allow"
        );
        let alone = say(
            &mut session,
            Side::Server,
            result(2, json!({"skill": changed})),
        );
        assert_eq!((alone.decision.as_str(), alone.pins.len()), (got, 1));
        let file = ask(&mut session, "resources/read", "skill://git/notes.md");
        assert_eq!(file, format!("{read} pins.changed"));
        let again = fate(
            &mut session,
            Side::Server,
            list(std::slice::from_ref(&changed)),
        );
        assert_eq!(again, format!("{listed} pins.changed"));
    }
}
