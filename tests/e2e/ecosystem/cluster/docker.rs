//! The documented `docker run` commands, under Debian's Docker.

use std::fs;

use serde_json::json;

use super::{images, node};
use crate::harness::guest::{sh, stage};
use crate::harness::needs::{checkout, is_test_guest};
use crate::harness::{Busy, Launcher, Metrics, Mock, Scratch, Server, Wire, command, shell};

/// Only a server that is known by its image gets this rule.
const POLICY: &str = "version: 1
servers:
  notes:
    match: {package: notes}
    tools: {deny: [write_file]}
";

/// The command in a page of the manual that starts so, with its continuation lines.
fn documented(page: &str, start: &str) -> String {
    let text = fs::read_to_string(checkout(page)).unwrap();
    let joined = text.replace("\\\n", "");
    let found = joined.lines().find(|line| line.starts_with(start));
    found
        .unwrap_or_else(|| panic!("{page} has no `{start}`"))
        .into()
}

/// Leaves the guest as it was for the next test, whatever becomes of this one.
struct HostAgent;

impl Drop for HostAgent {
    fn drop(&mut self) {
        let script =
            "docker logs guard-agent; docker rm --force guard-agent; rm -r /etc/guard-agent";
        shell(&format!("{script} {}", node::STATE)).status().ok();
    }
}

#[test]
#[ignore = "needs Docker"]
fn the_readme_s_container_guards_a_server_that_docker_runs() {
    assert!(is_test_guest(), "use `cargo xtask test-cluster`");
    images::build();
    stage("the README's docker run");
    let _agent = HostAgent;
    fs::create_dir("/etc/guard-agent").unwrap();
    fs::write("/etc/guard-agent/policy.yaml", POLICY).unwrap();
    sh(&documented("README.md", "docker run -d"));
    let metrics = Metrics("127.0.0.1:9747".parse().unwrap());
    node::patiently(|| match metrics.get("/readyz") {
        Ok((200, _)) => Ok(()),
        other => Err(format!("/readyz gives {other:?}")),
    });

    stage("docker run -i");
    let mock = Mock::new();
    let volume = format!("--volume={0}:{0}", mock.files.root().display());
    let run = command("docker", &["run", "-i", "--rm", &volume, images::SERVER]);
    let inner = command("mock-server", &[mock.files.root().to_str().unwrap()]);
    let mut server = Server::start(run.launching(&inner), mock, Wire::Sockets);
    server.assert_guarded();
    let container = sh(&format!("docker ps -q -f ancestor={}", images::SERVER));
    let identity = json!({
        "server": "notes", "package": "notes", "package_version": "1.2.3", "container": container,
    });
    let mut session = identity.clone();
    (session["coverage"], session["pod"]) = ("enforced".into(), json!(null));
    node::await_sessions(&[session]);

    stage("docker stop");
    let busy = Busy::start(server);
    sh("docker stop guard-agent");
    let mut server = busy.finish();
    assert_eq!(sh("docker inspect -f {{.State.ExitCode}} guard-agent"), "0");
    server.assert_unguarded();
    server.client.close_input();
    assert!(server.process.wait().success());
    let mut refusal = identity;
    refusal["decision"] = "deny".into();
    let receipts = node::receipts();
    assert_eq!(node::count(&receipts, &refusal), 1, "{receipts:?}");
}

#[test]
#[ignore = "needs Docker"]
fn a_privileged_container_guards_its_own_client() {
    assert!(is_test_guest(), "use `cargo xtask test-cluster`");
    images::build();
    stage("a client in the agent's container");
    images::build_agent(&format!("--base {0} --tag {0}-guarded", images::CLIENT));
    let folder = Scratch::new();
    let policy = fs::read(checkout("demo/policy.yaml")).unwrap();
    folder.write("policy/policy.yaml", policy);
    let recipe = documented("docs/guide/fleet.md", "docker run -it");
    let recipe = recipe.replace("-- claude", "-- guard-demo client");
    // `-t` needs a terminal. The demo fails unless a call is redacted and another is blocked.
    let shown = sh(&format!(
        "cd {} && script --quiet --return --command '{recipe}' /dev/null",
        folder.root().display()
    ));
    assert!(shown.contains("tools.deny"), "{shown}");
}
