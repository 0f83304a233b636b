//! The steps of docs/guide/rollout.md, with the real filesystem, git and fetch servers.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::needs::installed;
use crate::harness::{
    Agent, Client, Process, Scratch, Site, State, Wire, at_home, eventually, run_to_end, shell,
};

/// The test's own site is on loopback, and a call with a warning is not learnt from.
const BASE: &str = "version: 1\ndefaults: {ssrf: {loopback: allow}}\n";

const FILES: usize = 0;
const GIT: usize = 1;
const FETCH: usize = 2;

struct Workplace {
    home: Scratch,
    site: Site,
    servers: Vec<(Process, Client)>,
}

fn token(body: &str) -> String {
    format!("ghp_{body}7Rt2Yk9Bw4Hs6Jd1Fg5Pa0UeTi")
}

impl Workplace {
    fn open(agent: &Agent) -> Self {
        let home = Scratch::new();
        home.write("app/src/main.rs", "fn main() {}\n");
        home.write("app/tests/sample.txt", token("Zq8LmN3vXc"));
        home.write("app/tests/real.txt", token("Wd4KbP9sHy"));
        home.write("payroll/pay.txt", "figures\n");
        let commit = "git -c user.name=Ada -c user.email=ada@fastmail.com commit -qm first";
        let script = format!("cd app && git init -q && git add src && {commit}");
        assert_eq!(
            run_to_end(at_home(&home, &shell(&script)), "").code,
            Some(0)
        );
        let mut files = Command::new(installed("node/node_modules/.bin/mcp-server-filesystem"));
        files.arg(home.root());
        let mut fetch = Command::new(installed("servers/bin/mcp-server-fetch"));
        fetch.args(["--ignore-robots-txt", "--allow-private-ips"]);
        let servers = [
            files,
            Command::new(installed("servers/bin/mcp-server-git")),
            fetch,
        ];
        let spawn = |server| agent.spawn(&at_home(&home, &server), Wire::Pipes);
        let mut servers = Vec::from(servers.map(spawn));
        for (_, client) in &mut servers {
            client.ask(message::initialize("2025-11-25"));
            client.send(message::notification(
                "notifications/initialized",
                json!({}),
            ));
            client.ask(message::request(0, "tools/list", json!({})));
        }
        let site = Site::serving(b"release notes");
        Self {
            home,
            site,
            servers,
        }
    }

    fn call(&mut self, server: usize, tool: &str, arguments: Value) -> Value {
        self.servers[server]
            .1
            .ask(message::call(1, tool, arguments))
    }

    fn read(&mut self, path: &str) -> Value {
        self.call(
            FILES,
            "read_text_file",
            json!({"path": self.home.path(path)}),
        )
    }

    /// Every call succeeds, and its result is whole. Returns how many there are.
    #[track_caller]
    fn work(&mut self) -> usize {
        let (app, url) = (self.home.path("app"), self.site.url());
        let replies = [
            (
                self.call(FILES, "list_directory", json!({"path": app})),
                "src",
            ),
            (self.read("app/src/main.rs"), "fn main"),
            (self.read("app/tests/sample.txt"), &token("Zq8LmN3vXc")),
            (
                self.call(GIT, "git_status", json!({"repo_path": app})),
                "tests",
            ),
            (
                self.call(GIT, "git_log", json!({"repo_path": app})),
                "first",
            ),
            (
                self.call(FETCH, "fetch", json!({"url": url, "raw": true})),
                "release notes",
            ),
        ];
        for (reply, expected) in &replies {
            assert!(
                reply["result"]["isError"] != true && text_of(reply).contains(expected),
                "{reply}"
            );
        }
        replies.len()
    }

    #[track_caller]
    fn assert_all_else_is_refused(&mut self) {
        let write = json!({"path": self.home.path("app/new.txt"), "content": ""});
        assert_refused(&self.call(FILES, "write_file", write), 1, "tools.allow");
        assert_refused(&self.read("payroll/pay.txt"), 1, "paths.allow");
        let elsewhere = json!({"url": self.site.url().replace("127.0.0.1", "localhost")});
        assert_refused(
            &self.call(FETCH, "fetch", elsewhere),
            1,
            "ssrf.only_domains",
        );
        assert!(text_of(&self.read("app/tests/real.txt")).starts_with("[REDACTED:github_token:"));
    }
}

#[track_caller]
fn await_coverage(agent: &Agent, wanted: &str) {
    eventually(|| {
        let sessions = agent.sessions(3);
        let is_done = sessions.iter().all(|session| session["coverage"] == wanted);
        is_done.then_some(()).ok_or(format!("{sessions:?}"))
    });
}

