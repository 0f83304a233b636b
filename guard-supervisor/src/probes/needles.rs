//! The text by which the probes pick out, at exec, a command line that may be a named server's.

use std::collections::BTreeMap;

use aya::maps::{LpmTrie, MapData, MapError, lpm_trie::Key};
use guard_common::{ExecStop, NEEDLE_BYTES, Needle};
use guard_engine::{ProcessPolicy, ServerPolicy};
use guard_host::{program::bridge, sys::Plain};

/// Anything shorter would hold most of the programs on a host.
const MIN_BYTES: usize = 4;

/// A package may call its program anything, so one that must never run widens the search to these.
const PACKAGE_RUNNERS: [&str; 2] = ["node_modules/.bin/", "/bin/python"];

/// Any script or module may belong to a package. Only one that must be held is worth a stop for each.
const INTERPRETERS: [&str; 3] = ["node ", "python ", "python3"];

/// The kernel's map of the texts to look for.
pub type Trie = LpmTrie<MapData, Needle, Plain<ExecStop>>;

/// With `holds_all`, every server is held as one that is to be confined is.
pub fn of(policy: &ProcessPolicy, holds_all: bool) -> BTreeMap<Vec<u8>, ExecStop> {
    let mut needles = BTreeMap::new();
    let mut add = |text: &str, hold: ExecStop| {
        let needle = text.bytes().map(|byte| {
            if byte == b'_' {
                b'-'
            } else {
                byte.to_ascii_lowercase()
            }
        });
        // The end of a path says more than its start.
        let needle: Vec<_> = needle
            .skip(text.len().saturating_sub(NEEDLE_BYTES))
            .collect();
        if needle.len() >= MIN_BYTES {
            let known = needles.entry(needle).or_insert(hold);
            known.0 = known.0.max(hold.0);
        }
    };
    for server in policy.servers() {
        let denied = policy.may_deny_launch(server.name());
        let must_hold = holds_all || policy.may_confine(server.name());
        for text in literals(server) {
            add(
                text,
                if denied || must_hold {
                    ExecStop::ALWAYS
                } else {
                    ExecStop::IF_PIPED
                },
            );
        }
        let by_package = server.selector().is_none_or(|it| it.package.is_some());
        if must_hold || (denied && by_package) {
            let hold = if must_hold {
                ExecStop::ALWAYS
            } else {
                ExecStop::IF_PIPED
            };
            PACKAGE_RUNNERS.iter().for_each(|it| add(it, hold));
        }
        if must_hold && by_package {
            INTERPRETERS.iter().for_each(|it| add(it, ExecStop::ALWAYS));
        }
    }
    // The map gives only the longest match, which must hold whatever a shorter one would.
    let widest = |needle: &[u8]| {
        let shorter = needles
            .iter()
            .filter(|(other, _)| needle.starts_with(other));
        ExecStop(shorter.map(|(_, hold)| hold.0).max().unwrap_or_default())
    };
    needles
        .keys()
        .map(|needle| (needle.clone(), widest(needle)))
        .collect()
}

/// Makes the probes' needles those that are wanted.
pub fn install(needles: &mut Trie, wanted: &BTreeMap<Vec<u8>, ExecStop>) -> Result<(), MapError> {
    let text_of = |key: &Key<Needle>| {
        key.data()
            .into_iter()
            .take(key.prefix_len() as usize / 8)
            .collect()
    };
    let known = needles.keys().collect::<Result<Vec<_>, _>>()?;
    for stale in known
        .iter()
        .filter(|key| !wanted.contains_key::<Vec<u8>>(&text_of(key)))
    {
        needles.remove(stale)?;
    }
    for (text, hold) in wanted {
        let mut padded = Needle::default();
        padded
            .iter_mut()
            .zip(text)
            .for_each(|(place, byte)| *place = *byte);
        needles.insert(&Key::new(8 * text.len() as u32, padded), Plain(*hold), 0)?;
    }
    Ok(())
}

/// Whether each server has text to look for.
pub fn reach_every_server(policy: &ProcessPolicy) -> bool {
    let has_needle = |server| literals(server).iter().all(|it| it.len() >= MIN_BYTES);
    (policy.servers()).all(|server| !literals(server).is_empty() && has_needle(server))
}

fn literals(server: &ServerPolicy) -> Vec<&str> {
    let Some(selector) = server.selector() else {
        return package_literals(server.name());
    };
    match (&selector.package, &selector.command) {
        _ if selector.url.is_some() => bridge::NAMES.into(),
        (Some(package), _) => package_literals(package),
        (None, glob) => glob
            .as_deref()
            .and_then(longest_literal)
            .into_iter()
            .collect(),
    }
}

fn package_literals(package: &str) -> Vec<&str> {
    vec![package, package.rsplit('/').next().unwrap_or(package)]
}

/// The longest text that every match of a glob contains.
fn longest_literal(glob: &str) -> Option<&str> {
    let mut depth = 0_usize;
    let is_special = |c: char| {
        let inside = depth > 0;
        match c {
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        inside || "*?[{\\".contains(c)
    };
    glob.split(is_special).max_by_key(|literal| literal.len())
}

#[cfg(test)]
#[expect(clippy::disallowed_types, reason = "tests compile their own policies")]
mod tests {
    use guard_engine::Policy;

    use super::*;

    #[test]
    fn needles_come_from_packages_globs_and_names() {
        let policy = "
version: 1
servers:
  a: {match: {package: '@s/Server_One'}}
  b: {match: {command: '*{a-very-long-choice,b}/tool.js *'}, launch: deny}
  c: {match: {command: '*/tool.js --safe'}}
  d: {match: {command: '*'}}
  notes: {}
";
        let needles = of(&Policy::parse("test", policy.as_bytes()).unwrap(), false);
        let found: Vec<_> = needles
            .iter()
            .map(|(text, hold)| (str::from_utf8(text).unwrap(), *hold))
            .collect();
        let expected = [
            ("/tool.js ", ExecStop::ALWAYS),
            ("/tool.js --safe", ExecStop::ALWAYS),
            ("@s/server-one", ExecStop::IF_PIPED),
            ("notes", ExecStop::IF_PIPED),
            ("server-one", ExecStop::IF_PIPED),
        ];
        assert_eq!(found, expected);
    }
}
