//! Where a new supervisor gets its store from, and who is to hold that from then on.

use std::{os::fd::OwnedFd, sync::Arc};

use anyhow::{Context, ensure};
use guard_host::state::StateDir;

use crate::{
    inherited,
    inherited::Tenure,
    sentinel,
    sentinel::{Channel, Door, Duty, Entry, Post, Sentinel},
    store::{Items, Shelf, Store},
    systemd::DescriptorStore,
};

pub struct Origin {
    pub store: Arc<Store>,
    /// The sentinel whose items these are. It starts another supervisor if this one fails.
    pub last: Option<Channel>,
    /// The first process of `--as-init`.
    init: Option<Channel>,
    systemd: Option<DescriptorStore>,
    /// A sentinel started it, and nobody waits for it.
    is_replacement: bool,
}

impl Origin {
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
        self.store.has::<Tenure>(0)
    }

    /// Takes the scope's door, and with it the store of any agent that gives way.
    pub fn enter(
        &mut self,
        state: &StateDir,
        scope: u64,
        replace: bool,
    ) -> anyhow::Result<(Door, Arc<OwnedFd>)> {
        let door = Door::new(state, scope)?;
        if let Some(listener) = inherited::kept_door(&self.store, scope).filter(|_| door.exists()) {
            return Ok((door, listener));
        }
        let listener = match door.enter(replace && !self.is_successor())? {
            Entry::Vacant(listener) => Arc::new(listener),
            Entry::TakenOver(channel, items) => {
                ensure!(!self.is_successor(), "another agent guards this scope");
                (self.store, self.last) = (Arc::new(Store::open(items)?), Some(channel));
                self.store
                    .amend::<Tenure>(0, |it| it.record.is_stopping = false);
                inherited::kept_door(&self.store, scope)
                    .context("the running agent kept no door")?
            }
        };
        Ok((door, listener))
    }

    /// Gives the store its shelf. The sentinel that is returned has yet to be armed.
    pub fn settle(&mut self, owns_output: bool) -> anyhow::Result<Sentinel> {
        let post = match self.init.take() {
            Some(channel) => Post::of_init(channel)?,
            None => Post::start(owns_output)?,
        };
        let (shelf, duty): (Arc<dyn Shelf>, _) = match self.systemd.take() {
            Some(systemd) => (Arc::new(systemd), Duty::Watch),
            None if self.is_replacement => (post.channel.clone(), Duty::KeepReplacement),
            None => (post.channel.clone(), Duty::Keep),
        };
        match self.last {
            Some(_) => self.store.move_to(shelf),
            None => self.store.stay_on(shelf),
        }
        Ok(Sentinel::new(post, duty, owns_output))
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
