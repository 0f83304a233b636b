//! The agent's own image, built from the Containerfile on an imported base, under `--privileged`.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::Value;

use super::{IMAGE, Podman, TAG};
use crate::harness::message::{assert_refused, denied_call, echo, text_of};
use crate::harness::needs::checkout;
use crate::harness::{Cgroup, Client, Mock, POLICY, Wire, eventually, run_to_end, shell};

const AGENT: &str = env!("CARGO_BIN_EXE_guard-agent");
const AGENT_IMAGE: &str = "localhost/guard-agent";

fn build() -> Podman {
    let podman = Podman::with_libraries_of(AGENT.as_ref());
    let context = podman.files.path("context");
    let mut stage = shell(r#"cp -R "$1" "$3" && strip -o "$3/guard-agent" "$2""#);
    stage.arg(checkout("deploy")).arg(AGENT).arg(&context);
    let mut build = podman.command("build");
    build.args(["--layers=false", "--pull=never", "--tag", AGENT_IMAGE]);
    build.arg(format!("--build-arg=BASE={IMAGE}:{TAG}"));
    build.arg("--file");
    build.args([context.join("container/Containerfile"), context]);
    for step in [stage, build] {
        let outcome = run_to_end(step, "");
        assert_eq!(outcome.code, Some(0), "{outcome:?}");
    }
    podman
}

fn mount(run: &mut Command, from: &std::path::Path, to: &str) {
    run.arg(format!("--volume={}:{to}", from.display()));
}

#[test]
fn in_its_own_pid_namespace_it_blocks_a_call() {
    require!(Kernel, Podman);
    let (home, mock) = (Cgroup::new(), Mock::new());
    let podman = build();
    let mut run = podman.run(&home);
    mount(&mut run, mock.files.root(), "/records");
    let policy = podman.files.write("policy.yaml", POLICY);
    mount(&mut run, &policy, "/etc/guard-agent/policy.yaml:ro");
    run.args(["--privileged", AGENT_IMAGE]);
    run.args(["--", "/mock-server", "/records"]);
    let (mut container, mut client) = Client::spawn(run, Wire::Pipes);
    assert_refused(&client.ask(denied_call(1)), 1, "tools.deny");
    assert_eq!(text_of(&client.ask(echo(2, "hi"))), "hi");
    assert_eq!(mock.acted(), ["echo"]);
    client.close_input();
    assert!(container.wait().success());
}

fn manifest(kind: &str) -> Value {
    let text = fs::read_to_string(checkout("deploy/kubernetes/guard-agent.yaml")).unwrap();
    let parse = |document| serde_saphyr::from_str::<Value>(document).unwrap();
    let mut documents = text.split("\n---\n").map(parse);
    documents.find(|it| it["kind"] == kind).unwrap()
}

/// As the kubelet writes a ConfigMap: a new folder, and then a swap of the link to it.
fn publish(podman: &Podman, version: &str, policy: &str) {
    let path = |name| podman.files.path("policy").join(name);
    (podman.files).write(&format!("policy/{version}/policy.yaml"), policy);
    symlink(version, path("..data_tmp")).unwrap();
    fs::rename(path("..data_tmp"), path("..data")).unwrap();
    if !path("policy.yaml").is_symlink() {
        symlink("..data/policy.yaml", path("policy.yaml")).unwrap();
    }
}

/// The DaemonSet's container, with its mounts and arguments, but on `scope` and not the host.
fn as_the_daemon_set(podman: &Podman, home: &Cgroup, scope: &Cgroup) -> Command {
    let daemon_set = manifest("DaemonSet");
    let container = &daemon_set["spec"]["template"]["spec"]["containers"][0];
    let mut run = podman.run(home);
    run.args([
        "--privileged",
        "--read-only",
        "--pid=host",
        "--cgroupns=host",
    ]);
    for volume in container["volumeMounts"].as_array().unwrap() {
        let from = match volume["name"].as_str().unwrap() {
            "cgroups" => "/sys/fs/cgroup".into(),
            name => podman.files.path(name),
        };
        fs::create_dir_all(&from).unwrap();
        let mode = if volume["readOnly"] == true {
            "ro"
        } else {
            "rw"
        };
        let to = volume["mountPath"].as_str().unwrap();
        mount(&mut run, &from, &format!("{to}:{mode}"));
    }
    let (host, flags) = container["args"].as_array().unwrap().split_first().unwrap();
    assert_eq!(host, "--host");
    run.args([AGENT_IMAGE, "--cgroup"]).arg(scope.path());
    run.args(flags.iter().map(|flag| flag.as_str().unwrap()));
    run
}

#[test]
fn as_a_daemon_set_it_guards_outside_follows_its_config_map_and_undoes_its_splices() {
    require!(Kernel, Podman);
    let (home, scope, mock) = (Cgroup::new(), Cgroup::new(), Mock::new());
    let podman = build();
    let config_map = manifest("ConfigMap");
    let shipped = config_map["data"]["policy.yaml"].as_str().unwrap();
    publish(&podman, "..first", shipped);
    let (mut agent, _) = Client::spawn(as_the_daemon_set(&podman, &home, &scope), Wire::Pipes);
    let await_log = |text| {
        eventually(|| {
            let log = agent.stderr();
            assert!(log.contains(text) || !agent.has_exited(), "it has exited");
            log.contains(text).then_some(()).ok_or(log)
        });
    };
    await_log("guarding /");

    let (server, mut client) = Client::spawn(scope.enter(&mock.command()), Wire::Pipes);
    assert_eq!(text_of(&client.ask(denied_call(1))), "done");
    publish(&podman, "..second", POLICY);
    await_log("reloaded ");
    assert_refused(&client.ask(denied_call(2)), 2, "tools.deny");
    assert_ne!(server.streams(), client.pipes());

    let mut stop = podman.command("stop");
    stop.args(["--time=50", &podman.container()]);
    assert_eq!(run_to_end(stop, "").code, Some(0));
    await_log("undid every splice");
    assert!(agent.wait().success());
    assert_eq!(server.streams(), client.pipes());
    assert_eq!(text_of(&client.ask(denied_call(3))), "done");
    assert!(podman.files.path("state/receipts.jsonl").exists());
}
