//! `audit.otlp`: every signed line reaches the collector, as OpenTelemetry's definitions read it.

use std::fs;
use std::io::Read;
use std::process::Command;

use flate2::read::GzDecoder;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::needs::{checkout, installed};
use crate::harness::{
    Client, Inbox, Mock, POLICY, Process, Scratch, Session, State, Via, message, run_to_end, shell,
    words,
};

const OTLP: (&str, &str) = ("sink", "otlp");

fn policy(inbox: &Inbox, path: &str, more: &str) -> String {
    let endpoint = inbox.url(path);
    format!(
        "{POLICY}audit: {{rotate_size: 8KiB, checkpoint_interval: never, otlp: {{endpoint: '{endpoint}', {more}}}}}\n"
    )
}

fn python(arguments: &[&str], input: &str) -> String {
    let mut python = Command::new(installed("otlp/bin/python"));
    python
        .arg(checkout("tests/fixtures/otlp.py"))
        .args(arguments);
    // A file, since the input may be larger than a pipe.
    let files = Scratch::new();
    let mut redirected = shell(r#"input=$1; shift; exec "$@" <"$input""#);
    redirected
        .arg(files.write("input", input))
        .args(words(&python));
    let run = run_to_end(redirected, "");
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    run.stdout
}

/// The `ResourceLogs` of each accepted request.
fn decoded(inbox: &Inbox) -> Vec<Value> {
    let accepted = inbox.posts().into_iter().filter(|post| post.is_accepted);
    let input: String = accepted.map(|post| hex::encode(post.body) + "\n").collect();
    let requests = python(&["decode"], &input);
    let first = |line: &str| line.parse::<Value>().unwrap()["resourceLogs"][0].take();
    requests.lines().map(first).collect()
}

fn records(resources: &[Value]) -> Vec<&Value> {
    let each = resources
        .iter()
        .map(|logs| &logs["scopeLogs"][0]["logRecords"]);
    each.flat_map(|records| records.as_array().unwrap())
        .collect()
}

fn bodies(resources: &[Value]) -> String {
    let body = |record: &Value| format!("{}\n", record["body"]["stringValue"].as_str().unwrap());
    records(resources).into_iter().map(body).collect()
}

fn attribute<'a>(owner: &'a Value, key: &str) -> &'a Value {
    let mut attributes = owner["attributes"].as_array().unwrap().iter();
    &attributes.find(|pair| pair["key"] == key).expect(key)["value"]
}

/// Every line of the chain. Nobody may be writing or compressing it.
fn on_disk(state: &State) -> String {
    let mut text = String::new();
    for path in state.named("receipts") {
        let bytes = fs::read(&path).unwrap();
        match path.extension().unwrap() == "gz" {
            true => GzDecoder::new(&bytes[..]).read_to_string(&mut text),
            false => (&bytes[..]).read_to_string(&mut text),
        }
        .unwrap();
    }
    text
}

fn calls(client: &mut Client, count: u32) {
    for id in 0..count {
        client.ask(message::echo(id, "hello"));
    }
}

fn end((mut process, mut client): (Process, Client)) {
    client.close_input();
    process.wait();
}

/// Runs one more session, and returns the chain up to a call in it, once that has been exported.
fn export_all(state: &State, inbox: &Inbox, mark: &str) -> String {
    let mock = Mock::new();
    let mut last = state.wrap(&mock);
    last.1.ask(message::call(1, mark, json!({})));
    inbox.await_accepted(mark);
    end(last);
    let chain = on_disk(state);
    let lines = Vec::from_iter(chain.split_inclusive('\n'));
    lines[..=lines.iter().position(|line| line.contains(mark)).unwrap()].concat()
}

