//! A base at a URL.

use std::fs;

use guard_engine::Digest;
use serde_json::Value;

use super::{assert_blocks, assert_fails, await_refusal, denying, refuses, replay};
use crate::harness::{
    MIB, Mock, Scratch, Session, Site, State, Via, eventually, guard_agent, run_to_end,
};

test_every_way!(a_signed_change_reaches_a_live_session);

struct Publisher {
    files: Scratch,
    key: String,
}

impl Publisher {
    fn new() -> Self {
        let files = Scratch::new();
        files.write("known.txt", "one\n");
        let report = sign(&files, "first", &["--key", "key", "--new-key"]);
        let key = report["key"].as_str().unwrap().into();
        Self { files, key }
    }

    fn bundle(&self, serial: u32, tool: &str) -> Vec<u8> {
        let flags = ["--key", "key", "--serial", &serial.to_string()];
        sign(&self.files, tool, &flags);
        self.files.read("bundle")
    }

    fn pinned_at(&self, site: &Site) -> String {
        extending(site, &format!("key: {}, poll: 1s", self.key))
    }
}

fn sign(files: &Scratch, tool: &str, flags: &[&str]) -> Value {
    let listing = "lists: {known: {file: known.txt}}\n";
    files.write("base.yaml", denying(tool) + listing);
    let mut sign = guard_agent("sign-policy");
    sign.current_dir(files.root()).args(flags);
    sign.args(["base.yaml", "--out", "bundle", "--json"]);
    let run = run_to_end(sign, "");
    serde_json::from_str(&run.stdout).expect(&run.stderr)
}

fn extending(site: &Site, pin: &str) -> String {
    format!("version: 1\nextends: {{url: '{}', {pin}}}\n", site.url())
}

fn tampered(bundle: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(bundle);
    text.replace("one\\n", "two\\n").into()
}

fn a_signed_change_reaches_a_live_session(via: Via) {
    let publisher = Publisher::new();
    let old = publisher.bundle(1, "old");
    let site = Site::serving(&old);
    let mut session = Session::start(via, &publisher.pinned_at(&site), Mock::new());
    assert!(refuses(&mut session.client, "old"));
    site.serve(&publisher.bundle(2, "new"));
    await_refusal(&mut session.client, "new", true);

    let metrics = session.agent.metrics();
    site.serve(&old);
    eventually(|| {
        let count = metrics.count("policy_fetch_failures_total", &[("reason", "rollback")]);
        (count > 0).then_some(()).ok_or(metrics.page())
    });
    assert!(refuses(&mut session.client, "new"));
    assert!(!refuses(&mut session.client, "old"));
}

#[test]
fn three_agents_take_up_one_signed_change() {
    require!(Kernel);
    let publisher = Publisher::new();
    let site = Site::serving(&publisher.bundle(1, "old"));
    let policy = publisher.pinned_at(&site);
    let mut sessions = [(); 3].map(|()| Session::start(Via::RunCgroup, &policy, Mock::new()));
    for session in &mut sessions {
        assert!(!refuses(&mut session.client, "new"));
    }
    site.serve(&publisher.bundle(2, "new"));
    for session in &mut sessions {
        await_refusal(&mut session.client, "new", true);
    }
}

#[test]
fn the_last_good_copy_outlasts_a_server_that_fails_or_lies() {
    let (publisher, host) = (Publisher::new(), Scratch::new());
    let site = Site::serving(&publisher.bundle(5, "good"));
    host.write("policy.yaml", publisher.pinned_at(&site));
    assert_blocks(&host, &["good"], "bad");

    let elsewhere = Site::serving(&publisher.bundle(9, "bad"));
    let redirect = format!("302 Found\r\nLocation: {}", elsewhere.url());
    for (head, body, cause) in [
        ("200 OK", publisher.bundle(4, "bad"), "its serial is 4"),
        ("200 OK", publisher.bundle(5, "bad"), "its serial is 5"),
        ("200 OK", tampered(&publisher.bundle(6, "bad")), "signature"),
        ("200 OK", Publisher::new().bundle(6, "bad"), "signature"),
        ("200 OK", denying("bad").into(), "not a bundle"),
        ("200 OK", vec![b' '; 8 * MIB + 1], "larger than 8 MiB"),
        ("503 Busy", Vec::new(), "503"),
        (&redirect, Vec::new(), "302"),
    ] {
        site.answer(head, &body);
        let run = replay(&host, &["good"]);
        assert!(run.stdout.contains("block"), "{}", run.stderr);
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }

    drop(site);
    assert_blocks(&host, &["good"], "bad");
    let kept = State::at(host.path("state")).named("base-").remove(0);
    fs::write(&kept, tampered(&fs::read(&kept).unwrap())).unwrap();
    assert_fails(&host, "cannot use the base");
}

#[test]
fn a_hash_pins_a_plain_file_or_a_bundle() {
    let (host, site) = (Scratch::new(), Site::serving(b""));
    let publish = |document: &[u8]| {
        let pin = format!("sha256: {}", Digest::of(document));
        host.write("policy.yaml", extending(&site, &pin));
        site.serve(document);
    };
    publish(denying("plain").as_bytes());
    assert_blocks(&host, &["plain"], "other");

    host.write("known.txt", "one\n");
    sign(&host, "bundled", &["--unsigned"]);
    publish(&host.read("base.yaml"));
    assert_fails(&host, "the pin would not cover");
    publish(&host.read("bundle"));
    site.serve(&tampered(&host.read("bundle")));
    assert_fails(&host, "not the pin");
    publish(&host.read("bundle"));
    assert_blocks(&host, &["bundled"], "plain");

    publish(denying("last").as_bytes());
    assert_blocks(&host, &["last"], "plain");
    drop(site);
    assert_blocks(&host, &["last"], "plain");
}
