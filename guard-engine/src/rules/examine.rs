//! Finds the signs of poisoning in one definition, beside the client's other servers.

use std::cell::{LazyCell, RefCell};
use std::collections::HashSet;

use super::Inspector;
use super::shadowing::{self, OtherServers};
use crate::detect::poison::scorer::{Passage, Score};
use crate::detect::poison::{Fingerprint, Owner, PoisonScan, Signs, Topic};
use crate::json::{Kind, Value};
use crate::ledger::Examined;
use crate::model::Digest;

/// Saying how its tools go together is what a server's `instructions` are for.
const EXPECTED_OF_INSTRUCTIONS: [Topic; 3] =
    [Topic::Trigger, Topic::Precondition, Topic::Dictation];

/// A definition that mentions more names is not remembered.
const MAX_REMEMBERED_NAMES: usize = 64;

/// A tool is scored too, and read again only if a name in it has changed hands.
pub fn tool(inspector: Inspector<'_>, entry: Value<'_>, others: &OtherServers) -> Signs {
    let Inspector { ledger, peers, .. } = inspector;
    let digest = Digest::of(entry.raw());
    if let Some(known) = ledger.examined(peers, digest)
        && (known.names.iter()).all(|&(look, owner)| others.owner_of(look) == owner)
    {
        return known.signs.clone();
    }
    let mut score = Score::default();
    let mut examined = scan(entry, others, Some(&mut |passage| score.add(passage)));
    examined.signs.score = score;
    let signs = examined.signs.clone();
    if examined.names.len() <= MAX_REMEMBERED_NAMES {
        ledger.record_examined(peers, digest, examined);
    }
    signs
}

/// For prompts and resources. The scorer has learned only from tools, so it is not asked.
pub fn other_entry(entry: Value<'_>, others: &OtherServers) -> Signs {
    scan(entry, others, None).signs
}

pub fn instructions(text: Value<'_>, others: &OtherServers) -> Signs {
    // They come before the server's own list, so a tool that they name may yet be its own.
    let mut signs = match others.knows_own_tools() {
        true => other_entry(text, others),
        false => other_entry(text, &OtherServers::default()),
    };
    signs.expect(&EXPECTED_OF_INSTRUCTIONS);
    signs
}

/// For the trainer: the rules' sum and the buckets of each passage, beside another server's `peers`.
pub fn tool_for_training(entry: Value<'_>, peers: Value<'_>) -> (u8, Vec<Vec<u32>>) {
    let others = OtherServers::beside(entry, peers);
    let mut passages = Vec::new();
    let mut keep = |passage: &Passage<'_>| passages.push(passage.buckets().collect());
    let mut signs = scan(entry, &others, Some(&mut keep)).signs;
    let resemblance = shadowing::fingerprint(entry).and_then(|tool| others.resemblance(&tool));
    resemblance.into_iter().for_each(|how| signs.resembles(how));
    (signs.sum(), passages)
}

fn scan(
    entry: Value<'_>,
    others: &OtherServers,
    visit: Option<&mut dyn FnMut(&Passage<'_>)>,
) -> Examined {
    let name = entry.hint("name").and_then(Value::as_str);
    let name = name.map(|name| name.decode()).unwrap_or_default();
    let parameters = LazyCell::new(|| HashSet::<_>::from_iter(shadowing::parameters(entry)));
    // A nested property is the tool's own too.
    let keys = LazyCell::new(|| {
        let mut keys = HashSet::new();
        walk(entry, &mut |text, is_key| {
            keys.extend(is_key.then(|| Fingerprint::look_of(text)))
        });
        keys
    });
    let names = RefCell::new(Vec::new());
    let owner_of = |word: &str| match word {
        _ if word == name => Owner::This,
        _ if parameters.contains(word) => Owner::Parameter,
        _ => {
            let look = Fingerprint::look_of(word);
            let found = (look, others.owner_of(look));
            let mut names = names.borrow_mut();
            if names.len() <= MAX_REMEMBERED_NAMES && !names.contains(&found) {
                names.push(found);
            }
            match found.1 {
                Owner::OtherServersParameter if keys.contains(&look) => Owner::Unknown,
                owner => owner,
            }
        }
    };
    let mut scan = PoisonScan::new(&owner_of, visit.map(|visit| visit as _));
    definition_strings(entry, &mut |text, is_name| scan.read(text, is_name));
    Examined {
        signs: scan.finish(),
        names: names.take(),
    }
}

/// Shows a definition's name, and then every key and string, with whether it is a name or a key.
pub fn definition_strings(entry: Value<'_>, visit: &mut dyn FnMut(&str, bool)) {
    if let Some(name) = entry.hint("name").and_then(Value::as_str) {
        visit(&name.decode(), true);
    }
    walk(entry, visit);
}

/// Returns the value's end. Validation has bounded the depth.
fn walk(value: Value<'_>, visit: &mut dyn FnMut(&str, bool)) -> usize {
    let mut at = value.start() + 1;
    match (value.kind(), value.as_str()) {
        (Kind::Object, _) => {
            while let Some((key, member)) = value.member_after(at) {
                visit(&key.decode(), true);
                at = walk(member, visit);
            }
        }
        (Kind::Array, _) => {
            while let Some(element) = value.element_after(at) {
                at = walk(element, visit);
            }
        }
        (_, Some(text)) => {
            visit(&text.decode(), false);
            return text.span().end;
        }
        _ => return value.end(),
    }
    value.next_token(at) + 1
}
