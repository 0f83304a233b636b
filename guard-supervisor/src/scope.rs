//! The cgroup whose processes are guarded. Nothing outside it is read, stopped or traced.

use std::{
    ffi::OsStr,
    fs,
    fs::File,
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use nix::{
    sys::statfs::{CGROUP2_SUPER_MAGIC, statfs},
    unistd::Pid,
};
use procfs::process::{MountInfo, Process};
use rustix::fs::{
    inotify,
    inotify::{CreateFlags, WatchFlags},
};

/// A cgroup with all that are below it.
pub struct Scope {
    directory: File,
    path: PathBuf,
    /// Its path as `/proc/PID/cgroup` gives it.
    name: PathBuf,
    made_by_agent: bool,
}

/// The mounts of the cgroup2 hierarchy that can be reached.
pub struct Hierarchy(Vec<MountInfo>);

impl Hierarchy {
    pub fn find() -> Option<Self> {
        let mut mounts = Process::myself().ok()?.mountinfo().ok()?.0;
        mounts.retain(|mount| mount.fs_type == "cgroup2" && is_cgroup(&mount.mount_point));
        mounts.sort_by_key(|mount| mount.root.len());
        (!mounts.is_empty()).then_some(Self(mounts))
    }

    pub fn host(&self) -> anyhow::Result<Scope> {
        self.existing(
            &self
                .0
                .first()
                .context("cgroup2 is not mounted")?
                .mount_point,
        )
    }

    pub fn existing(&self, given: &Path) -> anyhow::Result<Scope> {
        let path = given
            .canonicalize()
            .with_context(|| format!("cannot open the cgroup {}", given.display()))?;
        ensure!(
            is_cgroup(&path) && path.is_dir(),
            "{} is not a cgroup2 directory",
            given.display()
        );
        let name = self.0.iter().find_map(|mount| {
            Some(Path::new(&mount.root).join(path.strip_prefix(&mount.mount_point).ok()?))
        });
        let name = name.with_context(|| format!("{} is on no known mount", given.display()))?;
        Ok(Scope {
            directory: File::open(&path)?,
            path,
            name,
            made_by_agent: false,
        })
    }

    /// A new cgroup below the agent's own, so that the limits which are set there still apply.
    pub fn create(&self) -> anyhow::Result<Scope> {
        let own = cgroup_of(Pid::this()).context("the agent is in no cgroup2 group")?;
        let parent = self
            .0
            .iter()
            .find_map(|mount| Some(mount.mount_point.join(own.strip_prefix(&mount.root).ok()?)));
        let parent = parent.context("the agent's own cgroup is not mounted")?;
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
        let path = parent.join(format!("guard-agent-{}-{}", Pid::this(), now.tv_sec));
        fs::create_dir(&path)
            .with_context(|| format!("cannot create the cgroup {}", path.display()))?;
        self.made_earlier(&path)
    }

    /// One that [`Self::create`] made, be it for another supervisor.
    pub fn made_earlier(&self, path: &Path) -> anyhow::Result<Scope> {
        Ok(Scope {
            made_by_agent: true,
            ..self.existing(path)?
        })
    }
}

impl Scope {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The kernel's number for the cgroup, by whichever path it is reached.
    pub fn id(&self) -> io::Result<u64> {
        Ok(self.directory.metadata()?.ino())
    }

    pub fn is_removed(&self) -> bool {
        self.path.metadata().ok().map(|it| it.ino()) != self.id().ok()
    }

    /// It can be read once the cgroup may have been emptied or removed.
    pub fn watch(&self) -> io::Result<OwnedFd> {
        let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        inotify::add_watch(&watch, self.path.join(".."), WatchFlags::DELETE)?;
        // The root has no such file, and is never empty.
        if self.name.parent().is_some() {
            inotify::add_watch(&watch, self.path.join("cgroup.events"), WatchFlags::MODIFY)?;
        }
        Ok(watch)
    }

    pub fn contains(&self, pid: Pid) -> bool {
        cgroup_of(pid).is_some_and(|cgroup| cgroup.starts_with(&self.name))
    }

    pub fn processes(&self) -> Vec<Pid> {
        self.cgroups()
            .iter()
            .flat_map(|cgroup| members(cgroup))
            .collect()
    }

    /// The scope and the cgroups below it, parents first.
    fn cgroups(&self) -> Vec<PathBuf> {
        let mut found = vec![self.path.clone()];
        let mut next = 0;
        while let Some(cgroup) = found.get(next) {
            // A cgroup may be removed at any time.
            let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            found.extend(folders.map(|entry| entry.path()));
            next += 1;
        }
        found
    }

    pub fn open_for_joining(&self) -> io::Result<OwnedFd> {
        Ok(File::options()
            .write(true)
            .open(self.path.join("cgroup.procs"))?
            .into())
    }

    /// Removes a cgroup that the agent made, moving what still runs there to its parent.
    pub fn dissolve(&self) {
        if self.made_by_agent
            && let Err(error) = self.remove()
        {
            log::warn!("cannot remove the cgroup {}: {error}", self.path.display());
        }
    }

    fn remove(&self) -> io::Result<()> {
        const ATTEMPTS: usize = 100;
        let parent = self.path.with_file_name("cgroup.procs");
        let mut result = Ok(());
        for _ in 0..ATTEMPTS {
            for pid in self.processes() {
                // One that has exited needs no move.
                let _ = fs::write(&parent, pid.to_string());
            }
            result = self.cgroups().iter().rev().try_for_each(fs::remove_dir);
            if result.is_ok() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        result
    }

    pub fn children(&self, pid: Pid) -> Vec<Pid> {
        // A kernel may be built without these files.
        if !Path::new("/proc/thread-self/children").exists() {
            let mut all = self.processes();
            all.retain(|it| crate::target::parent(*it).is_ok_and(|parent| parent == pid));
            return all;
        }
        let threads = fs::read_dir(format!("/proc/{pid}/task"));
        let threads = threads.into_iter().flatten().flatten();
        let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
        let all = lists.collect::<Vec<_>>().join(" ");
        let numbers = all.split_whitespace().filter_map(|it| it.parse().ok());
        numbers.map(Pid::from_raw).collect()
    }
}

impl AsFd for Scope {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.directory.as_fd()
    }
}

fn is_cgroup(path: &Path) -> bool {
    statfs(path).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
}

fn cgroup_of(pid: Pid) -> Option<PathBuf> {
    // A user names the cgroups below their own, with any bytes.
    let text = guard_host::process::file(pid, "cgroup").ok()?;
    let path = (text.split(|byte| *byte == b'\n')).find_map(|line| line.strip_prefix(b"0::"))?;
    Some(OsStr::from_bytes(path).into())
}

fn members(cgroup: &Path) -> Vec<Pid> {
    let text = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    // A process of another pid namespace is listed as 0.
    text.lines()
        .filter_map(|line| line.parse().ok())
        .filter(|pid| *pid > 0)
        .map(Pid::from_raw)
        .collect()
}
