//! The user whose rules are asked for.

use std::{ffi::CString, path::PathBuf};

use anyhow::Context;
use guard_engine::{Layer, Policy};
use nix::unistd::{self, Group, Uid, getgrouplist};

use crate::{
    cli::Validate,
    policy_file::{read_user_layer, user_policy_path},
};

pub struct User {
    pub name: String,
    pub groups: Vec<String>,
    given_file: Option<PathBuf>,
    /// A name that this host does not know has none.
    account: Option<unistd::User>,
}

impl User {
    pub fn find(options: &Validate) -> anyhow::Result<Self> {
        let account = options.user.as_deref().map(unistd::User::from_name);
        let account = account
            .transpose()
            .context("cannot look up the user")?
            .flatten();
        let groups = match &account {
            Some(account) if options.groups.is_empty() => groups_of(account)?,
            _ => options.groups.clone(),
        };
        Ok(Self {
            name: options.user.clone().unwrap_or_default(),
            groups,
            given_file: options.user_policy.clone(),
            account,
        })
    }

    pub fn layer(&self, host: &Policy) -> anyhow::Result<Option<Layer>> {
        if let Some(path) = &self.given_file {
            let absent = || format!("cannot read the policy {}: no such file", path.display());
            return read_user_layer(path)?.with_context(absent).map(Some);
        }
        let Some(account) = self.account.as_ref().filter(|_| !host.is_locked()) else {
            return Ok(None);
        };
        let path = user_policy_path(&account.dir);
        if account.uid == Uid::effective() {
            return read_user_layer(&path);
        }
        match Uid::effective().is_root() {
            true => as_user(account, || read_user_layer(&path))?,
            false => {
                log::warn!(
                    "{} is left out: ask as its owner or as root",
                    path.display()
                );
                Ok(None)
            }
        }
    }
}

fn groups_of(account: &unistd::User) -> anyhow::Result<Vec<String>> {
    let ids = getgrouplist(&CString::new(&*account.name)?, account.gid)?;
    let name = |id| {
        Group::from_gid(id)
            .ok()
            .flatten()
            .map_or(id.to_string(), |it| it.name)
    };
    Ok(ids.into_iter().map(name).collect())
}

/// The file and those that it names are the user's to choose, so root does not open them.
fn as_user<T>(account: &unistd::User, read: impl FnOnce() -> T) -> anyhow::Result<T> {
    let (gid, groups) = (unistd::getegid(), unistd::getgroups()?);
    unistd::setgroups(&getgrouplist(&CString::new(&*account.name)?, account.gid)?)?;
    unistd::setegid(account.gid)?;
    unistd::seteuid(account.uid)?;
    let outcome = read();
    unistd::seteuid(Uid::from_raw(0))?;
    unistd::setegid(gid)?;
    unistd::setgroups(&groups)?;
    Ok(outcome)
}
