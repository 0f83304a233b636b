//! `validate`, usage errors and exit codes.

use std::path::Path;

use crate::cli::examples::policies_in;
use crate::harness::needs::checkout;
use crate::harness::{Finished, POLICY, Scratch, guard_agent, run_to_end};

/// A bad policy, the line of its fault, and words that the error must hold.
const BAD_POLICIES: [(&str, u32, &[&str]); 4] = [
    ("version: 1\ndefaults:\n  tols: {}\n", 3, &["tols", "tools"]),
    ("version: 1\n\nmode: audit\n", 3, &["audit", "enforce"]),
    ("# A comment.\nversion: 99\n", 2, &["version"]),
    ("version: 1\ndefaults:\n  tools:\n    deny: 5\n", 4, &[]),
];

fn validate(policy: &Path) -> Finished {
    let mut command = guard_agent("validate");
    command.arg("--policy").arg(policy);
    run_to_end(command, "")
}

#[track_caller]
fn assert_explains(run: &Finished, policy: &Path, line: u32, words: &[&str]) {
    let report = format!("{}{}", run.stdout, run.stderr);
    let place = format!("{}:{line}", policy.display());
    for expected in words.iter().chain([&place.as_str()]) {
        assert!(report.contains(expected), "no `{expected}` in: {report}");
    }
}

#[test]
fn every_shipped_policy_is_valid() {
    let mut policies = policies_in("policies");
    policies.push(checkout("demo/policy.yaml"));
    for policy in policies {
        let run = validate(&policy);
        assert_eq!(run.code, Some(0), "{run:?}");
    }
}

#[test]
fn validate_gives_the_file_line_and_cause() {
    let files = Scratch::new();
    for (text, line, words) in BAD_POLICIES {
        let policy = files.write("bad.yaml", text);
        let run = validate(&policy);
        assert_eq!(run.code, Some(1), "{run:?}");
        assert_explains(&run, &policy, line, words);
    }
}

#[test]
fn validate_reports_in_json() {
    let files = Scratch::new();
    for (text, code) in [(POLICY, 0), (BAD_POLICIES[0].0, 1)] {
        let mut command = guard_agent("validate");
        command
            .args(["--json", "--policy"])
            .arg(files.write("policy.yaml", text));
        let run = run_to_end(command, "");
        assert_eq!(run.code, Some(code), "{run:?}");
        let report: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
        assert_eq!(report.to_string().contains("tols"), code == 1, "{report}");
    }
}

#[test]
fn an_unreadable_policy_exits_2() {
    let run = validate(&Scratch::new().path("absent.yaml"));
    assert_eq!(run.code, Some(2), "{run:?}");
    assert!(run.stderr.contains("absent.yaml"), "{run:?}");
}

fn assert_a_bad_policy_starts_nothing(subcommand: &str, flags: &[&str]) {
    let files = Scratch::new();
    let (text, line, words) = BAD_POLICIES[0];
    let policy = files.write("bad.yaml", text);
    let mut command = guard_agent(subcommand);
    command.args(flags).arg("--policy").arg(&policy);
    command.arg("--state-dir").arg(files.path("state"));
    command.args(["--", "touch"]).arg(files.path("started"));

    let run = run_to_end(command, "");
    assert_eq!((run.code, run.stdout.as_str()), (Some(2), ""), "{run:?}");
    assert_explains(&run, &policy, line, words);
    assert!(!files.path("started").exists());
}

#[test]
fn wrap_starts_nothing_on_a_bad_policy() {
    assert_a_bad_policy_starts_nothing("wrap", &["--server", "touch"]);
}

#[test]
fn run_starts_nothing_on_a_bad_policy() {
    require!(Kernel);
    assert_a_bad_policy_starts_nothing("run", &["--metrics", "127.0.0.1:0"]);
}

#[test]
fn bad_usage_exits_2() {
    let usages: [(&str, &[&str]); 5] = [
        ("run", &["--cgroup", "/nonexistent", "--", "true"]),
        ("wrap", &["--server", "no-command"]),
        ("wrap", &["--", "true"]),
        ("validate", &["--no-such-flag"]),
        ("no-such-command", &[]),
    ];
    for (subcommand, args) in usages {
        let mut command = guard_agent(subcommand);
        command.args(args);
        let run = run_to_end(command, "");
        assert_eq!((run.code, run.stdout.as_str()), (Some(2), ""), "{run:?}");
        assert!(run.stderr.contains("Usage"), "{run:?}");
    }
}

#[test]
fn wrap_names_a_server_that_cannot_start() {
    let files = Scratch::new();
    let mut command = guard_agent("wrap");
    command.arg("--state-dir").arg(files.path("state"));
    command
        .args(["--server", "absent", "--"])
        .arg(files.path("no-such-server"));
    let run = run_to_end(command, "");
    assert!(run.code.is_some_and(|code| code != 0), "{run:?}");
    assert!(run.stderr.contains("no-such-server"), "{run:?}");
    assert_eq!(run.stdout, "");
}