#[test]
fn the_chain_arrives_whole_through_an_outage_rotations_and_a_restart() {
    require!(Kernel, Otlp);
    let (inbox, files) = (Inbox::new(), Scratch::new());
    let headers =
        "\u{feff}# the vendor's\r\nAuthorization: Bearer sesame\r\n\r\nX-Scope-OrgID:7\r\n";
    let more = format!(
        "headers_file: {}",
        files.write("otlp.headers", headers).display()
    );
    let mut session = Session::open_under(Via::RunCgroup, &policy(&inbox, "/otlp/", &more));
    let (client, agent, _) = session.parts();
    client.ask(message::denied_call(1));
    inbox.await_accepted("write_file");
    inbox.answer("503 Service Unavailable");
    calls(client, 40);
    agent.metrics().assert_count("delivery_failing", &[OTLP], 1);
    agent.restart(Signal::KILL);
    calls(client, 40);
    client.ask(message::call(1, "last_call", json!({})));
    inbox.answer("200 OK");
    inbox.await_accepted("last_call");
    agent.metrics().assert_count("delivery_failing", &[], 0);
    agent.metrics().assert_count("delivery_drops_total", &[], 0);
    assert!(agent.signal(agent.supervisor(), Signal::TERM));
    agent.await_no_process();

    let (state, resources) = (State::at(agent.state_dir()), decoded(&inbox));
    let exported = bodies(&resources);
    assert!(state.named("receipts-").len() > 4);
    assert!(exported.contains("last_call") && on_disk(&state).starts_with(&exported));
    let (run, _) = state.verify_files(&[files.write("far-end.jsonl", &exported)], &[]);
    assert_eq!(run.code, Some(0), "{run:?}");

    let head = &inbox.posts()[0].head;
    for line in [
        "POST /otlp/v1/logs HTTP/1.1",
        "content-type: application/x-protobuf",
        "authorization: Bearer sesame",
        "x-scope-orgid: 7",
    ] {
        assert!(head.lines().any(|found| found == line), "{head}");
    }
    assert!(!agent.process.stderr().contains("sesame"));
    let receipt = &state.audit(&["--tool", "write_file"])[0];
    let resource = &resources[0]["resource"];
    assert_eq!(
        attribute(resource, "service.name")["stringValue"],
        "guard-agent"
    );
    assert_eq!(
        attribute(resource, "host.name")["stringValue"],
        receipt["host"]
    );
    let record = records(&resources)[receipt["sequence"].as_u64().unwrap() as usize - 1];
    assert_eq!(record["severityNumber"], "SEVERITY_NUMBER_WARN");
    assert_eq!(
        attribute(record, "mcp_guard.decision")["stringValue"],
        "deny"
    );
    assert_eq!(
        attribute(record, "mcp_guard.sequence")["intValue"],
        receipt["sequence"].to_string()
    );
    let rules = &attribute(record, "mcp_guard.rules")["arrayValue"]["values"];
    assert_eq!(*rules, json!([{"stringValue": "tools.deny"}]));
    let issued = humantime::parse_rfc3339(receipt["issued_at"].as_str().unwrap()).unwrap();
    let nanos = issued
        .duration_since(std::time::UNIX_EPOCH)
        .unwrap()
        .as_nanos();
    assert_eq!(record["timeUnixNano"], nanos.to_string());
}

#[test]
fn processes_take_turns_and_a_wrong_token_or_a_size_limit_loses_nothing() {
    require!(Otlp);
    let (inbox, mock) = (Inbox::new(), Mock::new());
    let state = State::new(&policy(&inbox, "/v1/logs", ""));
    let mut both = [state.wrap(&mock), state.wrap(&mock)];
    for _ in 0..20 {
        both.iter_mut().for_each(|(_, client)| calls(client, 1));
    }
    both[1].1.ask(message::call(1, "midway", json!({})));
    inbox.await_accepted("midway");
    inbox.answer("401 Unauthorized");
    // More than one request holds.
    both.iter_mut().for_each(|(_, client)| calls(client, 270));
    both.into_iter().for_each(end);
    inbox.answer_once("413 Content Too Large", b"");
    inbox.answer("200 OK");
    let chain = export_all(&state, &inbox, "last_call");
    let exported = bodies(&decoded(&inbox));
    assert!(exported.starts_with(&chain) && on_disk(&state).starts_with(&exported));
    assert!(inbox.posts()[0].head.starts_with("POST /v1/logs "));
}

#[test]
fn receipts_that_take_the_numbers_of_lost_ones_are_exported() {
    let inbox = Inbox::new();
    let state = State::new(&policy(&inbox, "", ""));
    let chain = export_all(&state, &inbox, "before_the_cut");
    // A power cut takes what was not yet on the disk.
    fs::write(state.current(), chain.split_inclusive('\n').next().unwrap()).unwrap();
    let chain = export_all(&state, &inbox, "after_the_cut");
    let accepted = inbox.accepted();
    assert!(chain.lines().all(|line| accepted.contains(line)));
}

#[test]
fn what_a_collector_rejects_is_counted_and_not_sent_again() {
    require!(Otlp);
    let inbox = Inbox::new();
    let mut session = Session::open_under(Via::Wrap, &policy(&inbox, "", ""));
    let (client, agent, _) = session.parts();
    let partial = hex::decode(python(&["reject", "1", "too old"], "").trim()).unwrap();
    let rejected = [OTLP, ("reason", "rejected")];
    for (count, tool, head, body) in [
        (1, "partly_kept", "200 OK", &partial[..]),
        (2, "bad_data", "400 Bad Request", b""),
    ] {
        let mark = format!("ahead_{count}");
        client.ask(message::call(1, &mark, json!({})));
        inbox.await_accepted(&mark);
        inbox.answer_once(head, body);
        client.ask(message::call(1, tool, json!({})));
        agent
            .metrics()
            .assert_count("delivery_drops_total", &rejected, count);
    }
    client.ask(message::call(1, "last_call", json!({})));
    inbox.await_accepted("last_call");
    for tool in ["partly_kept", "bad_data"] {
        let has_it = |body: &[u8]| String::from_utf8_lossy(body).contains(tool);
        assert_eq!(
            inbox
                .posts()
                .iter()
                .filter(|post| has_it(&post.body))
                .count(),
            1
        );
    }
    agent
        .process
        .await_log("has rejected 1 of 1: status 200 too old");
}
