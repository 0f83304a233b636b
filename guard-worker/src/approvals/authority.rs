//! Who may rule on a held message.

use guard_host::identity::{groups, subordinate::SubordinateIds};
use nix::unistd::{Group, Uid, User};

use super::held_messages::ApprovalRequest;

/// Whoever is on the control socket, as the kernel and the account database know them.
pub struct ControlPeer {
    uid: Uid,
    pub name: String,
    is_approver: bool,
    /// The owners of held messages whom the same person may control. `None` if that is not known.
    aliases: Option<Vec<u32>>,
    /// The names of the accounts that can act as this one.
    controllers: Vec<String>,
    /// The owners that have been looked at for `aliases`.
    checked: Vec<u32>,
}

impl ControlPeer {
    /// May block on the account database. A look-up that fails grants nothing.
    ///
    /// The caller's gid proves nothing: `newuidmap` lets a member keep it under another uid.
    pub fn look_up(uid: u32, approvers: Option<&str>, owners: Vec<u32>) -> Self {
        let account_of = |uid| User::from_uid(Uid::from_raw(uid)).ok().flatten();
        let account = account_of(uid);
        let group = approvers.and_then(|name| Group::from_name(name).ok().flatten());
        let is_listed = |(account, group): (&User, Group)| {
            groups::listed(account, account.gid).is_ok_and(|listed| listed.contains(&group.gid))
        };
        let ids = SubordinateIds::read().ok();
        let mut own = ids
            .as_ref()
            .map(|ids| ids.controllers(uid))
            .unwrap_or_default();
        // Root can act as anyone, which makes no two users one.
        own.retain(|controller| *controller != 0);
        let aliases = ids.map(|ids| {
            let owners = owners.iter().copied();
            owners
                .filter(|owner| ids.is_controlled_by(*owner, &own))
                .collect()
        });
        Self {
            is_approver: account.as_ref().zip(group).is_some_and(is_listed),
            name: account.map_or_else(|| uid.to_string(), |account| account.name),
            uid: Uid::from_raw(uid),
            aliases,
            controllers: own
                .into_iter()
                .filter_map(account_of)
                .map(|account| account.name)
                .collect(),
            checked: owners,
        }
    }

    fn owns(&self, request: &ApprovalRequest) -> bool {
        request.owners.contains(&self.uid.as_raw()) || request.summary.user == self.name
    }

    /// Seeing goes with denying: neither lets anything through.
    pub fn may_see(&self, request: &ApprovalRequest) -> bool {
        self.uid.is_root() || self.is_approver || self.owns(request)
    }

    pub fn may_grant(&self, request: &ApprovalRequest) -> Result<(), &'static str> {
        if self.uid.is_root() {
            Ok(())
        } else if self.owns(request) {
            Err(
                "nobody but root may grant their own call, since a model can run commands as its user",
            )
        } else if self.is_approver {
            self.check_is_another_person(request)
        } else {
            Err("only root and the accounts in the policy's `approvals.group` may grant")
        }
    }

    fn check_is_another_person(&self, request: &ApprovalRequest) -> Result<(), &'static str> {
        let aliases = (self.aliases.as_ref()).ok_or("/etc/subuid cannot be read")?;
        if request.owners.iter().any(|owner| aliases.contains(owner))
            || self.controllers.contains(&request.summary.user)
        {
            Err("nobody but root may grant their own call, and /etc/subuid ties you to this one")
        } else if request
            .owners
            .iter()
            .all(|owner| self.checked.contains(owner))
        {
            Ok(())
        } else {
            Err("it has only just been held: try again")
        }
    }
}
