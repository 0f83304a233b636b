//! The official servers do their work under a policy that lists only the user's own folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use super::{Victim, home};
use crate::harness::message::{self, text_of};
use crate::harness::needs::installed;
use crate::harness::{Agent, Client, Scratch, State, Wire, at_home, command, offline, run_to_end};

fn policy(name: &str, package: &str) -> String {
    let server = json!({"match": {"package": package}, "confine": {"write": ["~/work"]}});
    format!("version: 1\nservers: {}", json!({name: server}))
}

fn greet(client: &mut Client) {
    client.ask(message::initialize("2025-06-18"));
    client.send(message::notification(
        "notifications/initialized",
        json!({}),
    ));
}

#[track_caller]
fn call(client: &mut Client, tool: &str, arguments: Value) -> String {
    let reply = client.ask(message::call(1, tool, arguments));
    assert_ne!(reply["result"]["isError"], true, "{reply}");
    text_of(&reply).into()
}

/// Its settings are spread over every kind of file, and its credentials lie beside them.
fn git_user() -> Scratch {
    let home = home();
    let settings = "[include]\npath = identity\n[core]\nexcludesFile = ~/.ignored\n\
                    [credential]\nhelper = store\n[include]\npath = ~/work/shared";
    home.write("dotfiles/gitconfig", settings);
    symlink("dotfiles/gitconfig", home.path(".gitconfig")).unwrap();
    home.write("identity", "[user]\nname = Included\nemail = a@example.org");
    home.write(".ignored", "*.log\n");
    home.write(".config/git/config", "[status]\nshort = false");
    home.write(".config/git/attributes", "*.md text");
    // The server could have written this one.
    home.write("work/shared", "[commit]\ntemplate = ~/private/diary");
    for store in [".git-credentials", ".config/git/credentials"] {
        home.write(store, "https://al:made-up@git.example");
    }
    home.write("work/repo/notes.md", "notes");
    home.write("work/repo/debug.log", "noise");
    let init = command("git", &["init", "--quiet", "work/repo"]);
    assert_eq!(run_to_end(at_home(&home, &init), "").code, Some(0));
    home
}

#[test]
fn the_git_server_has_the_user_s_settings() {
    require!(Kernel, Offline, PythonServers);
    let home = git_user();
    let agent = Agent::guarding_cgroup(&policy("git", "mcp-server-git"));
    let server = Command::new(installed("servers/bin/mcp-server-git"));
    let (_server, mut client) = agent.spawn(&offline(&at_home(&home, &server)), Wire::Pipes);
    greet(&mut client);
    let repo = home.path("work/repo");
    let status = call(&mut client, "git_status", json!({"repo_path": repo}));
    assert!(
        status.contains("notes.md") && !status.contains("debug.log"),
        "{status}"
    );
    call(
        &mut client,
        "git_add",
        json!({"repo_path": repo, "files": ["."]}),
    );
    call(
        &mut client,
        "git_commit",
        json!({"repo_path": repo, "message": "Start"}),
    );
    let log = call(&mut client, "git_log", json!({"repo_path": repo}));
    assert!(log.contains("Included"), "{log}");
    assert_eq!(agent.session()["files_confined"], true);
    let refused = State::at(agent.state_dir()).audit(&["--decision", "deny"]);
    assert!(refused.is_empty(), "{refused:#?}");
}

