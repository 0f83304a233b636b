//! `doctor` passes on a sound host, and names what has really been taken away.

use std::net::SocketAddr;
use std::process::Command;

use rustix::net;
use serde_json::{Value, json};

use crate::cli::prerequisites::{Installation, as_a_user, with_private_mounts};
use crate::harness::message::{self, assert_refused};
use crate::harness::{
    Agent, Cgroup, Launcher, Mock, POLICY, Site, Wire, guard_agent, run_to_end, words,
};

struct Report(Value);

impl Report {
    fn of(command: Command) -> Self {
        let run = run_to_end(command, "");
        let report = Self(serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}")));
        let has_failed = !report.with("failed").is_empty();
        assert_eq!(
            (run.code, &report.0["ok"]),
            (Some(has_failed.into()), &json!(!has_failed))
        );
        report
    }

    fn checks(&self) -> impl Iterator<Item = &Value> {
        self.0["checks"].as_array().unwrap().iter()
    }

    fn with(&self, status: &str) -> Vec<&str> {
        let checks = self.checks().filter(|it| it["status"] == status);
        checks.map(|it| it["name"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn assert(&self, name: &str, status: &str, detail: &str) {
        let check = self.checks().find(|it| it["name"] == name).unwrap();
        let says = check["detail"].as_str().unwrap().contains(detail);
        assert!(check["status"] == status && says, "{check}");
        assert_eq!(
            check["fix"].is_string(),
            ["failed", "warning"].contains(&status)
        );
    }
}

fn doctor(host: &Installation) -> Command {
    let mut command = host.agent("doctor");
    command.arg("--json");
    command
}

#[test]
fn a_sound_host_passes_and_nothing_is_left() {
    require!(Kernel);
    let (host, cgroup) = (Installation::new(), Cgroup::new());
    let report = Report::of(cgroup.enter(&doctor(&host)));
    let troubled = [report.with("failed"), report.with("skipped")].concat();
    assert!(troubled.is_empty(), "{}", report.0);
    report.assert("splice", "ok", "refused");
    report.assert("agent", "warning", "none is running");
    assert!(!host.0.path("state").exists());
    let mut entries = cgroup.path().read_dir().unwrap();
    assert!(!entries.any(|it| it.unwrap().path().is_dir()));
}

#[test]
fn an_agent_that_guards_the_doctor_is_not_disturbed() {
    require!(Kernel);
    let (agent, mock) = (Agent::guarding_cgroup(POLICY), Mock::new());
    let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
    assert_refused(&client.ask(message::denied_call(1)), 1, "tools.deny");
    let mut doctor = guard_agent("doctor");
    doctor
        .args(["--json", "--state-dir"])
        .arg(agent.state_dir());
    doctor.arg("--policy").arg(agent.files.path("policy.yaml"));
    let report = Report::of(agent.scope().enter(&doctor));
    report.assert("splice", "ok", "refused");
    report.assert("agent", "ok", "sessions: 1");
    assert_refused(&client.ask(message::denied_call(2)), 2, "tools.deny");
    assert!(!agent.metrics().page().contains("server=\"guard-agent\""));
    assert!(
        !agent.process.stderr().contains("warn"),
        "{}",
        agent.process.stderr()
    );
}

#[test]
fn without_root_it_says_what_it_skipped() {
    require!(Kernel);
    let report = Report::of(as_a_user().launching(&doctor(&Installation::new())));
    assert_eq!(
        report.with("skipped"),
        ["probes", "splice", "connect_hooks", "sk_lookup"]
    );
    report.assert("privileges", "warning", "not root");
    report.assert("seccomp", "ok", "refused");
    assert!(report.with("failed").is_empty(), "{}", report.0);
}

#[test]
fn what_the_host_lacks_is_named() {
    require!(Kernel);
    let host = Installation::new();
    let under = |launcher: Command| Report::of(launcher.launching(&doctor(&host)));
    let without = |capabilities: &str| {
        let mut setpriv = Command::new("setpriv");
        setpriv.args(["--inh-caps=-all", "--bounding-set", capabilities]);
        under(setpriv)
    };
    under(with_private_mounts("mount -t tmpfs none /sys/kernel/btf"))
        .assert("btf", "failed", "vmlinux");
    let report = under(with_private_mounts("umount --all --lazy --types cgroup2"));
    report.assert("cgroup2", "failed", "a mounted cgroup2");
    report.assert("splice", "skipped", "cgroup2");
    let report = without("-sys_ptrace,-sys_admin,-bpf");
    assert_eq!(
        report.with("failed"),
        ["privileges", "ptrace", "pidfd_getfd", "probes"]
    );
    let report = without("-setuid");
    report.assert("worker_account", "failed", "cannot give up root");
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--fork", "--mount-proc"]);
    let report = under(unshare);
    report.assert("pid_namespace", "warning", "not the host's");
    report.assert("splice", "ok", "refused");
}

#[test]
fn a_kernel_that_refuses_the_sandboxes_is_found_out() {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
    let host = Installation::new();
    let refused = [libc::SYS_seccomp, libc::SYS_landlock_create_ruleset].map(|it| (it, Vec::new()));
    let (answer, cpu) = (
        SeccompAction::Errno(libc::ENOSYS as u32),
        std::env::consts::ARCH,
    );
    let filter = SeccompFilter::new(
        refused.into(),
        SeccompAction::Allow,
        answer,
        cpu.try_into().unwrap(),
    );
    let (filter, doctor) = (
        BpfProgram::try_from(filter.unwrap()).unwrap(),
        doctor(&host),
    );
    let filtered = std::thread::spawn(move || {
        seccompiler::apply_filter(&filter).unwrap();
        Report::of(as_a_user().launching(&doctor))
    });
    let report = filtered.join().unwrap();
    report.assert("landlock", "failed", "no Landlock");
    report.assert("seccomp", "failed", "");
}

#[test]
fn a_bad_policy_a_lost_base_and_a_bad_state_directory() {
    let host = Installation::new();
    let check = || Report::of(as_a_user().launching(&doctor(&host)));
    let site = Site::serving(POLICY.as_bytes());
    let digest = guard_engine::Digest::of(POLICY);
    let extends =
        json!({"version": 1, "extends": {"url": site.url(), "sha256": digest.to_string()}});
    host.0.write("policy.yaml", extends.to_string());
    check().assert("policy_base", "ok", "verified");
    assert!(!host.0.path("state").exists());

    let mut wrap = host.agent("wrap");
    wrap.args(["--server", "true", "--", "true"]);
    assert_eq!(run_to_end(as_a_user().launching(&wrap), "").code, Some(0));
    site.answer("503 Busy", b"");
    let report = check();
    report.assert("policy", "ok", "valid");
    report.assert("policy_base", "failed", "503");

    host.0.write("policy.yaml", "version: 1\ntool: x\n");
    std::fs::remove_dir_all(host.0.path("state")).unwrap();
    host.0.write("state", "");
    let report = check();
    report.assert("policy", "failed", "policy.yaml:2:1");
    report.assert("state_dir", "failed", "Not a directory");
}

#[test]
fn each_upstream_is_tried() {
    let (host, mock, site) = (Installation::new(), Mock::new(), Site::serving(b""));
    site.answer("401 Unauthorized", b"");
    // Bound, so that nobody else gets the port, and not listening.
    let socket = net::socket(net::AddressFamily::INET, net::SocketType::STREAM, None).unwrap();
    net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let closed = SocketAddr::try_from(net::getsockname(&socket).unwrap()).unwrap();
    let upstreams = json!({
        "good": {"command": words(&mock.command())},
        "absent": {"command": ["/no/such/program"]},
        "quits": {"command": ["true"]},
        "mute": {"command": ["sleep", "600"]},
        "keyless": {"command": ["true"], "env": {"KEY": {"env": "NO_SUCH_VARIABLE"}}},
        "locked": {"url": site.url()},
        "closed": {"url": format!("http://{closed}/mcp")},
        "denied": {"command": ["true"]},
    });
    let policy = json!({"version": 1, "gateway": {"upstreams": upstreams}, "servers": {"denied": {"launch": "deny"}}});
    host.0.write("policy.yaml", policy.to_string());
    let mut command = doctor(&host);
    command.args(["--upstream-timeout", "5s"]);
    let report = Report::of(command);
    report.assert("upstream.good", "ok", "tools listed");
    assert!(
        String::from_utf8(mock.received())
            .unwrap()
            .contains("tools/list")
    );
    report.assert("upstream.absent", "failed", "No such file");
    report.assert("upstream.quits", "failed", "has ended");
    report.assert("upstream.mute", "failed", "no answer in 5s");
    report.assert("upstream.keyless", "failed", "NO_SUCH_VARIABLE is not set");
    report.assert("upstream.locked", "failed", "401");
    report.assert("upstream.closed", "failed", "refused");
    report.assert("upstream.denied", "skipped", "denies");
}
