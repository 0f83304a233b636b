//! Loads the host's policy, and again whenever its files change, its base does, or it is told to.

use std::{
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
};

use anyhow::ensure;
use guard_engine::{BasePin, Policy, RemoteBase};

use super::{
    Compiled, PolicySource,
    compiler::HelperFailed,
    fetch::fetch,
    reader::{BUILT_IN, Reader},
    remote::{Bases, FetchFailure},
    watch::Watch,
};
use crate::{state::StateDir, wakeup::Wakeup};

/// A policy that has compiled, with the text that it came from.
pub struct Loaded<P = Policy> {
    pub source: Arc<PolicySource>,
    pub policy: Arc<P>,
}

impl<P> Clone for Loaded<P> {
    fn clone(&self) -> Self {
        Self {
            source: Arc::clone(&self.source),
            policy: Arc::clone(&self.policy),
        }
    }
}

impl<P: Compiled> Loaded<P> {
    pub fn compile(source: PolicySource) -> anyhow::Result<Self> {
        Ok(Self {
            policy: Arc::new(P::compile(&source)?),
            source: Arc::new(source),
        })
    }

    /// For a command that reads the policy once.
    pub fn once(given: Option<&Path>, state: Option<StateDir>) -> anyhow::Result<Self> {
        let mut bases = Bases::new(state, true, P::OUTLINER);
        let source =
            Reader::for_host(&mut Watch::default(), P::OUTLINER).host(given, &mut bases)?;
        Self::compile(source).inspect(|_| bases.conclude(true))
    }
}

/// What came of a reload, or of a poll of the remote base. The cause of a failure has been logged.
pub enum Update<P = Policy> {
    Loaded(Loaded<P>),
    /// The old policy stays.
    Rejected,
    Polled(Result<(), FetchFailure>),
}

enum Event {
    Asked,
    Downloaded(RemoteBase, anyhow::Result<Vec<u8>>),
}

/// Reaches the loader's thread.
#[derive(Clone)]
pub struct Reloader {
    events: mpsc::Sender<Event>,
    wakeup: Arc<Wakeup>,
}

impl Reloader {
    /// Reloads even if nothing has changed, and polls the base.
    pub fn reload(&self) {
        self.send(Event::Asked);
    }

    fn send(&self, event: Event) {
        let _ = self.events.send(event);
        self.wakeup.wake();
    }
}

/// Holds the policy in force, and watches the files that it came from.
pub struct Loader<P = Policy> {
    given: Option<PathBuf>,
    bases: Bases,
    watch: Watch,
    in_force: Loaded<P>,
    /// So that a fault which lasts is reported once.
    load_error: Option<String>,
    poll_error: Option<String>,
}

impl<P: Compiled> Loader<P> {
    /// Waits for a remote base only if no good copy of it is kept.
    pub fn start(given: Option<&Path>, state: Option<StateDir>) -> anyhow::Result<Self> {
        Self::resume(given, state, None)
    }

    /// The same, but if the files are bad it goes on with `last`, as a reload would.
    pub fn resume(
        given: Option<&Path>,
        state: Option<StateDir>,
        last: Option<PolicySource>,
    ) -> anyhow::Result<Self> {
        let (mut bases, mut watch) = (Bases::new(state, false, P::OUTLINER), Watch::new());
        let read = Reader::for_host(&mut watch, P::OUTLINER).host(given, &mut bases);
        let (in_force, load_error) = match (read.and_then(Loaded::compile), last) {
            (Err(error), Some(last)) => {
                log::error!("keeping the old policy: {error:#}");
                if error.is::<HelperFailed>() {
                    watch.poll_from_now_on();
                }
                (Loaded::compile(last)?, Some(format!("{error:#}")))
            }
            (loaded, _) => (loaded?, None),
        };
        bases.conclude(load_error.is_none());
        Ok(Self {
            given: given.map(Into::into),
            bases,
            watch,
            in_force,
            load_error,
            poll_error: None,
        })
    }

    pub fn has_failed(&self) -> bool {
        self.load_error.is_some()
    }

    pub fn in_force(&self) -> Loaded<P> {
        self.in_force.clone()
    }

    /// From now on `apply` gets each update, one at a time, on a thread of the loader's.
    pub fn follow(
        mut self,
        mut apply: impl FnMut(Update<P>) + Send + 'static,
    ) -> io::Result<Reloader> {
        let (events, inbox) = mpsc::channel();
        let wakeup = Arc::new(Wakeup::new()?);
        let reloader = Reloader { events, wakeup };
        let (wakeup, polls) = (
            Arc::clone(&reloader.wakeup),
            start_poller(reloader.clone())?,
        );
        let follow = move || {
            let (mut polled, mut is_asked) = (None, false);
            loop {
                if is_asked || polled != self.bases.wanted {
                    polled.clone_from(&self.bases.wanted);
                    // What a hash pins cannot change, so it is fetched only until it is had.
                    let is_missing = self.load_error.is_some();
                    let worth = |it: &RemoteBase| is_missing || matches!(it.pin, BasePin::Keys(_));
                    let _ = polls.send(polled.clone().filter(worth));
                }
                let has_changed = self.watch.wait(wakeup.as_fd());
                wakeup.reset();
                is_asked = false;
                for event in inbox.try_iter() {
                    match event {
                        Event::Asked => is_asked = true,
                        Event::Downloaded(remote, download) => {
                            let outcome = self.consider(remote, download);
                            apply(Update::Polled(outcome.map(drop)));
                            // Apart from a change to the files, which a bad base must not keep out.
                            if matches!(outcome, Ok(true)) {
                                self.reload(false).into_iter().for_each(&mut apply);
                            }
                        }
                    }
                }
                if is_asked || has_changed {
                    self.reload(is_asked).into_iter().for_each(&mut apply);
                }
            }
        };
        thread::Builder::new()
            .name("guard-reload".into())
            .spawn(follow)?;
        Ok(reloader)
    }

