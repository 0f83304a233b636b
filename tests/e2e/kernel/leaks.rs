//! Sessions leave nothing behind.

use std::fs;

use aya::maps::{HashMap, Map, MapData};
use guard_common::Process as Entry;
use procfs::process::Process as Procfs;

use crate::harness::{Agent, Mock, POLICY, Wire, eventually, message, observing, rounds};

/// The descriptors, threads and shared-memory mappings of the agent's two processes. The one
/// spare thread is not counted.
fn holdings(agent: &Agent) -> Vec<[usize; 3]> {
    let count = |process: Procfs| {
        let maps = fs::read_to_string(format!("/proc/{}/maps", process.pid)).unwrap();
        let threads = (process.tasks().unwrap()).filter_map(|task| task.ok()?.stat().ok());
        [
            process.fd_count().unwrap(),
            threads.filter(|it| it.comm != "guard-spare").count(),
            maps.matches("memfd:").count(),
        ]
    };
    [agent.process.procfs(), agent.worker().unwrap()]
        .into_iter()
        .map(count)
        .collect()
}

/// The entries of the probes' process table, found among the agent's own descriptors.
fn tracked_processes(agent: &Agent) -> usize {
    let infos = fs::read_dir(format!("/proc/{}/fdinfo", agent.process.pid().as_raw_pid())).unwrap();
    let ids = infos.filter_map(|info| {
        let text = fs::read_to_string(info.ok()?.path()).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix("map_id:"))?
            .trim()
            .parse()
            .ok()
    });
    let mut maps = ids.map(|id| MapData::from_id(id).unwrap());
    let table = maps
        .find(|map| map.info().unwrap().name() == b"PROCESSES")
        .unwrap();
    let table: HashMap<_, u32, [u8; size_of::<Entry>()]> = Map::HashMap(table).try_into().unwrap();
    table.keys().count()
}

fn check_a_thousand_sessions(policy: &str) {
    let (agent, mock) = (Agent::guarding_cgroup(policy), Mock::new());
    // The threads that follow the policy start after the agent is ready, and before this line.
    agent.process.await_log("guarding /");
    let mut before = holdings(&agent);
    // The supervisor goes on following the user's own policy.
    before[0][0] += 4;
    before[0][1] += 1;
    for round in 0..rounds(1000) {
        let wire = if round % 2 == 0 {
            Wire::Pipes
        } else {
            Wire::Sockets
        };
        let (mut server, mut client) = agent.spawn(&mock.command(), wire);
        client.ask(message::echo(round, "hello"));
        if round == 0 {
            assert_eq!(tracked_processes(&agent), 1);
        }
        // The rest are killed as they are dropped.
        match round % 3 {
            0 => client.close_input(),
            1 => client.hang_up(),
            _ => continue,
        }
        server.wait();
    }
    agent.sessions(0);
    agent
        .metrics()
        .assert_count("messages_total", &[], 2 * rounds(1000));
    eventually(|| {
        let after = holdings(&agent);
        (after.as_flattened().iter().zip(before.as_flattened()))
            .all(|(after, before)| after <= before)
            .then_some(())
            .ok_or(format!("it holds {after:?}, and held {before:?}"))
    });
    assert_eq!(tracked_processes(&agent), 0);
    assert_eq!(
        fs::read_to_string(agent.scope().path().join("cgroup.procs")).unwrap(),
        ""
    );
    let tasks = agent.process.procfs().tasks().unwrap();
    assert_eq!(
        tasks
            .flat_map(|task| task.unwrap().children().unwrap())
            .count(),
        2,
        "only the worker and the sentinel"
    );
}

#[test]
fn a_thousand_sessions_spliced_at_their_first_frame_leave_nothing() {
    require!(Kernel);
    check_a_thousand_sessions(POLICY);
}

#[test]
fn a_thousand_sessions_spliced_at_exec_leave_nothing() {
    require!(Kernel);
    check_a_thousand_sessions(&format!("{POLICY}servers: {{{}: {{}}}}\n", Mock::NAME));
}

#[test]
fn a_thousand_tapped_sessions_leave_nothing() {
    require!(Kernel);
    check_a_thousand_sessions(&observing(POLICY));
}
