//! Held calls: `approve`, who may use it, and every way in which a wait ends.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::needs::{checkout, installed};
use crate::harness::{
    Agent, Cgroup, Finished, Launcher, Mock, Scratch, Session, State, Via, Wire, command,
    eventually, guard_agent, run_to_end, shell,
};

const POLICY: &str = "version: 1\ndefaults: {tools: {approve: [deploy]}}\n";

fn approve_command(agent: &Agent, args: &[&str]) -> Command {
    let mut approve = guard_agent("approve");
    approve.arg("--state-dir").arg(agent.state_dir()).args(args);
    approve
}

pub fn approve(agent: &Agent, args: &[&str]) -> Finished {
    run_to_end(approve_command(agent, args), "")
}

/// The ids of the held messages, oldest first, once there are `count`.
#[track_caller]
pub fn held(agent: &Agent, count: usize) -> Vec<String> {
    eventually(|| {
        let report: Value = approve(agent, &["--json"]).stdout.parse().unwrap();
        let pending = report["pending"].as_array().unwrap().iter();
        let ids: Vec<String> = pending
            .map(|it| it["id"].as_str().unwrap().into())
            .collect();
        (ids.len() == count)
            .then_some(ids)
            .ok_or(report.to_string())
    })
}

fn deploy(id: u32) -> String {
    message::call(id, "deploy", json!({"to": "production"}))
}

test_every_way!(a_held_call_delays_nothing_and_a_grant_passes_it_once);

