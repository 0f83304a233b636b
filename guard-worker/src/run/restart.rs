//! Takes up what the last worker saved, and saves all for the next.

use std::{os::fd::OwnedFd, time::Duration};

use guard_engine::{
    Answer,
    receipt::{Draft, Event},
};
use guard_host::{messages::FdHolderKind, receipts::note};
use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use tokio::{
    sync::{mpsc::UnboundedSender, oneshot},
    time::{Instant, timeout_at},
};

use super::{
    Worker,
    snapshot::{Part, WorkerSnapshot},
};
use crate::stdio::{Command, SavedRelay};

/// A relay that is still judging by then is left to its journal.
const SUSPEND_TIMEOUT: Duration = Duration::from_secs(3);

/// Who holds the sessions' descriptors besides the supervisor, and the sentinel's pidfd.
pub struct FdBackup(pub FdHolderKind, pub Option<OwnedFd>);

impl FdBackup {
    /// Whether the sessions would outlast this worker.
    pub fn is_alive(&self) -> bool {
        match self {
            Self(FdHolderKind::ServiceManager, _) => true,
            Self(FdHolderKind::Sentinel, Some(pidfd)) => {
                poll(
                    &mut [PollFd::new(pidfd, PollFlags::IN)],
                    Some(&Timespec::default()),
                ) == Ok(0)
            }
            Self(FdHolderKind::Nobody | FdHolderKind::Sentinel, _) => false,
        }
    }
}

impl Worker {
    pub(super) fn restore(&mut self, snapshot: anyhow::Result<Option<WorkerSnapshot>>) {
        let snapshot = match snapshot {
            Ok(snapshot) => snapshot.unwrap_or_default(),
            Err(error) => return self.note_unread(&format!("{error:#}")),
        };
        let unsigned: Option<Vec<Draft>> = self.opened(snapshot.unsigned);
        for draft in unsigned.into_iter().flatten() {
            self.shared.record(draft);
        }
        if let Some(saved) = self.opened(snapshot.shared) {
            self.shared.restore(saved);
        }
        if let Some(saved) = self.opened(snapshot.servers) {
            self.servers.restore(saved);
        }
        self.saved_relays = snapshot.relays;
    }

    pub(super) fn take_saved_relay(&mut self, session: u64) -> Option<SavedRelay> {
        let part = self.saved_relays.remove(&session);
        self.opened(part)
    }

    pub(super) async fn save(&mut self) -> WorkerSnapshot {
        self.services.drain(..).for_each(|service| service.abort());
        // The stdio sessions go on while the requests on steered connections finish.
        let servers = Part::of(&self.servers.suspend().await);
        let suspend = |(session, relay): (u64, UnboundedSender<Command>)| {
            let (receiver, saved) = oneshot::channel();
            relay
                .send(Command::Suspend(receiver))
                .ok()
                .map(|()| (session, saved))
        };
        let suspending: Vec<_> = self.relays.drain().filter_map(suspend).collect();
        let deadline = Instant::now() + SUSPEND_TIMEOUT;
        // Those that never reached this worker are still as the last one saved them.
        let mut relays = std::mem::take(&mut self.saved_relays);
        for (session, saved) in suspending {
            if let Ok(Ok(saved)) = timeout_at(deadline, saved).await {
                relays.extend(Part::of(&saved).map(|part| (session, part)));
            }
        }
        WorkerSnapshot {
            shared: Part::of(&self.shared.suspend()),
            servers,
            relays,
            unsigned: None,
        }
    }

    /// Frees the listeners for the next agent, and carries on the sessions that are left.
    pub(super) fn go_on_alone(&mut self) {
        self.supervised = false;
        self.servers.close();
        // They were blocked so that a stop of the whole service left time to undo the splices.
        let _ = SigSet::empty().thread_set_mask();
        self.services.drain(..).for_each(|service| service.abort());
        for &session in self.relays.keys() {
            self.tell_relay(session, Command::Resume);
            self.tell_relay(session, Command::Answer(Answer::Failed));
        }
    }

    fn opened<T: DeserializeOwned>(&self, part: Option<Part>) -> Option<T> {
        // The decoder's own words could quote a message.
        part?
            .open()
            .inspect_err(|_| self.note_unread("a part of it is in another format"))
            .ok()
    }

    fn note_unread(&self, cause: &str) {
        let words = format!("what the last worker saved cannot be read: {cause}");
        log::warn!("{words}");
        self.shared
            .record(note(Event::Gap, self.shared.policy_subject()).saying(&words));
    }
}
