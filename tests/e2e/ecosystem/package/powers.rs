//! What the agent must still be able to do within its unit's capabilities and mounts.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process::Command;
use std::thread;

use mock_server::{Quirk, Step};
use rustix::thread::move_into_link_name_space;
use serde_json::{Value, json};

use super::server_of;
use super::system::{ALICE, BOB, as_user, await_reload, write_policy};
use crate::harness::guest::sh;
use crate::harness::message::{self, assert_refused, denied_call, text_of};
use crate::harness::port::{Caller, Port};
use crate::harness::{Launcher, Mock, POLICY, Server, Site, Wire, eventually};

pub fn exercise() {
    let (listed, unlisted) = (Site::serving(b""), Site::serving(b""));
    let mock = Mock::new();
    let address = |site: &Site| site.url().split('/').nth(2).unwrap().to_owned();
    let servers = json!({
        "confined": {
            "confine": {"write": [mock.files.root()], "connect": [address(&listed)]},
        },
        "listening": {},
    });
    await_reload(|| write_policy(&format!("{POLICY}servers: {servers}\n")));

    let command = renamed("confined", &mock.command());
    let mut confined = Server::start(as_user(ALICE, &mock, &command), mock, Wire::Pipes);
    let fetch = |site| Step::Fetch(format!("http://{}/", address(site)));
    assert_eq!(attempt(&mut confined, fetch(&listed)), "done");
    let refusal = attempt(&mut confined, fetch(&unlisted));
    assert!(refusal.contains("not permitted"), "{refusal}");
    let read = Step::Include(format!("/home/{ALICE}/.profile").into());
    let refusal = attempt(&mut confined, read);
    assert!(refusal.contains("Permission denied"), "{refusal}");

    a_users_own_policy_and_links_are_read();
    a_server_with_a_seccomp_filter_is_spliced();
    a_port_in_another_network_is_steered();
}

/// The mock, as a program that the policy can name.
fn renamed(name: &str, mock: &Command) -> Command {
    let program = format!("/opt/test/{name}");
    fs::hard_link(mock.get_program(), &program).unwrap();
    let mut command = Command::new(program);
    command.args(mock.get_args());
    command
}

fn attempt(server: &mut Server, step: Step) -> String {
    let steps = Step::Include(server.mock.output(json!([step]).to_string()));
    let call = message::call(1, "fetch", json!({"steps": [steps]}));
    text_of(&server.client.ask(call)).into()
}

fn a_users_own_policy_and_links_are_read() {
    sh(&format!(
        "cd /home/{BOB} && mkdir -p .config/guard-agent .ssh && touch .ssh/id_rsa && \
         echo '{{version: 1, defaults: {{tools: {{deny: [own]}}, paths: {{deny: [/home/{BOB}/.ssh]}}}}}}' >.config/guard-agent/policy.yaml && \
         ln -s $PWD/.ssh/id_rsa /tmp/innocent && chown -hR {BOB} . /tmp/innocent && chmod -R go= ."
    ));
    let mut server = server_of(BOB, Mock::new(), Wire::Pipes);
    // A busy emulator may miss the deadlines of both look-ups, so they are asked for again.
    let mut await_refusal = |tool, arguments: Value, rule| {
        eventually(|| {
            let reply = server.client.ask(message::call(1, tool, arguments.clone()));
            if !text_of(&reply).contains(rule) {
                sh(&format!(
                    "echo >>/home/{BOB}/.config/guard-agent/policy.yaml; sleep 5"
                ));
                return Err(reply.to_string());
            }
            assert_refused(&reply, 1, rule);
            Ok(())
        });
    };
    await_refusal("own", json!({}), "tools.deny");
    await_refusal("read_file", json!({"path": "/tmp/innocent"}), "paths.deny");
}

fn a_server_with_a_seccomp_filter_is_spliced() {
    let mut mock = Mock::new();
    mock.options.quirks = vec![Quirk::Seccomp];
    server_of(BOB, mock, Wire::Pipes).assert_guarded();
}

fn a_port_in_another_network_is_steered() {
    let mock = Mock::new();
    let folder = mock.files.root().to_owned();
    let port = Port::start(mock, "127.0.0.1:0", |server| {
        sh(&format!("chown -R {ALICE} {}", folder.display()));
        // systemd's helper brings loopback up, and the guest has no `ip`.
        let mut apart = Command::new("systemd-run");
        apart.args(["--quiet", "--unit=apart", "-pPrivateNetwork=yes"]);
        apart.arg(format!("-pUser={ALICE}"));
        apart.launching(&renamed("listening", server))
    });
    let pid = sh("systemctl show --value -p MainPID apart");
    let network = File::open(format!("/proc/{pid}/ns/net")).unwrap();
    let address = port.address.clone();
    let caller = thread::spawn(move || {
        move_into_link_name_space(network.as_fd(), None).unwrap();
        Caller::to(&address).ask(denied_call(1))
    });
    assert_refused(&caller.join().unwrap(), 1, "tools.deny");
    sh("systemctl stop apart");
}
