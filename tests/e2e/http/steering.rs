//! New local connections to a server's own port go through the relay.

mod earlier_connections;
mod room;

use std::fs::{self, File, Permissions};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;
use std::thread;

use mock_server::Quirk;
use rustix::process::{Signal, Uid};
use rustix::thread::{move_into_link_name_space, set_thread_uid};

use crate::harness::message::{assert_refused, call, denied_call, echo, text_of};
use crate::harness::port::{ACCEPT, Caller, Everything, Port};
use crate::harness::{
    Agent, Cgroup, Mock, POLICY, Scratch, eventually, observing, offline, run_to_end, shell,
};

const LOOPBACK: &str = "127.0.0.1:0";

fn naming() -> String {
    format!("{POLICY}servers:\n  mock-server: {{}}\n")
}

fn is_enforced(caller: &mut Caller) -> bool {
    caller.ask(denied_call(1))["result"]["content"][0]["text"] != "done"
}

fn await_steering(port: &Port) {
    eventually(|| {
        is_enforced(&mut port.call())
            .then_some(())
            .ok_or("not steered".into())
    });
}

#[test]
fn a_named_server_is_guarded_from_its_first_connection_on_every_address() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&naming());
    for (address, hosts) in [
        (LOOPBACK, &["127.0.0.1"][..]),
        ("0.0.0.0:0", &["127.0.0.1", "127.0.0.9"]),
        ("[::1]:0", &["[::1]"]),
        ("[::]:0", &["[::1]", "127.0.0.1", "[::ffff:127.0.0.1]"]),
    ] {
        let port = Port::open(agent.scope(), address);
        for host in hosts {
            let mut caller = Caller::to(&format!("{host}:{}", port.number()));
            assert_refused(&caller.ask(denied_call(1)), 1, "tools.deny");
            assert_eq!(text_of(&caller.ask(echo(2, "hello"))), "hello");
            assert_eq!(caller.post("/other", "", "as it is"), b"as it is");
        }
        assert_eq!(port.mock.acted(), vec!["echo"; hosts.len()]);
        // The tap would list the relay's own connections as a second session.
        let session = agent.session();
        assert_eq!(
            [&session["coverage"], &session["transport"]],
            ["enforced", "http"]
        );
        let url = session["url"].as_str().unwrap();
        assert!(url.starts_with("http://") && url.ends_with("/mcp"), "{url}");
    }
    agent.sessions(0);
}

#[test]
fn a_hold_at_a_bind_runs_no_handler_for_sigcont() {
    require!(Kernel);
    let (agent, mut mock) = (Agent::guarding_cgroup(&naming()), Mock::new());
    mock.options.quirks = vec![Quirk::ExitsOnSigcont, Quirk::WaitingThreads];
    let port = Port::start(mock, LOOPBACK, |server| agent.scope().enter(server));
    assert!(is_enforced(&mut port.call()));
}

#[test]
fn an_unnamed_server_is_steered_once_it_is_recognised() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(POLICY);
    let port = Port::open(agent.scope(), LOOPBACK);
    assert!(!is_enforced(&mut port.call()));
    await_steering(&port);
}

#[test]
fn a_port_is_steered_only_while_a_server_in_scope_listens_on_it() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&naming());
    let outside = Cgroup::new();
    let mut port = Port::open(agent.scope(), LOOPBACK);
    let neighbour = Port::open(&outside, &format!("127.0.0.2:{}", port.number()));
    assert!(is_enforced(&mut port.call()));
    assert!(!is_enforced(&mut neighbour.call()));

    // The kernel alone must end the steering.
    agent.process.signal(Signal::STOP);
    port.process.signal(Signal::KILL);
    port.process.wait();
    let successor = TcpListener::bind(&port.address).unwrap();
    let caller = TcpStream::connect(&port.address).unwrap();
    successor.set_nonblocking(true).unwrap();
    let (_, from) = eventually(|| successor.accept().map_err(|error| error.to_string()));
    assert_eq!(from, caller.local_addr().unwrap());
    agent.process.signal(Signal::CONT);

    drop((caller, successor));
    assert!(is_enforced(
        &mut Port::open(agent.scope(), &port.address).call()
    ));
}

#[test]
fn steering_follows_the_mode_and_ends_with_the_agent() {
    require!(Kernel);
    let mut agent = Agent::guarding_cgroup(&observing(&naming()));
    let port = Port::open(agent.scope(), LOOPBACK);
    assert!(!is_enforced(&mut port.call()));
    assert_eq!(agent.session()["reason"], "the policy's mode is observe");
    assert!(!port.process.was_ever_stopped());

    agent.reload_and_wait(&naming());
    let mut steered = port.call();
    assert!(is_enforced(&mut steered));
    agent.reload_and_wait(&observing(&naming()));
    steered.assert_closed();
    assert!(!is_enforced(&mut port.call()));

    agent.reload_and_wait(&naming());
    let mut steered = port.call();
    assert!(is_enforced(&mut steered));
    agent.stop();
    steered.assert_closed();
    assert!(!is_enforced(&mut port.call()));
}

