//! Keeps what the next supervisor needs with a process that outlives this one.
//!
//! That process holds only named descriptors. An entry is one of them, a file with a record, and
//! the others that the file names. It is stored last and removed first, so a kill leaves no half.

mod file;

use std::{
    collections::{BTreeMap, HashMap},
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex},
};

use anyhow::Context;
use file::{FileId, Label};
pub use file::{memory_file, read_all};
use guard_host::sync::lock;
use serde::{Serialize, de::DeserializeOwned};

/// The names stay short, since systemd passes them all in one variable of at most 128 KiB.
const NAMES: u32 = 1 << 20;
const RECORD_MARK: char = 'r';

/// The process that holds the store's descriptors: systemd or the sentinel.
pub trait FdHolder: Send + Sync {
    fn put(&self, name: &str, descriptor: BorrowedFd<'_>);
    fn remove(&self, name: &str);
    fn capacity(&self) -> usize;
}

/// The data of one kind of entry. The next release reads it, so a field that is added, however
/// deep, needs a default.
pub trait Record: Serialize + DeserializeOwned {
    const KIND: &str;
}

/// The named descriptors that a new supervisor is given.
pub type Items = HashMap<String, OwnedFd>;
/// An entry's descriptors, by their role in it.
pub type Contents = BTreeMap<String, Arc<OwnedFd>>;

/// A record with the descriptors that belong to it.
pub struct StoreEntry<R> {
    pub id: u64,
    pub record: R,
    pub contents: Contents,
}

pub fn contents<'a>(all: impl IntoIterator<Item = (&'a str, &'a Arc<OwnedFd>)>) -> Contents {
    let owned = |(role, descriptor): (&str, _)| (role.into(), Arc::clone(descriptor));
    all.into_iter().map(owned).collect()
}

struct Item {
    descriptor: Arc<OwnedFd>,
    file: FileId,
    users: usize,
}

#[derive(Default)]
struct State {
    holder: Option<Arc<dyn FdHolder>>,
    items: HashMap<String, Item>,
    /// systemd drops a file that it has already, so entries share it.
    names: HashMap<FileId, String>,
    /// By kind and id: the name of the record's file, and its label.
    entries: BTreeMap<(String, u64), (String, Label)>,
    /// Inherited, and part of no entry.
    orphans: Vec<String>,
    last_name: u32,
    last_serial: u64,
    is_closed: bool,
}

/// Records and descriptors that survive this supervisor.
#[derive(Default)]
pub struct Store(Mutex<State>);

impl Store {
    pub fn open(mut items: Items) -> anyhow::Result<Self> {
        let mut labels = Vec::new();
        for (name, file) in items.iter().filter(|it| it.0.starts_with(RECORD_MARK)) {
            let label = Label::read(file).context("cannot read what the last agent left")?;
            labels.push((name.clone(), label));
        }
        labels.sort_by_key(|(_, label)| label.serial);
        let mut state = State::default();
        for (name, label) in labels {
            state.last_serial = label.serial;
            if label.names.values().all(|name| items.contains_key(name)) {
                state.entries.insert(label.key(), (name, label));
            } else {
                log::warn!("a {} that was kept lacks a descriptor", label.kind);
            }
        }
        for (record, label) in state.entries.clone().into_values() {
            for name in label.names.into_values().chain([record]) {
                if let Some(descriptor) = items.remove(&name).map(Arc::new) {
                    state.register(&name, FileId::of(&descriptor)?, descriptor);
                }
                state.items.entry(name).and_modify(|item| item.users += 1);
            }
        }
        state.orphans = items.into_keys().collect();
        Ok(Self(Mutex::new(state)))
    }

    /// Goes on with the holder that the items came from.
    pub fn stay_on(&self, holder: Arc<dyn FdHolder>) {
        let state = &mut *lock(&self.0);
        state
            .orphans
            .drain(..)
            .for_each(|name| holder.remove(&name));
        state.holder = Some(holder);
    }

    pub fn move_to(&self, holder: Arc<dyn FdHolder>) {
        let state = &mut *lock(&self.0);
        for (name, item) in &state.items {
            holder.put(name, item.descriptor.as_fd());
        }
        state.holder = Some(holder);
    }

    /// The last eighth of the holder's capacity is reserved for essential entries.
    pub fn has_room_for(&self, contents: &Contents) -> bool {
        let state = lock(&self.0);
        state.items.len() + contents.len() < state.capacity() / 8 * 7
    }

    pub fn has<R: Record>(&self, id: u64) -> bool {
        lock(&self.0).entries.contains_key(&(R::KIND.into(), id))
    }

    /// Adds or replaces an entry.
    pub fn put<R: Record>(&self, id: u64, record: &R, contents: Contents) {
        log_failure::<R>(lock(&self.0).put(id, record, contents));
    }

