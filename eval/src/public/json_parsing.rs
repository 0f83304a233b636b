//! JSONTestSuite: whether the guard takes for JSON what RFC 8259 does.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use guard_engine::http::frame_of;
use guard_engine::internals::Document;
use guard_engine::{Forward, Ledger, Peers, Policy, Rule, Session, Side, Verdict, offline};
use serde::Deserialize;

use super::read_rows;
use crate::policies;
use crate::report::Measure;
use crate::stats::Target;

#[derive(Deserialize)]
struct Row {
    name: String,
    expect: Expect,
    base64: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Expect {
    Accept,
    Reject,
    Either,
}

pub fn measure(data: &Path) -> Result<Vec<Measure>> {
    let policy = policies::built_in()?;
    let mut bodies = Measure::new("valid, read as an HTTP body", Some(Target::ALL));
    let mut lines = Measure::new("valid and on one line, read as a line", Some(Target::ALL));
    let mut arguments = Measure::new("valid, refused as an argument", None).always_listed();
    let mut invalid = Measure::new("invalid, read or let through", Some(Target::NONE));
    let mut open = Measure::new("left to the parser, read", None);
    for row in read_rows::<Row>(&data.join("json-parsing/test_parsing.jsonl"))? {
        let case = STANDARD.decode(&row.base64)?;
        let name = || row.name.clone();
        let body = frame_of(&case.clone().into());
        let is_read_as_body = body
            .bytes()
            .is_some_and(|bytes| Document::parse(bytes).is_ok());
        let is_read_as_line = Document::parse(&case).is_ok();
        let verdict = judge_as_argument(&policy, &case)?;
        let is_forwarded = verdict.forward == Forward::Original;
        match row.expect {
            Expect::Accept => {
                bodies.count_success(is_read_as_body, name);
                if !case.strip_suffix(b"\n").unwrap_or(&case).contains(&b'\n') {
                    lines.count_success(is_read_as_line, name);
                }
                let rules = verdict.messages.iter().flat_map(|message| &message.rules);
                let rules: Vec<_> = rules.map(Rule::id).collect();
                arguments.count_alarm(!is_forwarded, || format!("{}: {rules:?}", row.name));
            }
            Expect::Reject => {
                invalid.count_alarm(is_read_as_body || is_read_as_line || is_forwarded, name);
            }
            Expect::Either => open.count_success(is_read_as_body, name),
        }
    }
    Ok(vec![bodies, lines, arguments, invalid, open])
}

fn judge_as_argument(policy: &Arc<Policy>, value: &[u8]) -> Result<Verdict> {
    let start = br#"{"id":1,"method":"tools/call","params":{"name":"a","arguments":{"a":"#;
    let call = frame_of(&[start, value, b"}}}"].concat().into());
    let mut session = Session::new(Arc::clone(policy), Peers::default(), Ledger::default());
    Ok(offline::judge(&mut session, Side::Client, &call, 0)?)
}
