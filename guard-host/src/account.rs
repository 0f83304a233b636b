//! The unprivileged account under which the agent parses what it does not trust.

use std::ffi::CStr;

use nix::{
    sys::prctl,
    unistd::{Gid, Uid, User},
};

use crate::sys::Credentials;

/// The account that a package creates. Without it the worker runs as nobody.
pub const ACCOUNT: &str = "guard-agent";
pub const NOBODY: u32 = 65534;

/// Becomes that account for good, under the process name `name`.
pub fn drop_privileges(name: &CStr) -> nix::Result<()> {
    let nobody = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    let (uid, gid) = User::from_name(ACCOUNT)?.map_or(nobody, |user| (user.uid, user.gid));
    Credentials {
        uid,
        gid,
        groups: Vec::new(),
    }
    .assume()?;
    prctl::set_name(name)?;
    prctl::set_dumpable(false)?;
    prctl::set_no_new_privs()
}
