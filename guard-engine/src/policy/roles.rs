//! `roles`: who has each. Their rules are tiers like any other.

use serde::{Deserialize, Serialize};

use super::error::Fault;
use super::patterns::{Case, Patterns};
use super::source::RoleSource;
use super::typed::Spanned;
use super::{ProcessPolicy, names};
use crate::sanitise::printable;

/// A role's name, and the users and groups that have it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Role {
    name: String,
    users: Patterns,
    groups: Patterns,
}

impl Role {
    fn is_held(&self, user: &str, groups: &[String]) -> bool {
        self.users.matches(user) || groups.iter().any(|group| self.groups.matches(group))
    }
}

impl ProcessPolicy {
    /// The names of the roles that a user has.
    pub(crate) fn roles_of(&self, user: &str, groups: &[String]) -> Vec<String> {
        let held = self.roles.iter().filter(|role| role.is_held(user, groups));
        held.map(|role| role.name.clone()).collect()
    }

    /// Tells whether a user has the role of some name.
    pub(super) fn held_by(&self, user: &str, groups: &[String]) -> impl Fn(&str) -> bool + Copy {
        move |name| (self.roles.iter()).any(|role| role.name == name && role.is_held(user, groups))
    }

    pub(super) fn role_names(&self) -> Vec<String> {
        self.roles.iter().map(|role| role.name.clone()).collect()
    }

    /// Cedar can permit by role, so a layer may not give out one that an earlier layer knows.
    pub(super) fn add_role(
        &mut self,
        name: &Spanned<String>,
        source: &RoleSource,
        layer: usize,
    ) -> Result<(), Fault> {
        names::check(name, "role")?;
        let exists = self.roles.iter().any(|role| role.name == name.value);
        if source.users.is_none() && source.groups.is_none() {
            let cause = "a role needs `users` or `groups`";
            return exists.then_some(()).ok_or_else(|| Fault::at(name, cause));
        }
        if exists || self.is_quoted(&name.value, layer) {
            let cause = format!(
                "an earlier layer uses `{}`, so only that layer can say who has the role: use \
                 another name",
                printable(&name.value)
            );
            return Err(Fault::at(name, cause));
        }
        let compile = |list: &Option<Vec<_>>| {
            Patterns::list(
                list.as_deref().unwrap_or_default(),
                Case::Exact,
                str::to_owned,
            )
        };
        self.roles.push(Role {
            name: name.value.clone(),
            users: compile(&source.users)?,
            groups: compile(&source.groups)?,
        });
        Ok(())
    }
}
