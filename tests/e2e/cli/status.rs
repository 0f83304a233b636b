//! `guard-agent status`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{
    Agent, Mock, POLICY, Scratch, Wire, copied, guard_agent, message, run_to_end, shell,
};

const USER: u32 = 61_001;
const OTHER_USER: u32 = 61_002;

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn a_session_shows_who_it_is_and_what_it_has_done() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let mut command = mock.command();
    command.args(["--token", "hunter2-hunter2", "\u{1b}[2J"]);
    let (server, mut client) = agent.spawn(&command, Wire::Pipes);
    client.ask(message::initialize("2025-06-18"));
    client.ask(message::denied_call(1));

    let session = agent.session();
    let expected = json!({
        "server": Mock::NAME, "coverage": "enforced", "reason": null, "user": "root", "uid": 0,
        "pid": server.pid().as_raw_pid(), "client_pid": std::process::id(),
        "server_info": "mock 1.0.0", "messages": 3, "blocked": 1,
        "transport": "stdio", "url": null,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&session[key], value, "{key}");
    }
    let shown = session["command"].as_str().unwrap();
    assert!(shown.ends_with(r"--token *** \u{1b}[2J"), "{shown}");

    let mut table = guard_agent("status");
    table.args(agent.status_command().get_args().skip(2));
    let table = run_to_end(table, "").stdout;
    let row = table.lines().nth(2).unwrap_or_else(|| panic!("{table}"));
    assert!(
        row.starts_with(Mock::NAME) && row.ends_with("enforced"),
        "{table}"
    );
}

#[test]
fn a_server_s_own_name_gets_it_no_other_rules() {
    require!(Kernel);
    let policy =
        "version: 1\ndefaults: {tools: {allow: []}}\nservers: {mock: {tools: {allow: ['*']}}}\n";
    let (agent, mock) = (Agent::guarding_cgroup(policy), Mock::new());
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_eq!(
        client.ask(message::initialize("2025-06-18"))["result"]["serverInfo"]["name"],
        "mock"
    );
    message::assert_refused(&client.ask(message::echo(1, "hello")), 1, "tools.allow");
}

#[test]
fn a_user_sees_only_their_own_sessions() {
    require!(Kernel);
    let (agent, mock, tools) = (Agent::guarding_cgroup(POLICY), Mock::new(), Scratch::new());
    let (_ours, mut as_root) = agent.spawn(&mock.command(), Wire::Pipes);
    let (_theirs, mut as_user) = agent.spawn(&mock.command_as(USER, 0o755), Wire::Pipes);
    as_root.sync();
    message::assert_refused(&as_user.ask(message::denied_call(1)), 1, "tools.deny");
    agent.sessions(2);

    let state = agent.state_dir();
    set_mode(state.parent().unwrap(), 0o711);
    let seen_by = |uid| {
        let mut status = copied(&agent.status_command(), &tools, 0o755);
        status.uid(uid).gid(uid);
        let report = run_to_end(status, "");
        let status: Value = report
            .stdout
            .parse()
            .unwrap_or_else(|_| panic!("{report:?}"));
        status["sessions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|session| session["uid"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(seen_by(USER), [USER]);
    assert_eq!(seen_by(OTHER_USER), [0; 0]);
    let mut listing = shell(r#"ls "$1""#);
    listing.arg(&state).uid(USER);
    assert_ne!(run_to_end(listing, "").code, Some(0));
}

#[test]
fn a_setuid_server_is_observed_and_says_why() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let (_server, mut client) = agent.spawn(&mock.command_as(USER, 0o4755), Wire::Pipes);
    client.sync();
    let session = agent.session();
    assert_eq!(
        [&session["coverage"], &session["reason"]],
        ["observed", "it is a setuid program"]
    );
}

#[test]
fn with_no_agent_it_says_so() {
    let (mut status, empty) = (guard_agent("status"), Scratch::new());
    status.arg("--state-dir").arg(empty.root());
    let report = run_to_end(status, "");
    assert_eq!(report.code, Some(2));
    assert!(report.stderr.contains("no agent is running"), "{report:?}");
}
