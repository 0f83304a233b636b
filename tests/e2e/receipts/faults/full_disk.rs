//! `run` on a disk that stays full while the agent is restarted, killed or stopped.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::message;
use crate::harness::{
    Agent, Cgroup, Client, Launcher, Mock, POLICY, Process, State, Wire, command, eventually, shell,
};
use crate::restart::worker::kill_worker;

/// An agent whose state is on a small file system, which is full, in a mount namespace of its own.
struct Rig {
    agent: Agent,
    state: State,
    mock: Mock,
    session: (Process, Client),
    namespace: (Process, Client),
}

impl Rig {
    fn new(size: &str) -> Self {
        let mut mounted = None;
        let agent = Agent::guarding(Cgroup::new(), POLICY, |run| {
            let mut after_flag = run.get_args().skip_while(|it| *it != "--state-dir");
            let path = PathBuf::from(after_flag.nth(1).unwrap());
            let mut mount = shell(
                r#"mkdir "$1" && mount -t tmpfs -o "size=$2" none "$1" && echo && read -r _"#,
            );
            mount.arg(&path).arg(size);
            let unshare = command("unshare", &["--mount", "--propagation", "private"]);
            let mut holder = Client::spawn(unshare.launching(&mount), Wire::Pipes);
            holder.1.receive_line();
            let own = format!("/proc/{}", holder.0.pid().as_raw_pid());
            *run = command("nsenter", &[&format!("--mount={own}/ns/mnt")]).launching(run);
            mounted = Some((holder, format!("{own}/root{}", path.display())));
        });
        let (namespace, inside) = mounted.unwrap();
        let (state, mock) = (State::at(inside.into()), Mock::new());
        let mut session = agent.spawn(&mock.command(), Wire::Pipes);
        session.1.ask(message::initialize("2025-06-18"));
        state.await_audit(&["--tool", "<session_start>"], 1);
        assert!(fs::write(state.path.join("filler"), vec![0; 4 << 20]).is_err());
        Self {
            agent,
            state,
            mock,
            session,
            namespace,
        }
    }

    fn call(&mut self, count: usize) {
        for id in 0..count {
            let call = message::call(id, "store", json!({"id": id}));
            assert_eq!(message::text_of(&self.session.1.ask(call)), "done");
        }
    }

    fn restart(&self, signal: Signal) {
        let supervisor = || self.agent.member("run").map(|it| it.pid);
        let last = supervisor().unwrap();
        assert!(self.agent.signal(last, signal));
        eventually(|| (supervisor().filter(|it| *it != last)).ok_or("no successor".into()));
        self.agent.metrics().wait_until_ready();
    }

    fn stop_and_start(&mut self) -> Process {
        self.agent.stop();
        let next = self.agent.run_again(&[]);
        Agent::metrics_of(&next).wait_until_ready();
        next
    }

    /// Makes room, and returns how many receipts the gap receipts count as lost.
    fn recover(&self, gaps: usize) -> usize {
        fs::remove_file(self.state.path.join("filler")).unwrap();
        eventually(|| {
            let receipts = self.state.audit(&["--tool", "<gap>"]);
            let details = receipts.iter().filter_map(|it| it["detail"].as_str());
            let counts = details.filter_map(|it| it.split_once("lost: ")?.1.parse::<usize>().ok());
            let counts = Vec::from_iter(counts);
            let lost = (counts.len() >= gaps).then(|| counts.iter().sum());
            lost.ok_or(format!("{receipts:#?}"))
        })
    }

    fn receipts_of(&self, tool: &str) -> usize {
        self.state.verified();
        self.state.audit(&["--tool", tool]).len()
    }
}

#[test]
fn restarts_and_kills_on_a_full_disk_lose_no_receipt() {
    require!(Kernel);
    let mut rig = Rig::new("1m");
    rig.call(100);
    rig.restart(Signal::USR2);
    rig.call(100);
    kill_worker(&rig.agent);
    rig.call(100);
    rig.restart(Signal::KILL);
    assert_eq!(rig.recover(1), 0);
    assert_eq!(rig.receipts_of("store"), rig.mock.acted().len());
}

#[test]
fn a_stop_on_a_full_disk_leaves_the_receipts_for_the_next_start() {
    require!(Kernel);
    let mut rig = Rig::new("1m");
    rig.call(300);
    let _next = rig.stop_and_start();
    assert_eq!(rig.recover(1), 0);
    assert_eq!(rig.receipts_of("store"), 300);
}

#[test]
fn what_does_not_fit_the_reserve_at_a_stop_is_counted_exactly() {
    require!(Kernel);
    const CALLS: usize = 3000;
    let mut rig = Rig::new("256k");
    rig.call(CALLS);
    rig.agent.stop();
    // Room for all that was kept.
    let own = format!(
        "--mount=/proc/{}/ns/mnt",
        rig.namespace.0.pid().as_raw_pid()
    );
    let mut grow = command("nsenter", &[&own, "mount", "-o", "remount,size=8m"]);
    assert!(grow.arg(rig.agent.state_dir()).status().unwrap().success());
    let _next = rig.agent.run_again(&[]);

    let (lost, kept) = (rig.recover(1), rig.receipts_of("store"));
    assert!(kept > 300 && lost > 0, "{kept} kept, {lost} lost");
    // The session's end and the stop have a receipt each.
    let stops = rig.state.audit(&["--tool", "<gap>"]);
    let stops = stops
        .iter()
        .filter(|it| it["detail"].to_string().contains("has stopped"));
    let others = stops.count() + rig.receipts_of("<session_end>");
    assert_eq!(kept + others + lost, CALLS + 2);
}
