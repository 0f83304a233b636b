//! An interactive shell on a terminal, where a stop shows as a suspended job.

use serde_json::{Value, json};

use crate::harness::editor::{self, EXIT};
use crate::harness::message::{self, SSN, assert_refused};
use crate::harness::{Agent, Cgroup, Mock, POLICY, Scratch, Terminal, words};
use crate::harness::{assert_same_bytes, observing, rounds};

/// Each reads the file `$f`. Those that end in `&` go on in the background.
const PIPELINES: [&str; 10] = [
    "cat $f | grep id",
    "cat $f | grep id | sed -n p | cat",
    "cat $f | awk 1 | cksum",
    "cat $f | while IFS= read -r line; do echo \"$line\"; done | cat",
    "echo \"$(cat $f | grep id)\"",
    "cat <(cat $f | grep id)",
    "sh -c \"cat $f | grep id | cat\"",
    "cat $f | grep id | sed -n p | cat >out &",
    // The last to run in each of these jobs has pipes on both sides.
    "cat $f | grep id > >(cat >out; echo >done) &",
    "grep id < <(cat $f) > >(cat >out; echo >done) &",
];

/// Types each pipeline for each file, `times` over, and returns the output and status of each.
fn type_pipelines(cgroup: &Cgroup, times: usize) -> String {
    let home = Scratch::new();
    let files = [
        message::line(json!({"id": 1, "ssn": SSN})),
        message::request(1, "eth_getBalance", json!([SSN])),
        message::initialize("2025-06-18") + &message::denied_call(1),
        message::denied_call(1) + &message::text_result(1, SSN),
    ];
    for (number, content) in files.iter().enumerate() {
        home.write(&format!("file{number}"), content);
    }
    let mut terminal = Terminal::open("bash", &home, cgroup);
    // Reports a job's change of state at once.
    terminal.enter("set -b; mkfifo done");

    let mut transcript = String::new();
    for round in 0..times * files.len() {
        for pipeline in PIPELINES {
            let ending = match pipeline {
                _ if pipeline.contains(">done") => " wait $!; echo $?; cat done out",
                _ if pipeline.ends_with('&') => " wait $!; echo $?; cat out",
                _ => "; echo $?",
            };
            let shown = terminal.enter(&format!(
                "f=file{}; {pipeline}{ending}",
                round % files.len()
            ));
            assert!(!shown.contains("Stopped"), "{pipeline}: {shown}");
            // Notices of jobs have pids in them.
            transcript.extend(
                shown
                    .split_inclusive('\n')
                    .filter(|line| !line.starts_with('[')),
            );
        }
    }
    transcript
}

#[test]
fn a_thousand_json_pipelines_give_the_same_output_and_no_job_is_stopped() {
    require!(Kernel);
    let times = rounds(25) as usize;
    let expected = type_pipelines(&Cgroup::new(), times);
    assert_eq!(
        expected.lines().filter(|line| *line == "0").count(),
        40 * times
    );
    assert_eq!(expected.matches(SSN).count(), 27 * times);
    for policy in [POLICY.into(), observing(POLICY)] {
        let agent = Agent::guarding_cgroup(&policy);
        assert_same_bytes(type_pipelines(agent.scope(), times), &expected);
        agent.sessions(0);
        agent.metrics().assert_count("messages_total", &[], 0);
    }
}

#[test]
fn a_server_that_a_client_starts_in_a_terminal_is_enforced() {
    require!(Kernel, PythonSdk);
    let agent = Agent::guarding_cgroup("version: 1\ndefaults: {tools: {deny: [secret]}}\n");
    let (home, mock) = (Scratch::new(), Mock::new());
    let mut terminal = Terminal::open("bash", &home, agent.scope());
    let client = editor::command(EXIT, &mock.command());
    let line = String::from_iter(words(&client).iter().map(|word| format!("'{word}' ")));
    terminal.begin(&line);
    let seen = terminal.screen.receive();
    assert_refused(&seen["secret"], 2, "tools.deny");

    let session = agent.session();
    assert_eq!(
        [&session["client"], &session["coverage"]],
        ["editor", "enforced"]
    );
    let pid = i32::try_from(session["pid"].as_i64().unwrap()).unwrap();
    let stat = procfs::process::Process::new(pid).unwrap().stat().unwrap();
    assert!(stat.tty_nr != 0 && stat.pgrp == pid, "{stat:?}");
    terminal.screen.send("\n");
    let end: Value = serde_json::from_str(&terminal.finish()).unwrap();
    assert_eq!(end["status"], 7);
}
