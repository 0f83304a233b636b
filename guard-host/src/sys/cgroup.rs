//! Mounting cgroup2.

use std::{io, path::Path, ptr, thread};

use nix::NixPath;

/// Mounts the caller's own cgroup, and those below it.
///
/// It is done from a new cgroup namespace, because a mount from the initial one would reset the
/// options of the host's hierarchy.
pub fn mount_own(place: &Path) -> io::Result<()> {
    let mount = || {
        // SAFETY: this flag changes only the calling thread's view of cgroup paths.
        nix::Error::result(unsafe { libc::unshare(libc::CLONE_NEWCGROUP) })?;
        let (kind, flags) = (c"cgroup2".as_ptr(), libc::MS_NOSUID | libc::MS_NODEV);
        // SAFETY: the three strings end in NUL and outlive the call, and the options may be null.
        let status = place.with_nix_path(|place| unsafe {
            libc::mount(kind, place.as_ptr(), kind, flags, ptr::null())
        })?;
        nix::Error::result(status).map(drop)
    };
    thread::scope(|scope| {
        let visitor = thread::Builder::new().spawn_scoped(scope, mount)?;
        Ok(visitor.join().map_err(|_| io::ErrorKind::Other)??)
    })
}
