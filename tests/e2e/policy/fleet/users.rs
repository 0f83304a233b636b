//! Each user's own layer, and their groups.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use rustix::process::Signal;

use super::{await_refusal, denying, make_fifo, refuses};
use crate::harness::{
    Agent, Cgroup, Client, Launcher, MIB, Mock, POLICY, Process, Scratch, State, Wire, copy_program,
};

/// Ids with no account.
const ADA: u32 = 61_001;
const BOB: u32 = 61_002;

struct Seat {
    client: Client,
    _server: Process,
    _mock: Mock,
}

/// A session of the user `uid`, who is also in the group with the next id.
fn seat(agent: &Agent, uid: u32) -> Seat {
    let mock = Mock::new();
    let original = mock.command();
    let binary = mock.files.path(Mock::NAME);
    copy_program(original.get_program(), &binary);
    let entries = fs::read_dir(mock.files.root()).unwrap();
    for path in entries.map(|entry| entry.unwrap().path()) {
        fs::set_permissions(path, Permissions::from_mode(0o777)).unwrap();
    }
    let mut server = Command::new(binary);
    server.args(original.get_args());
    let mut setpriv = Command::new("setpriv");
    setpriv.args([format!("--reuid={uid}"), format!("--regid={uid}")]);
    setpriv.arg(format!("--groups={}", uid + 1));
    let (server, client) = agent.spawn(&setpriv.launching(&server), Wire::Pipes);
    Seat {
        client,
        _server: server,
        _mock: mock,
    }
}

#[test]
fn a_users_file_binds_that_user_alone_from_the_first_message() {
    require!(Kernel);
    let (agent, own) = (Agent::guarding_cgroup(POLICY), format!("users/{ADA}.yaml"));
    agent.files.write(&own, denying("mine"));
    let (mut ada, mut bob) = (seat(&agent, ADA), seat(&agent, BOB));
    assert!(refuses(&mut ada.client, "mine"));
    assert!(refuses(&mut ada.client, "write_file"));
    assert!(!refuses(&mut bob.client, "mine"));
    let state = State::at(agent.state_dir());
    let calls = state.await_audit(&["--tool", "mine"], 2);
    assert_ne!(calls[0]["policy_digest"], calls[1]["policy_digest"]);

    let bobs = format!("users/{BOB}.yaml");
    agent.files.write(&bobs, denying("new"));
    await_refusal(&mut bob.client, "new", true);
    agent.reload_and_wait(&denying("hosts"));
    assert!(refuses(&mut ada.client, "hosts") && refuses(&mut ada.client, "mine"));
    agent.reload_and_wait(&(denying("hosts") + "locked: true\n"));
    assert!(!refuses(&mut ada.client, "mine"));
    agent.reload_and_wait(POLICY);
    assert!(refuses(&mut ada.client, "mine"));
    fs::remove_file(agent.files.path(&own)).unwrap();
    await_refusal(&mut ada.client, "mine", false);
}

#[test]
fn a_change_just_before_a_session_binds_it() {
    require!(Kernel);
    let (homes, own) = (Scratch::new(), "a/b/policy.yaml");
    fs::set_permissions(homes.root(), Permissions::from_mode(0o755)).unwrap();
    let agent = Agent::guarding(Cgroup::new(), POLICY, |run| {
        let mut other = Command::new(run.get_program());
        let is_pattern = |word: &std::ffi::OsStr| word.to_string_lossy().contains("{uid}");
        other.args(run.get_args().map(|word| match is_pattern(word) {
            true => homes.path(own).into_os_string(),
            false => word.into(),
        }));
        *run = other;
    });
    let mock = Mock::new();
    let binds = |tool| {
        let (_server, mut client) = agent.spawn(&mock.command(), Wire::Pipes);
        refuses(&mut client, tool)
    };
    assert!(!binds("first") && !binds("first"));
    homes.write(own, denying("first"));
    assert!(binds("first") && binds("first"));
    homes.write(own, denying("second"));
    assert!(binds("second") && !binds("first"));
    homes.write("new/b/policy.yaml", denying("third"));
    fs::rename(homes.path("a"), homes.path("old")).unwrap();
    fs::rename(homes.path("new"), homes.path("a")).unwrap();
    assert!(binds("third") && !binds("second"));
}

#[test]
fn a_users_bad_file_leaves_their_last_good_one() {
    require!(Kernel);
    let (agent, own) = (Agent::guarding_cgroup(POLICY), format!("users/{ADA}.yaml"));
    let files = &agent.files;
    files.write(&own, denying("mine"));
    let (mut ada, mut bob) = (seat(&agent, ADA), seat(&agent, BOB));
    assert!(refuses(&mut ada.client, "mine"));

    let roots = files.write("roots.yaml", denying("secret"));
    fs::set_permissions(&roots, Permissions::from_mode(0o600)).unwrap();
    symlink(roots, files.path("link")).unwrap();
    make_fifo(&files.path("fifo"));
    files.write("large", denying("mine") + &"#".repeat(MIB / 2));
    files.write("loose", "version: 1\nmode: observe\n");
    for (bad, cause) in [
        ("link", "Permission denied"),
        ("fifo", "not a regular file"),
        ("large", "larger than 256 KiB"),
        ("loose", "`mode`"),
    ] {
        fs::rename(files.path(bad), files.path(&own)).unwrap();
        agent.process.await_log(cause);
        assert!(refuses(&mut ada.client, "mine") && !refuses(&mut ada.client, "secret"));
        assert!(refuses(&mut bob.client, "write_file"));
    }
    let metrics = agent.metrics();
    metrics.assert_count("user_policies_failing", &[], 1);
    metrics.assert_count("policy_load_failed", &[], 0);
    for session in agent.sessions(2) {
        let is_told = (session["policy_error"].as_str()).is_some_and(|it| it.contains("`mode`"));
        assert_eq!(is_told, session["uid"] == ADA, "{session}");
    }

    agent.signal_worker(Signal::KILL);
    agent.process.await_log("starting another");
    assert!(refuses(&mut ada.client, "mine"));
}

#[test]
fn a_group_that_the_kernel_gives_brings_its_role() {
    require!(Kernel);
    let role = "{groups: ['61002'], defaults: {tools: {deny: [echo]}}}";
    let agent = Agent::guarding_cgroup(&format!("{POLICY}roles: {{interns: {role}}}\n"));
    assert!(refuses(&mut seat(&agent, ADA).client, "echo"));
    assert!(!refuses(&mut seat(&agent, BOB + 1).client, "echo"));
}

#[test]
fn wrap_follows_its_users_file() {
    let (home, mock, own) = (
        Scratch::new(),
        Mock::new(),
        ".config/guard-agent/policy.yaml",
    );
    let mut server = mock.command();
    server.env("HOME", home.root());
    let (early, mut client) = Agent::wrapping(POLICY, Mock::NAME, &server);
    assert!(!refuses(&mut client, "mine"));
    home.write(own, denying("mine"));
    let (_late, mut other) = Agent::wrapping(POLICY, Mock::NAME, &server);
    assert!(refuses(&mut other, "mine"));
    await_refusal(&mut client, "mine", true);

    home.replace(own, "version: 1\ndefualts: {}\n");
    (early.metrics()).assert_count("user_policies_failing", &[], 1);
    assert!(refuses(&mut client, "mine"));
    assert!(early.process.stderr().contains("policy.yaml:2:1"));
}
