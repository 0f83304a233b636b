//! What is outside the scope, or is not an MCP session, is left alone.

use std::process::Command;

use aya_obj::btf::BtfKind;
use mock_server::Step;
use serde_json::json;

use crate::harness::message::{self, SSN, assert_refused, text_of};
use crate::harness::{Agent, Cgroup, Client, Mock, POLICY, Process, Scratch, Wire};
use crate::harness::{assert_same_bytes, command, eventually, shell};

#[test]
fn a_server_outside_the_scope_is_untouched() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let (inside, outside) = (Mock::new(), Mock::new());
    let (guarded, mut guarded_client) = agent.spawn(&inside.command(), Wire::Pipes);
    let (free, mut free_client) = Client::spawn(outside.command(), Wire::Pipes);
    let before = [&guarded, &free].map(Process::streams);

    guarded_client.send(message::denied_call(1));
    free_client.send(message::denied_call(1));
    assert_refused(&guarded_client.receive(), 1, "tools.deny");
    assert_eq!(text_of(&free_client.receive()), "done");

    assert_eq!(outside.acted(), ["write_file"]);
    assert_eq!(free.streams(), before[1]);
    assert!(!free.was_ever_stopped());
    // The same looks at the guarded server show that they can tell.
    assert!(inside.acted().is_empty());
    assert_ne!(guarded.streams(), before[0]);
    assert!(guarded.was_ever_stopped());
    agent.metrics().assert_count("sessions", &[], 1);
}

#[test]
fn a_read_of_a_file_takes_the_quick_way_out_wherever_the_kernel_has_one() {
    require!(Kernel);
    let btf = aya::Btf::from_sys_fs().unwrap();
    let has_cast = (btf.id_by_type_name_kind("bpf_rdonly_cast", BtfKind::Func)).is_ok();
    let agent = Agent::guarding(Cgroup::new(), POLICY, |run| {
        run.env("GUARD_AGENT_LOG", "info,guard_supervisor::probes=debug");
    });
    (agent.process).await_log(&format!("the probes use the cast: {has_cast}"));
}

#[test]
fn streams_that_are_not_mcp_arrive_whole_and_are_not_stalled() {
    require!(Kernel);
    let lsp = message::request(1, "initialize", json!({"processId": 1, "capabilities": {}}));
    let other_rpc = message::request(1, "eth_blockNumber", json!([]));
    let openings: [Vec<u8>; 9] = [
        format!("Content-Length: {}\r\n\r\n{lsp}", lsp.len()).into(),
        lsp.into(),
        br#"{"id":1,"method":"initialize","params":{"clientInfo":{"name":"app"}}}
"#
        .into(),
        other_rpc.trim_end().into(),
        other_rpc.into(),
        message::line(json!({"id": 1, "ssn": SSN})).into(),
        b"{\n  \"id\": 1\n}\n".into(),
        b"{".into(),
        (0..=255)
            .cycle()
            .skip(usize::from(b'{'))
            .take(300_000)
            .collect(),
    ];
    let agent = Agent::guarding_cgroup(POLICY);
    for opening in openings {
        for wire in [Wire::Pipes, Wire::Sockets] {
            println!("{wire:?}: {:.80}", opening.escape_ascii().to_string());
            let (mut echo, mut client) = agent.spawn(&suspect(), wire);
            // Each part must come back before the next is sent.
            for part in [&opening, format!("SSN {SSN}\r").as_bytes(), b"\n"] {
                client.send(part);
                assert_same_bytes(client.receive_bytes(part.len()), part);
            }
            client.close_input();
            assert_same_bytes(client.receive_to_eof(), "");
            assert!(echo.wait().success());
        }
    }
    agent.metrics().assert_count("blocked_total", &[], 0);
}

#[test]
fn a_pipeline_that_filters_a_recording_is_unchanged() {
    require!(Kernel);
    let exchange = message::denied_call(1) + &message::text_result(1, SSN);
    let recording = message::initialize("2025-06-18") + &exchange.repeat(2000);
    let files = Scratch::new();
    let path = files.write("recording.jsonl", &recording);
    let agent = Agent::guarding_cgroup(POLICY);
    for pipeline in [
        r#"cat "$1" | grep jsonrpc"#,
        r#"cat "$1" | grep jsonrpc | sed -n p | cat"#,
        r#"copy=$(cat "$1" | grep jsonrpc); printf '%s\n' "$copy""#,
        r#"cat "$1" | while IFS= read -r line; do printf '%s\n' "$line"; done | cat"#,
        r#"grep jsonrpc < "$1""#,
    ] {
        println!("{pipeline}");
        let (mut script, mut client) = agent.spawn(shell(pipeline).arg(&path), Wire::Pipes);
        assert_same_bytes(client.receive_to_eof(), &recording);
        assert!(script.wait().success());
    }
}

/// Echoes its input, and has in its memory the word that any server has.
fn suspect() -> Command {
    command(
        "perl",
        &[
            "-e",
            "$w = 'jsonrpc'; syswrite STDOUT, $_ while sysread STDIN, $_, 65536",
        ],
    )
}

#[test]
fn a_stream_that_was_spliced_on_suspicion_gets_its_own_pipes_back() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let (echo, mut client) = agent.spawn(&suspect(), Wire::Pipes);
    let streams = client.pipes();
    client.send("{");
    assert_same_bytes(client.receive_bytes(1), "{");
    assert_ne!(echo.streams(), streams);

    let rest = "\n  \"key\": 1,".repeat(40);
    client.send(&rest);
    assert_same_bytes(client.receive_bytes(rest.len()), &rest);
    eventually(|| {
        (echo.streams() == streams)
            .then_some(())
            .ok_or("still spliced".into())
    });
    client.send("{");
    assert_same_bytes(client.receive_bytes(1), "{");
    agent.sessions(0);
}

#[test]
fn the_output_of_a_process_that_has_not_answered_is_never_dropped() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let (echo, mut client) = agent.spawn(&suspect(), Wire::Pipes);
    let requests = message::initialize("2025-06-18") + &message::echo(1, "hello");
    client.send(&requests);
    assert_same_bytes(client.receive_bytes(requests.len()), &requests);
    assert_ne!(echo.streams(), client.pipes());

    let mut mock = Mock::new();
    let banner = mock.output("starting up\n");
    mock.options.on_eof = vec![Step::Emit(banner.clone())];
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    client.send(Mock::perform(1, &[Step::Emit(banner)]));
    assert_same_bytes(client.receive_line(), "starting up\n");
    // From its first answer on, it is a server.
    assert!(client.sync().is_empty());
    client.close_input();
    assert_same_bytes(client.receive_to_eof(), "");
}

#[test]
fn nothing_is_stopped_for_plain_json_or_as_a_standard_tool() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let long = message::line(json!({"n": message::filler(3000)}));
    for (program, input) in [
        (suspect(), r#"{"n":1}"#.into()),
        (suspect(), long.repeat(3)),
        (suspect(), message::request(1, "ping", json!({}))),
        (Command::new("cat"), message::denied_call(1)),
    ] {
        let (process, mut client) = agent.spawn(&program, Wire::Pipes);
        client.send(&input);
        assert_same_bytes(client.receive_bytes(input.len()), &input);
        assert!(!process.was_ever_stopped(), "{input}");
    }
}
