//! Shorthands for tests of the rules on arguments and other requests.

use guard_engine::{Answer, Answers, Question, Session, Side, Step};
use serde_json::{Value, json};

use crate::harness::*;

/// A call to each `(tool, argument, value)`.
pub fn calls<'a>(cases: &'a [(&str, &str, &str)]) -> impl Iterator<Item = Line> + 'a {
    (cases.iter()).map(|&(tool, key, value)| client(call(1, tool, json!({key: value}))))
}

/// A call for each value of one argument.
pub fn values<'a>(
    tool: &'a str,
    key: &'a str,
    values: &'a [&str],
) -> impl Iterator<Item = Line> + 'a {
    (values.iter()).map(move |value| client(call(1, tool, json!({key: value}))))
}

pub fn calling(tool: &str, arguments: Value) -> Line {
    client(call(1, tool, arguments))
}

#[track_caller]
pub fn check_refused(rules: &str, rule: &'static str, lines: impl IntoIterator<Item = Line>) {
    check(rules, lines.into_iter().map(|line| line.refused(rule, 1)));
}

#[track_caller]
pub fn check_warned(rules: &str, rule: &'static str, lines: impl IntoIterator<Item = Line>) {
    check(rules, lines.into_iter().map(|line| line.warned(rule)));
}

pub fn reading(uri: &str) -> Line {
    client(request(1, "resources/read", json!({"uri": uri})))
}

/// A request that is not a call, refused.
pub fn denied(line: Line, rule: &'static str) -> Line {
    line.dropped(rule).answered(Gets::Error(json!(1), -31001))
}

pub fn session_of_ada(rules: &str) -> Session {
    let peers = peers("", "ada", "");
    Session::new(with_defaults(rules), peers, Default::default())
}

/// The rules that act on a line once `world` has answered every question.
pub fn rules_in(world: impl Fn(&Question) -> Answer, rules: &str, line: &str) -> Vec<String> {
    let mut session = session_of_ada(rules);
    let mut facts = Answers::default();
    loop {
        match session.judge(Side::Client, &frame(line), 0, &facts) {
            Step::Decided(verdict) => {
                let rules = verdict.messages[0].rules.iter();
                return rules.map(|rule| rule.id().to_owned()).collect();
            }
            Step::Waiting(questions) => {
                for question in questions {
                    let answer = match &question {
                        Question::AddressesOfEach(names) => {
                            let each = names.iter().cloned().map(Question::Addresses);
                            Answer::Each(each.map(|one| world(&one)).collect())
                        }
                        Question::FetcherConfined => Answer::Done,
                        _ => world(&question),
                    };
                    facts.insert(question, answer);
                }
            }
        }
    }
}

#[track_caller]
pub fn assert_invalid(rules: &str, words: &str) {
    let text = format!("version: 1\ndefaults: {{{rules}}}");
    let error = guard_engine::Policy::parse("test.yaml", text.as_bytes()).unwrap_err();
    assert!(
        error.line() == 2 && error.cause().contains(words),
        "{error}"
    );
}

/// What a session asks about a line, given these facts. Nothing if it decides.
pub fn questions(session: &mut Session, line: &str, facts: &Answers) -> Vec<Question> {
    match session.judge(Side::Client, &frame(line), 0, facts) {
        Step::Decided(_) => Vec::new(),
        Step::Waiting(questions) => questions,
    }
}
