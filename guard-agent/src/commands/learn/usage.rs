//! What the record shows of how one server is used.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt,
    net::SocketAddr,
    time::{Duration, SystemTime},
};

use guard_engine::{CallTarget, Decision, Evidence};
use guard_host::receipts::Payload;

use super::folders::{self, PathUse};
use crate::{glob::is_whole, record::Call};

const MAX_NAMES: usize = 1000;
const MAX_PATHS: usize = 20_000;
const MAX_USERS: usize = 16;

/// How much of the record speaks for one line of the policy.
#[derive(Clone, Default)]
pub struct Support {
    pub count: u64,
    users: BTreeSet<String>,
}

impl Support {
    fn add(&mut self, user: &str) {
        self.count += 1;
        if self.users.len() < MAX_USERS && !self.users.contains(user) {
            self.users.insert(user.into());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.users.extend(other.users.iter().cloned());
    }
}

impl fmt::Display for Support {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let users = self.users.len();
        let more = if users >= MAX_USERS { "at least " } else { "" };
        write!(
            formatter,
            "used {} by {more}{}",
            plural(self.count, "time"),
            plural(users as u64, "user")
        )
    }
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Distinct things with their support, up to a limit.
pub struct Tally<K> {
    pub entries: BTreeMap<K, Support>,
    /// How many uses were of things past the limit, or whose names the record has only in part.
    pub left_out: u64,
}

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            left_out: 0,
        }
    }
}

impl<K: Ord> Tally<K> {
    fn add(&mut self, key: Option<K>, user: &str, most: usize) {
        match key.filter(|key| self.entries.len() < most || self.entries.contains_key(key)) {
            Some(key) => self.entries.entry(key).or_default().add(user),
            None => self.left_out += 1,
        }
    }
}

/// The totals of one server's calls, from which its rules are learnt.
#[derive(Default)]
pub struct Usage {
    /// The calls that are learnt from, and the two kinds that are not.
    pub calls: u64,
    pub flagged: u64,
    pub failed: u64,
    /// Of `calls`, those whose targets are not known.
    pub without_evidence: u64,
    pub packages: BTreeSet<Option<String>>,
    /// Its paths may not be this host's.
    pub is_in_container: bool,
    pub tools: Tally<String>,
    pub paths: Tally<PathUse>,
    pub hosts: Tally<String>,
    pub connections: Tally<SocketAddr>,
    /// The most calls that one user has made within a minute.
    pub peak_per_minute: usize,
    last_minute: BTreeMap<String, VecDeque<SystemTime>>,
}

impl Usage {
    pub fn add_call(&mut self, receipt: &Payload<'_>, call: &Call) {
        if self.packages.len() < 2 {
            self.packages
                .insert(receipt.package.as_deref().map(Into::into));
        }
        if call.is_reply_flagged || receipt.outcomes().any(|rule| rule.action > Decision::Allow) {
            self.flagged += 1;
            return;
        }
        if call.failed {
            self.failed += 1;
            return;
        }
        let user = receipt.user.as_deref().unwrap_or_default();
        self.calls += 1;
        self.is_in_container |= receipt.container.is_some();
        if let Some(tool) = receipt.tool() {
            self.tools
                .add(is_whole(tool).then(|| tool.into()), user, MAX_NAMES);
        }
        match &call.evidence {
            Some(evidence) => self.add_targets(evidence, user),
            None => self.without_evidence += 1,
        }
        if let Ok(time) = humantime::parse_rfc3339(&receipt.issued_at) {
            self.add_time(user, time);
        }
    }

    fn add_targets(&mut self, evidence: &Evidence, user: &str) {
        for host in &evidence.other_hosts {
            self.hosts
                .add(is_whole(host).then(|| host.clone()), user, MAX_NAMES);
        }
        for target in &evidence.targets {
            let host = match target {
                CallTarget::Path(path) => {
                    let path = folders::place(path, evidence.working_folder.as_deref(), user);
                    self.paths.add(path, user, MAX_PATHS);
                    continue;
                }
                CallTarget::Host(host) => Some(host.clone()),
                CallTarget::Resource(uri) if uri.starts_with("http") => {
                    (reqwest::Url::parse(uri).ok()).and_then(|url| url.host_str().map(Into::into))
                }
                CallTarget::Resource(_) => continue,
            };
            self.hosts
                .add(host.filter(|host| is_whole(host)), user, MAX_NAMES);
        }
    }

    /// For the receipt of one of the server's own connections.
    pub fn add_connection(&mut self, receipt: &Payload<'_>, evidence: Option<Evidence>) {
        if receipt.rules.is_empty() {
            let user = receipt.user.as_deref().unwrap_or_default();
            let address = evidence.and_then(|evidence| evidence.destination);
            self.connections.add(address, user, MAX_NAMES);
        }
    }

    fn add_time(&mut self, user: &str, time: SystemTime) {
        let is_old = |earlier: &mut SystemTime| {
            (time.duration_since(*earlier)).is_ok_and(|age| age >= Duration::from_secs(60))
        };
        let times = self.last_minute.entry(user.into()).or_default();
        while times.pop_front_if(is_old).is_some() {}
        times.push_back(time);
        self.peak_per_minute = self.peak_per_minute.max(times.len());
    }
}
