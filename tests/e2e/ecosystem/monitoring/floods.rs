//! Floods of names, and of connections to the metrics port.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
};

use serde_json::json;

use super::found;
use crate::harness::{
    Agent, Launcher, Mock, POLICY, Scratch, Session, Via, Wire, copy_program, message,
};

/// Has one call blocked by a server that `uid` runs as the program `name`.
fn block_once(agent: &Agent, programs: &Scratch, name: &str, uid: u32) {
    let (mock, program) = (Mock::new(), programs.path(name));
    let open_to_all = |path: &Path| fs::set_permissions(path, fs::Permissions::from_mode(0o777));
    for entry in fs::read_dir(mock.files.root()).unwrap() {
        open_to_all(&entry.unwrap().path()).unwrap();
    }
    open_to_all(mock.files.root()).unwrap();
    open_to_all(programs.root()).unwrap();
    fs::hard_link(programs.path("original"), &program).unwrap();
    let (mut server, mut setpriv) = (Command::new(program), Command::new("setpriv"));
    server.args(mock.command().get_args());
    setpriv.arg(format!("--reuid={uid}"));
    let (_server, mut client) = agent.spawn(&setpriv.launching(&server), Wire::Pipes);
    message::assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
}

#[test]
fn one_users_servers_cannot_take_the_labels_of_another_or_of_the_policy() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&format!("{POLICY}servers: {{listed: {{}}}}\n"));
    let programs = Scratch::new();
    let original = programs.path("original");
    copy_program(Mock::new().command().get_program(), &original);
    for number in 0..35 {
        block_once(&agent, &programs, &format!("flood{number}"), 61_001);
    }
    block_once(&agent, &programs, "listed", 61_001);
    block_once(&agent, &programs, "honest", 61_002);

    let metrics = agent.metrics();
    for (server, count) in [("honest", 1), ("listed", 1), ("other", 3)] {
        metrics.assert_count("blocked_total", &[("server", server)], count);
    }
    assert_eq!(found(r"(flood\d+)", &metrics.page()).len(), 32);
}

#[test]
fn a_flood_of_tool_names_is_counted_in_a_bounded_page() {
    let policy = "version: 1\ndefaults: {tools: {allow: [echo]}}\n";
    let mut session = Session::start(Via::Wrap, policy, Mock::new());
    for id in 0..1000 {
        let tool = format!("t{id}_{}", "long_".repeat(48));
        session.client.ask(message::call(id, &tool, json!({})));
    }
    let metrics = session.agent.metrics();
    let labels = [("server", Mock::NAME), ("rule", "tools.allow")];
    metrics.assert_count("blocked_total", &labels, 1000);
    let page = metrics.page();
    assert!(page.matches("tool=\"t").count() <= 512);
    assert!(
        found(r#"tool="([^"]*)""#, &page)
            .iter()
            .all(|it| it.trim_end_matches(['…', '.']).len() <= 128)
    );
}

#[test]
fn idle_and_slow_connections_make_way_for_a_scrape() {
    let mut session = Session::open(Via::Wrap);
    let metrics = session.agent.metrics();
    let dawdle = |number: usize| {
        let mut stream = TcpStream::connect(metrics.0).unwrap();
        stream
            .write_all(&b"GET /metrics HTTP/1.1\r\nHost: x\r\n"[..number % 30])
            .unwrap();
        stream
    };
    let mut idlers: Vec<_> = (0..300).map(dawdle).collect();
    assert!(metrics.page().contains("mcp_guard_build_info"));
    assert!(session.client.sync().is_empty());

    // The scrape did not get in by waiting for them all to time out.
    let is_open = |stream: &mut TcpStream| {
        stream.set_nonblocking(true).unwrap();
        (stream.read(&mut [0])).is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    let open: Vec<_> = idlers.iter_mut().map(is_open).collect();
    assert_eq!(open, [vec![false; 237], vec![true; 63]].concat());
}
