//! Works out which sightings are one server, and the `match` that tells each from the others.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::Serialize;

use super::fingerprint::{Fingerprint, Subject};

/// A server's `match`, as it is written to the policy.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Match {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

/// Sightings that no `match` could or need tell apart.
pub struct Server {
    /// Their places in the list that was given.
    pub members: Vec<usize>,
    pub selector: Match,
}

/// In the order for a policy, where the first entry that matches wins.
pub fn merge(seen: &[(&str, &Fingerprint)]) -> Vec<Server> {
    let mut by_subject = BTreeMap::<_, Vec<usize>>::new();
    let names_and_subjects: BTreeSet<_> =
        seen.iter().map(|(name, it)| (*name, &it.subject)).collect();
    for (at, (name, found)) in seen.iter().enumerate() {
        // One client may give a program's path, and another leave it to be found.
        let bare = match &found.subject {
            Subject::Program(glob) => glob.rsplit_once('/').map(|(_, it)| format!("**/{it}")),
            Subject::Package(_) => None,
        };
        let bare = bare
            .map(Subject::Program)
            .filter(|it| names_and_subjects.contains(&(*name, it)));
        by_subject
            .entry(bare.unwrap_or(found.subject.clone()))
            .or_default()
            .push(at);
    }
    let mut servers = Vec::new();
    for (subject, members) in by_subject {
        let clusters = clusters(seen, members);
        let is_alone = clusters.len() == 1;
        for members in clusters {
            let prints = Vec::from_iter(members.iter().filter_map(|at| Some(seen.get(*at)?.1)));
            let is_narrow = !is_alone || prints.iter().any(|it| it.is_bridge());
            let (selector, is_narrow) = selector(&subject, &prints, is_narrow);
            let length = selector.command.as_ref().map_or(0, String::len);
            let rank = (!is_narrow, selector.package.is_none(), Reverse(length));
            servers.push((rank, Server { members, selector }));
        }
    }
    servers.sort_by_key(|(rank, server)| (*rank, server.members.first().copied()));
    servers.into_iter().map(|(_, server)| server).collect()
}

/// Uses of one program are one server if they have the same folders and hosts, or the same name.
fn clusters(seen: &[(&str, &Fingerprint)], members: Vec<usize>) -> Vec<Vec<usize>> {
    let mut clusters: Vec<Vec<usize>> = Vec::new();
    for at in members {
        let belongs = |other: &usize| {
            (seen.get(at).zip(seen.get(*other))).is_some_and(
                |((name, one), (other_name, other))| {
                    one.narrow == other.narrow || (name == other_name && !one.is_bridge())
                },
            )
        };
        let joined = clusters.extract_if(.., |it| it.iter().any(belongs));
        let mut joined: Vec<_> = joined.flatten().chain([at]).collect();
        joined.sort_unstable();
        clusters.push(joined);
    }
    clusters
}

/// Also says whether it could be as narrow as was wanted.
fn selector(subject: &Subject, prints: &[&Fingerprint], is_narrow: bool) -> (Match, bool) {
    let narrow: Option<BTreeSet<_>> = prints.iter().map(|it| it.narrow.as_deref()).collect();
    let narrow = narrow
        .filter(|_| is_narrow)
        .map(|globs| match Vec::from_iter(globs).as_slice() {
            [only] => only.to_string(),
            several => format!("{{{}}}", several.join(",")),
        });
    let tails = Vec::from_iter(BTreeSet::from_iter(
        prints.iter().map(|it| it.tail.as_str()),
    ));
    let tail = if let [only] = tails[..] { only } else { "*" };
    let is_narrow = narrow.is_some();
    let (package, command) = match subject {
        Subject::Package(name) => (Some(name.clone()), narrow),
        Subject::Program(glob) => (None, narrow.or(Some(format!("{glob}{tail}")))),
    };
    (Match { package, command }, is_narrow)
}

/// A name that a policy accepts and that is not yet `taken`, as near to `wanted` as can be.
pub fn unique_name(wanted: &str, taken: &mut BTreeSet<String>) -> String {
    // Those two join the names of several layers.
    let plain = wanted
        .trim()
        .replace(" +", "_+")
        .replace(" (layer ", "_(layer ");
    let plain = if plain.is_empty() { "server" } else { &plain };
    let numbered = (2..).map(|number: usize| format!("{plain}-{number}"));
    let mut names = [plain.to_owned()].into_iter().chain(numbered);
    let name = names.find(|it| !taken.contains(it)).unwrap_or_default();
    taken.insert(name.clone());
    name
}
