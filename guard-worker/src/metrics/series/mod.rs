//! Counters whose labels users and servers choose. Each series is charged to an account, so the
//! total is bounded, and a flood of names costs only the one who sends it their labels.

use std::{
    cell::Cell,
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    rc::Rc,
};

use guard_engine::{printable, sanitised};
use prometheus::{Counter, CounterVec};
use rustc_hash::FxHashMap;

use super::catalogue::Registrar;

const OTHER: &str = "other";
/// Longer text is not worth remembering, and is no honest name.
const MAX_NAME_BYTES: usize = 256;
const NAMES_PER_USER: usize = 32;
const NAMES_OF_ALL_USERS: usize = 512;
const SERIES_PER_ACCOUNT: usize = 1024;
const SERIES_OF_ALL_USERS: usize = 8192;
const MAX_SHORTCUTS: usize = 4096;

/// Whose account the series of a server's name are charged to.
pub enum NameOwner {
    Policy,
    /// Those who have a session under it. There are none for a server that never got one.
    Users(Vec<u32>),
}

/// A counter whose first label is `server`.
pub struct Family {
    name: &'static str,
    labels: &'static [&'static str],
    counters: CounterVec,
}

impl Registrar {
    pub fn family(
        &self,
        name: &'static str,
        labels: &'static [&'static str],
        help: &str,
    ) -> prometheus::Result<Family> {
        Ok(Family {
            name,
            labels,
            counters: self.sums(name, labels, help)?,
        })
    }
}

/// How many names and series one owner has in use.
#[derive(Default)]
struct Account {
    is_users: bool,
    names: Cell<usize>,
    series: Cell<usize>,
}

struct Server {
    label: String,
    account: Rc<Account>,
}

/// Admits new label values within each account's limit, and counts the rest under `other`.
pub struct Series {
    pub owner_of: Box<dyn Fn(&str) -> NameOwner>,
    hasher: RandomState,
    /// By the hash of the name and the values as they were given.
    admitted: FxHashMap<u64, Counter>,
    /// Where values that got no series of their own are counted.
    shortcuts: FxHashMap<u64, Counter>,
    servers: HashMap<String, Rc<Server>>,
    overflow: Rc<Server>,
    users: HashMap<Option<u32>, Rc<Account>>,
    all_users: Account,
    /// Names that were in the policy when they were first seen, or have come into it since.
    reserved: HashMap<String, Rc<Server>>,
}

impl Default for Series {
    fn default() -> Self {
        Self {
            owner_of: Box::new(|_| NameOwner::Users(Vec::new())),
            hasher: RandomState::new(),
            admitted: FxHashMap::default(),
            shortcuts: FxHashMap::default(),
            servers: HashMap::new(),
            overflow: Server::new(OTHER, Rc::default()),
            users: HashMap::new(),
            all_users: Account::default(),
            reserved: HashMap::new(),
        }
    }
}

impl Server {
    fn new(name: &str, account: Rc<Account>) -> Rc<Self> {
        let label = sanitised(name);
        Rc::new(Self { label, account })
    }
}

impl Series {
    /// A series that exists costs one hash and one look-up.
    pub fn add(&mut self, family: &Family, values: &[&str], amount: f64) {
        let key = self.hasher.hash_one((family.name, values));
        if let Some(counter) = (self.admitted.get(&key)).or_else(|| self.shortcuts.get(&key)) {
            return counter.inc_by(amount);
        }
        let counter = self.find_room(family, values.to_vec());
        counter.inc_by(amount);
        if !self.admitted.contains_key(&key) {
            if self.shortcuts.len() >= MAX_SHORTCUTS {
                self.reconsider();
            }
            self.shortcuts.insert(key, counter);
        }
    }

    /// Lets names that were turned away apply again, since the policy may have them by now.
    pub fn reconsider(&mut self) {
        self.shortcuts.clear();
    }

    pub fn label_of(&mut self, server: &str) -> String {
        let known = (self.servers.get(server)).or_else(|| self.reserved.get(server));
        (known.cloned().unwrap_or_else(|| self.server(server)).label).clone()
    }

    pub fn server_labels(&self) -> impl Iterator<Item = &str> {
        (self.servers.values().chain(self.reserved.values())).map(|server| &*server.label)
    }

