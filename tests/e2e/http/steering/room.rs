//! Nobody can fill the kernel's tables so that another's port goes unsteered.

use super::{LOOPBACK, await_steering, is_enforced, naming};
use crate::harness::port::Port;
use crate::harness::{
    Agent, Cgroup, Client, Launcher, Mock, State, Wire, command, eventually, scaled,
};

/// The supervisor has threads of this name only while it has jobs.
fn await_no_job(agent: &Agent) {
    eventually(|| {
        let mut threads = agent.process.procfs().tasks().unwrap().flatten();
        let is_busy = threads.any(|it| it.stat().is_ok_and(|stat| stat.comm == "guard-job"));
        (!is_busy).then_some(()).ok_or("a job still runs".into())
    });
}

#[test]
fn listeners_that_are_no_servers_give_way() {
    require!(Kernel, PythonSdk, Offline);
    const FLOOD: &str = "
import resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (5000, 5000))
listeners = [socket.create_server(('', 0)) for _ in range(int(sys.argv[1]))]
print(0, flush=True)
sys.stdin.read()";
    let scope = Cgroup::new();
    // More than one user's share, or more than the kernel's table holds.
    let count = scaled("600", "4200");
    let flood = command("unshare", &["--net", "python3", "-c", FLOOD, count]);
    let (_flood, mut output) = Client::spawn(scope.enter(&flood), Wire::Pipes);
    output.receive();
    let agent = Agent::guarding(scope, crate::harness::POLICY, |_| {});
    // The agent is ready before it has been through all of them.
    await_no_job(&agent);
    await_steering(&Port::open(agent.scope(), LOOPBACK));
    agent.reload_and_wait(&naming());
    assert!(is_enforced(&mut Port::open(agent.scope(), LOOPBACK).call()));
}

#[test]
fn the_host_keeps_its_lane_and_a_server_with_none_is_on_record() {
    require!(Kernel, Offline);
    let agent = Agent::guarding_cgroup(&naming());
    let apart = |server: &_| {
        agent
            .scope()
            .enter(&command("unshare", &["--net"]).launching(server))
    };
    let _others = Vec::from_iter((0..64).map(|_| Port::start(Mock::new(), "0.0.0.0:0", apart)));
    assert!(is_enforced(&mut Port::open(agent.scope(), LOOPBACK).call()));
    let gaps = State::at(agent.state_dir()).await_audit(&["--tool", "<gap>"], 1);
    assert!(
        gaps[0].to_string().contains("could not be steered"),
        "{gaps:?}"
    );
}
