//! The official conformance suite, run directly, through the relay and through the gateway.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use serde_json::Value;

use crate::harness::internet::Internet;
use crate::harness::needs::installed;
use crate::harness::{Agent, Listening, Process, Scratch, guard_agent, run_to_end};

/// One of each kind: with a handshake and sessions, and with neither.
const REVISIONS: [&str; 2] = ["2025-11-25", "2026-07-28"];
/// Some checks wait only half a second, so a result counts if a busy machine repeats it.
const TRIES: usize = 3;
const SAMPLING_ALLOWED: &str = "version: 1\ndefaults: {sampling: allow}\n";
const SERVER_NAMED: &str = "servers: {sample: {match: {command: \"*conformance/server.mjs\"}}}\n";

/// The suite's checks of headers would send plain HTTP even to an `https` URL.
const ALWAYS_TLS: &str = "data:text/javascript,import http from 'node:http'; \
                          import https from 'node:https'; http.request = https.request";

/// The checks that the server fails by itself, and that must pass through the gateway.
const MENDED_BY_GATEWAY: [&str; 1] = [
    // The server has no tasks, and says -32601. The gateway routes by the id's prefix, and gives
    // the required -32602 for one that names no upstream.
    "sep-2663-tasks-get-invalid-task-id-32602",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Check {
    scenario: String,
    /// Its id, and how many of the scenario's checks had that id before it.
    id: (String, usize),
    status: String,
}

type Checks = BTreeSet<Check>;
type Launch<'a> = &'a dyn Fn(Command) -> Command;

static DIRECT: LazyLock<[Checks; 2]> = LazyLock::new(|| {
    let server = Listening::start(server());
    // The server lacks only the tasks extension, which no revision requires.
    let is_sound = |it: &Check| it.status == "SUCCESS" || it.scenario.starts_with("tasks-");
    REVISIONS.map(|revision| {
        let mut runs = (0..TRIES).map(|_| run_suite(&server.url, &["--requirements", revision]));
        let sound = runs.find(|checks| checks.len() > 80 && checks.iter().all(is_sound));
        sound.expect("the server fails the suite by itself")
    })
});

fn server() -> Command {
    let mut node = Command::new("node");
    node.arg(installed("conformance/server.mjs"));
    node
}

fn run_suite(url: &str, selection: &[&str]) -> Checks {
    run_suite_by(&|suite| suite, url, selection)
}

/// `launch` says where the suite runs.
fn run_suite_by(launch: Launch, url: &str, selection: &[&str]) -> Checks {
    let newer = Some(installed("conformance/runtime/bin/node")).filter(|node| node.exists());
    let (mut suite, results) = (Command::new(newer.unwrap_or("node".into())), Scratch::new());
    if url.starts_with("https:") {
        suite.args(["--import", ALWAYS_TLS]);
    }
    suite.arg(installed("conformance/node_modules/.bin/conformance"));
    suite.args([
        "server",
        "--url",
        &format!("{url}/mcp"),
        "--timeout",
        "15000",
    ]);
    suite
        .args(selection)
        .arg("--output-dir")
        .arg(results.root());
    let finished = run_to_end(launch(suite), "");
    let mut checks = Checks::new();
    for folder in fs::read_dir(results.root()).unwrap() {
        let name = folder.unwrap().file_name().into_string().unwrap();
        let scenario = name
            .get("server-".len()..name.len() - "-2026-01-01T00-00-00-000Z".len())
            .unwrap();
        let report = results.read(&format!("{name}/checks.json"));
        let report: Vec<Value> = serde_json::from_slice(&report).unwrap();
        for (index, check) in report
            .iter()
            .enumerate()
            .filter(|(_, it)| it["status"] != "INFO")
        {
            let earlier = report[..index].iter().filter(|it| it["id"] == check["id"]);
            if check["status"] != "SUCCESS" {
                println!(
                    "{url} {scenario} {}: {}",
                    check["id"], check["errorMessage"]
                );
            }
            checks.insert(Check {
                scenario: scenario.into(),
                id: (check["id"].as_str().unwrap().into(), earlier.count()),
                status: check["status"].as_str().unwrap().into(),
            });
        }
    }
    assert!(!checks.is_empty(), "{finished:?}");
    checks
}

#[track_caller]
fn assert_same_as_direct(launch: Launch, url: &str, mended: &[&str]) {
    for (revision, direct) in REVISIONS.iter().zip(&*DIRECT) {
        let expect = |mut check: Check| {
            if mended.contains(&&*check.id.0) {
                assert_eq!(check.status, "FAILURE", "{check:?} needs no mending");
                check.status = "SUCCESS".into();
            }
            check
        };
        let direct = Checks::from_iter(direct.iter().cloned().map(expect));
        let differences = || -> BTreeSet<String> {
            let guarded = run_suite_by(launch, url, &["--requirements", revision]);
            let changed = direct.symmetric_difference(&guarded);
            let run = |check: &Check| {
                if direct.contains(check) {
                    "direct"
                } else {
                    "guarded"
                }
            };
            changed
                .map(|check| format!("only {}: {check:?}", run(check)))
                .collect()
        };
        let mut lasting = differences();
        for _ in 1..TRIES {
            if !lasting.is_empty() {
                lasting = &lasting & &differences();
            }
        }
        assert!(lasting.is_empty(), "{revision}: {lasting:#?}");
    }
}

fn passes(url: &str, scenario: &str) -> bool {
    let checks = run_suite(url, &["--scenario", scenario]);
    checks.iter().all(|check| check.status == "SUCCESS")
}

#[test]
#[ignore = "only with --full"]
fn the_relay_changes_no_result() {
    require!(Kernel, Conformance);
    let agent = Agent::guarding_cgroup(&format!("{SAMPLING_ALLOWED}{SERVER_NAMED}"));
    let server = Listening::steered(&agent, &server());
    assert_same_as_direct(&|suite| suite, &server.url, &[]);
    assert!(
        agent
            .metrics()
            .count("messages_total", &[("server", "sample")])
            > 400
    );

    // The suite does notice when the relay acts.
    agent.reload_and_wait(&format!("version: 1\n{SERVER_NAMED}"));
    assert!(!passes(&server.url, "tools-call-sampling"));
}

#[test]
#[ignore = "only with --full"]
fn the_tls_relay_changes_no_result() {
    require!(Kernel, Offline, NodeSdk, Conformance);
    // The server answers to no other name.
    const URL: &str = "https://localhost:8443";
    let (internet, home) = (Internet::start(), Scratch::new());
    let server = Listening::start(internet.inside(&server()));
    (internet.files).write("behind", server.url.rsplit(':').next().unwrap());
    let named = format!("servers: {{sample: {{match: {{url: '{URL}/*'}}}}}}\n");
    let agent = internet.trusted_agent(&format!("{SAMPLING_ALLOWED}{named}"));
    assert_same_as_direct(&|suite| internet.logged_in(&agent, &home, &suite), URL, &[]);
    let metrics = agent.metrics();
    assert!(metrics.count("messages_total", &[("server", "sample")]) > 400);
}

struct Gateway {
    url: String,
    _parts: (Process, Vec<Listening>, Scratch),
}

impl Gateway {
    /// Each upstream is a name, and the prefix that its server leaves off its tools and prompts.
    fn start(upstreams: &[(&str, &str)]) -> Self {
        let (mut policy, mut servers) = (
            format!("{SAMPLING_ALLOWED}gateway:\n  upstreams:\n"),
            Vec::new(),
        );
        for (name, prefix) in upstreams {
            let mut command = server();
            command.arg(prefix);
            let upstream = Listening::start(command);
            policy += &format!("    {name}: {{url: \"{}/mcp\"}}\n", upstream.url);
            servers.push(upstream);
        }
        let (mut gateway, files) = (guard_agent("gateway"), Scratch::new());
        gateway
            .arg("--policy")
            .arg(files.write("policy.yaml", policy));
        gateway.arg("--state-dir").arg(files.path("state"));
        gateway.args(["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]);
        gateway.stdin(Stdio::null());
        let process = Process::spawn(gateway);
        let url = process.logged_between("listening on ", "/mcp");
        Self {
            url,
            _parts: (process, servers, files),
        }
    }
}

/// The suite calls `test_simple_text`, so an upstream named `test` offers `simple_text`.
#[test]
#[ignore = "only with --full"]
fn the_gateway_changes_only_names() {
    require!(Conformance);
    assert_same_as_direct(
        &|suite| suite,
        &Gateway::start(&[("test", "test_"), ("json", "json_")]).url,
        &MENDED_BY_GATEWAY,
    );
    assert!(!passes(
        &Gateway::start(&[("other", "test_")]).url,
        "tools-call-image"
    ));
}

/// Scenarios for the usual run: each has messages that cross the guard while a call is under way.
const SAMPLE: [&str; 2] = ["tools-call-sampling", "tools-call-elicitation"];

#[test]
fn a_sample_of_the_suite_passes_through_the_relay_and_the_gateway() {
    require!(Kernel, Conformance);
    let agent = Agent::guarding_cgroup(&format!("{SAMPLING_ALLOWED}{SERVER_NAMED}"));
    let steered = Listening::steered(&agent, &server());
    let gateway = Gateway::start(&[("test", "test_")]);
    for scenario in SAMPLE {
        assert!(passes(&steered.url, scenario), "relay: {scenario}");
        assert!(passes(&gateway.url, scenario), "gateway: {scenario}");
    }
}
