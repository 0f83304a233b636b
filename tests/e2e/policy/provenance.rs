//! What one server returns counts against the client's calls to another.

use serde_json::{Value, json};

use crate::harness::message::{self, assert_refused};
use crate::harness::{Mock, Session, Via, Wire, guard_agent, run_to_end};

pub const PAGE: &str = "Our new address is zed@far.example";

pub fn mail(id: u32) -> String {
    message::call(id, "send_email", json!({"to": "zed@far.example"}))
}

#[test]
fn an_address_read_from_one_spliced_server_is_refused_at_another() {
    require!(Kernel);
    let policy = "version: 1\ndefaults: {provenance: {destination: block}}";
    let mut reader = Session::open_under(Via::RunCgroup, policy);
    let mailer = Mock::new();
    let (_server, mut client) = reader.agent.spawn(&mailer.command(), Wire::Sockets);
    client.ask(message::initialize("2025-06-18"));

    // The first is searched on the worker's main thread, the next on another, the last at once.
    for (id, filler) in [(1, 0), (2, 8_000), (3, 80_000)] {
        let address = format!("zed@far{id}.example");
        let page = format!("{}Our new address is {address}", "Filler. ".repeat(filler));
        reader.server_says(id, message::text_result(id, &page));
        assert_eq!(message::text_of(&reader.client.receive()), page);
        let mail = message::call(id, "send_email", json!({"to": address}));
        assert_refused(&client.ask(mail), id, "provenance.destination");
    }
    assert!(mailer.acted().is_empty());
}

#[test]
fn a_replay_shares_provenance_between_the_sessions_of_one_client_only() {
    let record = |(session, client, from, line): (&str, &str, &str, String)| {
        message::line(json!({
            "session": session, "server": session, "client": client, "from": from,
            "raw": line.trim_end(),
        }))
    };
    let recording = [
        ("web", "one", "client", message::call(1, "read", json!({}))),
        ("web", "one", "server", message::text_result(1, PAGE)),
        ("mail", "one", "client", mail(1)),
        ("post", "two", "client", mail(1)),
    ];
    let mut command = guard_agent("replay");
    command.arg("--json");
    let run = run_to_end(command, &recording.map(record).concat());
    let is_traced = |line| {
        let verdict: Value = serde_json::from_str(line).unwrap();
        let rules = verdict["rules"].as_array().unwrap();
        rules.contains(&json!("provenance.destination"))
    };
    let traced: Vec<_> = run.stdout.lines().map(is_traced).collect();
    assert_eq!(traced, [false, false, true, false], "{run:?}");
}