    /// Whether a download calls for a reload.
    fn consider(
        &mut self,
        remote: RemoteBase,
        download: anyhow::Result<Vec<u8>>,
    ) -> Result<bool, FetchFailure> {
        match self.bases.offer(remote, download) {
            Ok(is_new) => {
                self.poll_error = None;
                Ok(is_new || self.load_error.is_some())
            }
            Err((failure, error)) => {
                let error = format!("{error:#}");
                if self.poll_error.replace(error.clone()).as_ref() != Some(&error) {
                    log::warn!("keeping the last good copy: {error}");
                }
                Err(failure)
            }
        }
    }

    fn reload(&mut self, is_asked: bool) -> Option<Update<P>> {
        if !is_asked && self.watch.is_unsettled() {
            self.bases.conclude(false);
            return None;
        }
        let mut watch = Watch::new();
        let source = Reader::for_reload(&mut watch, P::OUTLINER)
            .host(self.given.as_deref(), &mut self.bases);
        // A file that changed meanwhile may have been read in part. It is read again once settled.
        if !is_asked && self.watch.is_unsettled() {
            self.bases.conclude(false);
            return None;
        }
        self.watch = watch;
        let old = &self.in_force.source;
        let loaded = source.and_then(|source| {
            if !is_asked && self.load_error.is_none() && source == **old {
                return Ok(None);
            }
            ensure!(
                is_asked || source.name != BUILT_IN || old.name == BUILT_IN,
                "{} is gone: send SIGHUP to use {BUILT_IN}",
                old.name
            );
            Loaded::compile(source).map(Some)
        });
        self.bases.conclude(loaded.is_ok());
        match loaded {
            Ok(loaded) => {
                (self.in_force, self.load_error) = (loaded?, None);
                Some(Update::Loaded(self.in_force()))
            }
            Err(error) => {
                if error.is::<HelperFailed>() {
                    self.watch.poll_from_now_on();
                }
                let error = format!("{error:#}");
                let before = self.load_error.replace(error.clone());
                (is_asked || before.as_ref() != Some(&error)).then(|| {
                    log::error!("keeping the old policy: {error}");
                    Update::Rejected
                })
            }
        }
    }
}

/// Fetches each base that it is sent at once, and then at its interval. It has its own thread so
/// that a server which hangs does not hold up a change to the host's files.
fn start_poller(loader: Reloader) -> io::Result<mpsc::Sender<Option<RemoteBase>>> {
    let (sender, orders) = mpsc::channel::<Option<RemoteBase>>();
    let poll = move || {
        while let Ok(mut wanted) = orders.recv() {
            while let Some(remote) = orders.try_iter().last().unwrap_or(wanted) {
                loader.send(Event::Downloaded(remote.clone(), fetch(&remote.url)));
                // Hosts that started together drift apart.
                let early = remote.poll * (getrandom::u32().unwrap_or_default() % 100) / 1000;
                wanted = (orders.recv_timeout(remote.poll - early)).unwrap_or(Some(remote));
            }
        }
    };
    thread::Builder::new()
        .name("guard-poll".into())
        .spawn(poll)?;
    Ok(sender)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use anyhow::{Context, anyhow};

    use super::*;
    use crate::policy_file::compiler::Outliner;

    /// Its second compilation fails as a helper child can.
    struct Flaky;

    impl Compiled for Flaky {
        const OUTLINER: Outliner = Policy::OUTLINER;

        fn compile(_: &PolicySource) -> anyhow::Result<Self> {
            static CALLS: AtomicU32 = AtomicU32::new(0);
            if CALLS.fetch_add(1, Ordering::SeqCst) == 1 {
                return Err(anyhow!("cannot fork")).context(HelperFailed);
            }
            Ok(Self)
        }
    }

    #[test]
    fn a_reload_whose_helper_failed_is_tried_again_unasked() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "version: 1").unwrap();
        let loader = Loader::<Flaky>::start(Some(file.path()), None).unwrap();
        let (sender, updates) = mpsc::channel();
        let reloader = loader.follow(move |update| drop(sender.send(update)));
        reloader.unwrap().reload();
        let next = || updates.recv_timeout(std::time::Duration::from_secs(60));
        assert!(matches!(next(), Ok(Update::Rejected)));
        assert!(matches!(next(), Ok(Update::Loaded(_))));
    }
}
