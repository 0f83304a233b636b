//! Tests are data: a policy, and lines with what must become of each, run by [`check`].

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use guard_engine::{
    Answers, Decision, Forward, Frame, Ledger, Peers, Policy, Session, Side, Step, Verdict,
};
use proptest::test_runner::{Config, RngSeed};
use regex::Regex;
use serde_json::{Value, json};

pub const SSN: &str = "536-90-4399";
pub const CARD: &str = "4539578763621486";

/// Rules for `defaults`, as the inside of a YAML flow mapping.
pub const BUILT_IN: &str = "";
pub const NO_WRITES: &str = "tools: {deny: [write_file]}";

pub fn policy(text: &str) -> Arc<Policy> {
    Arc::new(Policy::parse("test.yaml", text.as_bytes()).unwrap())
}

pub fn with_defaults(rules: &str) -> Arc<Policy> {
    policy(&format!("version: 1\ndefaults: {{{rules}}}"))
}

pub fn peers(server: &str, user: &str, client: &str) -> Peers {
    Peers {
        server: server.into(),
        user: user.into(),
        client: client.into(),
    }
}

/// For a property that tries the same cases in every run.
pub fn seeded(seed: u64, cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn session(rules: &str) -> Session {
    Session::new(with_defaults(rules), Peers::default(), Ledger::default())
}

pub fn request(id: impl Into<Value>, method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "id": id.into(), "method": method, "params": params}).to_string()
}

pub fn notification(method: &str, params: Value) -> String {
    json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string()
}

pub fn call(id: impl Into<Value>, tool: &str, arguments: Value) -> String {
    request(
        id,
        "tools/call",
        json!({"name": tool, "arguments": arguments}),
    )
}

pub fn result(id: impl Into<Value>, result: Value) -> String {
    json!({"jsonrpc": "2.0", "id": id.into(), "result": result}).to_string()
}

pub fn text_result(id: impl Into<Value>, text: &str) -> String {
    result(id, json!({"content": [{"type": "text", "text": text}]}))
}

pub fn failed_result(id: impl Into<Value>, text: &str) -> String {
    let content = json!([{"type": "text", "text": text}]);
    result(id, json!({"isError": true, "content": content}))
}

pub fn frame(line: impl AsRef<[u8]>) -> Frame {
    Frame::Line(Bytes::copy_from_slice(line.as_ref()))
}

/// The verdict of a step that must not have asked anything.
#[track_caller]
pub fn verdict_of(step: Step) -> Verdict {
    match step {
        Step::Decided(verdict) => verdict,
        Step::Waiting(questions) => panic!("asked {questions:?}"),
    }
}

pub fn judge(session: &mut Session, from: Side, frame: &Frame) -> Verdict {
    verdict_of(session.judge(from, frame, 0, &Answers::offline()))
}

pub fn say(session: &mut Session, from: Side, line: impl AsRef<[u8]>) -> Verdict {
    judge(session, from, &frame(line))
}

/// The text with the tag taken out of each placeholder, since tags depend on a key.
pub fn untagged(text: impl AsRef<[u8]>) -> String {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\[REDACTED:[\w-]+):[a-z0-9]{10}\]").unwrap());
    let text = str::from_utf8(text.as_ref()).unwrap();
    TAG.replace_all(text, "$1]").into()
}

/// What the receiver gets in place of the line, without tags, or null.
pub fn sent_on(verdict: &Verdict) -> Value {
    match &verdict.forward {
        Forward::Replaced(line) => untagged(line).parse().unwrap(),
        _ => Value::Null,
    }
}

/// What the guard tells the sender, without tags.
pub fn answer(verdict: &Verdict) -> Value {
    untagged(verdict.reply.as_ref().unwrap()).parse().unwrap()
}

/// The rules that acted on any of its messages.
pub fn ids(verdict: &Verdict) -> Vec<&str> {
    let rules = verdict.messages.iter().flat_map(|message| &message.rules);
    rules.map(|rule| rule.id()).collect()
}

/// What becomes of one line, as `block tools.deny`.
pub fn fate(session: &mut Session, from: Side, line: impl AsRef<[u8]>) -> String {
    let verdict = say(session, from, line);
    [&[verdict.decision.as_str()][..], &ids(&verdict)]
        .concat()
        .join(" ")
}

/// What one side must receive.
#[derive(Debug)]
pub enum Gets {
    Nothing,
    Original,
    Exactly(String),
    /// A failed tool result under this id.
    ToolError(Value),
    /// A JSON-RPC error under this id, with this code.
    Error(Value, i64),
    Batch(Vec<Gets>),
}

/// One line, and what must become of it. It passes untouched unless more is said.
pub struct Line {
    from: Side,
    frame: Frame,
    decision: Decision,
    rules: Vec<&'static str>,
    receiver: Gets,
    sender: Gets,
    method: Option<&'static str>,
}

pub fn sent(from: Side, frame: Frame) -> Line {
    Line {
        from,
        frame,
        decision: Decision::Allow,
        rules: Vec::new(),
        receiver: Gets::Original,
        sender: Gets::Nothing,
        method: None,
    }
}

pub fn client(line: impl AsRef<[u8]>) -> Line {
    sent(Side::Client, frame(line))
}

pub fn server(line: impl AsRef<[u8]>) -> Line {
    sent(Side::Server, frame(line))
}

impl Line {
    fn decided(mut self, decision: Decision, rule: &'static str, receiver: Gets) -> Self {
        (self.decision, self.receiver) = (decision, receiver);
        self.and(rule)
    }

