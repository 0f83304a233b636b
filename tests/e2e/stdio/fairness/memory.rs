//! Large messages under a memory cap, and readers that pause.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use mock_server::Step;

use super::{CALL_HEAD, CALL_TAIL, GREEDY, MODEST, Open, User, assert_limited, assert_served};
use crate::harness::message::{self, assert_uninspectable, text_of};
use crate::harness::needs::legacy_memory_cgroup;
use crate::harness::{
    Agent, Cgroup, Launcher, MIB, Mock, POLICY, assert_same_bytes, eventually, shell,
};
use crate::restart::worker::kill_worker;

/// An agent whose memory is capped, on a host with either version of the controller.
struct Capped {
    agent: Agent,
    _legacy: Option<LegacyCgroups>,
}

/// The one with the cap, and the agent's below it.
struct LegacyCgroups([PathBuf; 2]);

impl Drop for LegacyCgroups {
    fn drop(&mut self) {
        for path in self.0.iter().rev() {
            eventually(|| fs::remove_dir(path).map_err(|error| error.to_string()));
        }
    }
}

impl Capped {
    fn new(bytes: usize) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        let legacy = legacy_memory_cgroup().map(|own| {
            let outer = own.join(format!("guard-e2e-{}-{number}", std::process::id()));
            let inner = outer.join("agent");
            fs::create_dir_all(&inner).unwrap();
            fs::write(outer.join("memory.limit_in_bytes"), bytes.to_string()).unwrap();
            LegacyCgroups([outer, inner])
        });
        let agent = Agent::guarding(Cgroup::new(), POLICY, |run| {
            let mut cap;
            if let Some(LegacyCgroups([_, inner])) = &legacy {
                cap = shell(r#"echo $$ > "$1/cgroup.procs" && shift && exec "$@""#);
                cap.arg(inner);
            } else {
                let own = r#"$1$(sed -n 's/^0:://p' /proc/self/cgroup)"#;
                cap = shell(&format!(
                    r#"echo {bytes} > "{own}/memory.max" && shift && exec "$@""#
                ));
                cap.arg(Cgroup::locate("0::/"));
            }
            *run = cap.launching(run);
        });
        Self {
            agent,
            _legacy: legacy,
        }
    }
}

/// White space takes as much memory as text, and far less time in a debug build.
fn padded(bytes: usize, line: &str) -> String {
    format!("{{{}{}", " ".repeat(bytes), line.strip_prefix('{').unwrap())
}

fn worker_deaths(agent: &Agent) -> usize {
    agent
        .process
        .stderr()
        .matches("the worker has died")
        .count()
}

#[test]
fn four_requests_of_60_mb_pass_under_a_cap_of_256_mb() {
    require!(Kernel, MemoryCap);
    let (capped, greedy) = (Capped::new(256_000_000), User::new(GREEDY));
    let mut sessions = greedy.open(&capped.agent, 4);
    let request = padded(60_000_000, &format!("{CALL_HEAD}{CALL_TAIL}"));
    thread::scope(|scope| {
        for (_, client) in &mut sessions {
            scope.spawn(|| assert_eq!(text_of(&client.ask(&request)), "done"));
        }
        assert_served(&mut User::new(MODEST).open(&capped.agent, 1)[0], 10);
    });
    assert_eq!(worker_deaths(&capped.agent), 0);
}

#[test]
fn a_request_that_the_cap_cannot_hold_is_refused_and_its_session_goes_on() {
    require!(Kernel, MemoryCap);
    let (capped, greedy) = (Capped::new(96 * MIB), User::new(GREEDY));
    let session = &mut greedy.open(&capped.agent, 1)[0];
    let request = padded(60_000_000, &format!("{CALL_HEAD}{CALL_TAIL}"));
    assert_uninspectable(&session.1.ask(request));
    assert_limited(&capped.agent, GREEDY, "memory_cap");
    assert_served(session, 1);
    assert_eq!(worker_deaths(&capped.agent), 0);
}

#[test]
fn a_large_unfinished_line_is_not_handed_from_one_dead_worker_to_the_next_for_ever() {
    require!(Kernel);
    let (agent, greedy) = (Agent::guarding_cgroup(POLICY), User::new(GREEDY));
    let (mut sessions, text) = (greedy.open(&agent, 1), message::filler(8 * MIB));
    sessions[0].1.send(format!("{CALL_HEAD}{text}"));
    (0..2).for_each(|_| kill_worker(&agent));
    let reply = sessions[0].1.ask(CALL_TAIL);
    assert_eq!(reply["id"], 7);
    assert_uninspectable(&reply);
    assert!(greedy.mock.acted().is_empty());
    assert_served(&mut sessions[0], 1);
}

/// Leaves a result of 5 MB unread in each session, until a line that stalls has been dropped.
/// One user can have so many `permits` for large frames.
fn pause_readers(agent: &Agent, count: usize, permits: usize) {
    let (user, other) = (User::new(GREEDY), User::new(MODEST));
    let result = padded(5_000_000, &message::text_result(1, "large"));
    let call = Mock::perform(1, &[Step::Emit(user.mock.output(&result))]);
    let mut paused = user.open(agent, count);
    (paused.iter_mut()).for_each(|(_, client)| client.send(&call));
    assert_limited(agent, GREEDY, "relay_memory");
    // It begins after theirs, so when its time is up, so is theirs.
    let most = padded(33 * MIB, CALL_HEAD);
    let mut stalling = other.open(agent, permits + 1);
    (stalling.iter_mut()).for_each(|(_, client)| client.send(&most));
    assert_limited(agent, MODEST, "stalled_frame");
    drop(stalling);

    let resume = |session: &mut Open| {
        assert_same_bytes(session.1.receive_line(), &result);
        assert_served(session, 1);
    };
    thread::scope(|scope| (paused.iter_mut()).for_each(|it| drop(scope.spawn(|| resume(it)))));
}

#[test]
fn paused_readers_of_large_results_keep_their_sessions() {
    require!(Kernel);
    pause_readers(&Agent::guarding_cgroup(POLICY), 12, 2);
}

#[test]
fn under_a_cap_more_paused_readers_than_fit_wait_and_keep_their_sessions() {
    require!(Kernel, MemoryCap);
    pause_readers(&Capped::new(256_000_000).agent, 16, 1);
}
