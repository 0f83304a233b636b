//! Whether a process is in a frozen cgroup, as under `docker pause`.
//!
//! Such a process can be seized, but runs nothing until it is thawed.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::unistd::Pid;
use procfs::process::{MountInfo, Process};

static MOUNTS: LazyLock<Vec<MountInfo>> = LazyLock::new(|| {
    let mounts = Process::myself().and_then(|it| it.mountinfo());
    let mut mounts = mounts.map(|it| it.0).unwrap_or_default();
    mounts.retain(|it| it.fs_type == "cgroup2" || it.super_options.contains_key("freezer"));
    mounts
});

static WAITS_FOR_THAWS: AtomicBool = AtomicBool::new(true);

/// A splice that a freeze has interrupted waits for the thaw, until the agent is about to exit.
pub fn stop_waiting_for_thaws() {
    WAITS_FOR_THAWS.store(false, Ordering::SeqCst);
}

pub(super) fn waits_for_thaws() -> bool {
    WAITS_FOR_THAWS.load(Ordering::SeqCst)
}

/// True from the moment that a freeze is asked for, under either version of cgroups.
pub fn is_frozen(pid: Pid) -> bool {
    let memberships = guard_host::process::file(pid, "cgroup").unwrap_or_default();
    let says = |file: PathBuf, start: &str| {
        fs::read_to_string(file).is_ok_and(|text| text.starts_with(start))
    };
    String::from_utf8_lossy(&memberships).lines().any(|line| {
        match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", cgroup] => folders("cgroup2", cgroup)
                .any(|folder| (folder.ancestors()).any(|it| says(it.join("cgroup.freeze"), "1"))),
            [_, controllers, cgroup] if controllers.split(',').any(|it| it == "freezer") => {
                folders("cgroup", cgroup).any(|folder| says(folder.join("freezer.state"), "FR"))
            }
            _ => false,
        }
    })
}

fn folders<'a>(file_system: &'a str, cgroup: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
    let mounts = MOUNTS.iter().filter(move |it| it.fs_type == file_system);
    mounts.filter_map(move |mount| {
        let below = Path::new(cgroup).strip_prefix(&mount.root).ok()?;
        Some(mount.mount_point.join(below))
    })
}
