//! Each example policy decides its recorded cases as they say.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::harness::needs::checkout;
use crate::harness::{guard_agent, run_to_end};

pub fn policies_in(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(checkout(folder)).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == "yaml"));
    assert!(!paths.is_empty());
    paths
}

#[test]
fn every_example_decides_its_cases() {
    let parse = |text: &str| -> Vec<Value> { text.lines().map(|it| it.parse().unwrap()).collect() };
    let mut wrong = Vec::new();
    for policy in policies_in("policies/examples") {
        let recording = fs::read_to_string(policy.with_extension("jsonl")).unwrap();
        let mut command = guard_agent("replay");
        command.args(["--json", "--policy"]).arg(&policy);
        let run = run_to_end(command, &recording);
        let (cases, verdicts) = (parse(&recording), parse(&run.stdout));
        assert_eq!(
            (run.code, verdicts.len()),
            (Some(0), cases.len()),
            "{run:?}"
        );
        for (case, verdict) in cases.iter().zip(verdicts) {
            let found = json!({"decision": verdict["decision"], "rules": verdict["rules"]});
            if found != case["expect"] {
                wrong.push(format!("{} {}: {found}", case["server"], case["note"]));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
