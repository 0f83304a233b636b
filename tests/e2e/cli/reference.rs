//! What `guard-agent manual` generates.

use std::fs;

use crate::harness::needs::checkout;
use crate::harness::{Finished, Scratch, guard_agent, run_to_end, shell};

fn manual(args: &[&str]) -> Finished {
    let mut manual = guard_agent("manual");
    manual.args(args);
    run_to_end(manual, "")
}

#[test]
fn the_command_line_reference_is_current() {
    let page = fs::read_to_string(checkout("docs/reference/cli.md")).unwrap();
    assert!(
        manual(&[]).stdout == page,
        "docs/reference/cli.md is stale: run `cargo run -q -- manual > docs/reference/cli.md`"
    );
}

#[test]
fn each_public_command_has_a_man_page() {
    let folder = Scratch::new();
    let written = manual(&["--man", folder.root().to_str().unwrap()]);
    assert_eq!(written.code, Some(0), "{written:?}");
    let reference = manual(&[]).stdout;
    let commands = reference.lines().filter_map(|it| it.strip_prefix("## "));
    let pages: Vec<_> = commands
        .map(|name| folder.read_text(&format!("guard-agent-{name}.1")))
        .collect();
    assert!(pages.iter().any(|page| page.contains(r"\-\-cgroup")));
    assert!(!folder.read_text("guard-agent.1").contains("__"));
    assert_eq!(
        fs::read_dir(folder.root()).unwrap().count(),
        pages.len() + 1
    );

    let blocked = manual(&["--man", "/dev/null/man"]);
    assert_eq!(blocked.code, Some(2));
    assert!(blocked.stderr.contains("/dev/null/man"), "{blocked:?}");
}

#[test]
fn bash_completes_flags_and_offers_no_internal_command() {
    let script = manual(&["--completions", "bash"]).stdout;
    let complete = |before: &str, word: &str| {
        let ask = format!(
            "{script}\nCOMP_WORDS=({before} '{word}'); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             \"$(complete -p guard-agent | grep -o '_guard[a-z_-]*')\" guard-agent '{word}' x
             echo \"${{COMPREPLY[*]}}\""
        );
        run_to_end(shell("exec bash"), &ask).stdout
    };
    assert_eq!(complete("guard-agent run", "--cg"), "--cgroup\n");
    assert_eq!(complete("guard-agent", "sign"), "sign-policy\n");
    assert_eq!(complete("guard-agent", "_"), "\n");
}
