//! Where a new supervisor gets its store from, and who is to hold that from then on.

use std::{os::fd::OwnedFd, sync::Arc};

use anyhow::{Context, ensure};
use guard_host::state::StateDir;

use crate::{
    inherited,
    inherited::InheritedRecord,
    sentinel,
    sentinel::{Channel, Sentinel, SentinelHandle, SentinelRole, Takeover, TakeoverSocket},
    store::{FdHolder, Items, Store},
    systemd::DescriptorStore,
};

/// The descriptor store as a supervisor finds it, and who held it until then.
pub struct StoreSource {
    pub store: Arc<Store>,
    /// The sentinel whose items these are. It starts another supervisor if this one fails.
    pub last: Option<Channel>,
    /// The first process of `--as-init`.
    init: Option<Channel>,
    systemd: Option<DescriptorStore>,
    /// A sentinel started it, and nobody waits for it.
    is_replacement: bool,
}

impl StoreSource {
    pub fn find() -> anyhow::Result<Self> {
        let (mut last, mut init, mut systemd) = (None, None, None);
        let items = if let Some((channel, is_init)) = sentinel::parent()? {
            let items = channel.receive_items()?.context("the sentinel has gone")?;
            *(if is_init { &mut init } else { &mut last }) = Some(channel);
            items
        } else {
            systemd = DescriptorStore::find();
            let items = systemd.as_ref().map(DescriptorStore::items).transpose();
            items
                .context("cannot take the descriptors from systemd")?
                .unwrap_or_else(Items::new)
        };
        Ok(Self {
            store: Arc::new(Store::open(items)?),
            is_replacement: last.is_some(),
            last,
            init,
            systemd,
        })
    }

    pub fn has_parent(&self) -> bool {
        self.is_replacement || self.init.is_some()
    }

    pub fn is_successor(&self) -> bool {
        self.store.has::<InheritedRecord>(0)
    }

    /// Takes the scope's takeover socket, and with it the store of any agent that gives way.
    pub fn enter(
        &mut self,
        state: &StateDir,
        scope: u64,
        replace: bool,
    ) -> anyhow::Result<(TakeoverSocket, Arc<OwnedFd>)> {
        let takeover = TakeoverSocket::new(state, scope)?;
        if let Some(listener) =
            inherited::stored_takeover_listener(&self.store, scope).filter(|_| takeover.exists())
        {
            return Ok((takeover, listener));
        }
        let listener = match takeover.enter(replace && !self.is_successor())? {
            Takeover::Vacant(listener) => Arc::new(listener),
            Takeover::TakenOver(channel, items) => {
                ensure!(!self.is_successor(), "another agent guards this scope");
                (self.store, self.last) = (Arc::new(Store::open(items)?), Some(channel));
                self.store
                    .amend::<InheritedRecord>(0, |it| it.record.is_stopping = false);
                inherited::stored_takeover_listener(&self.store, scope)
                    .context("the running agent kept no takeover socket")?
            }
        };
        Ok((takeover, listener))
    }

    /// Gives the store its holder. The sentinel that is returned has yet to be armed.
    pub fn settle(&mut self, owns_output: bool) -> anyhow::Result<Sentinel> {
        let handle = match self.init.take() {
            Some(channel) => SentinelHandle::of_init(channel)?,
            None => SentinelHandle::start(owns_output)?,
        };
        let (holder, role): (Arc<dyn FdHolder>, _) = match self.systemd.take() {
            Some(systemd) => (Arc::new(systemd), SentinelRole::Watch),
            None if self.is_replacement => (handle.channel.clone(), SentinelRole::KeepReplacement),
            None => (handle.channel.clone(), SentinelRole::Keep),
        };
        match self.last {
            Some(_) => self.store.move_to(holder),
            None => self.store.stay_on(holder),
        }
        Ok(Sentinel::new(handle, role, owns_output))
    }

    /// For a successor that finds nothing left to guard.
    pub fn give_up(self) {
        self.systemd
            .into_iter()
            .for_each(|it| self.store.stay_on(Arc::new(it)));
        self.store.close();
        for channel in self.last.into_iter().chain(self.init) {
            channel.send(&sentinel::Notice::Dismissed, &[]);
        }
    }
}
