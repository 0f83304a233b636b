//! A server's descendants, from procfs.

use std::{fs, io, path::Path};

use nix::unistd::Pid;

use crate::supervisor::{Supervisor, lineage, target::Target};

impl Supervisor {
    /// Moves `root`, and those of its descendants that are in the ward `from` or none, into `to`.
    ///
    /// Each is added before its children are listed, so a new child is either listed or inherits.
    pub(super) fn enlist_family(&self, root: Target, from: Option<u32>, to: u32) -> io::Result<()> {
        let members = &self.probes.egress.members;
        let mut waiting = vec![(root.pid, None)];
        while let Some((pid, parent)) = waiting.pop() {
            let key = pid.as_raw() as u32;
            let process = match parent {
                None => Some(root.clone()),
                // Its pid may have gone to another process since it was listed.
                Some(parent) => (Target::bare(pid).ok())
                    .filter(|_| lineage::parent(pid).is_ok_and(|it| it == parent)),
            };
            let is_free = members.get(key).is_none_or(|it| Some(it) == from);
            let Some(process) = process.filter(|_| is_free && self.scope.contains(pid)) else {
                continue;
            };
            members.set(key, to)?;
            if process.has_exited() {
                members.remove(key);
            }
            waiting.extend(self.children(pid).into_iter().map(|it| (it, Some(pid))));
        }
        Ok(())
    }

    pub(in crate::supervisor) fn children(&self, pid: Pid) -> Vec<Pid> {
        // A kernel may be built without these files.
        if !Path::new("/proc/thread-self/children").exists() {
            let mut all = self.scope.processes();
            all.retain(|it| lineage::parent(*it).is_ok_and(|parent| parent == pid));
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
