//! The manifests as they are shipped, on a cluster of one node.

mod control_plane;
mod listeners;
mod workload;

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use super::{images, node};
use crate::harness::guest::stage;
use crate::harness::needs::{checkout, is_test_guest};
use crate::harness::{Busy, Metrics, POLICY, Server};
use control_plane::{kubectl, start_with_images};
use listeners::Listeners;

const REPOSITORY: &str = "registry.example.com/guard-agent";
const AGENTS: &str = "--namespace guard-agent";

#[test]
#[ignore = "needs a cluster"]
fn the_daemon_set_guards_a_node_and_its_pods_through_updates() {
    assert!(is_test_guest(), "use `cargo xtask test-cluster`");
    let [shipped, next] =
        [env!("CARGO_PKG_VERSION"), "next"].map(|it| format!("{REPOSITORY}:{it}"));
    start_with_images(&[
        (images::AGENT, &shipped),
        (images::AGENT, &next),
        (images::SERVER, images::SERVER),
    ]);
    let mut on_node = node::server();
    install();
    the_pod_monitor_leads_to_the_metrics();
    enforce(&mut on_node);

    stage("a server in a pod");
    let mut servers = [on_node, workload::server()];
    assert_guarded(&mut servers);
    let table = kubectl(&format!(
        "{AGENTS} exec ds/guard-agent -- guard-agent status"
    ));
    assert!(table.contains("(pod team/editor)"), "{table}");

    stage("a rolling update");
    let servers = replace_agent(servers, |_| {
        kubectl(&format!(
            "{AGENTS} set image ds/guard-agent guard-agent={next}"
        ));
        await_rollout();
    });
    assert_eq!(agent_pod()["spec"]["containers"][0]["image"], next);

    stage("kubectl delete pod");
    let servers = replace_agent(servers, |name| {
        kubectl(&format!("{AGENTS} delete pod {name}"));
    });

    stage("HTTP servers");
    let listeners = Listeners::start();
    listeners.await_guarded();

    let pid = servers[0].process.pid().as_raw_pid();
    uninstall(servers);
    listeners.assert_unguarded();
    check_receipts(pid);
    stage("done");
}

fn install() {
    stage("kubectl apply");
    workload::create_namespace();
    workload::assert_priority_class_needs_a_quota();
    let folder = checkout("deploy/kubernetes");
    let said = kubectl(&format!("apply -k {}", folder.display()));
    assert!(!said.contains("Warning"), "{said}");
    await_rollout();
    // The kubelet has made it with mode 0755.
    let state = fs::metadata(node::STATE).unwrap();
    assert_eq!((state.uid(), state.mode() & 0o7777), (0, 0o711));
}

fn await_rollout() {
    kubectl(&format!(
        "{AGENTS} rollout status ds/guard-agent --timeout 10m"
    ));
}

fn pods(flags: &str) -> Vec<Value> {
    let list: Value = kubectl(&format!("get pods -o json {flags}"))
        .parse()
        .unwrap();
    list["items"].as_array().unwrap().clone()
}

/// The one pod, once there is one. It must never have been restarted.
fn agent_pod() -> Value {
    let pod = node::patiently(|| match &pods(AGENTS)[..] {
        [pod] => Ok(pod.clone()),
        all => Err(format!("{} pods", all.len())),
    });
    let restarts = pod["status"]["containerStatuses"][0]["restartCount"].as_u64();
    assert_eq!(restarts.unwrap_or(0), 0, "{pod:#}");
    pod
}

fn name_of(pod: &Value) -> String {
    pod["metadata"]["name"].as_str().unwrap().into()
}

