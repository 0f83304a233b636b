//! The names of a user's groups.

use std::{collections::BTreeSet, ffi::CString};

use nix::unistd::{Gid, Group, Uid, User, getgrouplist};

use crate::{account::NOBODY, sys::Credentials};

/// The groups that a login would give the account, with `primary` among them.
pub fn listed(account: &User, primary: Gid) -> anyhow::Result<Vec<Gid>> {
    Ok(getgrouplist(&CString::new(&*account.name)?, primary)?)
}

/// Takes on a user's ids for good, and returns their account if they have one.
pub fn become_user(uid: Uid) -> anyhow::Result<Option<User>> {
    let account = User::from_uid(uid)?;
    let (gid, groups) = match &account {
        Some(account) => (account.gid, listed(account, account.gid)?),
        None => (Gid::from_raw(NOBODY), Vec::new()),
    };
    Credentials { uid, gid, groups }.assume()?;
    Ok(account)
}

/// Those that a process holds, and those of its account: a new member of a group need not log in
/// again, and `newgrp` or a container sheds no role. A group with no name goes by its number.
pub fn names(account: Option<&User>, held: &[u32]) -> Vec<String> {
    let listed = account.and_then(|it| listed(it, it.gid).ok());
    let listed = listed.into_iter().flatten().map(Gid::as_raw);
    let ids: BTreeSet<_> = listed.chain(held.iter().copied()).collect();
    let name = |id| {
        let group = Group::from_gid(Gid::from_raw(id)).ok().flatten();
        group.map_or_else(|| id.to_string(), |group| group.name)
    };
    ids.into_iter().map(name).collect()
}

/// The ids of this process's groups.
pub fn own() -> Vec<u32> {
    let others = nix::unistd::getgroups().unwrap_or_default();
    let all = others.into_iter().chain([nix::unistd::getgid()]);
    all.map(Gid::as_raw).collect()
}
