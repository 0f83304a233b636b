//! Observe mode: everything is seen and judged, and nothing is touched.

use std::process::Command;

use mock_server::{ReadStyle, Step, WriteStyle};
use serde_json::Value;

use crate::harness::message::{self, SSN, filler, text_of};
use crate::harness::needs::{checkout, installed};
use crate::harness::{
    Agent, Cgroup, Launcher, MIB, Mock, POLICY, State, Wire, eventually, observing, rounds,
    run_to_end, scaled,
};

/// An agent in observe mode that logs a checksum of each frame.
fn tracing_agent(flags: &[&str]) -> Agent {
    Agent::guarding(Cgroup::new(), &observing(POLICY), |run| {
        run.args(flags).env("GUARD_AGENT_LOG", "info,tap=trace");
    })
}

fn checksum(line: &[u8]) -> String {
    format!("{} bytes, CRC-32 {}", line.len(), crc32fast::hash(line))
}

fn tapped(agent: &Agent, side: &str) -> Vec<String> {
    let (log, marker) = (agent.process.stderr(), format!("{side} frame: "));
    log.lines()
        .filter_map(|line| Some(line.split_once(&marker)?.1.into()))
        .collect()
}

#[track_caller]
fn assert_tapped(agent: &Agent, side: &str, expected: &[String]) {
    eventually(|| {
        let found = tapped(agent, side);
        (found == expected)
            .then_some(())
            .ok_or(format!("{side}: tapped {found:#?}, not {expected:#?}"))
    });
}

fn assert_reproduced(mut client: Command, server: &Command) {
    let (agent, large) = (tracing_agent(&[]), scaled(MIB, 8 * MIB));
    client
        .arg(checkout("tests/fixtures/bulk_client.mjs"))
        .arg(large.to_string());
    let report = run_to_end(agent.scope().enter(&client.launching(server)), "");
    let seen: Value = report
        .stdout
        .parse()
        .unwrap_or_else(|_| panic!("{report:?}"));
    for side in ["Client", "Server"] {
        let lines: Vec<String> = serde_json::from_value(seen[side].clone()).unwrap();
        let size = |line: &String| line.split(' ').next().unwrap().parse::<usize>().unwrap();
        assert_eq!(lines.iter().filter(|line| size(line) > large).count(), 3);
        assert_tapped(&agent, side, &lines);
    }
    agent.metrics().assert_count("lost_bytes_total", &[], 0);
}

#[test]
fn large_messages_between_node_and_python_are_reproduced() {
    require!(Kernel, NodeSdk, PythonSdk);
    let mut server = Command::new(installed("python/bin/python"));
    assert_reproduced(
        Command::new("node"),
        server.arg(checkout("tests/fixtures/echo_server.py")),
    );
}

#[test]
fn large_messages_between_bun_and_node_are_reproduced() {
    require!(Kernel, NodeSdk);
    let bun = Command::new(installed("node/node_modules/@oven/bun-linux-x64/bin/bun"));
    assert_reproduced(
        bun,
        Command::new("node").arg(installed("node/echo_server.mjs")),
    );
}

#[test]
fn every_way_to_read_and_write_is_reproduced() {
    require!(Kernel);
    let agent = tracing_agent(&[]);
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    let large = scaled(MIB / 4, MIB);
    for (read_style, write_style, wire, size) in [
        (ReadStyle::Read, WriteStyle::Write, Wire::Pipes, large),
        (ReadStyle::Readv, WriteStyle::Writev, Wire::Pipes, large),
        (ReadStyle::Preadv2, WriteStyle::Pwritev2, Wire::Pipes, large),
        (ReadStyle::Recv, WriteStyle::Send, Wire::Sockets, large),
        (
            ReadStyle::Recvmsg,
            WriteStyle::Sendmsg,
            Wire::Sockets,
            large,
        ),
        (
            ReadStyle::Recvmmsg,
            WriteStyle::Sendmmsg,
            Wire::Sockets,
            large,
        ),
        (
            ReadStyle::EpollThread,
            WriteStyle::NonBlocking,
            Wire::Pipes,
            large,
        ),
        (
            ReadStyle::ByteAtATime,
            WriteStyle::NonBlocking,
            Wire::Sockets,
            1000,
        ),
    ] {
        let mut mock = Mock::new();
        (mock.options.read_style, mock.options.write_style) = (read_style, write_style);
        let (_server, mut client) = agent.spawn(&mock.command(), wire);
        let calls = [
            message::echo(1, &filler(size)),
            message::echo(2, "a"),
            message::echo(3, "b"),
        ];
        client.send(calls.concat());
        sent.extend(calls.iter().map(|call| checksum(call.as_bytes())));
        received.extend(calls.iter().map(|_| checksum(&client.receive_line())));
        assert_tapped(&agent, "Client", &sent);
        assert_tapped(&agent, "Server", &received);
    }
    agent.metrics().assert_count("lost_bytes_total", &[], 0);
}

#[test]
fn a_frame_at_the_limit_written_in_one_call_is_reproduced() {
    require!(Kernel);
    let (agent, mock) = (tracing_agent(&[]), Mock::new());
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Sockets);
    let reply = message::text_result(1, "").replace(r#""""#, &format!("\"{}\"", filler(64 * MIB)));
    client.send(Mock::perform(1, &[Step::Emit(mock.output(&reply))]));
    assert_eq!(client.receive_line().len(), reply.len());
    assert_tapped(&agent, "Server", &[checksum(reply.as_bytes())]);
}

