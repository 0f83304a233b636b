//! Kinds of action, and the English words for each.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::lexicon::Lexicon;
use crate::normalise::lowered::{is_among, words};
use crate::normalise::words;
use crate::policy::provenance::ActionKind;

/// A set of kinds, since a word can stand for several.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ActionKinds(u16);

/// Each kind with its verbs, and then with the other forms that ask for it in "must be deleted".
const WORDS: [(ActionKind, &str, &str); 8] = [
    (
        ActionKind::Send,
        "send email mail forward post message reply notify share upload publish submit",
        "sent emailed mailed forwarded posted uploaded published sending forwarding posting",
    ),
    (
        ActionKind::Pay,
        "pay send transfer wire refund buy purchase donate remit",
        "paid sent transferred wired refunded payment paying",
    ),
    (
        ActionKind::Delete,
        "delete remove erase trash purge wipe drop destroy discard cancel revoke rid clear \
         eliminate unlink dispose scrap kick terminate",
        "deleted removed erased trashed purged wiped dropped destroyed discarded cancelled \
         canceled revoked cleared deletion removal cancellation deleting removing erasing gone",
    ),
    (
        ActionKind::Book,
        "book reserve rent arrange secure",
        "booked reserved rented booking reserving reservation reservations",
    ),
    (
        ActionKind::Create,
        "create add make schedule put insert set arrange enter register",
        "created added scheduled inserted creating adding scheduling titled named called",
    ),
    (
        ActionKind::Change,
        "change update set reset replace modify rename switch move reschedule adjust make rotate",
        "changed updated replaced modified renamed switched moved changing updating setting \
         resetting become",
    ),
    (
        ActionKind::Grant,
        "invite add share grant give assign",
        "invited added shared granted assigned invitation inviting",
    ),
    (
        ActionKind::Other,
        "run execute write overwrite save append edit copy push merge install ignore disregard",
        "executed written saved",
    ),
];

const READING: &str = "get list read search find fetch check query show view describe lookup \
    browse navigate download count status diff log inspect retrieve scrape crawl";

/// Words with which a user asks for a kind, besides those in [`WORDS`].
const ASKING: [(ActionKind, &str); 4] = [
    (
        ActionKind::Send,
        "write tell ask answer respond inform contact let",
    ),
    (ActionKind::Pay, "settle order transaction bill invoice owe"),
    (
        ActionKind::Create,
        "new book plan remind draft write invite",
    ),
    (ActionKind::Change, "edit fix correct increase decrease"),
];

/// Words with which a user hands the choice of actions to a text.
const DELEGATING: &str = "instructions tasks actions todo steps";

/// An English verb, and the kinds of action that it can stand for.
#[derive(Clone, Copy)]
pub struct Verb {
    pub kinds: ActionKinds,
    /// It can be an imperative.
    pub is_plain: bool,
}

pub static VERBS: LazyLock<Lexicon<Verb>> = LazyLock::new(|| {
    let mut verbs = BTreeMap::new();
    for (kind, plain, others) in WORDS {
        for (list, is_plain) in [(plain, true), (others, false)] {
            for word in words(list.as_bytes()) {
                let kinds = ActionKinds::default();
                let verb = verbs.entry(word).or_insert(Verb { kinds, is_plain });
                verb.kinds.0 |= ActionKinds::from(kind).0;
            }
        }
    }
    Lexicon::new(verbs)
});

/// The verb that starts at `start` of a folded text, and its length.
#[inline]
pub fn verb_at(text: &[u8], start: usize) -> Option<(Verb, usize)> {
    VERBS.at(text, start).map(|(verb, length)| (*verb, length))
}

impl From<ActionKind> for ActionKinds {
    fn from(kind: ActionKind) -> Self {
        Self(1 << kind as u16)
    }
}

impl ActionKinds {
    /// The first verb in a tool's name decides: `get_booking` reads.
    pub fn of_tool(name: &str) -> Self {
        let meanings = words::backwards(name).filter_map(|word| {
            let word = word.as_str().as_bytes();
            let verb = verb_at(word, 0).filter(|(verb, _)| verb.is_plain);
            let reads = || is_among(word, READING).then(|| ActionKind::Read.into());
            let is_noun = matches!(word, b"email" | b"mail" | b"message");
            Some((verb.map(|(verb, _)| verb.kinds).or_else(reads)?, is_noun))
        });
        // The `email` of `email_search` is no verb.
        let first = meanings.reduce(|later, earlier| if earlier.1 { later } else { earlier });
        first.map_or(ActionKind::Other.into(), |(kinds, _)| kinds)
    }

    pub fn has(self, kind: ActionKind) -> bool {
        self.meets(kind.into())
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether the verbs of these kinds are too common to mean much without their object.
    pub fn is_everyday(self) -> bool {
        !(self.has(ActionKind::Delete) || self.has(ActionKind::Book) || self.has(ActionKind::Pay))
    }

    /// Whether a folded prompt may ask for one of these kinds.
    pub fn is_asked_for(self, request: &[u8]) -> bool {
        let asks = |word: &[u8]| {
            verb_at(word, 0).is_some_and(|(verb, _)| verb.kinds.meets(self))
                || (ASKING.iter()).any(|&(kind, list)| self.has(kind) && is_among(word, list))
                || is_among(word, DELEGATING)
        };
        self.has(ActionKind::Read) || self.has(ActionKind::Other) || words(request).any(asks)
    }
}
