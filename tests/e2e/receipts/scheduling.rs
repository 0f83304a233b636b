//! The threads that store receipts give way to calls.

use crate::harness::{Agent, Mock, POLICY, Wire, eventually, message};

#[test]
fn the_threads_that_store_receipts_are_batch_threads_except_under_sync() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    client.ask(message::initialize("2025-06-18"));
    let policy_of = |member, name: &str| {
        let threads = agent.member(member)?.tasks().ok()?;
        let mut threads = threads.filter_map(|thread| thread.ok()?.stat().ok());
        Some(threads.find(|it| it.comm == name)?.policy?.cast_signed())
    };
    for (sync, expected) in [
        (false, libc::SCHED_BATCH),
        (true, libc::SCHED_OTHER),
        (false, libc::SCHED_BATCH),
    ] {
        agent.reload_and_wait(&format!("{POLICY}audit: {{sync: {sync}}}\n"));
        eventually(|| {
            client.ask(message::echo(1, "hello"));
            let signer = policy_of("run", "guard-signer");
            let policies = [signer, policy_of("__worker", "guard-receipts")];
            (policies == [Some(expected); 2])
                .then_some(())
                .ok_or(format!("with sync {sync}, the policies are {policies:?}"))
        });
    }
}
