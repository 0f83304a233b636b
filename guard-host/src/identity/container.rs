//! The container that a process runs in.

use std::sync::LazyLock;

use procfs::ProcessCGroup;
use regex::Regex;

/// Docker, Podman, containerd and CRI-O all name a container's cgroup after its id.
static CONTAINER_ID: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new("(?:/|docker-|libpod-|containerd-|crio-)([0-9a-f]{12})[0-9a-f]{52}").ok()
});

/// The short form of the id.
pub fn of(cgroups: &[ProcessCGroup]) -> Option<String> {
    cgroups.iter().find_map(|cgroup| id_in(&cgroup.pathname))
}

fn id_in(cgroup: &str) -> Option<String> {
    // Most paths are too short, and spare the pattern its compilation.
    let pattern = (cgroup.len() > 64).then(|| CONTAINER_ID.as_ref())??;
    Some(
        pattern
            .captures_iter(cgroup)
            .last()?
            .get(1)?
            .as_str()
            .into(),
    )
}

#[cfg(test)]
mod tests {
    use super::id_in;

    #[test]
    fn each_runtime_s_cgroup_gives_the_id() {
        let id = "0123456789abcdef".repeat(4);
        for path in [
            "/docker/ID",
            "/system.slice/docker-ID.scope",
            "/machine.slice/libpod-ID.scope/container",
        ] {
            assert_eq!(
                id_in(&path.replace("ID", &id)).as_deref(),
                Some("0123456789ab"),
                "{path}"
            );
        }
        assert_eq!(id_in(&format!("/libpod-conmon-{id}.scope")), None);
        assert_eq!(id_in("/user.slice/user-1000.slice/session-3.scope"), None);
    }
}
