//! The user whose rules are asked for.

use std::path::PathBuf;

use anyhow::Context;
use guard_engine::{Layer, Policy};
use guard_host::policy_file::{read_user_layer, user_policy_path};
use nix::unistd::{self, Uid};

use crate::cli::Validate;

/// The user whose merged rules `validate` shows.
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
            Some(account) if options.groups.is_empty() => {
                guard_host::identity::groups::names(Some(account), &[])
            }
            _ => options.groups.clone(),
        };
        Ok(Self {
            name: options.user.clone().unwrap_or_default(),
            groups,
            given_file: options.user_policy.clone(),
            account,
        })
    }

    /// Root gives up its rights for good, if it has another user's file to read.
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
        if Uid::effective().is_root() {
            // The file is the user's to choose, so root neither opens nor parses it.
            let uid = account.uid;
            let gid = account.gid;
            let groups = guard_host::identity::groups::listed(account, gid)?;
            guard_host::sys::Credentials { uid, gid, groups }.assume()?;
            nix::sys::prctl::set_dumpable(false)?;
            read_user_layer(&path)
        } else {
            log::warn!(
                "{} is left out: ask as its owner or as root",
                path.display()
            );
            Ok(None)
        }
    }
}
