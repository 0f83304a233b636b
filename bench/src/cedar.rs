//! The whole decision on a call that twenty Cedar rules apply to, with the default detectors too.

use std::sync::Arc;

use anyhow::{Result, ensure};
use guard_engine::{Decision, Layer, Policy};
use serde_json::json;

use crate::{
    corpus::text_result,
    exchange::{Exchange, session_under},
    report::{Samples, Target, heading, row},
};

const CALLS: usize = 20_000;
const POLICY: &str = "version: 1
lists:
  teams: {values: [core, web, data]}
defaults:
  cedar: [rules.cedar]
  facts:
    reads: {tools: [read_text_file], keep: count}
";

pub fn decision() -> Result<()> {
    let mut layer = Layer::new("policy.yaml", POLICY.as_bytes());
    layer.files.insert(
        "rules.cedar".into(),
        Ok(include_bytes!("rules.cedar").into()),
    );
    let mut session = session_under(&Arc::new(Policy::stack(&layer, &[])?));
    let call = |lines: usize| {
        let arguments = json!({"path": format!("src/module_{lines}.rs"), "lines": lines, "team": "core", "tags": ["docs"]});
        Exchange::call(arguments, text_result("done"))
    };
    let (_, refused) = call(5000).judge(&mut session)?;
    ensure!(
        refused.decision == Decision::Block,
        "the rules are not in force"
    );
    let mut samples = Samples::default();
    for count in 0..CALLS {
        let ([took, _], verdict) = call(1 + count % 1000).judge(&mut session)?;
        ensure!(
            verdict.decision == Decision::Allow,
            "a call was not allowed: {:?}",
            verdict.messages
        );
        samples.0.push(took);
    }
    heading("A decision with 20 Cedar rules, all of which are evaluated");
    row("p50", samples.percentile(50), "us", Target::AtMost(50.0));
    row("p99", samples.percentile(99), "us", Target::None);
    Ok(())
}
