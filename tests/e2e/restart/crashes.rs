//! A killed worker: each request gets exactly one answer, and none arrives twice or unjudged.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use mock_server::Step;
use serde_json::Value;

use crate::harness::message::{self, SSN, assert_refused, text_of};
use crate::harness::{Agent, Client, Mock, POLICY, Session, Via, Wire, eventually, rounds};
use crate::restart::worker::kill_worker;

const INTERRUPTED: &str = "was interrupted";

#[test]
fn a_half_sent_request_is_judged_whole_by_the_next_worker() {
    require!(Kernel);
    let mut session = Session::open(Via::RunCgroup);
    // More than a socket holds, so the worker has read some of it.
    let text = format!("{} SSN {SSN}", message::filler(1 << 20));
    let request = message::echo(1, &text);
    let (start, end) = request.split_at(request.len() - 100);
    session.client.send(start);
    kill_worker(&session.agent);
    assert_refused(&session.client.ask(end), 1, "pii.ssn");
    assert!(session.client.sync().is_empty());
    assert!(session.mock.acted().is_empty());
}

#[test]
fn a_half_sent_request_that_is_too_large_is_refused_as_such_by_the_next_worker() {
    require!(Kernel);
    let mut session = Session::open(Via::RunCgroup);
    let request = message::echo(1, "-");
    let (start, end) = request.rsplit_once('-').unwrap();
    session.client.send(start);
    // So far beyond the limit that the worker has read past it.
    (session.client).send(vec![b'x'; guard_engine::MAX_FRAME_BYTES + (2 << 20)]);
    kill_worker(&session.agent);
    assert_refused(&session.client.ask(end), 1, "frame.oversize");
    assert!(session.client.sync().is_empty());
    assert!(session.mock.acted().is_empty());
}

#[test]
fn a_call_that_the_server_has_is_answered_by_the_server() {
    require!(Kernel);
    let mut session = Session::open(Via::RunCgroup);
    let (gate, reply) = (
        session.mock.files.path("gate"),
        message::text_result(1, "late"),
    );
    let (start, end) = reply.split_at(20);
    let [start, end] = [start, end].map(|bytes| Step::Emit(session.mock.output(bytes)));
    session
        .client
        .send(Mock::perform(1, &[start, Step::WaitFor(gate), end]));
    eventually(|| {
        (session.mock.acted().len() == 1)
            .then_some(())
            .ok_or("no call".into())
    });
    // Once this is answered, the worker has noted the write that the server has acted on.
    assert_refused(
        &session.client.ask(message::denied_call(2)),
        2,
        "tools.deny",
    );
    kill_worker(&session.agent);
    session.mock.files.write("gate", "");
    assert_eq!(text_of(&session.client.receive()), "late");
    assert!(session.client.sync().is_empty());
}

#[test]
fn a_held_call_is_answered_with_an_error_and_never_runs() {
    require!(Kernel);
    let policy = "version: 1\ndefaults: {tools: {approve: [echo], deny: [write_file]}}\n";
    let mut session = Session::open_under(Via::RunCgroup, policy);
    session.client.send(message::echo(1, "held"));
    assert_refused(
        &session.client.ask(message::denied_call(2)),
        2,
        "tools.deny",
    );
    kill_worker(&session.agent);
    assert_refused(&session.client.receive(), 1, INTERRUPTED);
    assert!(session.client.sync().is_empty());
    assert!(session.mock.acted().is_empty());
}

#[test]
fn under_load_each_request_gets_one_answer() {
    require!(Kernel);
    let (agent, done) = (Agent::guarding_cgroup(POLICY), AtomicBool::new(false));
    let loads = [
        (Wire::Pipes, 10),
        (Wire::Sockets, 10),
        (Wire::Pipes, 30_000),
        (Wire::Sockets, 150_000),
    ];
    let sessions = loads.map(|(wire, size)| {
        let mock = Mock::new();
        let (server, mut client) = agent.spawn(&mock.command(), wire);
        client.sync();
        (mock, server, client, size)
    });
    let interrupted: usize = thread::scope(|scope| {
        let callers = sessions.map(|(mock, server, mut client, size)| {
            let done = &done;
            scope.spawn(move || {
                let interrupted = call_until(done, &mut client, size);
                assert_nothing_arrived_twice_or_denied(&mock);
                drop(server);
                interrupted
            })
        });
        for round in 0..rounds(40) {
            thread::sleep(Duration::from_millis(20 + round as u64 * 7 % 50));
            kill_worker(&agent);
        }
        done.store(true, Ordering::SeqCst);
        callers
            .into_iter()
            .map(|caller| caller.join().unwrap())
            .sum()
    });
    eprintln!("{interrupted} calls were answered with an error");
}

/// Returns how many calls were interrupted.
fn call_until(done: &AtomicBool, client: &mut Client, size: usize) -> usize {
    let (text, mut interrupted) = (message::filler(size), 0);
    for first in (0_u64..).step_by(3) {
        // One round comes after the last kill, since the kills may interrupt every earlier one.
        let is_last = done.load(Ordering::SeqCst);
        let calls = [
            message::echo(first, &text),
            message::denied_call(first + 1),
            message::echo(first + 2, "small"),
        ];
        let mut awaited: BTreeMap<_, _> = (first..)
            .zip([text.as_str(), "tools.deny", "small"])
            .collect();
        client.send(calls.concat());
        while !awaited.is_empty() {
            // What a kill cut short is not JSON.
            let Ok(reply) = serde_json::from_slice::<Value>(&client.receive_line()) else {
                continue;
            };
            let expected = awaited.remove(&reply["id"].as_u64().unwrap());
            let expected = expected.unwrap_or_else(|| panic!("a second answer to {}", reply["id"]));
            let is_interrupted = text_of(&reply).contains(INTERRUPTED);
            assert!(
                is_interrupted || text_of(&reply).contains(expected),
                "{reply}"
            );
            interrupted += usize::from(is_interrupted);
        }
        if is_last {
            break;
        }
    }
    interrupted
}

fn assert_nothing_arrived_twice_or_denied(mock: &Mock) {
    assert!(mock.acted().iter().all(|tool| tool == "echo"));
    let received = mock.received();
    let requests = received
        .split(|byte| *byte == b'\n')
        .filter_map(|line| serde_json::from_slice::<Value>(line).ok());
    let ids: Vec<_> = requests
        .filter_map(|request| request["id"].as_u64())
        .collect();
    assert!(!ids.is_empty() && ids.is_sorted_by(|a, b| a < b), "{ids:?}");
}