#[test]
fn a_host_goes_from_observing_to_least_privilege() {
    require!(Kernel, NodeSdk, PythonServers);
    let agent = Agent::guarding_cgroup(&format!("{BASE}mode: observe\n"));
    let state = State::at(agent.state_dir());
    let mut workplace = Workplace::open(&agent);
    // An agent that only observes learns of a server's connections a moment after its start.
    let (mut days, mut calls) = (0, 0);
    eventually(|| {
        (days, calls) = (days + 1, calls + workplace.work());
        let seen = state.audit(&["--tool", "<connection>"]);
        (!seen.is_empty())
            .then_some(())
            .ok_or("no connection is on record".into())
    });
    // The rules must not learn from what they have flagged.
    workplace.read("payroll/.ssh/id_rsa");
    state.await_audit(&["--tool", "fetch"], days);
    state.await_audit(&["--rule", "{paths,secrets}"], days + 1);

    let touched = state.report(
        "audit",
        &["--targets", "--user", "root", "--since", "yesterday"],
    );
    assert_eq!(touched.len(), calls + 1);
    for target in [
        json!(["127.0.0.1"]),
        json!([workplace.home.path("app/src/main.rs")]),
    ] {
        assert!(
            touched.iter().any(|call| call["targets"] == target),
            "{touched:?}"
        );
    }

    let summary = state
        .report("audit", &["--summary", "--rule", "secrets"])
        .remove(0);
    let group = &summary["groups"][0];
    assert_eq!([&group["action"], &group["mode"]], ["redact", "observe"]);
    let mut explain = state.command("explain");
    explain.arg(group["example"].as_str().unwrap());
    let explanation = run_to_end(explain, "").stdout;
    assert!(
        explanation.contains("app/tests/sample.txt"),
        "{explanation}"
    );
    let exception = explanation.rsplit("\n\n").next().unwrap();

    let learnt = run_to_end(state.command("learn"), "").stdout;
    assert!(
        learnt.contains(&format!("- git_log  # used {days} time")),
        "{learnt}"
    );
    assert!(
        learnt.contains(&format!("- \"{}\"", workplace.site.address)),
        "{learnt}"
    );
    fs::create_dir(agent.files.path("policy.d")).unwrap();
    agent.files.write("policy.d/learnt.yaml", learnt);

    let pilot = |user| {
        format!(
            "{BASE}{exception}mode: observe\nroles: {{pilot: {{users: [{user}], mode: enforce}}}}\n"
        )
    };
    agent.reload_and_wait(&pilot("somebody"));
    assert_eq!(text_of(&workplace.read("payroll/pay.txt")), "figures\n");
    for policy in [pilot("root"), format!("{BASE}{exception}mode: enforce\n")] {
        agent.reload_and_wait(&policy);
        await_coverage(&agent, "enforced");
        workplace.work();
        workplace.assert_all_else_is_refused();
    }
    state.verified();
}

#[test]
fn a_server_that_gets_a_name_midway_is_learnt_as_one() {
    require!(Kernel, NodeSdk, PythonServers);
    let agent = Agent::guarding_cgroup(BASE);
    let state = State::at(agent.state_dir());
    let mut workplace = Workplace::open(&agent);
    workplace.call(FILES, "list_allowed_directories", json!({}));
    let selector = json!({"package": "@modelcontextprotocol/server-filesystem"});
    agent.reload_and_wait(&format!(
        "{BASE}servers: {{files: {{match: {selector}}}}}\n"
    ));
    workplace.read("app/src/main.rs");
    state.await_audit(&["--server", "files", "--tool", "read_text_file"], 1);

    let policy = agent.files.path("policy.yaml");
    let learnt = state.report("learn", &["--policy", policy.to_str().unwrap()]);
    let servers = learnt[0]["servers"].as_object().unwrap();
    assert_eq!(Vec::from_iter(servers.keys()), ["files"]);
    assert_eq!(servers["files"]["match"], selector);
    assert_eq!(
        servers["files"]["tools"]["allow"],
        json!(["list_allowed_directories", "read_text_file"])
    );

    // The earlier call may have been to the other instance.
    let mut narrow = selector.clone();
    narrow["command"] = "*payroll*".into();
    let both = json!({"payroll": {"match": narrow}, "files": {"match": selector}});
    let policy = agent
        .files
        .write("both.yaml", format!("{BASE}servers: {both}\n"));
    let learnt = state.report("learn", &["--policy", policy.to_str().unwrap()]);
    let allowed = &learnt[0]["servers"]["files"]["tools"]["allow"];
    assert_eq!(allowed, &json!(["read_text_file"]));
}
