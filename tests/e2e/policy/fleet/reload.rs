//! Changes to the host's files.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use guard_engine::Digest;
use rustix::process::Signal;

use super::{await_refusal, denying, refuses};
use crate::harness::{Agent, Launcher, Mock, POLICY, Session, Via, eventually, shell};

test_every_way!(
    every_kind_of_change_is_noticed,
    a_bad_or_unfinished_file_leaves_the_old_policy,
);

fn every_kind_of_change_is_noticed(via: Via) {
    let mut session = Session::open(via);
    let (client, files) = (&mut session.client, &session.agent.files);
    files.write("policy.yaml", denying("in_place"));
    await_refusal(client, "in_place", true);
    assert!(!refuses(client, "write_file"));
    files.replace("policy.yaml", denying("renamed"));
    await_refusal(client, "renamed", true);
    files.write("policy.d/new.yaml", denying("dropped_in"));
    await_refusal(client, "dropped_in", true);
    fs::remove_file(files.path("policy.d/new.yaml")).unwrap();
    await_refusal(client, "dropped_in", false);

    // A ConfigMap's files are links through `..data`, which is swapped.
    let link = |target: &str, name: &str| {
        symlink(target, files.path("link")).unwrap();
        fs::rename(files.path("link"), files.path(name)).unwrap();
    };
    let list = files.write("lists/known.txt", "one\n");
    for version in ["v1", "v2"] {
        let listing = format!("lists: {{known: {{file: {list:?}}}}}\n");
        let policy = denying(version) + &listing;
        files.write(&format!("{version}/policy.yaml"), policy);
    }
    link("v1", "..data");
    link("..data/policy.yaml", "policy.yaml");
    await_refusal(client, "v1", true);
    link("v2", "..data");
    await_refusal(client, "v2", true);

    let metrics = session.agent.metrics();
    let info = || {
        let page = metrics.page();
        let line = page.lines().find(|it| it.contains("policy_info{"));
        line.unwrap().to_owned()
    };
    let before = info();
    files.write("lists/known.txt", "two\n");
    eventually(|| (info() != before).then_some(()).ok_or(before.clone()));
    metrics.assert_count("sessions", &[], 1);
    metrics.assert_count("policy_rejections_total", &[], 0);
}

fn a_bad_or_unfinished_file_leaves_the_old_policy(via: Via) {
    let mut session = Session::open(via);
    let (client, files) = (&mut session.client, &session.agent.files);
    let metrics = session.agent.metrics();
    let digest = format!("sha256:{}", Digest::of(POLICY));
    files.replace("policy.yaml", "version: 1\nmdoe: observe\n");
    metrics.assert_count("policy_load_failed", &[], 1);
    metrics.assert_count("policy_info", &[("digest", &digest)], 1);
    assert!(refuses(client, "write_file"));

    // The first line alone is a valid policy, which denies nothing.
    let mut file = File::create(files.path("policy.yaml")).unwrap();
    file.write_all(b"version: 1\n").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(400));
    assert!(refuses(client, "write_file"));
    (file.write_all(b"defaults: {tools: {deny: [echo]}}\n")).unwrap();
    drop(file);
    await_refusal(client, "echo", true);
    metrics.assert_count("policy_load_failed", &[], 0);
    metrics.assert_count("policy_rejections_total", &[], 1);
}

#[test]
fn wrap_reloads_on_sighup_and_keeps_the_servers_name() {
    let mock = Mock::new();
    let server = shell(r#"trap '' HUP; exec "$@""#).launching(&mock.command());
    let policy = "version: 1\nservers: {given: {tools: {deny: [echo]}}}\n";
    let (agent, mut client) = Agent::wrapping(policy, "given", &server);
    assert!(refuses(&mut client, "echo"));
    agent.process.signal(Signal::HUP);
    agent.process.await_log("reloaded ");
    assert!(refuses(&mut client, "echo"));
}