    pub fn and(mut self, rule: &'static str) -> Self {
        self.rules.push(rule);
        self
    }

    pub fn warned(self, rule: &'static str) -> Self {
        self.decided(Decision::Warn, rule, Gets::Original)
    }

    pub fn becomes(self, rule: &'static str, line: impl Into<String>) -> Self {
        self.decided(Decision::Redact, rule, Gets::Exactly(line.into()))
    }

    /// Every copy of the value becomes the rule's placeholder, and no other byte changes.
    pub fn redacted(self, rule: &'static str, value: &str) -> Self {
        let line = String::from_utf8(self.frame.bytes().unwrap().to_vec()).unwrap();
        let placeholder = format!("[REDACTED:{}]", rule.split_once('.').unwrap().1);
        self.becomes(rule, line.replace(value, &placeholder))
    }

    pub fn dropped(self, rule: &'static str) -> Self {
        self.replaced(rule, Gets::Nothing)
    }

    pub fn replaced(self, rule: &'static str, receiver: Gets) -> Self {
        self.decided(Decision::Block, rule, receiver)
    }

    pub fn answered(mut self, sender: Gets) -> Self {
        self.sender = sender;
        self
    }

    /// A call that is not forwarded, and is answered under its id.
    pub fn refused(self, rule: &'static str, id: impl Into<Value>) -> Self {
        self.dropped(rule).answered(Gets::ToolError(id.into()))
    }

    pub fn labelled(mut self, method: &'static str) -> Self {
        self.method = Some(method);
        self
    }
}

#[track_caller]
pub fn check(rules: &str, lines: impl IntoIterator<Item = Line>) {
    check_in(&mut session(rules), lines);
}

#[track_caller]
pub fn check_in(session: &mut Session, lines: impl IntoIterator<Item = Line>) {
    for line in lines {
        let verdict = judge(session, line.from, &line.frame);
        let start = line.frame.bytes().map(|b| b.slice(..b.len().min(400)));
        let case = format!("{:?} sent {start:?}", line.from);
        let rules = ids(&verdict);
        assert_eq!(
            (verdict.decision, &rules),
            (line.decision, &line.rules),
            "{case}"
        );
        if let Some(method) = line.method {
            assert_eq!(verdict.messages[0].method, method, "{case}");
        }
        match (&verdict.forward, &line.receiver) {
            (Forward::Original, Gets::Original) | (Forward::Nothing, Gets::Nothing) => {}
            // An edit adds no LF to a last line.
            (Forward::Replaced(bytes), expected) if is_edit_of_last_line(&line.frame, &verdict) => {
                assert_line(&[bytes, &b"\n"[..]].concat(), expected, &rules, &case);
            }
            (Forward::Replaced(bytes), expected) => assert_line(bytes, expected, &rules, &case),
            (found, expected) => panic!("{case}: forwarded {found:?}, not {expected:?}"),
        }
        match (&verdict.reply, &line.sender) {
            (None, Gets::Nothing) => {}
            (Some(bytes), expected) => assert_line(bytes, expected, &rules, &case),
            (None, expected) => panic!("{case}: no reply, but expected {expected:?}"),
        }
    }
}

pub fn is_edit_of_last_line(frame: &Frame, verdict: &Verdict) -> bool {
    verdict.decision == Decision::Redact && frame.bytes().is_some_and(|line| !line.ends_with(b"\n"))
}

#[track_caller]
pub fn assert_line(line: &[u8], expected: &Gets, rules: &[&str], case: &str) {
    let text = &untagged(line);
    assert_eq!(
        text.find('\n'),
        Some(text.len() - 1),
        "{case}: not one line"
    );
    match expected {
        Gets::Exactly(wanted) => {
            let wanted = wanted.strip_suffix('\n').unwrap_or(wanted);
            assert_eq!(text.strip_suffix('\n'), Some(wanted), "{case}");
        }
        _ => assert_message(&serde_json::from_str(text).unwrap(), expected, rules, case),
    }
}

#[track_caller]
fn assert_message(message: &Value, expected: &Gets, rules: &[&str], case: &str) {
    let (words, wanted) = match expected {
        Gets::ToolError(id) => {
            let words = &message["result"]["content"][0]["text"];
            let content = json!([{"type": "text", "text": words}]);
            let result = json!({"resultType": "complete", "isError": true, "content": content});
            (words, json!({"jsonrpc": "2.0", "id": id, "result": result}))
        }
        Gets::Error(id, code) => {
            let words = &message["error"]["message"];
            let error = json!({"code": code, "message": words});
            (words, json!({"jsonrpc": "2.0", "id": id, "error": error}))
        }
        Gets::Exactly(wanted) => {
            return assert_eq!(*message, wanted.parse::<Value>().unwrap(), "{case}");
        }
        Gets::Batch(wanted) => {
            let messages = message.as_array().unwrap();
            assert_eq!(messages.len(), wanted.len(), "{case}: got {message}");
            for (message, expected) in messages.iter().zip(wanted) {
                assert_message(message, expected, rules, case);
            }
            return;
        }
        Gets::Nothing | Gets::Original => panic!("{case}: got {message}, not {expected:?}"),
    };
    assert_eq!(*message, wanted, "{case}");
    let words = words.as_str().unwrap();
    let names_its_rule = rules.is_empty() || rules.iter().any(|rule| words.contains(rule));
    assert!(names_its_rule && words.contains(" run"), "{case}: {words}");
    assert!(
        !words.contains(SSN) && !words.contains(CARD),
        "{case}: {words}"
    );
}
