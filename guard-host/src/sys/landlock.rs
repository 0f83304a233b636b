//! Landlock's three syscalls. Nothing here allocates, so all of it may run between fork and exec.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use nix::errno::Errno;
use rustix::fs::{Mode, OFlags};

pub const EXECUTE: u64 = 1;
pub const WRITE_FILE: u64 = 1 << 1;
pub const READ_FILE: u64 = 1 << 2;
pub const READ_DIR: u64 = 1 << 3;
pub const MAKE_DEVICES: u64 = 1 << 6 | 1 << 11;
pub const REFER: u64 = 1 << 13;
pub const TRUNCATE: u64 = 1 << 14;
pub const IOCTL_DEV: u64 = 1 << 15;
pub const RESOLVE_UNIX: u64 = 1 << 16;
pub const RULE_PATH_BENEATH: u64 = 1;
const SCOPE_ABSTRACT_UNIX_SOCKET: u64 = 1;
const SCOPE_SIGNAL: u64 = 1 << 1;
const FIRST_ABI_WITH_SCOPES: i64 = 6;

fn abi() -> io::Result<i64> {
    const ASK_VERSION: u64 = 1;
    // SAFETY: with this flag the kernel reads no memory.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_u64, 0_u64, ASK_VERSION) };
    Ok(Errno::result(version)?)
}

/// Every right over files that this kernel can withhold.
pub fn handled_rights() -> io::Result<u64> {
    let count = match abi()? {
        ..=1 => 13,
        2 => 14,
        3..=4 => 15,
        5..=8 => 16,
        _ => 17,
    };
    Ok((1 << count) - 1)
}

/// With `blocks_ipc`, signals and abstract Unix sockets stay within the ruleset's processes, if the
/// kernel can see to that.
pub fn create_ruleset(handled: u64, blocks_ipc: bool) -> io::Result<OwnedFd> {
    let scoped = if blocks_ipc && abi()? >= FIRST_ABI_WITH_SCOPES {
        SCOPE_ABSTRACT_UNIX_SOCKET | SCOPE_SIGNAL
    } else {
        0
    };
    // Files, TCP ports and scopes. A kernel accepts fields that it does not know if they are zero.
    let fields = [handled, 0, scoped];
    let (attributes, size) = (fields.as_ptr(), size_of_val(&fields));
    // SAFETY: the kernel reads `size` bytes, the first fields of `landlock_ruleset_attr`.
    let made = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, attributes, size, 0_u64) };
    let number = Errno::result(made)? as i32;
    // SAFETY: it returns a new descriptor, which nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}

/// `landlock_path_beneath_attr`: a `u64` and an `i32`, packed. The kernel ignores the rest.
pub fn path_beneath(rights: u64, descriptor: i32) -> [u32; 4] {
    let [first, second]: [u32; 2] = bytemuck::cast(rights);
    [first, second, descriptor as u32, 0]
}

pub fn allow(ruleset: BorrowedFd<'_>, beneath: BorrowedFd<'_>, rights: u64) -> io::Result<()> {
    let (ruleset, rule) = (
        libc::c_long::from(ruleset.as_raw_fd()),
        path_beneath(rights, beneath.as_raw_fd()),
    );
    let call = libc::SYS_landlock_add_rule;
    // SAFETY: the kernel reads 12 bytes of `rule`, which outlives the call.
    let added = unsafe { libc::syscall(call, ruleset, RULE_PATH_BENEATH, rule.as_ptr(), 0_u64) };
    Ok(Errno::result(added).map(drop)?)
}

pub(super) fn restrict_self(ruleset: BorrowedFd<'_>) -> io::Result<()> {
    let ruleset = libc::c_long::from(ruleset.as_raw_fd());
    // SAFETY: this call takes no pointer.
    let restricted = unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0_u64) };
    Ok(Errno::result(restricted).map(drop)?)
}

/// Puts `command` under the rulesets, to which it adds its own folder in `/proc`.
pub fn restrict_before_exec(command: &mut Command, rulesets: Vec<OwnedFd>) {
    let restrict = move || -> io::Result<()> {
        rustix::thread::set_no_new_privs(true)?;
        let own = rustix::fs::open(c"/proc/self", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        for ruleset in &rulesets {
            if let Ok(own) = &own {
                allow(ruleset.as_fd(), own.as_fd(), READ_FILE | READ_DIR)?;
            }
            restrict_self(ruleset.as_fd())?;
        }
        Ok(())
    };
    // SAFETY: the closure makes only syscalls, on values made before the fork: it takes no lock
    // and allocates nothing.
    unsafe { command.pre_exec(restrict) };
}
