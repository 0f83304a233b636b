//! What a stdio upstream can read, and what the threads that handle messages may do.

use std::fs;
use std::os::unix::fs::chown;

use rustix::process::Signal;
use serde_json::json;

use super::Caller;
use crate::harness::{Inbox, Launcher, Mock, State, command, copy_program, guard_agent, words};

const USER: u32 = 61033;

/// Says which files it can read, once the test has noted the other upstream's pid and renewed a token.
const READER: &str = r#"
    cd "$0"; echo "$1 waits" >&2
    until [ -e work/go ] && [ -s work/pid ]; do sleep 0.05; done
    echo kept > work/$1; mkdir work/$1.d; ln work/$1 work/$1.d/linked
    seen=
    for file in state/signing.key state/placeholder.key policy.yaml token vault/token             /proc/$(cat work/pid)/environ /proc/$(cat work/pid)/root$0/token notes work/$1.d/linked; do
        case $file in /proc/*/environ) name=environ;; /proc/*) name=root;; *) name=${file##*/};; esac
        [ -n "$(head -c 1 "$file" 2>/dev/null)" ] && seen="$seen $name"
    done
    echo "$1 reads$seen." >&2; exec sleep 600"#;

/// Runs a gateway behind `launcher`, as the user `owner`.
fn assert_isolated(owner: u32, launcher: &[&str]) {
    let state = State::new("");
    let files = &state.files;
    for name in ["token", "vault/token", "notes", "work/pid"] {
        files.write(name, if name == "work/pid" { "" } else { "text" });
    }
    let reader = |name| json!(["sh", "-c", READER, files.root(), name]);
    let holder = ["sh", "-c", "echo $$ > \"$0\"; exec sleep 600"].map(String::from);
    let holder = [&holder[..], &[files.path("work/pid").display().to_string()]].concat();
    let env = json!({"A": {"file": files.path("token")}, "B": {"file": files.path("vault/token")}});
    let upstreams = json!({
        "holder": {"command": holder, "env": env},
        "isolated": {"command": reader("isolated")},
        "trusted": {"command": reader("trusted"), "isolate": false},
    });
    let policy = json!({"version": 1, "gateway": {"upstreams": upstreams}});
    files.write("policy.yaml", policy.to_string());
    for name in ["", "work", "work/pid"] {
        chown(files.path(name), Some(owner), None).unwrap();
    }
    // The checkout may be closed to that user.
    copy_program(guard_agent("gateway").get_program(), files.root());
    let mut gateway = command(files.path("guard-agent"), &["gateway", "--policy"]);
    gateway
        .arg(files.path("policy.yaml"))
        .arg("--state-dir")
        .arg(files.path("state"));
    let mut gateway = command(launcher[0], &launcher[1..]).launching(&gateway);
    gateway.current_dir("/");

    let mut caller = Caller::of("stateless", gateway, state);
    caller.send("start", "server/discover", json!({}));
    caller.process.await_log("isolated waits");
    caller.state.files.replace("vault/token", "renewed");
    caller.state.files.write("work/go", "");
    let read_by = |name| {
        caller
            .process
            .logged_between(&format!("{name} reads "), ".\n")
    };
    assert_eq!(read_by("isolated"), "notes linked");
    let trusted = read_by("trusted");
    assert!(
        trusted.starts_with("signing.key placeholder.key policy.yaml token token environ"),
        "{trusted}"
    );
}

#[test]
fn an_upstream_of_an_ordinary_user_reads_no_key_or_credential() {
    require!(Kernel);
    let (user, group) = (format!("--reuid={USER}"), format!("--regid={USER}"));
    assert_isolated(USER, &["setpriv", &user, &group, "--clear-groups"]);
}

#[test]
fn an_upstream_of_root_reads_no_key_or_credential() {
    require!(Kernel);
    assert_isolated(0, &["env"]);
}

/// As in a container, where root has no right to make one.
#[test]
fn an_upstream_with_no_namespace_reads_no_key_or_credential() {
    require!(Kernel);
    assert_isolated(0, &["setpriv", "--bounding-set=-sys_admin"]);
}

#[test]
fn messages_are_handled_in_a_sandbox_that_no_upstream_inherits() {
    require!(Kernel);
    let mock = Mock::new();
    let mut server = vec![
        "sh".into(),
        "-c".into(),
        "grep Seccomp_filters /proc/$$/status >&2; exec \"$@\"".into(),
        "sh".into(),
    ];
    server.extend(words(&mock.command()));
    let mut caller = Caller::start(
        "handshake",
        &super::policy(json!({"mock": {"command": server}}), ""),
    );
    let reply = caller.ask(
        "tools/call",
        json!({"name": "mock_echo", "arguments": {"text": "hello"}}),
    );
    assert!(reply["result"].is_object(), "{reply}");

    let filters = |status: String| -> u32 {
        let (_, rest) = status.split_once("Seccomp_filters:").unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    };
    let of =
        |process: &str| filters(fs::read_to_string(format!("/proc/{process}/status")).unwrap());
    assert_eq!(
        of(&caller.process.pid().as_raw_nonzero().to_string()),
        of("self") + 1
    );
    assert_eq!(filters(caller.process.stderr()), of("self"));
}

#[test]
fn a_webhook_that_a_reload_adds_is_posted_to_and_evidence_is_kept() {
    let (inbox, mock) = (Inbox::new(), Mock::new());
    let with = |name: &str, rules: &str| {
        super::policy(json!({name: {"command": words(&mock.command())}}), rules)
    };
    let mut caller = Caller::start("handshake", &with("old", ""));
    let rules = format!("notify: [{{url: '{}'}}]\n", inbox.url("/hook"));
    caller
        .state
        .files
        .replace("policy.yaml", with("new", &rules));
    caller.process.signal(Signal::HUP);
    caller.next("method", "notifications/tools/list_changed");
    let arguments = json!({"path": "/home/ada/.ssh/id_rsa"});
    caller.ask(
        "tools/call",
        json!({"name": "new_read_file", "arguments": arguments}),
    );
    inbox.await_accepted("read_file");
    caller.client.close_input();
    assert!(caller.process.wait().success());
    assert_eq!(caller.state.verified()["sealed"], true);
    assert_eq!(
        fs::read_dir(caller.state.path.join("evidence"))
            .unwrap()
            .count(),
        1
    );
    assert!(caller.state.named(".receipts.queue.").is_empty());
}
