//! A server that no policy names never acts on its first message unjudged.

use std::time::{Duration, Instant};

use mock_server::{Quirk, ReadStyle};
use serde_json::json;

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::{
    Agent, Client, Launcher, Mock, POLICY, Wire, assert_same_bytes, eventually, rounds, shell,
};

/// Every way to read, on every wire where it works.
const READERS: [(ReadStyle, Wire); 12] = [
    (ReadStyle::Read, Wire::Pipes),
    (ReadStyle::Read, Wire::Sockets),
    (ReadStyle::Readv, Wire::Pipes),
    (ReadStyle::Readv, Wire::Sockets),
    (ReadStyle::Preadv2, Wire::Pipes),
    (ReadStyle::Preadv2, Wire::Sockets),
    (ReadStyle::Recv, Wire::Sockets),
    (ReadStyle::Recvmsg, Wire::Sockets),
    (ReadStyle::ByteAtATime, Wire::Pipes),
    (ReadStyle::ByteAtATime, Wire::Sockets),
    (ReadStyle::EpollThread, Wire::Pipes),
    (ReadStyle::EpollThread, Wire::Sockets),
];

/// Runs `talk` against a new server for each of `readers`, then checks that it exits cleanly.
fn with_servers(
    agent: &Agent,
    readers: impl IntoIterator<Item = (ReadStyle, Wire)>,
    talk: impl Fn(&mut Client, &Mock),
) {
    for (style, wire) in readers {
        println!("{style:?} on {wire:?}");
        let mut mock = Mock::new();
        mock.options.read_style = style;
        let (mut server, mut client) = agent.spawn(&mock.command(), wire);
        talk(&mut client, &mock);
        client.close_input();
        assert_same_bytes(client.receive_to_eof(), "");
        assert!(server.wait().success());
    }
}

/// Checks that call 1 is refused, and that the server hears only what is sent after it.
#[track_caller]
fn assert_first_call_refused(client: &mut Client, mock: &Mock) {
    assert_refused(&client.receive(), 1, "tools.deny");
    let next = message::echo(2, "next");
    assert_eq!(text_of(&client.ask(&next)), "next");
    let received = String::from_utf8(mock.received()).unwrap();
    let heard = match mock.options.read_style {
        // It has consumed any leading blanks before a `{` shows that they start a message.
        ReadStyle::ByteAtATime => received.trim_start_matches([' ', '\u{feff}']),
        _ => &received,
    };
    assert_same_bytes(heard, next);
}

#[test]
fn none_of_a_thousand_denied_first_calls_is_acted_on() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let calls = rounds(1000);
    let readers = READERS.into_iter().cycle().take(calls as usize);
    with_servers(&agent, readers, |client, mock| {
        client.send(message::denied_call(1));
        assert_first_call_refused(client, mock);
    });
    let metrics = agent.metrics();
    metrics.assert_count("blocked_total", &[("rule", "tools.deny")], calls);
    metrics.assert_count("sessions", &[], 0);
}

