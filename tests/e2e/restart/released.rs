//! This build reads and continues the files that release 0.1.0 wrote, by `fixtures/released/write.sh`.

use std::fs;

use guard_engine::Digest;
use serde_json::{Value, json};

use crate::harness::message::{self, assert_refused};
use crate::harness::needs::checkout;
use crate::harness::{Client, Process, Scratch, Site, State, Wire, guard_agent, run_to_end, shell};

/// Where the release fetched its base. The kept copy is named after it.
const URL: &str = "http://127.0.0.1:8000/base.bundle";

/// A copy of the release's files, with a site that stands in for [`URL`] and starts out down.
struct Host {
    state: State,
    site: Site,
}

impl Host {
    fn new() -> Self {
        let (files, site) = (Scratch::new(), Site::serving(b""));
        site.answer("503 Busy", b"");
        // Git keeps no modes, and the agent refuses keys that others can read.
        let mut copy = shell(r#"cp -R "$1"/. "$2" && chmod -R go= "$2""#);
        copy.arg(checkout("tests/fixtures/released/0.1.0"));
        copy.arg(files.root());
        assert_eq!(run_to_end(copy, "").code, Some(0));
        let policy = files.read_text("policy.yaml").replace(URL, &site.url());
        files.write("policy.yaml", policy);
        let kept = |url: &str| files.path(&format!("state/base-{}", Digest::of(url)));
        fs::rename(kept(URL), kept(&site.url())).unwrap();
        let path = files.path("state");
        let state = State { path, files };
        Self { state, site }
    }

    /// The server of `write.sh`, with these descriptions of its tools `echo` and `add`.
    fn wrap(&self, echo: &str, add: &str) -> (Process, Client) {
        let tools = [("echo", echo), ("add", add)]
            .map(|(name, description)| json!({"name": name, "description": description}));
        let mut wrap = self.state.command("wrap");
        wrap.current_dir(self.state.files.root())
            .env("TOOLS", json!(tools).to_string())
            .args(["--server", "files", "--", "sh", "server.sh"]);
        Client::spawn(wrap, Wire::Pipes)
    }

    /// The tools that the client is shown, in a session that also makes a call which the base denies.
    #[track_caller]
    fn session(&self, echo: &str, add: &str, denied: &str) -> Vec<Value> {
        let (mut wrap, mut client) = self.wrap(echo, add);
        let listed = client.ask(message::request(1, "tools/list", json!({})));
        assert_denied(&mut client, denied);
        client.close_input();
        assert!(wrap.wait().success());
        let tools = listed["result"]["tools"].as_array().unwrap().iter();
        tools.map(|it| it["name"].clone()).collect()
    }

    #[track_caller]
    fn run(&self, subcommand: &str, args: &[&str]) -> String {
        let mut command = self.state.command(subcommand);
        command.args(args);
        let finished = run_to_end(command, "");
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stdout
    }

    /// Serves a base that denies `tool`, signed by this build with the release's key.
    fn publish(&self, serial: &str, tool: &str) {
        let files = &self.state.files;
        let base = format!("version: 1\ndefaults: {{tools: {{deny: [{tool}]}}}}\n");
        let mut sign = guard_agent("sign-policy");
        sign.arg(files.write("next.yaml", base))
            .args(["--key", "publisher/fleet.key", "--out", "next.bundle"])
            .args(["--serial", serial])
            .current_dir(files.root());
        assert_eq!(run_to_end(sign, "").code, Some(0));
        self.site.serve(&files.read("next.bundle"));
    }
}

#[track_caller]
fn assert_denied(client: &mut Client, tool: &str) {
    let call = message::request(2, "tools/call", json!({"name": tool}));
    assert_refused(&client.ask(call), 2, "tools.deny");
}

#[test]
fn its_receipts_verify_and_their_chain_goes_on() {
    let host = Host::new();
    let (state, shown_then) = (&host.state, host.state.files.read_text("audit.jsonl"));
    assert_eq!(host.run("audit", &["--json"]), shown_then);
    let old = state.audit(&[]);
    for event in ["file_rotation", "key_rotation", "checkpoint", "approval"] {
        assert!(old.iter().any(|it| it["event"] == event), "{event}");
    }
    assert_eq!(state.verified()["receipts"], old.len());

    host.session("Echoes twice.", "Adds.", "write_file");
    host.run("rotate-key", &[]);
    host.session("Echoes twice.", "Adds.", "write_file");
    assert!(host.run("audit", &["--json"]).starts_with(&shown_then));
    let (all, report) = (state.audit(&[]), state.verified());
    assert_eq!(report["receipts"], all.len());
    assert_eq!(report["first_sequence"], 1);
    assert_eq!(report["sealed"], true);
    let new = &all[old.len()..];
    assert!(new.iter().all(|it| it["event"] != "gap"), "{new:#?}");

    // Both of the secrets in `signing.key` are still in use.
    let is_denial = |it: &&Value| it["tool_name"] == "write_file";
    let then = old.iter().rfind(is_denial).unwrap();
    let now = new.iter().find(is_denial).unwrap();
    for key in ["issuer_id", "arguments_digest"] {
        assert!(
            then[key].is_string() && then[key] == now[key],
            "{then} {now}"
        );
    }
}

#[test]
fn its_pins_hold_and_its_pending_change_can_be_approved() {
    // The pins are root's.
    require!(Kernel);
    let host = Host::new();
    let pending: Value = host.state.files.read_text("pending.json").parse().unwrap();
    let shown: Value = host.run("approve", &["--json"]).parse().unwrap();
    assert_eq!(shown, pending);

    let listed = |echo, add| host.session(echo, add, "write_file");
    assert_eq!(listed("Echoes twice.", "Adds."), ["echo", "add"]);
    assert_eq!(listed("Echoes twice.", "Adds more."), ["echo"]);
    host.run("approve", &[pending["pending"][0]["id"].as_str().unwrap()]);
    assert_eq!(listed("Echoes loudly.", "Adds more."), ["add"]);
}

#[test]
fn its_kept_base_is_used_and_bars_an_older_one() {
    let host = Host::new();
    host.session("Echoes twice.", "Adds.", "write_file");
    for (serial, tool, logged, denied) in [
        ("4", "older", "this host has had 5", "write_file"),
        ("6", "newer", "reloaded ", "newer"),
    ] {
        host.publish(serial, tool);
        // It starts from the kept base, and fetches in the background.
        let (wrap, mut client) = host.wrap("Echoes twice.", "Adds.");
        wrap.await_log(logged);
        assert_denied(&mut client, denied);
    }
}

#[test]
fn its_bundle_is_accepted_by_a_host_with_no_copy() {
    let host = Host::new();
    fs::remove_dir_all(&host.state.path).unwrap();
    host.site
        .serve(&host.state.files.read("publisher/base.bundle"));
    host.session("Echoes.", "Adds.", "write_file");
    assert_eq!(host.state.named("base-").len(), 1);
}
