//! HTTP servers, none of which is in the network of the agent's pod.

use std::fs::File;
use std::os::fd::AsFd;
use std::thread;

use mock_server::ADDRESS;
use rustix::thread::move_into_link_name_space;
use serde_json::{Value, json};

use super::workload;
use crate::ecosystem::cluster::node;
use crate::harness::message::{assert_refused, denied_call, initialize, text_of};
use crate::harness::port::{Caller, Port};
use crate::harness::{Launcher, Mock, command};

const IN_POD: &str = "127.0.0.1:8000";

/// One on the node's loopback, and one on a pod's.
pub struct Listeners {
    on_node: Port,
    pod_network: File,
    _pod_files: Mock,
}

impl Listeners {
    pub fn start() -> Self {
        let launch = |server: &_| command("env", &[]).launching(server);
        let on_node = Port::start(Mock::new(), "127.0.0.1:0", launch);
        let (mock, options) = (Mock::new(), json!({"listen": IN_POD}).to_string());
        let words = ["mock-server", "/session", &options];
        mock.files.write(ADDRESS, "");
        workload::start("web", &words, &mock);
        let pid = node::patiently(|| {
            let listens = mock.files.read_text(ADDRESS).ends_with('\n');
            let mut all = procfs::process::all_processes().unwrap().flatten();
            let server = all.find(|it| listens && it.cmdline().is_ok_and(|it| it == words));
            Ok(server.ok_or("the pod's server does not listen")?.pid)
        });
        Self {
            on_node,
            pod_network: File::open(format!("/proc/{pid}/ns/net")).unwrap(),
            _pod_files: mock,
        }
    }

    /// Each one's answer, on a new connection from its own network.
    fn ask(&self, message: &str) -> [Value; 2] {
        let network = self.pod_network.as_fd();
        let in_pod = thread::scope(|threads| {
            let caller = threads.spawn(|| {
                move_into_link_name_space(network, None).unwrap();
                Caller::to(IN_POD).ask(message)
            });
            caller.join().unwrap()
        });
        [self.on_node.call().ask(message), in_pod]
    }

    /// A server that the policy does not name is steered some time after its first answer.
    pub fn await_guarded(&self) {
        let replies = node::patiently(|| {
            self.ask(&initialize("2025-06-18"));
            let replies = self.ask(&denied_call(1));
            let has_run = replies.iter().any(|reply| text_of(reply) == "done");
            (!has_run)
                .then_some(replies)
                .ok_or("a denied call has run".into())
        });
        for reply in replies {
            assert_refused(&reply, 1, "tools.deny");
        }
    }

    pub fn assert_unguarded(&self) {
        for reply in self.ask(&denied_call(2)) {
            assert_eq!(text_of(&reply), "done");
        }
    }
}
