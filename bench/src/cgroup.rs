//! A cgroup of the benchmark's own, so that the agent meets no process that it did not start.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};

use crate::peers;

/// A cgroup that the benchmark has made.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn new() -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let mount = procfs::mounts()?
            .into_iter()
            .find(|mount| mount.fs_vfstype == "cgroup2");
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = memberships
            .lines()
            .find_map(|line| line.strip_prefix("0::/"));
        let (mount, own) = mount.zip(own).context("cgroup2 is not mounted")?;
        let name = format!(
            "guard-bench-{}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Ordering::Relaxed)
        );
        let path = Path::new(&mount.fs_file).join(own).join(name);
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// A command that joins this cgroup and then becomes `command`.
    pub fn enter(&self, command: &Command) -> Result<Command> {
        let mut joiner = peers::command("enter")?;
        joiner.arg(&self.0);
        Ok(peers::launching(joiner, command))
    }

    pub fn members(&self) -> Result<Vec<procfs::process::Process>> {
        let pids = fs::read_to_string(self.0.join("cgroup.procs"))?;
        Ok(pids
            .lines()
            .filter_map(|pid| procfs::process::Process::new(pid.parse().ok()?).ok())
            .collect())
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // It cannot be removed until the killed have left it.
        for _ in 0..2000 {
            if fs::write(self.0.join("cgroup.kill"), "1")
                .and_then(|()| fs::remove_dir(&self.0))
                .is_ok()
            {
                return;
            }
            thread::sleep(Duration::from_millis(5));
        }
        eprintln!("cannot remove {}", self.0.display());
    }
}