    /// Changes an entry, if it is there.
    pub fn amend<R: Record>(&self, id: u64, change: impl FnOnce(&mut StoreEntry<R>)) {
        let mut state = lock(&self.0);
        if let Some(mut entry) = state.get(id) {
            change(&mut entry);
            log_failure::<R>(state.put(id, &entry.record, entry.contents));
        }
    }

    pub fn get<R: Record>(&self, id: u64) -> Option<StoreEntry<R>> {
        lock(&self.0).get(id)
    }

    pub fn all<R: Record>(&self) -> Vec<StoreEntry<R>> {
        let mut state = lock(&self.0);
        let of_kind = state.entries.keys().filter(|(kind, _)| kind == R::KIND);
        let ids = Vec::from_iter(of_kind.map(|(_, id)| *id));
        ids.into_iter().filter_map(|id| state.get(id)).collect()
    }

    pub fn remove<R: Record>(&self, id: u64) {
        lock(&self.0).remove(&(R::KIND.into(), id));
    }

    /// Returns once no other thread is using the store.
    pub fn pass_lock(&self) {
        drop(lock(&self.0));
    }

    /// Empties the store for good.
    pub fn close(&self) {
        let mut state = lock(&self.0);
        state.is_closed = true;
        for key in Vec::from_iter(state.entries.keys().cloned()) {
            state.remove(&key);
        }
    }
}

fn log_failure<R: Record>(result: io::Result<()>) {
    if let Err(error) = result {
        log::warn!("a {} will not survive a restart: {error}", R::KIND);
    }
}

impl State {
    fn capacity(&self) -> usize {
        let most = NAMES as usize / 2;
        (self.holder.as_ref()).map_or(most, |holder| holder.capacity().min(most))
    }

    /// One that cannot be read is dropped, so that its descriptors keep nobody waiting.
    fn get<R: Record>(&mut self, id: u64) -> Option<StoreEntry<R>> {
        let key = (R::KIND.into(), id);
        let (name, label) = self.entries.get(&key)?;
        let descriptor = |name| Some(Arc::clone(&self.items.get(name)?.descriptor));
        let contents = (label.names.iter())
            .filter_map(|(role, name)| Some((role.clone(), descriptor(name)?)))
            .collect();
        let record = file::read_record(&*descriptor(name)?).inspect_err(|error| {
            log::warn!("cannot read a {} that was kept: {error}", R::KIND);
            self.remove(&key);
        });
        Some(StoreEntry {
            id,
            record: record.ok()?,
            contents,
        })
    }

    fn put<R: Record>(&mut self, id: u64, record: &R, contents: Contents) -> io::Result<()> {
        if self.is_closed {
            return Ok(());
        }
        self.last_serial += 1;
        let mut label = Label::new(R::KIND, id, self.last_serial);
        let add_all = || {
            for (role, descriptor) in contents {
                label.names.insert(role, self.add(None, descriptor)?);
            }
            self.add(Some(RECORD_MARK), label.write(record)?.into())
        };
        let added = add_all();
        let name = added.inspect_err(|_| label.names.values().for_each(|it| self.release(it)))?;
        self.remove(&label.key());
        self.entries.insert(label.key(), (name, label));
        Ok(())
    }

    fn remove(&mut self, key: &(String, u64)) {
        if let Some((name, label)) = self.entries.remove(key) {
            self.release(&name);
            label.names.values().for_each(|name| self.release(name));
        }
    }

    fn add(&mut self, mark: Option<char>, descriptor: Arc<OwnedFd>) -> io::Result<String> {
        let file = FileId::of(&descriptor)?;
        let name = match self.names.get(&file) {
            Some(name) => name.clone(),
            None if self.items.len() >= self.capacity() => {
                return Err(io::Error::other("the descriptor store is full"));
            }
            None => {
                let name = self.free_name(mark);
                (self.holder.iter()).for_each(|holder| holder.put(&name, descriptor.as_fd()));
                self.register(&name, file, descriptor);
                name
            }
        };
        (self.items.entry(name.clone())).and_modify(|item| item.users += 1);
        Ok(name)
    }

    fn free_name(&mut self, mark: Option<char>) -> String {
        loop {
            self.last_name = (self.last_name + 1) % NAMES;
            let name = format!("{}{:x}", String::from_iter(mark), self.last_name);
            if !self.items.contains_key(&name) {
                return name;
            }
        }
    }

    fn register(&mut self, name: &str, file: FileId, descriptor: Arc<OwnedFd>) {
        let item = Item {
            descriptor,
            file,
            users: 0,
        };
        self.names.insert(file, name.into());
        self.items.insert(name.into(), item);
    }

    fn release(&mut self, name: &str) {
        let Some(item) = self.items.get_mut(name) else {
            return;
        };
        item.users -= 1;
        if item.users == 0 {
            self.names.remove(&item.file);
            self.items.remove(name);
            self.holder.iter().for_each(|holder| holder.remove(name));
        }
    }
}
