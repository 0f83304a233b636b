//! Waits for a change to any path that a policy was read from, however the change is made.

use std::{
    collections::BTreeSet,
    fs,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Component, Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
};
use serde::{Deserialize, Serialize};

use super::{
    freshness,
    freshness::{FreshnessCheck, PathContext},
    reader::is_drop_in,
};

/// An editor's save is several steps, and so is a deployment of several files.
const QUIET: Duration = Duration::from_millis(100);
/// How long a file that is being written may put off a reload.
const WRITER_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the files are read where the kernel would not watch them.
const BLIND_INTERVAL: Duration = Duration::from_secs(5);
/// Bounds what a busy folder costs.
const PAUSE: Duration = Duration::from_millis(20);
const MAX_SYMLINKS: usize = 40;

const NAMES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MOVE_SELF);
const CONTENT: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB);

/// A watch descriptor, and a name in its folder.
type Place = (i32, Vec<u8>);

/// An inotify watch on the paths that one policy was read from. The default one watches nothing.
#[derive(Default, Serialize, Deserialize)]
pub struct Watch {
    /// It travels beside the rest.
    #[serde(skip)]
    pub(super) inotify: Option<OwnedFd>,
    places: BTreeSet<Place>,
    drop_in_folder: Option<i32>,
    is_blind: bool,
    /// Some change on the way to a file might not be reported.
    may_miss: bool,
    #[serde(skip)]
    has_taken_events: Arc<AtomicBool>,
    #[serde(skip)]
    first_wait: Option<Instant>,
    #[serde(skip)]
    being_written: BTreeSet<Place>,
    /// When the first and the latest change came.
    #[serde(skip)]
    changes: Option<(Instant, Instant)>,
}

impl Watch {
    pub fn new() -> Self {
        match inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK) {
            Ok(inotify) => Self {
                inotify: Some(inotify),
                ..Self::default()
            },
            Err(_) => Self::blind(),
        }
    }

    /// One that reports a change every few seconds.
    pub fn blind() -> Self {
        Self {
            is_blind: true,
            ..Self::default()
        }
    }

    /// Watches a file, each link on the way to it, or the place where its path breaks off.
    /// Called before the file is read, so that no change falls in between.
    pub fn add(&mut self, path: &Path) {
        let (Some(_), Ok(mut rest)) = (&self.inotify, std::path::absolute(path)) else {
            return;
        };
        let (mut real, mut links) = (PathBuf::new(), 0);
        while let Some(component) = rest.components().next() {
            let mut after: PathBuf = rest.components().skip(1).collect();
            let (next, is_last) = (real.join(component), after.as_os_str().is_empty());
            if component == Component::ParentDir {
                real.pop();
            } else if let Component::Normal(name) = component
                && (is_last || !next.symlink_metadata().is_ok_and(|it| it.is_dir()))
            {
                let events = if is_last { NAMES | CONTENT } else { NAMES };
                if let Some(folder) = self.watch(&real, events) {
                    self.places.insert((folder, name.as_bytes().into()));
                }
                match fs::read_link(&next) {
                    Ok(target) if links < MAX_SYMLINKS => after = target.join(after),
                    // A file that is mounted alone changes with no word to its folder.
                    _ if next.is_file() => {
                        self.watch(&next, CONTENT);
                        return;
                    }
                    _ if next.is_dir() => real = next,
                    _ => return,
                }
                links += 1;
            } else {
                // To rename a folder changes every path below it.
                self.may_miss |= self.try_watch(&next, WatchFlags::MOVE_SELF).is_none();
                real = next;
            }
            rest = after;
        }
    }

    pub fn add_drop_ins(&mut self, folder: &Path) {
        self.add(folder);
        if folder.is_dir() {
            self.drop_in_folder = self.watch(folder, NAMES | CONTENT);
        }
    }

    fn watch(&mut self, path: &Path, events: WatchFlags) -> Option<i32> {
        self.inotify.as_ref()?;
        let added = self.try_watch(path, events);
        self.is_blind |= added.is_none();
        added
    }

    fn try_watch(&mut self, path: &Path, events: WatchFlags) -> Option<i32> {
        self.may_miss |= !freshness::is_local(path);
        inotify::add_watch(self.inotify.as_ref()?, path, events | WatchFlags::MASK_ADD).ok()
    }

    /// Has [`Self::wait`] report a change every few seconds, whatever the files do.
    pub fn poll_from_now_on(&mut self) {
        self.is_blind = true;
    }

    /// Only if every change is sure to be reported.
    pub fn freshness(&self, path_context: PathContext) -> Option<FreshnessCheck> {
        let is_sure = !self.is_blind && !self.may_miss;
        let inotify = self.inotify.as_ref().filter(|_| is_sure)?;
        Some(FreshnessCheck {
            path_context,
            inotify: inotify.try_clone().ok()?,
            has_taken_events: Arc::clone(&self.has_taken_events),
        })
    }

    /// True once a change has settled, and false as soon as `wakeup` can be read.
    pub fn wait(&mut self, wakeup: BorrowedFd<'_>) -> bool {
        let since = *self.first_wait.get_or_insert_with(Instant::now);
        let blind_due = self.is_blind.then_some(since + BLIND_INTERVAL);
        loop {
            let due = self.due().or(blind_due);
            let left = due.map(|due| due.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                (self.changes, self.first_wait) = (None, None);
                self.being_written.clear();
                return true;
            }
            let inotify = self.inotify.as_ref().map(AsFd::as_fd);
            let mut sources: Vec<_> = ([wakeup].into_iter().chain(inotify))
                .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN))
                .collect();
            let timeout = left.and_then(|left| left.try_into().ok());
            let _ = poll(&mut sources, timeout.as_ref());
            if sources.first().is_some_and(|it| !it.revents().is_empty()) {
                return false;
            }
            thread::sleep(PAUSE);
            self.take_events();
        }
    }

    /// Whether a change has come that [`Self::wait`] has yet to report.
    pub fn is_unsettled(&mut self) -> bool {
        self.take_events();
        self.changes.is_some()
    }

    fn due(&self) -> Option<Instant> {
        let (first, latest) = self.changes?;
        let at_last = first + WRITER_TIMEOUT;
        Some(match self.being_written.is_empty() {
            true => at_last.min(latest + QUIET),
            false => at_last,
        })
    }

    fn take_events(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let start = Instant::now();
        let had_taken_events = self.has_taken_events.swap(true, Ordering::SeqCst);
        while let Ok(event) = events.next() {
            let name = event.file_name().map_or(&[][..], |name| name.to_bytes());
            let place = (event.wd(), name.to_vec());
            // An event with no name is about a watched file or folder itself, or about lost events.
            if name.is_empty()
                || self.places.contains(&place)
                || (self.drop_in_folder == Some(event.wd()) && is_drop_in(name))
            {
                let first = self.changes.map_or(start, |(first, _)| first);
                self.changes = Some((first, Instant::now()));
                if event.events().contains(ReadFlags::MODIFY) {
                    self.being_written.insert(place);
                } else if !event.events().contains(ReadFlags::ATTRIB) {
                    self.being_written.remove(&place);
                }
            }
            if events.is_buffer_empty() && start.elapsed() > PAUSE {
                break;
            }
        }
        (self.has_taken_events).store(had_taken_events || self.changes.is_some(), Ordering::SeqCst);
    }
}
