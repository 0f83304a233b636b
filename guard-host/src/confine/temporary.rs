//! A temporary folder of a server's own, since the shared one holds other programs' files.

use std::{
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
    process::geteuid,
};

/// Makes or finds the folder in `shared`. It is the same at each start, so that none piles up.
pub fn open(shared: &Path, server: &str) -> io::Result<(PathBuf, OwnedFd)> {
    let escaped = server.bytes().map(|byte| match byte {
        b'-' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("_{byte:02x}"),
    });
    let (uid, name) = (geteuid().as_raw(), String::from_iter(escaped));
    let path = shared.join(format!("guard-agent-{uid}-{name}"));
    match rustix::fs::mkdir(&path, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    // Anyone can have made something of that name.
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = rustix::fs::open(&path, flags, Mode::empty())?;
    if rustix::fs::fstat(&folder)?.st_uid != uid {
        return Err(io::Error::other("another user has taken its name"));
    }
    rustix::fs::fchmod(&folder, Mode::RWXU)?;
    Ok((path, folder))
}
