//! A server's descendants, from procfs.

use std::io;

use super::Egress;
use crate::target::Target;

impl Egress {
    /// Moves `root`, and those of its descendants that are in the group `from` or none, into `to`.
    ///
    /// Each is added before its children are listed, so a new child is either listed or inherits.
    pub(super) fn add_with_descendants(
        &self,
        root: Target,
        from: Option<u32>,
        to: u32,
    ) -> io::Result<()> {
        let members = &self.probes.egress.members;
        let mut waiting = vec![(root.pid, None)];
        while let Some((pid, parent)) = waiting.pop() {
            let key = pid.as_raw() as u32;
            let process = match parent {
                None => Some(root.clone()),
                // Its pid may have gone to another process since it was listed.
                Some(parent) => (Target::bare(pid).ok())
                    .filter(|_| crate::target::parent(pid).is_ok_and(|it| it == parent)),
            };
            let is_free = members.get(key).is_none_or(|it| Some(it) == from);
            let Some(process) = process.filter(|_| is_free && self.scope.contains(pid)) else {
                continue;
            };
            members.set(key, to)?;
            if process.has_exited() {
                members.remove(key);
            }
            waiting.extend(
                self.scope
                    .children(pid)
                    .into_iter()
                    .map(|it| (it, Some(pid))),
            );
        }
        Ok(())
    }
}
