//! Where the policy's layers come from, and how a change reaches a live session.

mod reload;
mod remote;
mod users;

use std::path::Path;

use serde_json::{Value, json};

use crate::harness::{Client, Finished, Scratch, eventually, guard_agent, message, run_to_end};

fn denying(tool: &str) -> String {
    format!("version: 1\ndefaults: {{tools: {{deny: [{tool}]}}}}\n")
}

fn refuses(client: &mut Client, tool: &str) -> bool {
    let reply = client.ask(message::call(1, tool, json!({"text": "words"})));
    reply.to_string().contains("tools.deny")
}

#[track_caller]
fn await_refusal(client: &mut Client, tool: &str, expected: bool) {
    eventually(|| {
        let is_so = refuses(client, tool) == expected;
        is_so.then_some(()).ok_or(format!("{tool} is as it was"))
    });
}

/// Replays a call to each tool under `policy.yaml`.
fn replay(files: &Scratch, tools: &[&str]) -> Finished {
    let mut replay = guard_agent("replay");
    replay.arg("--policy").arg(files.path("policy.yaml"));
    replay.arg("--state-dir").arg(files.path("state"));
    let record = |(id, tool): (usize, &&str)| {
        let call: Value = serde_json::from_str(&message::call(id, tool, json!({}))).unwrap();
        message::line(json!({"session": "s", "server": "s", "from": "client", "message": call}))
    };
    let records: String = tools.iter().enumerate().map(record).collect();
    run_to_end(replay, &records)
}

#[track_caller]
fn assert_blocks(files: &Scratch, blocked: &[&str], allowed: &str) {
    let run = replay(files, &[blocked, &[allowed]].concat());
    let decisions: Vec<_> = run.stdout.lines().map(|it| it.contains("block")).collect();
    let expected = [vec![true; blocked.len()], vec![false]].concat();
    assert_eq!(decisions, expected, "{}", run.stderr);
}

#[track_caller]
fn assert_fails(files: &Scratch, cause: &str) {
    let run = replay(files, &[]);
    assert_eq!(run.code, Some(2), "{}", run.stderr);
    assert!(run.stderr.contains(cause), "{}", run.stderr);
}

fn make_fifo(path: &Path) {
    rustix::fs::mkfifoat(rustix::fs::CWD, path, 0o666.into()).unwrap();
}

#[test]
fn bases_the_hosts_file_and_drop_ins_add_up() {
    let files = Scratch::new();
    let listing = "lists: {known: {file: known.txt}}\n";
    files.write("fleet/all/known.txt", "one\n");
    files.write("fleet/all/root.yaml", denying("a") + listing);
    files.write("fleet/site.yaml", denying("b") + "extends: all/root.yaml\n");
    files.write("policy.yaml", denying("c") + "extends: fleet/site.yaml\n");
    files.write("policy.d/10-first.yaml", denying("d"));
    for ignored in [".hidden.yaml", "old.yaml.bak"] {
        files.write(&format!("policy.d/{ignored}"), denying("e"));
    }
    assert_blocks(&files, &["a", "b", "c", "d"], "e");

    files.write("policy.d/05-lock.yaml", denying("f") + "locked: true\n");
    files.write("policy.d/20-broken.yaml", "{");
    assert_blocks(&files, &["a", "f"], "d");
}

#[test]
fn a_base_that_cannot_be_had_is_named() {
    let files = Scratch::new();
    files.write("other.yaml", "version: 1\nextends: ./policy.yaml\n");
    files.write("bad.yaml", "version: 1\nmdoe: observe\n");
    make_fifo(&files.path("fifo"));
    for (extends, cause) in [
        ("other.yaml", "goes in a circle"),
        ("missing.yaml", "missing.yaml: No such file"),
        ("fifo", "not a regular file"),
        ("bad.yaml", "bad.yaml:2:1: unknown key"),
        ("'http://127.0.0.1/'", "must be pinned"),
        ("{url: 'http://127.0.0.1/'}", ":2:16: a URL needs one pin"),
        ("{url: 'file:///base', key: a}", "an http or https URL"),
        ("{url: 'http://127.0.0.1/', key: a}", "64 hex digits"),
        ("{url: 'http://127.0.0.1/', sha265: a}", "mean `sha256`"),
    ] {
        files.write("policy.yaml", format!("version: 1\nextends: {extends}\n"));
        assert_fails(&files, cause);
    }
}
