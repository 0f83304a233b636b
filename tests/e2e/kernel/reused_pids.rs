//! An event that waits does no harm to the next owner of its pid.

use procfs::process::Process as Procfs;
use rustix::process::Signal;

use crate::harness::needs::checkout;
use crate::harness::{Agent, Client, Launcher, Mock, POLICY, Wire, command, eventually, shell};

fn state_of(pid: i32) -> char {
    Procfs::new(pid).unwrap().stat().unwrap().state
}

#[test]
fn a_suspended_process_with_the_pid_of_a_held_one_is_not_continued() {
    require!(Kernel, PythonSdk);
    let mut agent = Agent::guarding_cgroup(&format!("{POLICY}servers: {{mock-server: {{}}}}\n"));
    let mut mock = Mock::new();
    let held_at_exec = mock.command();
    mock.options.listen = Some("127.0.0.1:0".into());
    let held_at_bind = shell(r#"exec "$@" </dev/null"#).launching(&mock.command());
    let mut heirs = Vec::new();
    agent.paused(|| {
        for held in [held_at_exec, held_at_bind] {
            let (mut server, _client) = agent.spawn(&held, Wire::Pipes);
            let pid = server.pid().as_raw_pid();
            eventually(|| (state_of(pid) == 'T').then_some(()).ok_or("it runs".into()));
            server.signal(Signal::KILL);
            server.wait();
            let mut take_pid = command("python3", &[]);
            take_pid.arg(checkout("tests/fixtures/take_pid.py"));
            take_pid.arg(pid.to_string());
            let mut parent = Client::spawn(take_pid, Wire::Pipes);
            parent.1.receive_line();
            heirs.push((pid, parent));
        }
    });
    // It deals with every event first.
    agent.stop();
    for (pid, _) in &heirs {
        assert_eq!(state_of(*pid), 'T');
    }
}
