//! `notify`: what a webhook is told, and what becomes of notices while it fails.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::{
    Agent, Client, Inbox, Mock, Session, State, Via, Wire, eventually, guard_agent, observing,
    run_to_end, shell, words,
};

const SECRET_PATH: &str = "/services/T0/B0/sesame";
const RULES: &str = "defaults: {tools: {deny: ['write_*'], approve: [deploy]}}";
const WEBHOOK: (&str, &str) = ("sink", "webhook");

fn policy(inbox: &Inbox) -> String {
    let url = inbox.url(SECRET_PATH);
    format!("version: 1\n{RULES}\nnotify: [{{url: '{url}'}}]\n")
}

fn block(client: &mut Client, tool: &str) {
    let reply = client.ask(message::call(1, tool, json!({})));
    assert_refused(&reply, 1, "tools.deny");
}

/// The line of an accepted post that has `text`.
#[track_caller]
fn told(inbox: &Inbox, text: &str) -> String {
    let accepted = inbox.await_accepted(text);
    let post = accepted.lines().find(|post| post.contains(text)).unwrap();
    let post: Value = post.parse().unwrap();
    let mut lines = post["text"].as_str().unwrap().lines();
    lines.find(|line| line.contains(text)).unwrap().into()
}

test_every_way!(holds_and_blocks_are_posted_and_reloads_are_followed);

fn holds_and_blocks_are_posted_and_reloads_are_followed(via: Via) {
    require!(Kernel);
    let (inbox, other) = (Inbox::new(), Inbox::new());
    let mut session = Session::open_under(via, &policy(&inbox));
    let (client, agent, _) = session.parts();
    client.ask(message::echo(1, "hello"));
    block(client, "write_<!channel>&`*x*`https://evil.example");
    let line = told(&inbox, "write_");
    let name = "`write_&lt;!channel&gt;&amp;ˋ*x*ˋhttps[:]//evil.example`";
    assert!(
        line.starts_with("*Blocked*") && line.contains(name),
        "{line}"
    );
    assert!(
        line.contains("rule `tools.deny`") && line.contains("user `"),
        "{line}"
    );
    let head = &inbox.posts()[0].head;
    assert!(head.starts_with(&format!("POST {SECRET_PATH} ")), "{head}");
    assert!(head.contains("content-type: application/json"), "{head}");

    // The command in the notice is run as it stands.
    client.send(message::call(2, "deploy", json!({})));
    let line = told(&inbox, "To grant it");
    let command = line.split('`').nth(1).unwrap();
    let script = command.replacen("guard-agent", env!("CARGO_BIN_EXE_guard-agent"), 1);
    eventually(|| {
        let run = run_to_end(shell(&script), "");
        (run.code == Some(0)).then_some(()).ok_or(run.stderr)
    });
    assert_eq!(text_of(&client.receive()), "done");
    agent
        .metrics()
        .assert_count("delivered_total", &[WEBHOOK], 2);
    assert!(!inbox.accepted().contains("echo"));
    if via != Via::Wrap {
        let sender = eventually(|| agent.member("__send").ok_or("no sender".into()));
        assert_ne!(sender.status().unwrap().euid, 0);
        agent.signal_worker(Signal::KILL);
        assert!(told(&inbox, "the worker died").starts_with("*Coverage gap*"));
        agent
            .metrics()
            .assert_count("delivered_total", &[WEBHOOK], 3);
    }

    // `wrap` would pass SIGHUP on to its server.
    let file = agent.files.write(
        "hook.url",
        format!("\u{feff}{}\r\n", other.url(SECRET_PATH)),
    );
    let notify = format!(
        "notify: [{{url_file: {}, events: [block]}}]",
        file.display()
    );
    agent.files.replace(
        "policy.yaml",
        observing(&format!("version: 1\n{RULES}\n{notify}\n")),
    );
    agent.process.await_log("reloaded ");
    client.ask(message::call(3, "deploy", json!({})));
    client.ask(message::call(4, "write_later", json!({})));
    let line = told(&other, "write_later");
    assert!(
        line.starts_with("*Observed only* (it went through"),
        "{line}"
    );
    assert_eq!(other.posts().len(), 1);
    assert!(!other.accepted().contains("deploy") && !inbox.accepted().contains("write_later"));
}