fn a_held_call_delays_nothing_and_a_grant_passes_it_once(via: Via) {
    require!(Kernel);
    let mut session = Session::open_under(via, POLICY);
    let (client, agent, mock) = session.parts();
    client.send(deploy(1) + &deploy(2));
    assert_eq!(text_of(&client.ask(message::echo(3, "hello"))), "hello");
    assert_eq!(mock.acted(), ["echo"]);
    let ids = held(agent, 2);
    agent.metrics().assert_count("held_messages", &[], 2);
    let shown = approve(agent, &["--show", &ids[0]]).stdout;
    assert!(
        shown.contains(r#"to: "production""#) && shown.contains("tools.approve"),
        "{shown}"
    );
    assert!(!approve(agent, &[]).stdout.contains("production"));
    assert_eq!(approve(agent, &["--all"]).code, Some(0));
    assert_eq!(approve(agent, &[&ids[0], "h0"]).code, Some(2));
    assert_eq!(held(agent, 2), ids);

    assert_eq!(approve(agent, &[&ids[0]]).code, Some(0));
    assert_eq!(text_of(&client.receive()), "done");
    assert!(
        String::from_utf8(mock.received())
            .unwrap()
            .ends_with(&deploy(1))
    );
    assert_eq!(approve(agent, &[&ids[0]]).code, Some(2));
    assert_eq!(approve(agent, &["--deny", &ids[1]]).code, Some(0));
    assert_refused(&client.receive(), 2, "approvals.denied");
    assert!(client.sync().is_empty());
    assert_eq!(mock.acted(), ["echo", "deploy"]);

    let state = State::at(agent.state_dir());
    let receipts = state.await_audit(&["--tool", "deploy"], 6);
    let steps: Vec<_> = (receipts.iter())
        .map(|it| format!("{} {}", it["event"], it["decision"]).replace('"', ""))
        .collect();
    let expected = [
        "message require_approval",
        "message require_approval",
        "approval allow",
        "message allow",
        "approval deny",
        "message deny",
    ];
    assert_eq!(steps, expected);
    let detail = receipts[2]["detail"].as_str().unwrap();
    assert_eq!(
        detail,
        format!(
            "granted by root: receipt {}",
            receipts[0]["receipt_id"].as_str().unwrap()
        )
    );
    state.verified();
    agent
        .metrics()
        .assert_count("approvals_total", &[("outcome", "granted")], 1);
}

#[test]
fn a_timeout_denies() {
    let mut session =
        Session::open_under(Via::Wrap, &format!("{POLICY}approvals: {{timeout: 50ms}}"));
    assert_refused(&session.client.ask(deploy(1)), 1, "approvals.timeout");
    assert!(session.client.sync().is_empty() && session.mock.acted().is_empty());
}

#[test]
fn a_cancellation_drops_the_call_without_an_answer() {
    let mut session = Session::open_under(Via::Wrap, POLICY);
    let (client, agent, mock) = session.parts();
    client.send(deploy(1));
    let ids = held(agent, 1);
    client.send(message::notification(
        "notifications/cancelled",
        json!({"requestId": 1}),
    ));
    held(agent, 0);
    assert_eq!(approve(agent, &[&ids[0]]).code, Some(2));
    assert!(client.sync().is_empty() && mock.acted().is_empty());
}

#[test]
fn the_end_of_the_input_refuses_what_is_held() {
    let mut session = Session::open_under(Via::Wrap, POLICY);
    session.client.send(deploy(1));
    let (rest, status) = session.finish();
    assert_refused(
        &serde_json::from_slice(&rest).unwrap(),
        1,
        "approvals.interrupted",
    );
    assert!(status.success() && session.mock.acted().is_empty());
}

#[test]
fn past_a_user_s_limit_a_call_is_refused_at_once() {
    let mut session = Session::open_under(Via::Wrap, POLICY);
    session
        .client
        .send((1..=257).map(deploy).collect::<String>());
    assert_refused(&session.client.receive(), 257, "approvals.overflow");
    held(&session.agent, 256);
}

#[test]
fn neither_a_dead_worker_nor_a_stop_lets_a_held_call_pass_or_hang() {
    require!(Kernel);
    let mut session = Session::open_under(Via::RunCgroup, POLICY);
    let (client, agent, mock) = session.parts();
    client.send(deploy(1));
    held(agent, 1);
    agent.signal_worker(Signal::KILL);
    assert_refused(&client.receive(), 1, "interrupted");
    client.send(deploy(2));
    held(agent, 1);
    agent.stop();
    assert_refused(&client.receive(), 2, "approvals.interrupted");
    assert!(client.sync().is_empty() && mock.acted().is_empty());
}

#[test]
fn only_another_member_of_the_group_may_grant() {
    require!(Kernel);
    let (group, etc) = (61100, Scratch::new());
    let account = |uid| format!("user{uid}:x:{uid}:{uid}::/:/bin/sh\n");
    etc.write(
        "passwd",
        [61001, 61002, 61004, 61005, 61006].map(account).concat(),
    );
    etc.write(
        "group",
        "approvers:x:61100:user61001,user61004,user61005,user61006\n",
    );
    etc.write("nsswitch.conf", "passwd: files\ngroup: files\n");
    etc.write("subuid", "user61001:61003:2\n61005:61001:1\n");
    std::fs::set_permissions(etc.root(), std::fs::Permissions::from_mode(0o755)).unwrap();
    let as_user = |uid: u32, gid: u32, command: &Command| {
        let mut setpriv = Command::new("setpriv");
        setpriv.args([
            format!("--reuid={uid}"),
            format!("--regid={gid}"),
            "--clear-groups".into(),
        ]);
        setpriv.launching(command)
    };
    let agent = Agent::guarding(
        Cgroup::new(),
        &format!("{POLICY}approvals: {{group: approvers}}"),
        |run| {
            let mut mount = shell(r#"mount -n --bind "$1" /etc && shift && exec "$@""#);
            mount.arg(etc.root());
            *run = command("unshare", &["--mount"]).launching(&mount.launching(run));
        },
    );
    let mock = Mock::new();
    let open_up = |path: &std::path::Path| {
        std::fs::set_permissions(path, std::fs::Permissions::from_mode(0o777)).unwrap();
    };
    [agent.state_dir().parent().unwrap(), mock.files.root()]
        .into_iter()
        .for_each(open_up);
    [mock_server::ACTED, mock_server::RECEIVED]
        .iter()
        .for_each(|it| open_up(&mock.files.path(it)));
    let (_server, mut client) = agent.spawn(&as_user(61001, group, &mock.command()), Wire::Pipes);
    client.send(deploy(1));
    let id = &held(&agent, 1)[0];
    let ask =
        |uid, gid, args: &[&str]| run_to_end(as_user(uid, gid, &approve_command(&agent, args)), "");

    assert_eq!(ask(61002, 61002, &[]).stdout, "nothing awaits approval\n");
    for args in [&[&**id][..], &["--show", id], &["--deny", id]] {
        assert!(
            ask(61002, 61002, args)
                .stderr
                .contains("nothing that awaits you")
        );
    }
    assert!(ask(61001, group, &[]).stdout.contains(id));
    let own = ask(61001, group, &[id]);
    assert!(
        own.code == Some(2) && own.stderr.contains("their own call"),
        "{own:?}"
    );
    // One with no account, one that the owner can become, and one who can become the owner.
    for (uid, reason) in [
        (61003, "nothing that awaits you"),
        (61004, "/etc/subuid"),
        (61005, "/etc/subuid"),
    ] {
        let refused = ask(uid, group, &[id]);
        assert!(refused.stderr.contains(reason), "{uid}: {refused:?}");
    }
    assert!(client.sync().is_empty() && mock.acted().is_empty());
    assert_eq!(ask(61006, 61006, &[id]).code, Some(0));
    assert_eq!(text_of(&client.receive()), "done");
}

#[test]
fn the_official_client_takes_the_progress_and_waits() {
    require!(Kernel, NodeSdk);
    let mock = Mock::new();
    let mut node = Command::new("node");
    node.arg(checkout("tests/fixtures/patient_client.mjs"))
        .arg(installed("node"));
    let (agent, mut client) = Agent::running(POLICY, &node.launching(&mock.command()));
    assert_eq!(
        client.receive()["message"],
        "guard-agent: waiting for approval"
    );
    assert_eq!(approve(&agent, &[&held(&agent, 1)[0]]).code, Some(0));
    let result = std::iter::repeat_with(|| client.receive()).find(|it| it["content"].is_array());
    assert_eq!(result.unwrap()["content"][0]["text"], "done");
}
