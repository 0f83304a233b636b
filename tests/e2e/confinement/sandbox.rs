//! The live worker is in its sandbox, and can still look up names there.

use std::fs;
use std::process::Command;

use serde_json::json;

use crate::harness::message::{self, assert_refused};
use crate::harness::{
    Cgroup, Client, Launcher, Mock, Scratch, Session, Via, Wire, guard_agent, offline, shell,
};

#[test]
fn every_thread_of_the_worker_is_under_a_filter_of_its_own() {
    require!(Kernel);
    let session = Session::open(Via::RunCgroup);
    let filters = |path: String| -> u32 {
        let status = fs::read_to_string(format!("/proc/{path}/status")).unwrap();
        let count = (status.lines()).find_map(|line| line.strip_prefix("Seccomp_filters:"));
        count.unwrap().trim().parse().unwrap()
    };
    let inherited = filters(session.agent.process.pid().as_raw_pid().to_string());
    let threads = session.agent.worker().unwrap().tasks().unwrap();
    let threads: Vec<_> = threads.map(Result::unwrap).collect();
    assert!(threads.len() > 1);
    for thread in threads {
        let path = format!("{}/task/{}", thread.pid, thread.tid);
        assert_eq!(filters(path), inherited + 1);
    }
    assert!(!session.agent.process.stderr().contains("so the worker can"));
}

/// The agent has an `/etc` of its own, in which `hosts` is a link as `resolv.conf` often is.
#[test]
fn the_worker_reads_a_replaced_file_behind_a_link_and_none_elsewhere() {
    require!(Kernel, Offline);
    let (scratch, mock, home) = (Scratch::new(), Mock::new(), Cgroup::new());
    let mut mount = shell(
        r#"cd "$1" && shift && umask 022 && mkdir etc run elsewhere && chmod 755 . &&
        cp /etc/passwd /etc/group /etc/ld.so.cache etc && echo 'hosts: files' > etc/nsswitch.conf &&
        ln -s "$PWD/run/hosts" etc/hosts && mount --bind etc /etc && exec "$@""#,
    );
    mount.arg(scratch.root());
    let mut agent = guard_agent("run");
    let policy = "version: 1\ndefaults: {ssrf: {unresolved: block}}\n";
    (agent.arg("--policy")).arg(scratch.write("policy.yaml", policy));
    agent.arg("--state-dir").arg(scratch.path("state"));
    agent.arg("--");
    let mut unshare = Command::new("unshare");
    unshare.arg("--mount");
    let agent = offline(&unshare.launching(&mount.launching(&agent.launching(&mock.command()))));
    let (_agent, mut client) = Client::spawn(home.enter(&agent), Wire::Pipes);
    client.ask(message::initialize("2025-06-18"));
    let mut fetch = |host| {
        let url = format!("http://{host}/");
        client.ask(message::call(1, "echo", json!({"url": url})))
    };
    let name = |host, file| {
        scratch.replace(file, format!("169.254.7.7 {host}\n"));
    };

    for host in ["first.test", "second.test"] {
        name(host, "run/hosts");
        assert_refused(&fetch(host), 1, "ssrf.link_local");
    }
    // The same file is closed to it or open, by where it lies.
    name("third.test", "elsewhere/hosts");
    fs::remove_file(scratch.path("run/hosts")).unwrap();
    std::os::unix::fs::symlink("../elsewhere/hosts", scratch.path("run/hosts")).unwrap();
    assert_refused(&fetch("third.test"), 1, "ssrf.unresolved");
    fs::rename(scratch.path("elsewhere/hosts"), scratch.path("run/hosts")).unwrap();
    assert_refused(&fetch("third.test"), 1, "ssrf.link_local");
}
