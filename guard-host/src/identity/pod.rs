//! The Kubernetes pod that a process runs in.
//!
//! The kubelet names a pod's cgroup after its uid, and its log folder `NAMESPACE_NAME_UID`. So no
//! credential for the API server is needed, and nothing that the pod says of itself is believed.

use std::{fs, path::Path};

use procfs::ProcessCGroup;
use serde::{Deserialize, Serialize};

const LOG_FOLDERS: &str = "/var/log/pods";

/// A pod, by the names that `kubectl` takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
}

impl Pod {
    pub(super) fn of(cgroups: &[ProcessCGroup]) -> Option<Self> {
        let uid = cgroups.iter().find_map(|it| uid_in(&it.pathname))?;
        Self::with_uid(&uid, Path::new(LOG_FOLDERS))
    }

    fn with_uid(uid: &str, log_folders: &Path) -> Option<Self> {
        fs::read_dir(log_folders).ok()?.flatten().find_map(|entry| {
            let folder = entry.file_name();
            // Neither name can hold an underscore.
            let (namespace, rest) = folder.to_str()?.split_once('_')?;
            let (name, found) = rest.split_once('_')?;
            (found == uid).then(|| Self {
                namespace: namespace.into(),
                name: name.into(),
            })
        })
    }
}

/// The outermost, because a pod may name the cgroups below its own, as a user, a service or
/// another container may below theirs.
fn uid_in(cgroup: &str) -> Option<String> {
    let may_be_delegated = |part: &str| {
        ["user.slice", "docker"].contains(&part)
            || part.ends_with(".scope")
            || part.ends_with(".service")
            || part.starts_with("lxc.payload")
    };
    (cgroup.split('/'))
        .take_while(|part| !may_be_delegated(part))
        .skip_while(|part| !part.contains("kubepods"))
        .find_map(|part| match part.strip_suffix(".slice") {
            // systemd reserves the dash for nesting.
            Some(slice) => Some(slice.rsplit_once("-pod")?.1.replace('_', "-")),
            None => part.strip_prefix("pod").map(String::from),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "0a1b2c3d-1111-4222-8333-444455556666";

    fn uid_of(pattern: &str) -> Option<String> {
        let path = pattern.replace("U_ID", &UID.replace('-', "_"));
        uid_in(&path.replace("UID", UID))
    }

    #[test]
    fn each_cgroup_driver_and_class_gives_the_uid() {
        for path in [
            "/kubepods/podUID/abc",
            "/kubepods/besteffort/podUID/abc",
            "/kubepods.slice/kubepods-podU_ID.slice/crio-abc.scope",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podU_ID.slice/x.scope",
            "/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_ID.slice/x.scope",
        ] {
            assert_eq!(uid_of(path).as_deref(), Some(UID), "{path}");
        }
    }

    #[test]
    fn a_cgroup_that_a_pod_or_a_user_has_named_is_not_believed() {
        let nested = uid_of("/kubepods/podUID/abc/kubepods/pod123/def");
        assert_eq!(nested.as_deref(), Some(UID));
        for path in [
            "/user.slice/user-1000.slice/user@1000.service/kubepods/podUID",
            "/system.slice/podUID",
            "/system.slice/docker-abc.scope/kubepods/podUID",
            "/system.slice/runner.service/kubepods/podUID",
            "/docker/abc/kubepods/podUID",
            "/kubepods.slice/kubepods-burstable.slice",
            "/",
        ] {
            assert_eq!(uid_of(path), None, "{path}");
        }
    }

    #[test]
    fn the_log_folder_gives_the_names() {
        let logs = tempfile::tempdir().unwrap();
        for folder in ["stray", "team_other_123", &format!("team_web-0.a_{UID}")] {
            fs::create_dir(logs.path().join(folder)).unwrap();
        }
        let pod = Pod::with_uid(UID, logs.path()).unwrap();
        assert_eq!((&*pod.namespace, &*pod.name), ("team", "web-0.a"));
        assert_eq!(Pod::with_uid("12", logs.path()), None);
        assert_eq!(Pod::with_uid(UID, &logs.path().join("missing")), None);
    }
}
