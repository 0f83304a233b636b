//! The facts that the agent finds out for the rules on arguments: addresses and real paths.

mod file_systems;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use crate::harness::message::{self, assert_refused};
use crate::harness::{
    Cgroup, Client, Launcher, Mock, Scratch, Session, Via, Wire, guard_agent, offline, shell,
};

test_every_way!(a_symlink_does_not_lead_out_of_an_allowed_folder);

fn a_symlink_does_not_lead_out_of_an_allowed_folder(via: Via) {
    let scratch = Scratch::new();
    let project = scratch.root().canonicalize().unwrap().join("project");
    fs::create_dir(&project).unwrap();
    symlink(scratch.root(), project.join("link")).unwrap();
    let policy = format!("version: 1\ndefaults: {{paths: {{allow: [{project:?}]}}}}\n");
    let mut session = Session::open_under(via, &policy);
    let mut read = |path| (session.client).ask(message::call(1, "echo", json!({"path": path})));

    assert_refused(&read(project.join("link/a")), 1, "paths.allow");
    assert_refused(&read("relative".into()), 1, "paths.allow");
    read(project.join("new/a"));
    assert_eq!(session.mock.acted(), ["echo"]);
}

/// `command` with no network, and with these names only. The mock connects to nothing.
fn knowing(hosts: &str, scratch: &Scratch, command: &Command) -> Command {
    fs::write(scratch.root().join("hosts"), hosts).unwrap();
    fs::write(scratch.root().join("nsswitch.conf"), "hosts: files\n").unwrap();
    let mut mount = shell(
        r#"for file in hosts nsswitch.conf; do mount --bind "$1/$file" "/etc/$file" || exit; done
        shift; exec "$@""#,
    );
    mount.arg(scratch.root());
    let mut unshare = Command::new("unshare");
    unshare.arg("--mount");
    offline(&unshare.launching(&mount.launching(command)))
}

#[test]
fn a_name_is_refused_for_where_it_leads() {
    require!(Kernel, Offline);
    let hosts = "203.0.113.7 public.test\n169.254.7.7 inward.test\n";
    for (subcommand, flags) in [("wrap", &["--server", Mock::NAME][..]), ("run", &[])] {
        let (scratch, mock, home) = (Scratch::new(), Mock::new(), Cgroup::new());
        let policy = scratch.root().join("policy.yaml");
        fs::write(&policy, "version: 1\n").unwrap();
        let mut agent = guard_agent(subcommand);
        agent.arg("--policy").arg(policy);
        agent.arg("--state-dir").arg(scratch.root().join("state"));
        agent.args(flags).arg("--");
        let agent = knowing(hosts, &scratch, &agent.launching(&mock.command()));
        let (_agent, mut client) = Client::spawn(home.enter(&agent), Wire::Pipes);
        client.ask(message::initialize("2025-06-18"));
        mock.clear_records();
        let mut fetch = |url| client.ask(message::call(1, "echo", json!({"url": url})));

        // The second time, the answers come from the cache.
        for _ in 0..2 {
            assert_refused(&fetch("http://inward.test/"), 1, "ssrf.link_local");
            fetch("http://missing.test/");
            fetch("http://public.test/");
        }
        assert_eq!(mock.acted(), ["echo"; 4]);
    }
}
