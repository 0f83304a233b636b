//! Compares the roots with the policy and the system's store, for `trust status` and `doctor`.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::Path,
    time::SystemTime,
};

use guard_engine::{Policy, UrlPattern, visible};
use guard_host::trust::{Root, Roots};
use serde::Serialize;

use super::{
    environment,
    store::{Anchor, SystemStore},
};
use crate::table::write_table;

/// The hosts that have a root or should, and what else stands in the way of inspecting them.
#[derive(Default)]
pub struct Report {
    pub hosts: Vec<HostStatus>,
    /// What is wrong with the variables in `/etc/environment`.
    pub variable_problems: Vec<String>,
    pub other_notes: Vec<String>,
}

/// One host's root.
#[derive(Serialize)]
pub struct HostStatus {
    pub host: String,
    pub state: State,
    /// What `trust install` would put right.
    pub problem: Option<&'static str>,
    root: Option<String>,
    trusted_since: Option<String>,
    root_expires: Option<String>,
    certificate_expires: Option<String>,
}

/// Whether a host's root agrees with the policy.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum State {
    Inspected,
    /// The policy names it, and it has no root.
    Missing,
    /// It has a root that the policy has no use for.
    Unused,
    /// Its root does not work.
    Broken,
}

impl From<State> for &str {
    fn from(state: State) -> Self {
        match state {
            State::Inspected => "inspected",
            State::Missing => "missing",
            State::Unused => "unused",
            State::Broken => "broken",
        }
    }
}

impl Report {
    /// With no policy, every root is taken to be wanted.
    pub fn of(state_dir: &Path, policy: Option<&Policy>) -> anyhow::Result<Self> {
        let roots = Roots::read(state_dir)?.hosts;
        let listed = BTreeSet::from_iter(roots.keys().map(String::as_str));
        let wanted = policy.map_or_else(|| listed.clone(), |policy| policy.hosts_to_inspect());
        let store = SystemStore::find().ok();
        let mut report = Self::default();
        for host in &listed | &wanted {
            let root = roots.get(host);
            let anchor = root.map(|root| Anchor::new(host, &root.pem));
            let stored = store.zip(anchor.as_ref());
            let is_stored = stored.map_or(Ok(false), |(store, anchor)| store.has(anchor))?;
            let (state, problem) = match root {
                None => (State::Missing, Some("it has no root")),
                Some(_) if !wanted.contains(host) => {
                    (State::Unused, Some("the policy no longer needs its root"))
                }
                Some(_) if !is_stored => (State::Broken, Some("the system's store lacks its root")),
                Some(root) => health(root, state_dir),
            };
            let date = |time| humantime::format_rfc3339_seconds(time).to_string();
            let since = root.and_then(|root| root.trusted_since.as_ref());
            report.hosts.push(HostStatus {
                host: host.into(),
                state,
                problem,
                root: stored.map(|(store, anchor)| store.path_of(anchor).display().to_string()),
                trusted_since: since.map(|since| date(since.time)),
                root_expires: root.map(|root| date(root.expires())),
                certificate_expires: root.map(|root| date(root.certificate_expires())),
            });
        }
        if let Some(store) = store.filter(|_| !roots.is_empty()) {
            report.variable_problems = environment::problems(store.bundle())?;
        }
        let patterns = policy.into_iter().flat_map(|policy| policy.url_patterns());
        let rootless = BTreeSet::from_iter(patterns.filter_map(why_rootless));
        report.other_notes.extend(rootless);
        Ok(report)
    }

    pub fn notes(&self) -> Vec<&String> {
        (self.variable_problems.iter().chain(&self.other_notes)).collect()
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        if self.hosts.is_empty() {
            writeln!(out, "no host is inspected")?;
        } else {
            let headings = ["HOST", "SINCE", "ROOT EXPIRES", "STATE"].map(String::from);
            let rows = self.hosts.iter().map(HostStatus::row);
            write_table(out, &Vec::from_iter([headings].into_iter().chain(rows)))?;
        }
        if self.hosts.iter().any(|host| host.problem.is_some()) {
            writeln!(out, "To put that right: sudo guard-agent trust install")?;
        }
        (self.notes().iter()).try_for_each(|note| writeln!(out, "note: {}", visible(note)))
    }
}

impl HostStatus {
    fn row(&self) -> [String; 4] {
        let or_dash = |time: &Option<String>| time.as_deref().unwrap_or("-").to_owned();
        let problem = self.problem.map(|problem| format!(" ({problem})"));
        [
            visible(&self.host),
            or_dash(&self.trusted_since),
            or_dash(&self.root_expires),
            <&str>::from(self.state).to_owned() + &problem.unwrap_or_default(),
        ]
    }
}

fn health(root: &Root, state_dir: &Path) -> (State, Option<&'static str>) {
    let now = SystemTime::now();
    if nix::unistd::geteuid().is_root() && root.check_keys(state_dir).is_err() {
        (State::Broken, Some("its keys cannot be read"))
    } else if !root.is_valid_at(now) {
        (State::Broken, Some("its certificate is not valid today"))
    } else if root.needs_extending(now) {
        (State::Inspected, Some("its root expires within two years"))
    } else if root.renewal_due(now) <= now {
        let problem = "no agent has renewed its certificate";
        (State::Inspected, Some(problem))
    } else {
        (State::Inspected, None)
    }
}

fn why_rootless(pattern: &UrlPattern) -> Option<String> {
    let origin = pattern.origin();
    let (labels, why) = match pattern {
        _ if pattern.is_inspectable() => return None,
        _ if pattern.is_wildcard() => ("*.", "a root is for one exact name"),
        _ if origin.is_address() => ("", "a root is for a name, and not an address"),
        _ => ("", "it is not HTTPS"),
    };
    Some(format!(
        "{labels}{} gets no root: {why}",
        origin.authority()
    ))
}
