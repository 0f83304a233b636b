//! The packages under a real systemd, with `--host`. Only `cargo xtask test-package` runs this.

mod powers;
mod system;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::harness::guest::{sh, stage};
use crate::harness::needs::is_test_guest;
use crate::harness::{Busy, Metrics, Mock, POLICY, Server, Wire, eventually};
use system::{ALICE, BOB, as_user, await_log, await_reload, property};

fn server_of(user: &str, mock: Mock, wire: Wire) -> Server {
    Server::start(as_user(user, &mock, &mock.command()), mock, wire)
}

#[test]
#[ignore = "installs the packages"]
fn a_host_goes_from_install_to_purge_under_live_sessions() {
    assert!(is_test_guest(), "use `cargo xtask test-package`");
    sh(&format!("useradd -m {ALICE} && useradd -m {BOB}"));
    let busy = Busy::start(server_of(ALICE, Mock::new(), Wire::Sockets));
    let mut quiet = server_of(BOB, Mock::new(), Wire::Pipes);

    install(&mut quiet);
    a_host_that_is_out_of_reach_is_reported();
    stage("enforce");
    await_reload(|| {
        system::write_policy(POLICY);
        sh("systemctl reload guard-agent");
    });
    quiet.assert_guarded();
    upgrade(&mut quiet);
    stage("each capability");
    powers::exercise();
    a_bad_policy_changes_nothing(&mut quiet);

    // A crash may answer a call in flight with an error, so none is made.
    let mut paused = busy.finish();

    crash();
    paused.assert_guarded();
    quiet.assert_guarded();
    let busy = Busy::start(paused);

    remove(&mut quiet);
    purge();
    tarball(&mut quiet);
    busy.finish().assert_unguarded();
}

fn install(server: &mut Server) {
    stage("install");
    sh("dpkg -i /opt/test/old.deb");
    sh("test -d /etc/guard-agent/policy.d");
    assert_eq!(property("ActiveState"), "active");
    assert_eq!(property("UnitFileState"), "enabled");
    assert_eq!(
        sh("systemd-analyze verify --man=no guard-agent.service"),
        ""
    );
    let worker = "for pid in $(cat /sys/fs/cgroup/system.slice/guard-agent.service/cgroup.procs); \
                  do ! grep -q __worker /proc/$pid/cmdline || stat -c %U /proc/$pid; done";
    assert_eq!(sh(worker), "guard-agent");

    // It starts in observe mode.
    server.assert_unguarded();
    assert!(!server.is_spliced());
    eventually(|| {
        let status = sh(&format!("runuser -u {BOB} -- guard-agent status"));
        let is_own = status.contains(BOB) && !status.contains(ALICE);
        (is_own && status.contains("observed"))
            .then_some(())
            .ok_or(status)
    });
}

/// As in a container that has the host's pids and only its own cgroups.
fn a_host_that_is_out_of_reach_is_reported() {
    let said = sh("! unshare --cgroup guard-agent run --host");
    assert!(said.contains("--cgroupns=host"), "{said}");
}

fn upgrade(server: &mut Server) {
    stage("upgrade");
    let flags = "GUARD_AGENT_FLAGS='--metrics 127.0.0.1:9000'\n";
    fs::write("/etc/default/guard-agent", flags).unwrap();
    let (pid, streams) = (property("MainPID"), server.process.streams());
    sh("dpkg -i /opt/test/new.deb");
    assert_ne!(property("MainPID"), pid);
    assert_eq!(server.process.streams(), streams, "the splice was undone");

    server.assert_guarded();
    let metrics = Metrics("127.0.0.1:9000".parse().unwrap());
    metrics.assert_count("sessions", &[("coverage", "enforced")], 2);
    assert_eq!(property("NRestarts"), "0");
}

fn a_bad_policy_changes_nothing(server: &mut Server) {
    stage("a bad policy");
    let pid = property("MainPID");
    system::write_policy("version: 1\nmdoe: observe\n");
    sh("! systemctl reload guard-agent");
    let complaint = sh("! dpkg -i /opt/test/new.deb");
    assert!(complaint.contains("mdoe"), "{complaint}");
    assert_eq!(property("MainPID"), pid);
    server.assert_guarded();
    system::write_policy(POLICY);
}

fn crash() {
    stage("kill -9");
    let pid = property("MainPID");
    sh(&format!("kill -9 {pid}"));
    eventually(|| {
        let now = [property("NRestarts"), property("ActiveState")];
        (now == ["1", "active"]).then_some(()).ok_or(now.join(" "))
    });
}

fn remove(server: &mut Server) {
    stage("remove");
    assert!(server.is_spliced());
    let said = sh("dpkg -r guard-agent");
    assert!(said.contains("go on unguarded"), "{said}");
    await_log("undid every splice");
    assert!(!server.is_spliced());
    server.assert_unguarded();
    assert_eq!(property("ActiveState"), "inactive");
    assert!(!Path::new("/usr/bin/guard-agent").exists());
    assert_eq!(fs::read_to_string(system::POLICY_FILE).unwrap(), POLICY);
}

fn purge() {
    stage("policy-rc.d and purge");
    let forbid = Path::new("/usr/sbin/policy-rc.d");
    fs::write(forbid, "#!/bin/sh\nexit 101\n").unwrap();
    fs::set_permissions(forbid, fs::Permissions::from_mode(0o755)).unwrap();
    sh("dpkg -i /opt/test/new.deb");
    assert_eq!(property("ActiveState"), "inactive");
    fs::remove_file(forbid).unwrap();
    sh("cd /var/lib/guard-agent && guard-agent verify --key signing.pub receipts.jsonl");

    let said = sh("dpkg -P guard-agent");
    assert!(said.contains("kept in /var/lib/guard-agent"), "{said}");
    assert_eq!(sh("find /etc /var/lib/systemd -name '*guard-agent*'"), "");
    sh("cd /var/lib/guard-agent && test -s receipts.jsonl -a -s signing.key");
}

fn tarball(server: &mut Server) {
    stage("the tarball");
    sh("mkdir /etc/guard-agent");
    system::write_policy(POLICY);
    sh("cd /tmp && tar -xf /opt/test/agent.tar && guard-agent-*/install.sh");
    sh("test -d /etc/guard-agent/policy.d");
    server.assert_guarded();
    sh("systemctl stop guard-agent");
    assert_eq!(property("Result"), "success");
    assert!(!server.is_spliced());
    sh("/usr/local/share/guard-agent/uninstall.sh");
    assert_eq!(sh("find /usr/local /etc/systemd -name '*guard-agent*'"), "");
}
