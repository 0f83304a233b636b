//! The link of the program that holds connections. It outlives the supervisor, so that no client
//! gets past the policy during a restart.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::{Arc, OnceLock},
};

use guard_common::{HELLO_VERSION, Hello, Passage};
use guard_engine::receipt::{Event, Subject};
use guard_host::{receipts::note, sys::bpf};
use serde::{Deserialize, Serialize};

use crate::{
    probes::{Probes, Table},
    scope::Scope,
    signer::Signer,
    store,
    store::{Record, Store},
};

const LINK: &str = "link";
const HELLOS: &str = "hellos";

/// Stored with the link, and with the map that has the held connections.
#[derive(Serialize, Deserialize)]
struct StoredHook {
    version: u32,
}

impl Record for StoredHook {
    const KIND: &str = "hook for remote servers";
}

/// Attaches the program, and passes it from one supervisor to the next.
pub struct Hook {
    pub scope: &'static Scope,
    pub probes: &'static Probes,
    pub store: &'static Store,
    pub signer: &'static Signer,
    /// `None` if the kernel has refused the program.
    pub link: OnceLock<Option<Arc<OwnedFd>>>,
}

impl Hook {
    /// After a failure the local servers are still guarded.
    pub(super) fn attach(&self) {
        self.link.get_or_init(|| {
            let attached = self.probes.attach_hellos(self.scope.as_fd());
            let tell = |error: &anyhow::Error| {
                let words = "remote servers are neither listed nor guarded, since the kernel refused the program that finds them";
                log::error!("{words}: {}", error.root_cause());
                log::debug!("{error:#}");
                (self.signer).record(note(Event::Gap, Subject::default()).saying(words));
            };
            attached.inspect_err(tell).ok().map(Arc::new)
        });
    }

    /// Ends the last supervisor's program, and returns the connections that it was holding.
    pub(super) fn replace_last(&self) -> Vec<Hello> {
        let Some(last) = self.store.get::<StoredHook>(0) else {
            self.store();
            return Vec::new();
        };
        let table = (last.contents.get(HELLOS))
            .filter(|_| last.record.version == HELLO_VERSION)
            .and_then(|map| Table::<u64, Hello>::open(map).ok());
        let own = &self.probes.hellos.hellos;
        let mut held = Vec::new();
        let mut take_over = || {
            for mut hello in table.iter().flat_map(Table::values) {
                let is_held = matches!(hello.passage, Passage::HELD | Passage::UNREPORTED);
                hello.passage = Passage::HELD;
                if is_held && own.set(hello.cookie, hello).is_ok() {
                    held.push(hello);
                }
            }
        };
        // Before, so that none slips out in between, and after, for those that have just come.
        take_over();
        self.store();
        // The store's holder may take a moment to close its copy.
        (last.contents.get(LINK)).inspect(|link| drop(bpf::detach(link.as_fd())));
        take_over();
        held.sort_by_key(|hello| hello.cookie);
        held.dedup_by_key(|hello| hello.cookie);
        held
    }

    pub(super) fn store(&self) {
        let hellos = self.probes.hellos.hellos.descriptor().map(Arc::new);
        let (Some(Some(link)), Ok(hellos)) = (self.link.get(), hellos) else {
            return self.store.remove::<StoredHook>(0);
        };
        let record = StoredHook {
            version: HELLO_VERSION,
        };
        let contents = store::contents([(LINK, link), (HELLOS, &hellos)]);
        self.store.put(0, &record, contents);
    }

    pub(super) fn detach(&self) {
        if let Some(Some(link)) = self.link.get() {
            let _ = bpf::detach(link.as_fd());
        }
    }
}
