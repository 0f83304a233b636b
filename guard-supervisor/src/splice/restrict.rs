//! Puts a seized process under Landlock rulesets.

use std::os::fd::{AsFd, OwnedFd};

use guard_host::sys::{
    landlock,
    landlock::{READ_DIR, READ_FILE, RULE_PATH_BENEATH},
};

use super::{
    Descriptors, Error, Result, Seized,
    inject::{Call, Injector},
    swap::SwapScratch,
};

const ADD_RULE: Call = ("landlock_add_rule", libc::SYS_landlock_add_rule);
const OPENAT: Call = ("openat", libc::SYS_openat);
const PRCTL: Call = ("prctl", libc::SYS_prctl);
const RESTRICT_SELF: Call = ("landlock_restrict_self", libc::SYS_landlock_restrict_self);

/// Landlock binds one thread and its offspring, so this is for a process that is held at exec.
pub fn restrict(seized: &mut Seized, pidfd: impl AsFd, rulesets: &[OwnedFd]) -> Result<()> {
    if seized.threads.len() != 1 {
        return Err(Error::RanOn);
    }
    let (table, memory) = (Descriptors::of(seized.pid())?, seized.memory());
    let mut scratch = SwapScratch::enter(Injector::new(seized)?, memory)?;
    scratch.make_room(&table)?;
    let own = open_own_procfs(&mut scratch)?;
    let no_new_privileges = [libc::PR_SET_NO_NEW_PRIVS as u64, 1];
    scratch.injector.call(PRCTL, &no_new_privileges)?;
    for ruleset in rulesets {
        for ruleset in scratch.receive(pidfd.as_fd(), &[ruleset.as_fd()])? {
            if let Some(own) = own {
                let rule = landlock::path_beneath(READ_FILE | READ_DIR, own as i32);
                memory.write(scratch.scratch, bytemuck::bytes_of(&rule))?;
                let args = [ruleset, RULE_PATH_BENEATH, scratch.scratch];
                scratch.injector.call(ADD_RULE, &args)?;
            }
            scratch.injector.call(RESTRICT_SELF, &[ruleset])?;
        }
    }
    Ok(())
}

/// Only the process itself knows what `/proc/self` is in its namespaces, if it has one at all.
fn open_own_procfs(scratch: &mut SwapScratch<'_>) -> Result<Option<u64>> {
    scratch.memory.write(scratch.scratch, b"/proc/self\0")?;
    let flags = (libc::O_PATH | libc::O_DIRECTORY | libc::O_CLOEXEC) as u64;
    let args = [libc::AT_FDCWD as u64, scratch.scratch, flags];
    let own = match scratch.injector.call(OPENAT, &args) {
        Err(Error::Injected { .. }) => None,
        opened => Some(opened?),
    };
    scratch.temporary.extend(own);
    Ok(own)
}
