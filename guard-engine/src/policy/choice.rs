//! Which tiers apply to a user, and which of a tier's entries to a server.

use super::names;

/// A `defaults` with its `servers`, whatever is kept of each.
pub(super) trait Entries {
    type Entry;

    /// The role that it was written under, if any.
    fn role(&self) -> Option<&str>;

    fn defaults(&self) -> &Self::Entry;

    fn entry(&self, name: &str) -> Option<&Self::Entry>;

    fn is_for(&self, has_role: impl Fn(&str) -> bool) -> bool {
        self.role().is_none_or(has_role)
    }

    /// For the first tier, which knows a server by its own name alone.
    fn own(&self, server: &str) -> &Self::Entry {
        (self.entry(names::own_name(server))).unwrap_or(self.defaults())
    }

    /// The entries with one of a server's names.
    fn named(&self, server: &str) -> impl Iterator<Item = &Self::Entry> {
        names::parts(server).filter_map(|name| self.entry(name))
    }

    /// Those entries, or `defaults` if there is none.
    fn chosen(&self, server: &str) -> impl Iterator<Item = &Self::Entry> {
        let is_unlisted = self.named(server).next().is_none();
        (self.named(server)).chain(is_unlisted.then_some(self.defaults()))
    }
}

/// The test for [`Entries::is_for`], for a user with these roles.
pub(super) fn among(roles: &[String]) -> impl Fn(&str) -> bool + Copy {
    |name| roles.iter().any(|role| role == name)
}