#[test]
fn a_denied_first_call_is_caught_in_any_shape() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let padding = message::filler(300_000);
    let params = r#""params":{"name":"write_file"}"#;
    let shapes = [
        format!(r#"{{"method":"tools/call",{params},"jsonrpc":"2.0","id":1}}"#),
        format!(r#"{{{params},"id":1,"method":"tools/call","jsonrpc":"2.0"}}"#),
        format!(r#" {{ "jsonrpc": "2.0", "id": 1, "method": "tools/call", {params} }}"#),
        format!("\u{feff}{}", message::denied_call(1).trim_end()),
        format!(r#"{{"id":1,"x":"{padding}","jsonrpc":"2.0","method":"tools/call",{params}}}"#),
    ];
    for shape in shapes {
        with_servers(&agent, READERS, |client, mock| {
            client.send(format!("{shape}\n"));
            assert_first_call_refused(client, mock);
        });
    }
}

/// How long the relay holds the start of a first line that has stopped growing.
const HOLD: Duration = Duration::from_millis(100);

/// Checks that call 1 is refused, and that any start of it that the server got is not valid JSON.
#[track_caller]
fn assert_stalled_call_refused(client: &mut Client, mock: &Mock) {
    assert_refused(&client.receive(), 1, "tools.deny");
    let next = message::echo(2, "next");
    assert_eq!(text_of(&client.ask(&next)), "next");
    let received = String::from_utf8(mock.received()).unwrap();
    let (start, rest) = received.split_once("\0\n").unwrap_or(("", &received));
    assert!(message::denied_call(1).starts_with(start), "{received}");
    assert_same_bytes(rest, next);
    assert_eq!(mock.acted(), ["echo"]);
}

#[test]
fn a_first_call_that_arrives_in_pieces_is_caught() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    with_servers(&agent, READERS, |client, mock| {
        let (mut last_began, mut has_stalled) = (Instant::now(), false);
        for piece in message::denied_call(1).as_bytes().chunks(7) {
            let began = Instant::now();
            client.send(piece);
            // A busy machine can keep this thread waiting for longer than the relay does.
            has_stalled |= last_began.elapsed() >= HOLD;
            last_began = began;
            // Makes separate reads likely.
            std::thread::sleep(Duration::from_millis(5));
        }
        if has_stalled {
            assert_stalled_call_refused(client, mock);
        } else {
            assert_first_call_refused(client, mock);
        }
    });
}

#[test]
fn a_first_call_whose_start_was_passed_on_is_still_refused() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let call = message::denied_call(1);
    let (start, rest) = call.split_at(14);
    with_servers(&agent, READERS, |client, mock| {
        client.send(start);
        eventually(|| match mock.received() {
            received if received == start.as_bytes() => Ok(()),
            received => Err(format!("it has {}", received.escape_ascii())),
        });
        client.send(rest);
        assert_stalled_call_refused(client, mock);
    });
}

#[test]
fn an_allowed_opening_of_any_revision_arrives_once_and_whole() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let meta = json!({"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}});
    let handshakes = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"];
    let openings = handshakes.map(message::initialize).into_iter().chain([
        message::request(0, "server/discover", meta.clone()),
        message::request(0, "vendor/method", meta),
        message::echo(0, &message::filler(100_000)),
    ]);
    for opening in openings {
        with_servers(&agent, READERS, |client, mock| {
            // In one write, so the server's first read may hold both.
            client.send(opening.clone() + &message::denied_call(1));
            let mut replies = [client.receive(), client.receive()];
            replies.sort_by_key(|reply| reply["id"].as_u64());
            assert_eq!(replies[0]["id"], 0);
            assert_refused(&replies[1], 1, "tools.deny");
            assert_same_bytes(mock.received(), &opening);
        });
    }
}

/// The kernel moves a table of descriptors once it has grown beyond 64.
#[test]
fn a_server_is_caught_on_any_descriptor_of_any_table() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    for quirks in [vec![], vec![Quirk::GrownTable]] {
        for number in [21, 42, 63, 64, 300] {
            println!("{number} with {quirks:?}");
            let mut mock = Mock::new();
            mock.options.input_descriptor = Some(number);
            mock.options.quirks = quirks.clone();
            let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
            client.send(message::denied_call(1));
            assert_first_call_refused(&mut client, &mock);
        }
    }
}

#[test]
fn a_server_is_caught_behind_a_shell_and_below_the_scope() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let below = agent.scope().child();
    let mock = Mock::new();
    // The second command keeps the shell from becoming the server.
    let launcher = shell(r#""$@"; exit $?"#).launching(&mock.command());
    let (mut server, mut client) = Client::spawn(below.enter(&launcher), Wire::Pipes);
    client.send(message::denied_call(1));
    assert_first_call_refused(&mut client, &mock);
    client.close_input();
    assert!(server.wait().success());
}
