//! What the kernel enforces holds through an outage, and the successor knows of it.

use std::net::UdpSocket;
use std::thread;

use mock_server::Step;
use rustix::process::Signal;
use serde_json::json;

use super::{Guarded, gaps, in_an_outage};
use crate::harness::message::{assert_refused, call, denied_call, echo, text_of};
use crate::harness::port::Port;
use crate::harness::{Agent, Mock, POLICY, Wire, eventually};

#[test]
fn callers_of_a_steered_port_wait_for_the_successor() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&format!("{POLICY}servers:\n  mock-server: {{}}\n"));
    let port = Port::open(agent.scope(), "127.0.0.1:0");
    for _ in 0..2 {
        let last = agent.supervisor();
        let asking = in_an_outage(&agent, |_| {
            let mut caller = port.call();
            thread::spawn(move || caller.ask(denied_call(1)))
        });
        assert_refused(&asking.join().unwrap(), 1, "tools.deny");
        agent.await_successor(last);
        assert_eq!(text_of(&port.call().ask(echo(2, "on"))), "on");
    }
    assert_eq!(port.mock.acted(), ["echo"; 2]);

    assert!(agent.signal(agent.supervisor(), Signal::TERM));
    agent.await_no_process();
    assert_eq!(text_of(&port.call().ask(denied_call(1))), "done");
}

#[test]
fn egress_rules_hold_through_an_outage_even_for_an_orphan() {
    require!(Kernel);
    let sockets = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let [allowed, unlisted] = sockets.each_ref().map(|it| it.local_addr().unwrap());
    let agent = Agent::guarding_cgroup(&format!("{POLICY}  confine: {{connect: ['{allowed}']}}\n"));
    let Guarded { client, mock, .. } = &mut Guarded::open(&agent, Wire::Pipes);
    let attempts = |moment: &str| {
        let report = |to, name| {
            Step::Report(
                vec![Step::Send(to)],
                mock.files.write(&format!("{moment}-{name}"), ""),
            )
        };
        // Each is made by a child that is born just then.
        let both = Step::InChild(vec![
            report(allowed, "allowed"),
            report(unlisted, "unlisted"),
        ]);
        [Step::WaitFor(mock.files.path(moment)), both]
    };
    let moments = ["crashed", "handed-over", "restored"];
    let orphan = [Step::InChild(vec![Step::Detach(
        moments.into_iter().flat_map(attempts).collect(),
    )])];
    let steps = [Step::Include(mock.output(json!(orphan).to_string()))];
    client.ask(call(1, "fetch", json!({"steps": steps})));
    let check = |moment: &str| {
        mock.files.write(moment, "");
        let outcome = |name| {
            eventually(|| {
                let text = mock.files.read_text(&format!("{moment}-{name}"));
                (!text.is_empty()).then_some(text).ok_or("no report".into())
            })
        };
        assert_eq!(outcome("allowed"), "done");
        assert!(outcome("unlisted").contains("not permitted"), "{moment}");
    };

    let last = agent.supervisor();
    in_an_outage(&agent, |_| check("crashed"));
    agent.await_successor(last);
    let last = agent.supervisor();
    super::in_an_outage_after(Signal::USR2, &agent, |_| check("handed-over"));
    agent.await_successor(last);
    check("restored");
    eventually(
        || match agent.metrics().count("server_connections_total", &[]) {
            0 => Err("the successor's own hooks report nothing".into()),
            _ => Ok(()),
        },
    );
}

#[test]
fn a_successor_knows_whose_files_are_confined() {
    require!(Kernel);
    let mock = Mock::new();
    let confine = json!({"write": [mock.files.root()]});
    let policy =
        format!("{POLICY}on_failure: kill\nservers: {{mock-server: {{confine: {confine}}}}}\n");
    let agent = Agent::guarding_cgroup(&policy);
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_eq!(text_of(&client.ask(echo(1, "on"))), "on");
    agent.restart(Signal::KILL);
    assert_eq!(text_of(&client.ask(echo(2, "on"))), "on");
    assert_eq!(agent.session()["files_confined"], true);
    assert!(!gaps(&agent).concat().contains("not confined"));
}
