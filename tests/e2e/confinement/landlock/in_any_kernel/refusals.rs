//! What an operator learns of a refused path, and what a confined server can reach besides files.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use procfs::KernelVersion;
use serde_json::json;

use super::{Snoop, greet};
use crate::harness::{Agent, State, Wire, command, eventually, guard_agent, run_to_end};

const LACKING: &str = r#"#!/bin/sh
(
cat "$HOME/private/diary" "$HOME/private/diary"
cd private && cat ./ssn-536-90-4399 "$(printf 'line\nbreak')"
echo > fresh
./tool
cat "$HOME/.ssh/id_test"
perl -e 'unlink "diary"; mkdir "__pycache__"'
) 2>/dev/null
echo own > "$TMPDIR/note" && cat "$TMPDIR/note" >&2
exec "$@"
"#;

const FLOODING: &str = r#"#!/bin/sh
perl -e 'open my $file, ">", "private/file$_" for 1 .. 100'
exec "$@"
"#;

#[test]
fn each_refused_path_is_shown_with_the_key_that_grants_it() {
    require!(Kernel);
    let snoop = Snoop::new();
    let home = &snoop.home;
    home.write("private/ssn-536-90-4399", "");
    home.write("private/line\nbreak", "");
    std::fs::copy(home.path("snoop.sh"), home.path("private/tool")).unwrap();
    home.write("snoop.sh", LACKING);
    let agent = Agent::guarding_cgroup(&snoop.policy());
    let mut server = snoop.server();
    server.env("TMPDIR", home.root());
    let (server, mut client) = agent.spawn(&server, Wire::Pipes);
    greet(&mut client);
    assert_eq!(server.stderr(), "own\n");
    assert_eq!(home.read_text("guard-agent-0-snoop/note"), "own\n");

    let expected = [
        "read ~/private/diary: list it under confine.read to allow that",
        "read ~/private/ssn-[REDACTED:ssn]: list it under confine.read to allow that",
        "read ~/private/line\\nbreak: list it under confine.read to allow that",
        "create ~/private/fresh: list ~/private under confine.write to allow that",
        "run ~/private/tool: list it under confine.read to allow that",
        "read ~/.ssh/id_test, where credentials are kept",
        "remove ~/private/diary: list ~/private under confine.write to allow that",
    ];
    let root = home.root().to_str().unwrap();
    let expected = expected.map(|words| format!("could not {}", words.replace('~', root)));
    let state = State::at(agent.state_dir());
    let receipts = state.await_audit(&["--tool", "<file>", "--decision", "deny"], expected.len());
    let details = receipts
        .iter()
        .map(|receipt| receipt["detail"].as_str().unwrap());
    assert_eq!(Vec::from_iter(details), expected);
    assert_eq!(receipts[3]["rules"], json!(["confine.write"]));
    let (path, grant) = (home.path("private/fresh"), home.path("private"));
    assert_eq!(
        agent.session()["refused_files"][3],
        json!({"action": "create", "path": path, "key": "confine.write", "grant": grant})
    );
    let mut status = guard_agent("status");
    status.arg("--state-dir").arg(agent.state_dir());
    let shown = run_to_end(status, "").stdout;
    assert!(expected.iter().all(|line| shown.contains(line)), "{shown}");
}

#[test]
fn a_flood_is_bounded_and_an_unconfined_process_is_not_reported() {
    require!(Kernel);
    let snoop = Snoop::new();
    snoop.home.write("snoop.sh", FLOODING);
    let mut agent = Agent::guarding_cgroup(&snoop.policy());
    // Not even root may run a file that has no execute bit.
    let bystander = snoop.at_home(&command("sh", &["-c", "docs/note"]));
    assert_eq!(
        run_to_end(agent.scope().enter(&bystander), "").code,
        Some(126)
    );
    let (_server, mut client) = agent.spawn(&snoop.server(), Wire::Pipes);
    greet(&mut client);
    let listed = eventually(|| {
        let listed = agent.session()["refused_files"].take();
        let is_complete = listed.to_string().contains("file100");
        is_complete
            .then(|| listed.clone())
            .ok_or(listed.to_string())
    });
    assert_eq!(listed.as_array().unwrap().len(), 16);

    agent.stop();
    let state = State::at(agent.state_dir());
    assert_eq!(state.audit(&["--rule", "confine.write"]).len(), 60);
    let receipts = json!(state.audit(&[])).to_string();
    assert!(receipts.contains("further refused files, with no receipts of their own: 40"));
    assert!(!receipts.contains("docs/note"));
}

/// It says which it reaches: its parent, its own child, and the abstract socket that it is given.
const REACHING: &str = r#"#!/bin/sh
kill -0 "$PPID" 2>/dev/null && printf 'parent '
perl -e 'my $child = fork or sleep 60, exit; print "child " if kill 9, $child'
perl -e 'socket S, 1, 1, 0; print "socket" if connect S, pack("S", 1) . "\0$ARGV[0]"' "$1"
"#;

#[test]
fn signals_and_abstract_sockets_stay_within_the_server() {
    require!(Kernel);
    let snoop = Snoop::new();
    snoop.home.write("snoop.sh", REACHING);
    let name = snoop.home.root().to_str().unwrap();
    let address = SocketAddr::from_abstract_name(name).unwrap();
    let _listener = UnixListener::bind_addr(&address).unwrap();
    let policy = |keys| format!("version: 1\nservers: {{snoop: {{confine: {{{keys}}}}}}}");
    let agent = Agent::guarding_cgroup(&policy("read: []"));
    let reached = || run_to_end(agent.scope().enter(snoop.script().arg(name)), "").stdout;
    let all = "parent child socket";
    let has_scopes = KernelVersion::current().unwrap() >= KernelVersion::new(6, 12, 0);
    assert_eq!(reached(), if has_scopes { "child " } else { all });
    agent.reload_and_wait(&policy("read: [], ipc: allow"));
    assert_eq!(reached(), all);
}
