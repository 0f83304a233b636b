//! Ordinary programs give the same output, exit status and job messages with and without the agent.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::message::{self, SSN};
use crate::harness::needs::{checkout, installed};
use crate::harness::{Agent, Cgroup, POLICY, Scratch, Terminal, at_home, is_full_run, run_to_end};

const SHELLS: [&str; 4] = ["bash", "dash", "zsh", "fish"];

/// Each is spelled so that all four shells read it alike. `./py` is Python.
const PROGRAMS: [&str; 42] = [
    "jq .",
    "jq -c .",
    "jq -r .n",
    "jq -c 'select(.method == \"tools/call\")'",
    "jq -s length",
    "grep jsonrpc",
    "grep -c tools/call",
    "grep -v method",
    "wc -c",
    "wc -l",
    "cut -c1-60",
    "sha256sum",
    "md5sum",
    "cksum",
    "gzip -n",
    "git hash-object --stdin",
    "sed -n p",
    "sed s/id/key/",
    "awk '{ print NR, length }'",
    "sort",
    "uniq -c",
    "tr a-z A-Z",
    "head -n 9999",
    "tail -n 2",
    "base64",
    "od -c",
    "tac",
    "nl",
    "fold -w 70",
    "cat",
    "tee /dev/null",
    "perl -pe 's/1/one/'",
    "sh lines.sh",
    "bash lines.sh",
    "./py -m json.tool --json-lines",
    "./py -m base64",
    "./py -c 'import sys; print(len(sys.stdin.read()))'",
    "./py -c 'import sys; sys.stdout.write(sys.stdin.read()); sys.exit(3)'",
    "./py keys.py",
    "node -e 'process.stdin.pipe(process.stdout)'",
    "node count.mjs",
    "./py rpc.py",
];

const HELPERS: [(&str, &str); 4] = [
    (
        "lines.sh",
        r#"while IFS= read -r line || [ -n "$line" ]; do echo "${#line}"; done"#,
    ),
    (
        "keys.py",
        "import json, sys\nfor line in sys.stdin: print(*json.loads(line))",
    ),
    (
        "count.mjs",
        "let n = 0; for await (const chunk of process.stdin) n += chunk.length; console.log(n);",
    ),
    // Another JSON-RPC program, whose answer to a ping holds what the guard would redact.
    (
        "rpc.py",
        "import json, sys\nfor m in map(json.loads, sys.stdin):\n  if m.get('method') == 'ping': \
         print(json.dumps({'jsonrpc': '2.0', 'id': m['id'], 'result': 'SSN 536-90-4399'}))",
    ),
];

/// Ways to run `PROGRAM` on `FILE`, and whether its parent sends it the file instead.
const FORMS: [(&str, bool); 6] = [
    ("cat FILE | PROGRAM", false),
    ("cat FILE | PROGRAM | cat", false),
    ("CAPTURE(cat FILE | PROGRAM | od -c); echo \"$x\"", false),
    ("cat FILE | PROGRAM; echo after", false),
    ("PROGRAM; echo after", true),
    ("CAPTURE(PROGRAM | od -c); echo \"$x\"", true),
];

const PLAIN_FILES: [&str; 4] = ["short.json", "long.json", "lines.jsonl", "ping.jsonl"];
const LOG_FILES: [&str; 2] = ["session.jsonl", "requests.jsonl"];

fn home() -> Scratch {
    let home = Scratch::new();
    let opening = message::initialize("2025-06-18");
    let exchange = message::denied_call(1) + &message::text_result(1, SSN);
    let contents = [
        r#"{"n":1}"#.into(),
        message::line(json!({"n": 1, "text": message::filler(5000)})),
        message::line(json!({"n": "caf\u{e9}", "ssn": SSN})).repeat(150),
        message::request(1, "ping", json!({})),
        opening.clone() + &message::result(0, json!({})) + &exchange.repeat(20),
        opening + &message::denied_call(1) + &message::echo(2, SSN),
    ];
    for (name, content) in PLAIN_FILES.iter().chain(&LOG_FILES).zip(contents) {
        home.write(name, content);
    }
    for (name, code) in HELPERS {
        home.write(name, code);
    }
    std::os::unix::fs::symlink(installed("python/bin/python"), home.path("py")).unwrap();
    home
}

