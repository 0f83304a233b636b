//! Cedar rules, facts and lists, read from their files by the real binary.

use serde_json::json;

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::{Mock, Scratch, Session, Via, guard_agent, run_to_end};

const RULES: &str = r#"
permit (principal, action == Action::"MCP::Tool::call", resource);

@id("known-words") @reason("Only listed words may be said")
forbid (principal, action, resource == Tool::"echo")
unless { context.lists.words.contains(context.input.text) };

@id("say-once")
forbid (principal, action, resource == Tool::"echo")
when { context.facts.said.contains(context.input.text) };
"#;

fn policy(rules: &str, words: &str) -> String {
    format!(
        "version: 1\nlists: {{words: {{file: {words}}}}}\ndefaults:\n  cedar: [{rules}]\n  \
         facts: {{said: {{tools: [echo], value: text, keep: all}}}}\n"
    )
}

#[test]
fn a_live_session_is_judged_by_lists_and_by_what_its_server_said() {
    let files = Scratch::new();
    let (rules, words) = (
        files.write("rules.cedar", RULES),
        files.write("words.txt", "one\ntwo\n"),
    );
    let policy = policy(rules.to_str().unwrap(), words.to_str().unwrap());
    let mut session = Session::start(Via::Wrap, &policy, Mock::new()).handshake("2025-11-25");
    let mut say = |id: u32, word| session.client.ask(message::echo(id, word));
    assert_eq!(text_of(&say(1, "one")), "one");
    assert_refused(&say(2, "one"), 2, "cedar.say-once");
    let refusal = say(3, "three");
    assert_refused(&refusal, 3, "cedar.known-words");
    assert!(text_of(&refusal).contains("Only listed words may be said"));
    assert_eq!(say(4, "two")["result"]["content"][0]["text"], json!("two"));
    assert_eq!(session.mock.acted(), ["echo", "echo"]);
}

#[test]
fn validate_points_into_the_cedar_file() {
    let files = Scratch::new();
    files.write("rules.cedar", RULES.replace("facts.said", "facts.sad"));
    files.write("words.txt", "one\n");
    let mut command = guard_agent("validate");
    command
        .arg("--policy")
        .arg(files.write("policy.yaml", policy("rules.cedar", "words.txt")));
    let run = run_to_end(command, "");
    assert_eq!(run.code, Some(1), "{run:?}");
    let expected = "rules.cedar:10:8: unknown fact `sad`: did you mean `said`?";
    assert!(
        format!("{}{}", run.stdout, run.stderr).contains(expected),
        "{run:?}"
    );
}
