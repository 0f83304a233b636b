//! What can run out, and how much of it each user gets.

mod budget;
mod cap;
mod children;

pub use budget::{Budget, budget};
pub use children::ChildPermit;
use serde::{Deserialize, Serialize};

/// A resource of which a user can run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Limit {
    RelayMemory,
    StalledFrame,
    MemoryCap,
    HttpMemory,
    TapMemory,
    HoldMemory,
    SessionMemory,
    Turns,
    JudgingThreads,
    Receipts,
    Sessions,
    Connections,
    Jobs,
    Lookups,
    Control,
}

impl Limit {
    /// Its label in the metrics, and what happens when it bites.
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::RelayMemory => ("relay_memory", "large messages wait their turn"),
            Self::StalledFrame => ("stalled_frame", "a large message stalled, and is dropped"),
            Self::MemoryCap => (
                "memory_cap",
                "a message is too large for the agent's memory, and is refused",
            ),
            Self::HttpMemory => ("http_memory", "a body is refused"),
            Self::TapMemory => ("tap_memory", "a message is not observed"),
            Self::HoldMemory => ("hold_memory", "a message is refused rather than held"),
            Self::SessionMemory => ("session_memory", "a session remembers too much, and ends"),
            Self::Turns => ("turns", "messages wait for those of other users"),
            Self::JudgingThreads => ("judging_threads", "large messages wait for a thread"),
            Self::Receipts => ("receipts", "messages wait for earlier receipts"),
            Self::Sessions => ("sessions", "a new server is not guarded in full"),
            Self::Connections => ("connections", "a steered connection is closed"),
            Self::Jobs => (
                "jobs",
                "new servers and look-ups of paths wait for a thread",
            ),
            Self::Lookups => ("lookups", "names wait to be looked up"),
            Self::Control => ("control", "a call to the control socket is closed"),
        }
    }
}

/// How much of a resource one user (`each`) and all users (`all`) may have. The last quarter of
/// `all` is kept for users who have no more than `modest`.
#[derive(Clone, Copy)]
pub struct Quota {
    pub modest: usize,
    pub each: usize,
    pub all: usize,
}

impl Quota {
    /// Listening sockets that the probes follow. Each may need two routes and a relay's listener.
    pub const LISTENERS: Self = Self::new(16, 512, guard_common::MAX_LISTENERS / 2);
    /// Steered network namespaces, beside the agent's own.
    pub const NETNS_SLOTS: Self = Self::new(2, usize::MAX, guard_common::NETNS_SLOTS as usize - 1);
    /// Servers whose connections are confined.
    pub const EGRESS_GROUPS: Self = Self::new(16, usize::MAX, guard_common::MAX_EGRESS_GROUPS);
    /// Pairs of a client process and a remote host. Each takes a descriptor.
    pub const REMOTE_USAGES: Self = Self::new(16, 256, 1024);
    pub const CONTROL: Self = Self::new(2, 32, 256);

    const fn new(modest: usize, each: usize, all: usize) -> Self {
        Self { modest, each, all }
    }

    /// Spliced sessions, and as many tapped ones.
    pub fn sessions() -> Self {
        const DESCRIPTORS_EACH: usize = 12;
        let most = budget().sessions().min(4096);
        Self::new(4, 1024, (spare_descriptors() / DESCRIPTORS_EACH).min(most))
    }

    /// Steered connections, which take two descriptors each.
    pub fn connections() -> Self {
        let most = budget().sessions().min(4096);
        Self::new(16, 512, (spare_descriptors() / 16).min(most))
    }

    /// Whether a user may have `mine`, which brings everyone's to `total`.
    pub fn admits(self, mine: usize, total: usize) -> bool {
        let kept = if mine > self.modest { self.all / 4 } else { 0 };
        mine <= self.each && total <= self.all - kept
    }

    /// The most that [`Self::admits`] would let a user add.
    pub fn room(self, mine: usize, total: usize) -> usize {
        let within =
            |own: usize, all: usize| own.saturating_sub(mine).min(all.saturating_sub(total));
        within(self.modest, self.all).max(within(self.each, self.all - self.all / 4))
    }
}

fn spare_descriptors() -> usize {
    const FOR_THE_REST: usize = 512;
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let limit = limit.and_then(|limit| usize::try_from(limit).ok());
    limit.unwrap_or(usize::MAX).saturating_sub(FOR_THE_REST)
}

#[cfg(test)]
mod tests {
    use super::Quota;

    #[test]
    fn a_greedy_user_leaves_room_in_the_table_of_egress_groups() {
        let quota = Quota::EGRESS_GROUPS;
        let take = |before: usize| {
            let fits = |mine: &usize| quota.admits(*mine, before + mine);
            (1..10_000).take_while(fits).count()
        };
        assert_eq!(take(0), 3072);
        assert_eq!(take(3072), 16);
        assert_eq!(take(4090), 6);
    }
}
