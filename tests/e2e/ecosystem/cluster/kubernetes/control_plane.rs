//! Starts the cluster that `tests/fixtures/cluster` describes.

use crate::ecosystem::cluster::{images, node};
use crate::harness::guest::{sh, stage};

/// The node's, from a range for documentation. The fixtures name it too.
const ADDRESS: &str = "192.0.2.1";

/// Runs a command that must succeed, and returns all that it prints.
#[track_caller]
pub fn kubectl(arguments: &str) -> String {
    sh(&command(arguments))
}

pub fn command(arguments: &str) -> String {
    format!("kubectl --kubeconfig /etc/kubernetes/kubeconfig.yaml {arguments}")
}

/// Returns once the node is ready. Each pair is an image of Docker's, and the cluster's name for it.
pub fn start_with_images(names: &[(&str, &str)]) {
    images::build();
    stage("hand the images to containerd");
    for (image, name) in names {
        sh(&format!("docker tag {image} {name}"));
    }
    let names = Vec::from_iter(names.iter().map(|it| it.1)).join(" ");
    sh(&format!(
        "docker save {names} | ctr --namespace k8s.io images import -"
    ));
    sh("systemctl stop docker.socket docker");

    stage("start the API server");
    sh(&format!(
        "ip link add node type dummy && ip address add {ADDRESS}/24 dev node && ip link set node up"
    ));
    sh(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=guest \
         -addext subjectAltName=IP:{ADDRESS} \
         -keyout /etc/kubernetes/tls.key -out /etc/kubernetes/tls.crt"
    ));
    sh("systemctl start kube-apiserver");
    stage("start the node");
    sh("systemctl start kube-controller-manager kube-scheduler kubelet");
    for state in ["create", "condition=Ready"] {
        kubectl(&format!(
            "wait node/{} --for {state} --timeout 10m",
            node::NAME
        ));
    }
}
