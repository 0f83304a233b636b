//! Keeps the policy up to date for a command that runs its sessions in its own process.

use std::{
    io,
    path::PathBuf,
    rc::Rc,
    sync::{Arc, Mutex},
};

use guard_engine::{Launch, Mode, receipt::Event, sanitised};
use guard_host::{
    identity::Identity,
    policy_file::{Audience, Loaded, Loader, Reloader, Update, UserFiles, UserPolicy, Whereabouts},
    receipts::note,
    sync::lock,
};
use tokio::sync::{mpsc, mpsc::UnboundedSender};

use super::Shared;

enum Change {
    Host(Update),
    User(u32, UserPolicy),
}

struct Inbox {
    host: Mutex<Loaded>,
    changes: UnboundedSender<Change>,
}

impl Audience for Inbox {
    fn host_policy(&self) -> Loaded {
        lock(&self.host).clone()
    }

    fn has_sessions(&self, _: u32) -> bool {
        true
    }

    fn deliver(&self, uid: u32, policy: &UserPolicy) {
        let _ = self.changes.send(Change::User(uid, policy.clone()));
    }
}

impl Shared {
    /// Must be called on the runtime. The caller's `own_file` is in force when it returns.
    pub fn follow(
        self: &Rc<Self>,
        loader: Loader,
        own_file: Option<PathBuf>,
    ) -> io::Result<Reloader> {
        let (changes, mut arrived) = mpsc::unbounded_channel();
        let host = Mutex::new(loader.in_force());
        let inbox = Arc::new(Inbox { host, changes });
        let own = own_file.map(|path| UserFiles::new(Whereabouts::Own(path), inbox.clone()));
        let uid = nix::unistd::getuid().as_raw();
        own.iter().for_each(|own| own.refresh(uid));
        while let Ok(change) = arrived.try_recv() {
            self.take_up(change);
        }
        let shared = Rc::clone(self);
        tokio::task::spawn_local(async move {
            while let Some(change) = arrived.recv().await {
                shared.take_up(change);
            }
        });
        loader.follow(move |update| {
            let Update::Loaded(host) = &update else {
                return drop(inbox.changes.send(Change::Host(update)));
            };
            *lock(&inbox.host) = host.clone();
            let _ = inbox.changes.send(Change::Host(update));
            // A file may fit the new policy that did not fit the old.
            own.iter().for_each(|own| own.refresh(uid));
        })
    }

    pub fn denies_launch(&self, server: &str) -> bool {
        let policy = self.policy();
        policy.mode() == Mode::Enforce && policy.launch(server) == Launch::Deny
    }

    /// Fails, with a receipt, if the command must not start this server.
    pub fn refuse_launch(&self, identity: &Identity, server: &str) -> anyhow::Result<()> {
        if self.denies_launch(server) {
            let draft = note(Event::Launch, self.subject_of(identity, server));
            self.record(draft.denied().under_rule("launch.deny"));
            anyhow::bail!("the policy denies the launch of {}", sanitised(server));
        }
        Ok(())
    }

    fn take_up(&self, change: Change) {
        match change {
            Change::User(uid, policy) => self.set_user_policy(uid, policy),
            Change::Host(update) => {
                if let Update::Loaded(host) = &update {
                    log::info!("reloaded {}", host.source.name);
                }
                self.apply(update);
            }
        }
    }
}
