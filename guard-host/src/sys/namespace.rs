//! What sets a child apart between fork and exec: a mount namespace, fewer capabilities, Landlock.

use std::{
    ffi::{CStr, CString},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, process::CommandExt},
    },
    path::PathBuf,
    process::Command,
    ptr,
};

use nix::{errno::Errno, sys::prctl::set_dumpable};
use rustix::{
    fs::{Mode, OFlags},
    process::{getegid, geteuid},
    thread::{CapabilitySet, capabilities, set_capabilities, set_no_new_privs},
};

use super::landlock;

/// With any of these, root could look under a mount or into another process.
const PRYING: CapabilitySet = CapabilitySet::SYS_ADMIN
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::SYS_RAWIO)
    .union(CapabilitySet::SYS_MODULE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::BPF);

/// All of it is made before the fork.
pub struct Separation {
    /// Each path to cover, and whether it is a folder. `None` for no namespace.
    covered: Option<Vec<(CString, bool)>>,
    /// The lines for `uid_map` and `gid_map`, unless it is root, who needs no user namespace.
    own_ids: Option<[String; 2]>,
    ruleset: Option<OwnedFd>,
}

/// Tries it in a child, since a host may allow a user namespace and then refuse what it is for.
pub fn is_available() -> bool {
    let Ok(separation) = Separation::new(Some(&[]), None) else {
        return false;
    };
    let mut command = Command::new("/");
    separation.before_exec(&mut command);
    let worked = || Err(Errno::ECANCELED.into());
    // SAFETY: the closure only makes an error of a number.
    unsafe { command.pre_exec(worked) };
    (command.status()).is_err_and(|error| error.raw_os_error() == Some(libc::ECANCELED))
}

impl Separation {
    pub fn new(covered: Option<&[PathBuf]>, ruleset: Option<OwnedFd>) -> io::Result<Self> {
        let prepare =
            |path: &PathBuf| Ok((CString::new(path.as_os_str().as_bytes())?, path.is_dir()));
        let covered = covered.map(|paths| paths.iter().map(prepare).collect::<io::Result<_>>());
        let ids = [geteuid().as_raw(), getegid().as_raw()];
        Ok(Self {
            covered: covered.transpose()?,
            own_ids: (!geteuid().is_root()).then(|| ids.map(|id| format!("{id} {id} 1"))),
            ruleset,
        })
    }

    pub fn before_exec(self, command: &mut Command) {
        // SAFETY: `enter` makes only syscalls, on values made before the fork: it takes no lock and
        // allocates nothing.
        unsafe { command.pre_exec(move || self.enter()) };
    }

    fn enter(&self) -> io::Result<()> {
        if let Some(covered) = &self.covered {
            self.unshare()?;
            mount(c"none", c"/", c"", libc::MS_REC | libc::MS_SLAVE)?;
            for (path, is_folder) in covered {
                if *is_folder {
                    mount(c"none", path, c"tmpfs", libc::MS_RDONLY)?;
                } else {
                    mount(c"/dev/null", path, c"", libc::MS_BIND)?;
                }
            }
        }
        // Root would otherwise get its capabilities back at the exec.
        set_no_new_privs(true)?;
        let mut sets = capabilities(None)?;
        for set in [
            &mut sets.effective,
            &mut sets.permitted,
            &mut sets.inheritable,
        ] {
            set.remove(PRYING);
        }
        set_capabilities(None, sets)?;
        (self.ruleset.iter()).try_for_each(|ruleset| landlock::restrict_self(ruleset.as_fd()))
    }

    fn unshare(&self) -> io::Result<()> {
        let user = self.own_ids.as_ref().map_or(0, |_| libc::CLONE_NEWUSER);
        // SAFETY: this call takes no pointer, and these flags leave the descriptors as they are.
        Errno::result(unsafe { libc::unshare(libc::CLONE_NEWNS | user) })?;
        let Some([uid_map, gid_map]) = &self.own_ids else {
            return Ok(());
        };
        // The maps of a process that is not dumpable belong to root.
        set_dumpable(true)?;
        for (path, text) in [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", uid_map),
            (c"/proc/self/gid_map", gid_map),
        ] {
            let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, text.as_bytes())?;
        }
        Ok(set_dumpable(false)?)
    }
}

fn mount(source: &CStr, target: &CStr, kind: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    let (source, target, kind) = (source.as_ptr(), target.as_ptr(), kind.as_ptr());
    // SAFETY: the three strings end with a zero and outlive the call, which is given no data.
    let mounted = unsafe { libc::mount(source, target, kind, flags, ptr::null()) };
    Ok(Errno::result(mounted).map(drop)?)
}
