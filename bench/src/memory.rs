//! What the agent takes while nothing happens.

use std::{thread, time::Duration};

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    Bench,
    agent::Agent,
    client::{Client, Wire},
    corpus::{Corpus, Kind, SMALL_BYTES},
    report::{Target, heading, row},
};

const SESSIONS: usize = 1000;
const SETTLE: Duration = Duration::from_secs(5);
const WATCH: Duration = Duration::from_secs(35);

pub fn idle(bench: &Bench) -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )?;
    let agent = Agent::with_default_policy(&bench.agent)?;
    heading("Memory of all the agent's processes, each shared page counted once");
    thread::sleep(SETTLE);
    row(
        "with no session",
        megabytes(&agent)?,
        "MB",
        Target::AtMost(30.0),
    );
    let files = share(&agent, "Pss_File")?;
    row(
        "of which code and other mapped files",
        files,
        "MB",
        Target::None,
    );

    let server = Corpus::load(bench, Kind::Source)?.server(SMALL_BYTES, agent.files.path())?;
    let open = |_| {
        let mut client = Client::open(agent.scope.enter(&server.command()?)?, Wire::Pipes)?;
        client.call().map(|_| client)
    };
    let clients = (0..SESSIONS).map(open).collect::<Result<Vec<_>>>()?;
    agent.expect_enforced(SESSIONS)?;
    thread::sleep(SETTLE);
    row(
        "with 1,000 idle sessions",
        megabytes(&agent)?,
        "MB",
        Target::AtMost(100.0),
    );

    // The last receipts are sealed by a checkpoint, which is the end of the work.
    crate::agent::wait_until(|| {
        agent
            .metric(&["mcp_guard_receipt_checkpoint "])
            .is_ok_and(|count| count > 0.0)
    })?;
    thread::sleep(SETTLE);
    let before = activity(&agent)?;
    thread::sleep(WATCH);
    let (ran, woke) = activity(&agent).map(|after| {
        (
            after.0.saturating_sub(before.0),
            after.1.saturating_sub(before.1),
        )
    })?;
    row(
        "CPU in 35 idle seconds, for the heartbeat",
        ran as f64 / 1e6,
        "ms",
        Target::None,
    );
    row("wake-ups in that time", woke as f64, "", Target::None);
    clients.into_iter().try_for_each(Client::finish)
}

pub fn megabytes(agent: &Agent) -> Result<f64> {
    share(agent, "Pss")
}

/// One line of `smaps_rollup`, summed over the agent's processes.
fn share(agent: &Agent, line: &str) -> Result<f64> {
    let mut bytes = 0;
    for process in agent.processes()? {
        let maps = match process.smaps_rollup() {
            // A helper child has just ended, perhaps in the middle of the read.
            Err(_) if process.stat().ok().is_none_or(|stat| stat.vsize == 0) => continue,
            rollup => rollup?.memory_map_rollup,
        };
        bytes += maps
            .iter()
            .find_map(|map| map.extension.map.get(line))
            .with_context(|| format!("the kernel gives no {line}"))?;
    }
    Ok(bytes as f64 / 1e6)
}

/// The nanoseconds that the agent's threads have run for, and how often.
fn activity(agent: &Agent) -> Result<(u64, u64)> {
    let mut ran = 0;
    let mut woke = 0;
    for process in agent.processes()? {
        for task in process.tasks()?.flatten() {
            ran += task.schedstat()?.sum_exec_runtime;
            woke += task.status()?.voluntary_ctxt_switches.unwrap_or_default();
        }
    }
    Ok((ran, woke))
}
