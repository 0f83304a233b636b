//! SIGKILL at seeded moments, under load.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use super::{Guarded, Raise};
use crate::harness::message::{denied_call, echo, filler};
use crate::harness::{Agent, Client, Mock, POLICY, State, Wire, eventually, rounds};

const BATCH: u64 = 6;
const PAUSE: Duration = Duration::from_millis(10);

/// Sends a batch of calls, half of them denied, and takes exactly one answer to each.
fn exchange(client: &mut Client, batch: u64) -> Vec<Value> {
    let mut waiting = BTreeSet::from_iter(batch * BATCH..(batch + 1) * BATCH);
    let request = |id: &u64| match id % 2 {
        0 => denied_call(*id),
        _ => echo(*id, &filler(*id as usize * 7919 % 20_000)),
    };
    client.send(String::from_iter(waiting.iter().map(request)));
    let mut answers = Vec::new();
    while !waiting.is_empty() {
        // A line that a killed worker had half written is ended, and is no message.
        let answer: Value = serde_json::from_slice(&client.receive_line()).unwrap_or_default();
        if let Some(id) = answer["id"].as_u64() {
            assert!(waiting.remove(&id), "a second answer to {id}");
            answers.push(answer);
        }
    }
    answers
}

fn denied_deliveries(mock: &Mock) -> usize {
    mock.acted().iter().filter(|tool| *tool != "echo").count()
}

fn converse(mut session: Guarded, is_over: &AtomicBool) {
    let mut batches = 0;
    while !is_over.load(Ordering::SeqCst) {
        exchange(&mut session.client, batches);
        batches += 1;
        thread::sleep(PAUSE);
    }
    assert!(session.client.sync().is_empty());
    session.assert_guarded();
    assert!(
        session.mock.acted().len() as u64 <= batches * BATCH / 2 + 2,
        "a call was repeated"
    );
    session.finish();
}

/// One short session. False if its server was killed before it was ever enforced.
fn visit(agent: &Agent) -> bool {
    let mock = Mock::new();
    let (mut server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    let mut batch = 0;
    let until_enforced = AssertUnwindSafe(|| {
        eventually(|| {
            batch += 1;
            let answers = Value::from(exchange(&mut client, batch)).to_string();
            answers
                .contains("tools.deny")
                .then_some(())
                .ok_or("it is never enforced".into())
        })
    });
    if catch_unwind(until_enforced).is_err() {
        assert_eq!(server.wait().signal(), Some(Signal::KILL.as_raw()));
        return false;
    }
    let unguarded = denied_deliveries(&mock);
    exchange(&mut client, batch + 1);
    client.close_input();
    client.receive_to_eof();
    assert!(server.wait().success());
    assert_eq!(denied_deliveries(&mock), unguarded);
    true
}

#[test]
fn a_hundred_kills_lose_no_session_and_deliver_no_denied_call() {
    require!(Kernel);
    let (agent, is_over) = (Agent::guarding_cgroup(POLICY), AtomicBool::new(false));
    let mut seed = 0x2545_F491_4F6C_DD1D_u64;
    let mut roll = |sides: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % sides
    };
    let mut supervisor_kills = 0;
    let visits = thread::scope(|scope| {
        let (end, agent, is_over) = (Raise(&is_over), &agent, &is_over);
        for wire in [Wire::Pipes, Wire::Sockets] {
            let session = Guarded::open(agent, wire);
            scope.spawn(move || converse(session, is_over));
        }
        let visitors = [(); 3].map(|()| {
            scope.spawn(move || {
                let mut visits = vec![visit(agent)];
                while !is_over.load(Ordering::SeqCst) {
                    visits.push(visit(agent));
                }
                visits
            })
        });
        let mut last = 0;
        for _ in 0..rounds(100) {
            let victim = ["run", "__worker"][roll(2) as usize];
            supervisor_kills += usize::from(victim == "run");
            // The others come during a start.
            if roll(3) > 0 {
                agent.metrics().wait_until_ready();
            }
            thread::sleep(Duration::from_millis(roll(150)));
            last = eventually(|| {
                let pid = agent
                    .member(victim)
                    .map(|it| it.pid)
                    .filter(|pid| *pid != last);
                pid.filter(|pid| agent.signal(*pid, Signal::KILL))
                    .ok_or(format!("no {victim}"))
            });
        }
        agent.metrics().wait_until_ready();
        drop(end);
        visitors.map(|it| it.join().unwrap()).concat()
    });

    let lost = visits.iter().filter(|survived| !**survived).count();
    println!(
        "{supervisor_kills} supervisors killed; {lost} of {} new sessions lost",
        visits.len()
    );
    assert!(lost < visits.len());
    // Every server has read its input to the end and exited, so none was left stopped.
    assert!(agent.scope().members().is_empty());
    agent.sessions(0);
    assert!(agent.signal(agent.supervisor(), Signal::TERM));
    agent.await_no_process();
    State::at(agent.state_dir()).verified();
}