/// The guest has no Prometheus Operator, so this follows the fields as that would.
fn the_pod_monitor_leads_to_the_metrics() {
    let text = fs::read_to_string(checkout("deploy/kubernetes/pod-monitor.yaml")).unwrap();
    let monitor: Value = serde_saphyr::from_str(&text).unwrap();
    let (spec, pod) = (&monitor["spec"], agent_pod());
    let (labels, endpoint) = (&pod["metadata"]["labels"], &spec["podMetricsEndpoints"][0]);
    assert_eq!(
        pod["metadata"]["namespace"],
        monitor["metadata"]["namespace"]
    );
    for (key, value) in spec["selector"]["matchLabels"].as_object().unwrap() {
        assert_eq!(&labels[key], value);
    }
    assert_eq!(labels[spec["jobLabel"].as_str().unwrap()], "guard-agent");
    let ports = pod["spec"]["containers"][0]["ports"].as_array().unwrap();
    let port = ports.iter().find(|it| it["name"] == endpoint["port"]);
    let host = pod["status"]["podIP"].as_str().unwrap();
    let address = format!("{host}:{}", port.unwrap()["containerPort"]);
    let path = endpoint["path"].as_str().unwrap();
    let (_, page) = Metrics(address.parse().unwrap()).get(path).unwrap();
    assert!(page.contains("mcp_guard_mode{"), "{page}");
}

fn enforce(server: &mut Server) {
    stage("a change to the ConfigMap");
    server.assert_unguarded();
    node::await_sessions(&[json!({"coverage": "observed", "mode": "observe"})]);
    let (before, patch) = (agent_pod(), json!({"data": {"policy.yaml": POLICY}}));
    kubectl(&format!(
        "{AGENTS} patch configmap guard-agent-policy --patch '{patch}'"
    ));
    node::await_sessions(&[json!({"coverage": "enforced", "mode": "enforce"})]);
    assert_eq!(name_of(&agent_pod()), name_of(&before));
}

fn assert_guarded(servers: &mut [Server; 2]) {
    servers.iter_mut().for_each(Server::assert_guarded);
    let pid = servers[0].process.pid().as_raw_pid();
    node::await_sessions(&[
        json!({"coverage": "enforced", "pid": pid, "pod": null, "namespace": null}),
        json!({"coverage": "enforced", "uid": 1000, "pod": "editor", "namespace": "team"}),
    ]);
}

/// Both sessions make calls all the while. `replace` gets the name of the old pod.
fn replace_agent(servers: [Server; 2], replace: impl FnOnce(&str)) -> [Server; 2] {
    let (old, busy) = (name_of(&agent_pod()), servers.map(Busy::start));
    replace(&old);
    let new = name_of(&agent_pod());
    assert_ne!(new, old);
    kubectl(&format!(
        "{AGENTS} wait pod/{new} --for condition=Ready --timeout 10m"
    ));
    let mut servers = busy.map(Busy::finish);
    assert_guarded(&mut servers);
    servers
}

fn uninstall(servers: [Server; 2]) {
    stage("kubectl delete daemonset");
    let (last, busy) = (name_of(&agent_pod()), servers.map(Busy::start));
    kubectl(&format!("{AGENTS} delete ds/guard-agent --wait=false"));
    // The cluster has no garbage collector to do that.
    kubectl(&format!("{AGENTS} delete pod {last}"));
    for mut server in busy.map(Busy::finish) {
        server.assert_unguarded();
    }
}

/// Three agents have written one chain. `pid` is that of the node's stdio server.
fn check_receipts(pid: i32) {
    stage("the receipts");
    let receipts = node::receipts();
    let refusals = |mut subject: Value| {
        (subject["decision"], subject["mode"]) = ("deny".into(), "enforce".into());
        node::count(&receipts, &subject)
    };
    assert_eq!(refusals(json!({"pod": "editor", "namespace": "team"})), 3);
    assert_eq!(refusals(json!({"pid": pid, "pod": null})), 3);
    assert!(refusals(json!({"pod": "web", "namespace": "team"})) > 0);
    let undone = "the agent has stopped; splices undone, whose sessions go on unguarded: 2";
    assert_eq!(node::count(&receipts, &json!({"detail": undone})), 3);
}
