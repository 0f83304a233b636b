//! How much memory this process may really use: the least that its cgroups and the host allow.

use std::{fs, path::Path};

use procfs::{Current, Meminfo, process::Process};

pub fn memory_cap() -> Option<u64> {
    let installed = Meminfo::current().ok().map(|memory| memory.mem_total);
    cgroup_limits().into_iter().flatten().chain(installed).min()
}

fn cgroup_limits() -> Option<Vec<u64>> {
    let own = Process::myself().ok()?;
    let (memberships, mounts) = (own.cgroups().ok()?, own.mountinfo().ok()?);
    let mut limits = Vec::new();
    for membership in memberships {
        let has_memory = membership.controllers.iter().any(|it| it == "memory");
        let mounts = mounts.iter().filter(|mount| match &*mount.fs_type {
            "cgroup2" => membership.hierarchy == 0,
            "cgroup" => has_memory && mount.super_options.contains_key("memory"),
            _ => false,
        });
        for mount in mounts {
            if let Ok(below) = Path::new(&membership.pathname).strip_prefix(&mount.root) {
                limits.extend(limits_along(&mount.mount_point, below));
            }
        }
    }
    Some(limits)
}

/// Those of a cgroup and its ancestors. A limit that is not set is no number, or a huge one.
fn limits_along(mount_point: &Path, cgroup: &Path) -> Vec<u64> {
    let read = |cgroup: &Path, name| fs::read_to_string(mount_point.join(cgroup).join(name)).ok();
    // Above `memory.high` a process with no swap is slowed almost to a halt.
    let unified = (cgroup.ancestors())
        .flat_map(|cgroup| ["memory.max", "memory.high"].map(|name| read(cgroup, name)));
    // Version 1 works it out itself, even for ancestors that a container cannot see.
    let legacy = read(cgroup, "memory.stat").and_then(|stat| {
        let mut lines = stat.lines();
        lines.find_map(|line| Some(line.strip_prefix("hierarchical_memory_limit ")?.to_owned()))
    });
    let texts = unified.chain([legacy]).flatten();
    texts.filter_map(|text| text.trim().parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_come_from_every_ancestor_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        let limits = |files: &[(&str, &str)]| {
            fs::create_dir_all(mount.path().join("slice/unit")).unwrap();
            (files.iter())
                .for_each(|(name, text)| fs::write(mount.path().join(name), text).unwrap());
            limits_along(mount.path(), Path::new("slice/unit"))
        };
        assert!(limits(&[("slice/unit/memory.max", "max\n")]).is_empty());
        let ancestors = [("slice/memory.high", "300\n"), ("memory.max", "400\n")];
        assert_eq!(limits(&ancestors), [300, 400]);
        let stat = "cache 0\nhierarchical_memory_limit 200\nhierarchical_memsw_limit 100\n";
        assert_eq!(limits(&[("slice/unit/memory.stat", stat)]), [300, 400, 200]);
    }
}
