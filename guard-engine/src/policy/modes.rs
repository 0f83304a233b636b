//! The mode of one server for one user.
//!
//! A server's `mode` goes before a role's, and a role's before the host's. Between two of one kind,
//! `enforce` wins. So a role that enforces shows what enforcing for the whole host would do.

use super::ProcessPolicy;
use super::choice::Entries;
use crate::model::Mode;

impl ProcessPolicy {
    /// The host's mode, which applies where no server or role has its own.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn mode_for(&self, server: &str, user: &str, groups: &[String]) -> Mode {
        self.mode_with(server, self.held_by(user, groups))
    }

    /// Whether the server is enforced for some user.
    pub fn may_enforce(&self, server: &str) -> bool {
        self.may_have_mode(server, Mode::Enforce)
    }

    pub(super) fn may_observe(&self, server: &str) -> bool {
        self.may_have_mode(server, Mode::Observe)
    }

    fn may_have_mode(&self, server: &str, mode: Mode) -> bool {
        let roles = self.later_tiers.iter().map(|tier| tier.role());
        let mut only_roles = roles.filter(Option::is_some).chain([None]);
        only_roles.any(|only| self.mode_with(server, |role| Some(role) == only) == mode)
    }

    /// Whether the host, a server or a role has this mode.
    pub fn uses_mode(&self, mode: Mode) -> bool {
        self.mode == mode || self.given_modes().any(|(.., given)| given == mode)
    }

    /// Each `mode` of a server or a role, with the path to its key, in the order of the layers.
    pub fn own_modes(&self) -> impl Iterator<Item = (String, Mode)> {
        self.given_modes().map(|(role, server, mode)| {
            let role = role.map_or(String::new(), |role| format!("roles.{role}."));
            let server = server.map_or(String::new(), |server| format!("servers.{server}."));
            (format!("{role}{server}mode"), mode)
        })
    }

    /// Each with its role and its server.
    fn given_modes(&self) -> impl Iterator<Item = (Option<&str>, Option<&str>, Mode)> {
        self.process_tiers().flat_map(|tier| {
            let servers = tier.servers.iter();
            let servers = servers.map(|(name, entry)| (Some(name.as_str()), entry.mode));
            let all = servers.chain([(None, tier.role_mode)]);
            all.filter_map(|(server, mode)| Some((tier.role(), server, mode?)))
        })
    }

    fn mode_with(&self, server: &str, has_role: impl Fn(&str) -> bool + Copy) -> Mode {
        let later = self.later_entries(server, has_role);
        let entries = later.chain([self.first_tier.own(server)]);
        let of_server = entries.filter_map(|entry| entry.mode).max();
        let held = self.later_tiers.iter().filter(|tier| tier.is_for(has_role));
        let of_roles = || held.filter_map(|tier| tier.role_mode).max();
        of_server.or_else(of_roles).unwrap_or(self.mode)
    }
}
