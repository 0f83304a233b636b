//! A caller takes a broken stream up again with `Last-Event-ID`.

use std::io::{BufRead, BufReader, Lines};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::callers::{ListeningGateway, with_keys};
use super::{shown, upstream};
use crate::harness::message::{call, request, result};

struct Events(Lines<BufReader<TcpStream>>);

impl Events {
    fn open(gateway: &ListeningGateway, verb: &str, headers: &str, body: &str) -> Self {
        let headers = format!("Accept: text/event-stream\r\n{headers}");
        Self(BufReader::new(gateway.begin(verb, "ada", &headers, body)).lines())
    }

    fn field(&mut self, name: &str) -> String {
        let value = |line: String| Some(line.strip_prefix(name)?.trim().to_owned());
        self.0.find_map(|line| value(line.unwrap())).unwrap()
    }

    /// The header that resumes after the next event, and its message if it has one.
    fn next(&mut self) -> (String, Value) {
        let header = format!("Last-Event-ID: {}\r\n", self.field("id:"));
        (header, self.field("data:").parse().unwrap_or_default())
    }
}

fn start() -> (ListeningGateway, String) {
    let policy = with_keys(json!({"a": upstream("a", "handshake")}));
    let gateway = ListeningGateway::start(&policy, &[]);
    let session = gateway.open("ada");
    (gateway, session)
}

#[test]
fn a_call_outlives_its_connection_and_only_its_caller_resumes_it() {
    require!(NodeSdk);
    let (gateway, ada) = start();
    let mut first = Events::open(&gateway, "POST", &ada, &call(7, "a_ask", json!({})));
    let ((primed, nothing), (asked, question)) = (first.next(), first.next());
    assert_eq!(nothing, Value::Null);
    assert_eq!(question["method"], "elicitation/create");
    drop(first);

    let status = |user, session: &str, last: &str| {
        gateway.send("GET", user, &format!("{session}{last}"), "").0
    };
    assert_eq!(status("bob", &ada, &primed), 404);
    assert_eq!(status("bob", &gateway.open("bob"), &primed), 400);
    assert_eq!(status("ada", &ada, "Last-Event-ID: soon\r\n"), 400);

    let resume = |last: &str| Events::open(&gateway, "GET", &format!("{ada}{last}"), "");
    let mut second = resume(&primed);
    assert_eq!(second.next(), (asked.clone(), question.clone()));
    assert_eq!(second.next().1, Value::Null);
    let answer = json!({"action": "accept", "content": {}});
    gateway.send(
        "POST",
        "ada",
        &ada,
        &result(question["id"].clone(), answer.clone()),
    );
    let (done, reply) = second.next();
    assert_eq!((&reply["id"], shown(&reply)), (&json!(7), answer));
    assert_eq!(resume(&asked).next().1, reply);
    assert_eq!(status("ada", &ada, &done), 204);

    // Each of these is two events, and a session keeps 1,024.
    for id in 0..512 {
        let mut ping = Events::open(&gateway, "POST", &ada, &request(id, "ping", json!({})));
        ping.next();
        assert_eq!(ping.next().1["id"], id);
    }
    assert_eq!(status("ada", &ada, &asked), 400);
}

#[test]
fn the_standalone_stream_is_taken_from_a_connection_that_seems_open() {
    require!(NodeSdk);
    let (gateway, ada) = start();
    let mut first = Events::open(&gateway, "GET", &ada, "");
    let (primed, _) = first.next();
    let subscribe = request(1, "resources/subscribe", json!({"uri": "note://a"}));
    for body in [subscribe, call(2, "a_touch", json!({}))] {
        gateway.send("POST", "ada", &ada, &body);
    }
    let update = first.next();
    assert_eq!(update.1["method"], "notifications/resources/updated");
    let mut second = Events::open(&gateway, "GET", &format!("{ada}{primed}"), "");
    assert_eq!(second.next(), update);
}
