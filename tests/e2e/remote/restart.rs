//! Remote servers across the agent's restarts, its death and its stop.

use rustix::process::Signal;
use serde_json::json;

use super::{Caller, POLICY, Seen, TRACKER};
use crate::harness::internet::Internet;
use crate::harness::message::{self, assert_refused};

const BANNED: &str = "banned.example.test";

#[test]
fn other_connections_survive_and_no_client_slips_past() {
    require!(Kernel, Offline, NodeSdk, PythonSdk);
    let internet = Internet::start();
    let banned = format!("  banned: {{match: {{url: 'https://{BANNED}/*'}}, launch: deny}}\n");
    let mut agent = internet.trusted_agent(&format!("{POLICY}{banned}"));
    let [mut caller, mut eager, mut denied] = [(); 3].map(|()| Caller::start(&internet, &agent));
    let use_kept = |caller: &mut Caller| {
        for host in ["news.example.test", "mcp.other.test"] {
            caller
                .ask(json!({"host": host, "keep": host}))
                .assert_direct();
        }
        // The host is inspected, but the relay does not speak this client's protocol.
        let unreadable = json!({"host": TRACKER, "keep": "unreadable", "alpn": ["http/1.0"]});
        caller.ask(unreadable).assert_direct();
    };
    use_kept(&mut caller);
    agent.sessions(2);

    for signal in [Signal::USR2, Signal::KILL] {
        let last = agent.supervisor();
        let worker = agent.worker().unwrap();
        assert!(agent.signal(last, signal));
        crate::harness::eventually(|| match worker.is_alive() {
            true => Err("the worker stays".into()),
            false => Ok(()),
        });
        // These connect while the successor loads its probes.
        let call = |host| message::line(json!({"host": host, "body": message::denied_call(1)}));
        eager.pipes.send(call(TRACKER));
        denied.pipes.send(call(BANNED));
        use_kept(&mut caller);
        caller.echo("news.other.test").assert_direct();
        agent.await_successor(last);
        assert_refused(&Seen(eager.pipes.receive()).reply(), 1, "tools.deny");
        Seen(denied.pipes.receive()).assert_reset();
        let sessions = agent.sessions(3);
        assert!(
            sessions
                .iter()
                .any(|session| session["coverage"] == "missed")
        );
    }

    let last = agent.worker().unwrap().pid;
    agent.signal_worker(Signal::KILL);
    use_kept(&mut caller);
    crate::harness::eventually(|| {
        let is_new = agent.worker().is_some_and(|worker| worker.pid != last);
        is_new.then_some(()).ok_or("no new worker".into())
    });
    let sessions = agent.sessions(2);
    assert!(sessions.iter().all(|it| it["coverage"] == "missed"));
    eager.echo(TRACKER).assert_inspected();

    assert!(agent.signal(agent.supervisor(), Signal::TERM));
    agent.await_no_process();
    agent.process.wait();
    use_kept(&mut caller);
    eager.echo(TRACKER).assert_direct();
    denied.echo(BANNED).assert_direct();
}
