//! Somebody's pods, with servers in them.

use serde_json::{Value, json};

use super::control_plane::{self, kubectl};
use crate::ecosystem::cluster::images;
use crate::harness::guest::sh;
use crate::harness::{Mock, Server, Wire, shell};

pub fn create_namespace() {
    // The pod shares a folder with the test, which the cluster's default would forbid.
    let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
    let metadata = json!({"name": "team", "labels": labels});
    sh(&create(
        &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}),
    ));
    kubectl("--namespace team wait serviceaccount/default --for create --timeout 10m");
}

/// Shows that the cluster is as strict as GKE, so that the DaemonSet's pod owes its start to the quota.
pub fn assert_priority_class_needs_a_quota() {
    let mut pod = pod("critical", &["sleep", "1"], "/tmp");
    pod["spec"]["priorityClassName"] = "system-node-critical".into();
    let said = sh(&format!("! {}", create(&pod)));
    assert!(said.contains("insufficient quota"), "{said}");
}

/// The test reaches the pod's client through named pipes. Under `kubectl exec`, the agent would
/// guard kubectl as well, and a refusal there would say nothing about the pod.
pub fn server() -> Server {
    let mock = Mock::new();
    let folder = mock.files.root().to_str().unwrap();
    sh(&format!("cd {folder} && mkfifo in out"));
    let client = [
        "socat",
        "OPEN:/session/in,rdonly!!OPEN:/session/out,wronly",
        "EXEC:mock-server /session,pipes",
    ];
    start("editor", &client, &mock);
    let pipes = shell(&format!("cd {folder}; cat out & exec cat >in"));
    Server::start(pipes, mock, Wire::Pipes)
}

/// Returns once the pod runs. It has the mock's folder as `/session`.
pub fn start(name: &str, command: &[&str], mock: &Mock) {
    let folder = mock.files.root().to_str().unwrap();
    sh(&format!("chown -R 1000 {folder}"));
    sh(&create(&pod(name, command, folder)));
    kubectl(&format!(
        "--namespace team wait pod/{name} --for condition=Ready --timeout 10m"
    ));
}

fn create(object: &Value) -> String {
    format!(
        "echo '{object}' | {}",
        control_plane::command("create -f -")
    )
}

/// With the restrictions of a well-run pod, which the splice has to get past.
fn pod(name: &str, command: &[&str], folder: &str) -> Value {
    let container = json!({
        "name": "main",
        "image": images::SERVER,
        "command": command,
        "securityContext": {
            "runAsUser": 1000,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
            "appArmorProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [{"name": "session", "mountPath": "/session"}],
    });
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "team"},
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "containers": [container],
            "volumes": [{"name": "session", "hostPath": {"path": folder}}],
        },
    })
}