#[test]
fn a_failing_webhook_is_retried_and_every_drop_is_counted() {
    let inbox = Inbox::new();
    let mut session = Session::open_under(Via::Wrap, &policy(&inbox));
    let (client, agent, _) = session.parts();
    let metrics = agent.metrics();
    inbox.answer_once("429 Too Many Requests\r\nRetry-After: 1", b"");
    block(client, "write_first");
    told(&inbox, "write_first");
    let posts = inbox.posts();
    assert!(posts[1].at - posts[0].at > Duration::from_millis(990));

    inbox.answer_once("404 Not Found", b"no_service");
    block(client, "write_rejected");
    metrics.assert_count(
        "delivery_drops_total",
        &[WEBHOOK, ("reason", "rejected")],
        1,
    );

    inbox.answer("500 Internal Server Error");
    client.send(message::call(2, "deploy", json!({})));
    for number in 0..300 {
        block(client, &format!("write_{number}"));
    }
    for _ in 0..50 {
        block(client, "write_again");
    }
    metrics.assert_count(
        "delivery_drops_total",
        &[WEBHOOK, ("reason", "overflow")],
        46,
    );
    metrics.assert_count("delivery_failing", &[WEBHOOK], 1);
    inbox.answer("200 OK");
    assert!(told(&inbox, "write_again").contains("50 times"));
    metrics.assert_count("delivered_total", &[WEBHOOK], 1 + 351 - 46);
    metrics.assert_count("delivery_failing", &[], 0);
    let accepted = inbox.accepted();
    let after_outage = accepted.lines().nth(1).unwrap();
    assert!(
        after_outage.contains("*Held for approval*"),
        "{after_outage}"
    );
    assert!(
        after_outage.contains("*Notices dropped*: 47."),
        "{after_outage}"
    );
    assert!(!accepted.contains("write_rejected") && !accepted.contains("`write_45`"));
    assert_eq!(accepted.matches("`write_46`").count(), 1);

    // A webhook that hangs keeps no call waiting.
    inbox.never_answer();
    let before = inbox.posts().len();
    block(client, "write_last");
    inbox.await_posts(before + 1);
    assert_eq!(text_of(&client.ask(message::echo(3, "hello"))), "hello");

    let mut outputs = vec![metrics.page(), agent.process.stderr()];
    assert!(outputs[1].contains("cannot deliver to the webhook of "));
    for flags in [&["--server", "mock"][..], &["--server", "mock", "--json"]] {
        let mut validate = guard_agent("validate");
        validate
            .args(flags)
            .arg("--policy")
            .arg(agent.files.path("policy.yaml"));
        let run = run_to_end(validate, "");
        assert!(run.stdout.contains("notify"), "{run:?}");
        outputs.extend([run.stdout, run.stderr]);
    }
    outputs.push(run_to_end(agent.status_command(), "").stdout);
    for path in State::at(agent.state_dir()).named("") {
        let content = std::fs::read(&path).unwrap_or_default();
        outputs.push(format!("{path:?} {}", String::from_utf8_lossy(&content)));
    }
    for secret in ["sesame", &inbox.url("")] {
        assert_eq!(outputs.iter().find(|output| output.contains(secret)), None);
    }
}

#[test]
fn processes_that_share_a_state_directory_post_each_block_once() {
    let (inbox, mock) = (Inbox::new(), Mock::new());
    let upstreams = json!({"mock": {"command": words(&mock.command()), "prefix": false}});
    let state = State::new(&format!(
        "{}gateway: {{upstreams: {upstreams}}}\n",
        policy(&inbox)
    ));
    let mut gateway = state.command("gateway");
    gateway
        .args(["--stdio", "--policy"])
        .arg(state.files.path("policy.yaml"));
    let mut all = [
        state.wrap(&mock),
        state.wrap(&mock),
        Client::spawn(gateway, Wire::Pipes),
    ];
    for (_, client) in &mut all {
        client.ask(message::initialize("2025-06-18"));
    }
    let mut names = Vec::new();
    for round in 0..10 {
        for (index, (_, client)) in all.iter_mut().enumerate() {
            names.push(format!("write_{index}_{round}"));
            client.ask(message::call(1, names.last().unwrap(), json!({})));
        }
    }
    for name in &names {
        told(&inbox, name);
    }

    // What nobody could deliver is left to the next process.
    inbox.answer("503 Service Unavailable");
    names.push("write_left".into());
    block(&mut all[0].1, "write_left");
    for (mut process, mut client) in all {
        client.close_input();
        process.wait();
    }
    inbox.answer("200 OK");
    let _next = state.wrap(&mock);
    let accepted = inbox.await_accepted("write_left");
    for name in &names {
        assert_eq!(accepted.matches(&format!("`{name}`")).count(), 1, "{name}");
    }
}

#[test]
fn a_script_that_starts_many_programs_is_no_loss_and_no_gap() {
    require!(Kernel);
    let inbox = Inbox::new();
    let mut agent = Agent::guarding_cgroup(&format!(
        "{}servers: {{script: {{match: {{command: '*busy-server*'}}}}}}\n",
        policy(&inbox)
    ));
    let reply = message::text_result(1, "done");
    let script = format!(
        "read -r call; for n in $(seq 1500); do /bin/true; done; /bin/echo '{}'; read -r end # busy-server",
        reply.trim()
    );
    let (mut server, mut client) = agent.spawn(&shell(&script), Wire::Pipes);
    assert_eq!(text_of(&client.ask(message::echo(1, "go"))), "done");
    let metrics = agent.metrics();
    eventually(|| {
        let counts = ["server_programs_total", "repeated_programs_total"];
        let counts = counts.map(|name| metrics.count(name, &[]));
        (counts[0] + counts[1] >= 1502)
            .then_some(())
            .ok_or(format!("{counts:?}"))
    });
    for name in [
        "lost_server_events_total",
        "lost_bytes_total",
        "missed_events_total",
    ] {
        metrics.assert_count(name, &[], 0);
    }
    client.close_input();
    server.wait();
    agent.stop();
    let receipts = State::at(agent.state_dir()).audit(&[]);
    let details = Vec::from_iter(
        receipts
            .iter()
            .filter_map(|receipt| receipt["detail"].as_str()),
    );
    assert!(details.contains(&"started echo"), "{details:?}");
    assert!(
        details
            .iter()
            .any(|detail| detail.starts_with("further starts of the same"))
    );
    assert!(
        !inbox.accepted().contains("programs"),
        "{}",
        inbox.accepted()
    );
}