/// Each program with plain JSON or with a log, in a form that depends on `turn`. Of two turns in a
/// row, one has each. A full run has every file.
fn cases(turn: usize) -> Vec<(&'static str, &'static str, usize)> {
    let mut cases = Vec::new();
    for (number, program) in PROGRAMS.into_iter().enumerate() {
        let pick = |files: &[&'static str]| files[(number + turn / 2) % files.len()];
        let mut files = match is_full_run() {
            true => [&PLAIN_FILES[..], &LOG_FILES].concat(),
            false if (number + turn).is_multiple_of(2) => vec![pick(&PLAIN_FILES)],
            false => vec![pick(&LOG_FILES)],
        };
        // To the guard, a JSON-RPC program whose parent sends it only MCP requests is a server.
        if program.contains("rpc.py") {
            files = vec!["ping.jsonl", "session.jsonl"];
        }
        let forms = number / 2 + turn..;
        cases.extend((files.into_iter().zip(forms)).map(|(file, form)| (program, file, form)));
    }
    cases
}

fn line(shell: &str, form: &str, program: &str, file: &str) -> String {
    let capture = if shell == "fish" { "set x " } else { "x=$" };
    let form = form.replace("CAPTURE", capture).replace("FILE", file);
    form.replace("PROGRAM", program)
}

/// With a policy that names no server, and with one for which every interpreter is held at exec.
fn assert_unchanged(what: &[String], run: impl Fn(&Cgroup) -> Vec<String>) {
    let expected = run(&Cgroup::new());
    assert_eq!(expected.len(), what.len());
    let confining = "servers: {other: {match: {package: other}, confine: {write: [/tmp]}}}\n";
    let policies = [POLICY.into(), format!("{POLICY}{confining}")];
    for policy in &policies[..1 + usize::from(is_full_run())] {
        let agent = Agent::guarding_cgroup(policy);
        let seen = run(agent.scope());
        for ((seen, expected), what) in seen.iter().zip(&expected).zip(what) {
            assert!(
                seen == expected,
                "{what}\n     got {seen:.400}\nexpected {expected:.400}"
            );
        }
        assert_eq!(seen.len(), expected.len());
        agent.sessions(0);
        agent.metrics().assert_count("messages_total", &[], 0);
    }
}

fn check_captured(driver: impl Fn() -> Command, first_turn: usize) {
    let home = home();
    let mut runs = Vec::new();
    for (shell, turn) in SHELLS.into_iter().zip(first_turn..) {
        for (program, file, form) in cases(turn) {
            let (form, is_sent) = FORMS[form % FORMS.len()];
            let argv = [shell, "-c", &line(shell, form, program, file)];
            runs.push(json!({"argv": argv, "input": is_sent.then_some(file)}));
        }
    }
    for (program, file, _) in cases(first_turn) {
        runs.push(json!({"argv": shlex::split(program), "input": file}));
    }
    let list = home.write("cases.json", Value::from(runs.clone()).to_string());
    let what = Vec::from_iter(runs.iter().map(Value::to_string));
    assert_unchanged(&what, |cgroup| {
        let done = run_to_end(at_home(&home, &cgroup.enter(driver().arg(&list))), "");
        assert_eq!(done.code, Some(0), "{done:?}");
        let outcomes = Vec::from_iter(done.stdout.lines().map(String::from));
        let is_missing = |it: &&String| it.starts_with("[127,") || it.starts_with("[null,");
        assert_eq!(outcomes.iter().find(is_missing), None);
        outcomes
    });
}

#[test]
fn captured_by_python() {
    require!(Kernel, Shells, PythonSdk, NodeSdk);
    let driver = || {
        let mut python = Command::new(installed("python/bin/python"));
        python.arg(checkout("tests/fixtures/capture.py"));
        python
    };
    check_captured(driver, 0);
}

#[test]
#[ignore = "only with --full"]
fn captured_by_node() {
    require!(Kernel, Shells, PythonSdk, NodeSdk);
    let driver = || {
        let mut node = Command::new("node");
        node.arg(checkout("tests/fixtures/capture.mjs"));
        node
    };
    check_captured(driver, 3);
}

#[test]
fn typed_into_an_interactive_shell() {
    require!(Kernel, Shells, PythonSdk, NodeSdk);
    let home = home();
    let typed = |shell: &str| {
        let status = if shell == "fish" { "$status" } else { "$?" };
        // The first is the pipeline that a stop would cut short in fish, and hang in zsh.
        let first = line(
            shell,
            "CAPTURE(cat FILE | PROGRAM); echo $x",
            "jq .n",
            "short.json",
        );
        let rest = cases(SHELLS.iter().position(|it| *it == shell).unwrap())
            .into_iter()
            .map(|(program, file, form)| {
                let form = FORMS[[2, 1, 0, 2][form % 4]].0;
                // Binary output could hold what a terminal takes for a line end.
                let program = program.replace("gzip -n", "gzip -n | cksum");
                format!("{}; echo {status}", line(shell, form, &program, file))
            });
        Vec::from_iter([first].into_iter().chain(rest))
    };
    let what = SHELLS.map(|shell| {
        typed(shell)
            .into_iter()
            .map(move |it| format!("{shell}: {it}"))
    });
    assert_unchanged(&Vec::from_iter(what.into_iter().flatten()), |cgroup| {
        let session = |shell| {
            let mut terminal = Terminal::open(shell, &home, cgroup);
            let shown = Vec::from_iter(typed(shell).iter().map(|line| terminal.enter(line)));
            assert_eq!(shown[0].trim(), "1", "{shell}");
            shown
        };
        SHELLS.into_iter().flat_map(session).collect()
    });
}