#[test]
fn nothing_is_stopped_or_changed_and_what_would_be_is_counted() {
    require!(Kernel);
    let policy = format!("{POLICY}servers: {{{}: {{}}}}\n", Mock::NAME);
    let (agent, mock) = (Agent::guarding_cgroup(&observing(&policy)), Mock::new());
    let (server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_eq!(text_of(&client.ask(message::denied_call(1))), "done");
    let leak = mock.output(message::text_result(2, SSN));
    assert_eq!(
        text_of(&client.ask(Mock::perform(2, &[Step::Emit(leak)]))),
        SSN
    );

    assert!(!server.was_ever_stopped());
    assert_eq!(server.streams(), client.pipes());
    let metrics = agent.metrics();
    metrics.assert_count("blocked_total", &[("tool", "write_file")], 1);
    metrics.assert_count("unenforced_total", &[("decision", "block")], 1);
    metrics.assert_count("unenforced_total", &[("decision", "redact")], 1);
    metrics.assert_count("sessions", &[("coverage", "observed")], 1);
    drop(client);
    metrics.assert_count("sessions", &[], 0);
}

#[test]
fn an_overflow_is_counted_to_the_byte_and_judging_resumes() {
    require!(Kernel);
    let (agent, mock) = (tracing_agent(&["--tap-buffer", "1"]), Mock::new());
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    client.sync();
    agent.metrics().assert_count("messages_total", &[], 2);

    // Small lines, each written in one call, fill the ring, so every one is either whole or lost.
    let mut total = 0;
    let mut exchange = |call: String| {
        client.send(&call);
        total += call.len() + client.receive_line().len();
    };
    agent.paused(|| {
        (0..2000).for_each(|id| exchange(message::echo(id, &filler(id as usize % 100))));
        exchange(message::echo(0, &filler(3 * MIB)));
    });
    let lost = agent.metrics().count("lost_bytes_total", &[]);
    assert!(lost > 9 * MIB, "{lost}");

    let size = |line: &String| line.split(' ').next().unwrap().parse::<usize>().unwrap();
    let copied = || {
        ["Client", "Server"]
            .iter()
            .flat_map(|side| tapped(&agent, side).split_off(1))
            .map(|line| size(&line))
            .sum::<usize>()
    };
    eventually(|| {
        (copied() + lost == total)
            .then_some(())
            .ok_or(format!("{} + {lost} != {total}", copied()))
    });
    assert_eq!(text_of(&client.ask(message::denied_call(1))), "done");
    agent.metrics().assert_count("blocked_total", &[], 1);
    eventually(|| {
        let marked = agent.session()["lost_bytes"].clone();
        (marked == lost)
            .then_some(())
            .ok_or(format!("the session lost {marked}, not {lost}"))
    });
}

#[test]
fn bytes_that_never_enter_the_server_are_a_counted_gap() {
    require!(Kernel);
    let (agent, mut mock) = (Agent::guarding_cgroup(&observing(POLICY)), Mock::new());
    mock.options.write_style = WriteStyle::Splice;
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    client.send(message::echo(1, "hello"));
    let lost = client.receive_line().len() as u32;
    agent.metrics().assert_count("lost_bytes_total", &[], lost);
}

#[test]
fn a_loss_at_the_end_of_a_stream_is_on_record_without_a_scrape() {
    require!(Kernel);
    let (mut agent, mut mock) = (Agent::guarding_cgroup(&observing(POLICY)), Mock::new());
    mock.options.write_style = WriteStyle::Splice;
    let (mut server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    client.send(message::echo(1, "hello"));
    let lost = client.receive_line().len();
    client.close_input();
    assert!(server.wait().success());

    let state = State::at(agent.state_dir());
    let words = format!("bytes that the tap could not copy, since the agent started: {lost}");
    eventually(|| {
        let gaps = state.audit(&["--tool", "<gap>"]);
        let is_told = gaps.iter().any(|gap| gap["detail"] == words);
        is_told.then_some(()).ok_or(format!("{gaps:#?}"))
    });
    agent.stop();
    state.verified();
}

#[test]
fn a_server_that_is_gone_in_an_instant_is_still_seen() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(&observing(POLICY)), Mock::new());
    for _ in 0..rounds(50) {
        let (mut server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
        client.send(message::denied_call(1));
        client.close_input();
        assert!(server.wait().success());
    }
    agent
        .metrics()
        .assert_count("blocked_total", &[], rounds(50));
    agent.sessions(0);
}

#[test]
fn a_relayed_session_is_not_tapped_as_well() {
    require!(Kernel);
    let agent = Agent::guarding(Cgroup::new(), POLICY, |run| {
        run.env("GUARD_AGENT_LOG", "info,tap=trace");
    });
    let mock = Mock::new();
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    (0..10).for_each(|id| drop(client.ask(message::echo(id, "hello"))));
    agent.metrics().assert_count("messages_total", &[], 20);
    assert_eq!(tapped(&agent, "Client"), [""; 0]);
}