#[test]
fn callers_wait_for_the_next_worker() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup(&naming());
    let port = Port::open(agent.scope(), LOOPBACK);
    let mut before = port.call();
    assert!(is_enforced(&mut before));
    agent.signal_worker(Signal::KILL);
    before.assert_closed();
    assert!(is_enforced(&mut port.call()));
    assert!(port.mock.acted().is_empty());
}

#[test]
fn each_caller_is_judged_as_its_own_user() {
    require!(Kernel);
    const ADA: u32 = 61_001;
    let agent = Agent::guarding_cgroup(&naming());
    fs::create_dir_all(agent.files.path("users")).unwrap();
    let layer = "version: 1\ndefaults:\n  tools: {deny: [hers]}\n";
    let layer = agent.files.write(&format!("users/{ADA}.yaml"), layer);
    for path in layer.ancestors().take(3) {
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
    let port = Port::open(agent.scope(), LOOPBACK);
    let address = port.address.clone();
    let as_ada = thread::spawn(move || {
        set_thread_uid(Uid::from_raw(ADA)).unwrap();
        Caller::to(&address)
    });
    let hers = call(1, "hers", serde_json::json!({}));
    assert_refused(&as_ada.join().unwrap().ask(&hers), 1, "tools.deny");
    assert_eq!(agent.session()["uid"], ADA);
    assert_eq!(text_of(&port.call().ask(&hers)), "done");
}

#[test]
fn a_server_that_may_not_run_is_killed_unless_it_could_be_a_proxy() {
    require!(Kernel);
    let agent = Agent::guarding_cgroup("version: 1\ndefaults: {launch: deny}\n");
    let doubtful = Port::open(agent.scope(), LOOPBACK);
    doubtful.call().ask(echo(1, "hello"));
    agent.process.await_log("would refuse the launch");

    let folder = Scratch::new();
    let mut plain = Port::start(Mock::new(), LOOPBACK, |server| {
        symlink(server.get_program(), folder.path("notes-mcp")).unwrap();
        let mut renamed = Command::new(folder.path("notes-mcp"));
        agent.scope().enter(renamed.args(server.get_args()))
    });
    // The kill may come before the reply.
    let mut caller = plain.call();
    caller.begin_post("/mcp", ACCEPT, &echo(1, "hello"));
    assert!(!plain.process.wait().success());
    assert!(!doubtful.process.has_exited());
}

#[test]
fn a_remote_caller_is_observed_and_a_local_one_on_that_address_is_steered() {
    require!(Kernel, Offline);
    let agent = Agent::guarding_cgroup(&naming());
    let isolated = |server: &_| agent.scope().enter(&offline(server));
    let port = Port::start(Mock::new(), "0.0.0.0:8000", isolated);
    // The same port in another network, and outside the scope.
    let other = Port::start(Mock::new(), "0.0.0.0:8000", offline);
    let [here, there] = [&port, &other].map(|it| it.process.pid().as_raw_pid());
    let cable = shell(&format!(
        "set -e; nsenter -t {here} -n ip link add cable type veth peer name cable netns {there}
         nsenter -t {here} -n sh -ec 'ip addr add 192.0.2.1/24 dev cable; ip link set cable up'
         nsenter -t {there} -n sh -ec 'ip addr add 192.0.2.2/24 dev cable; ip link set cable up'"
    ));
    assert_eq!(run_to_end(cable, "").stderr, "");
    let call_from = |pid: i32, address: &'static str| {
        let network = File::open(format!("/proc/{pid}/ns/net")).unwrap();
        let visitor = thread::spawn(move || {
            move_into_link_name_space(network.as_fd(), None).unwrap();
            Caller::to(address)
        });
        visitor.join().unwrap()
    };
    assert!(!is_enforced(&mut call_from(there, "192.0.2.1:8000")));
    assert_eq!(agent.session()["reason"], "the caller is remote");
    assert!(is_enforced(&mut call_from(here, "192.0.2.1:8000")));
    assert!(!is_enforced(&mut call_from(here, "192.0.2.2:8000")));
    assert!(!is_enforced(&mut call_from(there, "127.0.0.1:8000")));
}

#[test]
fn the_official_client_is_known_by_its_process() {
    require!(Kernel, NodeSdk, Offline);
    let named = "servers:\n  all: {match: {package: '@modelcontextprotocol/server-everything'}}\n";
    let agent = Agent::guarding_cgroup(&format!("{}{named}", Everything::POLICY));
    let Everything { seen, client, .. } = &Everything::converse(&agent, "streamableHttp", "/mcp");
    assert_eq!(seen["progress"], 3);
    assert!(
        seen["denied"].as_str().unwrap().contains("guard-agent"),
        "{seen}"
    );
    let session = agent.session();
    assert_eq!(session["coverage"], "enforced");
    assert_eq!(session["client_pid"], client.pid().as_raw_pid());
}