    /// Gives up the tool first, then a user's name for the server, and the rule last.
    fn find_room(&mut self, family: &Family, mut values: Vec<&str>) -> Counter {
        let mut server = self.server(values.first().unwrap_or(&OTHER));
        loop {
            if Rc::ptr_eq(&server, &self.overflow) {
                family.fold("server", &mut values);
            }
            let key = self.hasher.hash_one((family.name, values.as_slice()));
            if let Some(counter) = self.admitted.get(&key) {
                return counter.clone();
            }
            if !self.charge(&server.account, family.names_tool(&values)) {
                if family.fold("tool", &mut values) {
                    continue;
                }
                if server.account.is_users {
                    server = Rc::clone(&self.overflow);
                    continue;
                }
                if family.fold("rule", &mut values) {
                    continue;
                }
                // Every label that is left is from a closed set.
            }
            let counter = family.create(&server.label, &values);
            self.admitted.insert(key, counter.clone());
            return counter;
        }
    }

    /// Tools get half of an account, so that they never crowd out a rule or a method.
    fn charge(&self, account: &Account, names_tool: bool) -> bool {
        let fits = |used: &Cell<usize>, most| used.get() < if names_tool { most / 2 } else { most };
        let has_room = fits(&account.series, SERIES_PER_ACCOUNT)
            && (!account.is_users || fits(&self.all_users.series, SERIES_OF_ALL_USERS));
        if has_room {
            account.series.update(|used| used + 1);
            (self.all_users.series).update(|used| used + usize::from(account.is_users));
        }
        has_room
    }

    fn server(&mut self, name: &str) -> Rc<Server> {
        if let Some(server) = self.reserved.get(name) {
            return Rc::clone(server);
        }
        let NameOwner::Users(uids) = (self.owner_of)(name) else {
            let server = Server::new(name, Rc::default());
            self.reserved.insert(name.into(), Rc::clone(&server));
            return server;
        };
        let known = self.servers.get(name).cloned();
        (known.or_else(|| self.admit(name, &uids))).unwrap_or_else(|| Rc::clone(&self.overflow))
    }

    fn admit(&mut self, name: &str, uids: &[u32]) -> Option<Rc<Server>> {
        let is_full = self.all_users.names.get() >= NAMES_OF_ALL_USERS;
        if is_full || name.len() > MAX_NAME_BYTES || name == OTHER {
            return None;
        }
        let nobody = uids.is_empty().then_some(None);
        let has_room = |owner: &Option<u32>| {
            (self.users.get(owner)).is_none_or(|account| account.names.get() < NAMES_PER_USER)
        };
        let owner = (uids.iter().copied().map(Some).chain(nobody)).find(has_room)?;
        let account = self.users.entry(owner).or_insert_with(|| {
            Rc::new(Account {
                is_users: true,
                ..Account::default()
            })
        });
        account.names.update(|used| used + 1);
        self.all_users.names.update(|used| used + 1);
        let server = Server::new(name, Rc::clone(account));
        self.servers.insert(name.into(), Rc::clone(&server));
        Some(server)
    }
}

impl Family {
    fn names_tool(&self, values: &[&str]) -> bool {
        (self.labels.iter().zip(values)).any(|(label, value)| *label == "tool" && is_name(value))
    }

    /// Turns a label's value into `other`. False if that changes nothing.
    fn fold(&self, label: &str, values: &mut [&str]) -> bool {
        let mut pairs = self.labels.iter().zip(values);
        let found = pairs.find(|(name, value)| **name == label && is_name(value));
        found.map(|(_, value)| *value = OTHER).is_some()
    }

    fn create(&self, server: &str, values: &[&str]) -> Counter {
        let shown = |(label, value): (&&str, &&str)| match *label {
            "server" => server.into(),
            "tool" => sanitised(value),
            _ => printable(value),
        };
        let values: Vec<String> = self.labels.iter().zip(values).map(shown).collect();
        self.counters.with_label_values(&values)
    }
}

fn is_name(value: &str) -> bool {
    !value.is_empty() && value != OTHER
}

#[cfg(test)]
mod tests;