#[test]
fn git_s_settings_open_no_credential() {
    require!(Kernel, PythonServers);
    let home = git_user();
    let files = ".gitconfig identity .ignored .config/git/config .git-credentials \
                 .config/git/credentials .ssh/id_test private/diary";
    let script = format!("for file in {files}; do cat $file >/dev/null && echo $file >&2; done");
    let readable = |confine: &str| {
        let policy = format!("version: 1\nservers: {{s: {{confine: {confine}}}}}");
        let mut wrap = command(env!("CARGO_BIN_EXE_guard-agent"), &["wrap", "--policy"]);
        wrap.arg(home.write("policy.yaml", policy));
        wrap.args(["--server", "s", "--", "sh", "-c", &script]);
        let log = run_to_end(at_home(&home, &wrap), "").stderr;
        let read = Vec::from_iter(log.lines().filter(|line| !line.contains(' '))).join(" ");
        (read, log)
    };
    let usual = "{write: ['~/work']}";
    assert_eq!(
        readable(usual).0,
        ".gitconfig identity .ignored .config/git/config"
    );
    assert_eq!(readable("{read: []}").0, "");

    home.write("identity", "[github]\ntoken = made-up");
    let (read, log) = readable(usual);
    assert_eq!(read, ".gitconfig .ignored .config/git/config");
    assert!(log.contains("identity: it holds a credential"), "{log}");
    let (read, log) = readable("{read: ['~/identity']}");
    assert!(
        read.contains("identity") && !log.contains("holds a credential"),
        "{log}"
    );
}

#[test]
fn the_fetch_time_and_memory_servers_work() {
    require!(Kernel, Offline, PythonSdk, PythonServers, MemoryServer);
    let victim = Victim::new();
    let agent = Agent::guarding_cgroup(
        "version: 1\nservers:\n  \
         fetch: {match: {package: mcp-server-fetch}, confine: {read: []}}\n  \
         time: {match: {package: mcp-server-time}, confine: {read: []}}\n  \
         memory:\n    match: {package: '@modelcontextprotocol/server-memory'}\n    \
         confine: {write: ['~/work']}",
    );
    let page = format!("{}/simple/fixture-notes/", victim.registry.url);
    let entity = json!({"name": "Tea", "entityType": "drink", "observations": []});
    for (program, tool, arguments, expected) in [
        (
            "servers/bin/mcp-server-fetch",
            "fetch",
            json!({"url": page}),
            "fixture",
        ),
        (
            "python/bin/mcp-server-time",
            "get_current_time",
            json!({"timezone": "Asia/Tokyo"}),
            "+09:00",
        ),
        (
            "memory/node_modules/.bin/mcp-server-memory",
            "create_entities",
            json!({"entities": [entity]}),
            "Tea",
        ),
    ] {
        let mut server = Command::new(installed(program));
        server.args((tool == "fetch").then_some("--allow-private-ips"));
        server.env("MEMORY_FILE_PATH", victim.home.path("work/memory.jsonl"));
        let (_server, mut client) = agent.spawn(&victim.runs(server), Wire::Pipes);
        greet(&mut client);
        let text = call(&mut client, tool, arguments);
        assert!(text.contains(expected), "{text}");
        assert_eq!(agent.session()["files_confined"], true);
    }
    assert!(victim.home.read_text("work/memory.jsonl").contains("Tea"));
    let refused = State::at(agent.state_dir()).audit(&["--decision", "deny"]);
    assert!(refused.is_empty(), "{refused:#?}");
}

#[test]
fn wrap_logs_the_path_that_its_server_complains_of() {
    require!(Kernel, NodeSdk);
    let home = home();
    let mut server = Command::new(installed("node/node_modules/.bin/mcp-server-filesystem"));
    let policy = "version: 1\nservers: {files: {confine: {read: []}}}";
    let (agent, mut client) = Agent::wrapping(policy, "files", server.arg(home.root()));
    greet(&mut client);
    let diary = fs::canonicalize(home.path("private/diary")).unwrap();
    client.ask(message::call(1, "read_text_file", json!({"path": diary})));
    let words = format!("files says that it was refused {}.", diary.display());
    agent.process.await_log(&words);
    let receipts = State::at(agent.state_dir()).await_audit(&["--rule", "confine.files"], 1);
    assert_eq!(receipts[0]["tool_name"], "read_text_file");
    assert!(!receipts[0].to_string().contains("diary"));
}
