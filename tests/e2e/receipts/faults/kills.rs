//! Every call that ran has exactly one receipt, whichever of the agent's processes is killed.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::message::{self, assert_refused, text_of};
use crate::harness::port::{ACCEPT, Port};
use crate::harness::{Agent, Client, Mock, POLICY, Session, State, Via, Wire, eventually, scaled};
use crate::restart::worker::kill_worker;

/// Callers that name a new tool in each call, so that a receipt can be matched to what ran.
#[derive(Default)]
struct Load {
    calls: AtomicU64,
    is_over: AtomicBool,
}

/// Ends the load, even if the test fails.
struct Ending<'a>(&'a Load);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Ordering::SeqCst);
    }
}

impl Load {
    fn goes_on(&self) -> bool {
        !self.is_over.load(Ordering::SeqCst)
    }

    fn call(&self) -> String {
        let number = self.calls.fetch_add(1, Ordering::SeqCst);
        message::call(number, &format!("tool{number}"), json!({}))
    }

    /// Returns once more calls have been made.
    fn await_progress(&self) {
        let enough = self.calls.load(Ordering::SeqCst) + 50;
        let has_enough = || self.calls.load(Ordering::SeqCst) >= enough;
        eventually(|| has_enough().then_some(()).ok_or("no calls".into()));
    }

    fn exchange(&self, client: &mut Client, count: usize) {
        client.send(String::from_iter((0..count).map(|_| self.call())));
        // What a kill cut short is not JSON.
        let lines = std::iter::repeat_with(|| client.receive_line());
        let answers = lines.filter(|line| serde_json::from_slice::<Value>(line).is_ok());
        answers.take(count).for_each(drop);
    }

    /// Each of these returns the tools that ran.
    fn on_one_session(&self, client: &mut Client, mock: &Mock) -> Vec<String> {
        while self.goes_on() {
            self.exchange(client, 8);
            thread::sleep(Duration::from_millis(5));
        }
        mock.acted()
    }

    fn on_new_servers(&self, agent: &Agent) -> Vec<String> {
        let mock = Mock::new();
        while self.goes_on() {
            let (mut server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
            self.exchange(&mut client, 1);
            self.exchange(&mut client, 3);
            client.close_input();
            assert!(server.wait().success());
        }
        mock.acted()
    }

    fn over_http(&self, port: &Port) -> Vec<String> {
        while self.goes_on() {
            let body = self.call();
            let request = format!(
                "POST /mcp HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n{ACCEPT}\
                 content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
            // A kill breaks the connection.
            let _ = TcpStream::connect(&port.address).and_then(|mut socket| {
                socket.set_read_timeout(Some(Duration::from_secs(60)))?;
                socket.write_all(request.as_bytes())?;
                socket.read_to_end(&mut Vec::new())
            });
            thread::sleep(Duration::from_millis(2));
        }
        port.mock.acted()
    }
}

/// `has_newcomers` adds servers that start all the time.
fn check(policy: &str, has_newcomers: bool, kills: u32, kill: impl Fn(&Agent, u32)) {
    let (agent, load) = (Agent::guarding_cgroup(policy), Load::default());
    let web = Port::start(Mock::new(), "127.0.0.1:0", |it| agent.scope().enter(it));
    // Nothing names the server, so its port is steered once it has answered as one.
    let is_refused = || web.call().ask(message::denied_call(0))["result"]["isError"] == true;
    eventually(|| is_refused().then_some(()).ok_or("not steered".into()));
    web.mock.clear_records();
    let ran = thread::scope(|scope| {
        let (ending, agent, load) = (Ending(&load), &agent, &load);
        let mut callers = vec![scope.spawn(move || load.over_http(&web))];
        for wire in [Wire::Pipes, Wire::Sockets] {
            let mock = Mock::new();
            let (server, mut client) = agent.spawn(&mock.command(), wire);
            client.ask(message::initialize("2025-06-18"));
            callers.push(scope.spawn(move || (load.on_one_session(&mut client, &mock), server).0));
            callers.extend(has_newcomers.then(|| scope.spawn(move || load.on_new_servers(agent))));
        }
        for round in 0..kills {
            load.await_progress();
            thread::sleep(Duration::from_millis(u64::from(round) * 7 % 50));
            kill(agent, round);
        }
        load.await_progress();
        drop(ending);
        Vec::from_iter(callers.into_iter().map(|caller| caller.join().unwrap()))
    });
    assert!(ran.iter().all(|tools| !tools.is_empty()));
    assert!(agent.signal(agent.supervisor(), Signal::TERM));
    agent.await_no_process();

    let state = State::at(agent.state_dir());
    let (receipts, mut receipted) = (state.audit(&[]), HashSet::new());
    let tools = receipts.iter().filter_map(|it| it["tool_name"].as_str());
    for tool in tools.filter(|tool| tool.starts_with("tool")) {
        let its_own = || Vec::from_iter(receipts.iter().filter(|it| it["tool_name"] == tool));
        assert!(receipted.insert(tool), "two receipts: {:#?}", its_own());
    }
    let missing = |tools: &Vec<String>| {
        tools
            .iter()
            .filter(|it| !receipted.contains(&***it))
            .count()
    };
    let missing = Vec::from_iter(ran.iter().map(missing));
    let ran = Vec::from_iter(ran.iter().map(Vec::len));
    println!(
        "calls that ran, by caller: {ran:?}; receipts: {}",
        receipted.len()
    );
    assert!(
        missing.iter().all(|it| *it == 0),
        "{missing:?} of {ran:?} have no receipt"
    );
    assert_eq!(state.verified()["sealed"], true);
}

#[test]
fn worker_kills_among_starting_servers_leave_no_call_without_its_receipt() {
    require!(Kernel);
    check(POLICY, true, scaled(4, 20), |agent, _| kill_worker(agent));
}

#[test]
fn a_call_that_waits_for_the_disk_when_its_worker_dies_gets_no_second_receipt() {
    require!(Kernel);
    let policy = format!("{POLICY}audit: {{sync: true}}\n");
    check(&policy, false, 5, |agent, _| kill_worker(agent));
}

#[test]
fn supervisor_kills_lose_and_repeat_no_receipt() {
    require!(Kernel);
    check(POLICY, false, scaled(2, 6), |agent, round| {
        let supervisor = agent.supervisor();
        if round % 2 == 0 {
            // Both at once, with drafts that neither has passed on.
            assert!(agent.signal(supervisor, Signal::STOP));
            thread::sleep(Duration::from_millis(50));
            agent.signal_worker(Signal::KILL);
        }
        agent.restart(Signal::KILL);
    });
}

#[test]
fn rate_limits_hold_through_kills_and_restarts() {
    require!(Kernel);
    let policy = "version: 1\ndefaults: {rate_limit: {user: 5/h}}\n";
    let mut session = Session::open_under(Via::RunCgroup, policy);
    let restart = |agent: &Agent| agent.restart(Signal::USR2);
    let events: [&dyn Fn(&Agent); 5] =
        [&kill_worker, &restart, &kill_worker, &kill_worker, &restart];
    for (id, event) in events.into_iter().enumerate() {
        assert_eq!(text_of(&session.client.ask(message::echo(id, "hi"))), "hi");
        event(&session.agent);
    }
    let reply = session.client.ask(message::echo(9, "hi"));
    assert_refused(&reply, 9, "rate_limit.user");
}
