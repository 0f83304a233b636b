//! Makes redaction reversible: keeps what a reply loses, and puts it back into a later write.

mod edit_plan;
mod edits;
mod exposure;
mod handles;
mod keep;
mod known;
mod leftovers;
mod lines;
mod pattern;
mod refusal;
mod restore;
mod rewrite;
mod scope;

use std::sync::Arc;

pub use handles::{is_part_of_link, is_returning};
pub use keep::ValueCollector;
pub use known::{KnownValues, has_failed, withhold_if_forgotten};
use refusal::{Refusal, Waiver};
pub use restore::restore;

use super::Inspector;
use crate::cause::causes;
use crate::detect::path::Location;
use crate::ledger::SourceUpdate;
use crate::model::{Answer, Lookup, Question};
use crate::placeholder::{Source, Target, TargetNamer};

/// How many targets one call may have looked up.
const MAX_TARGETS: usize = 1024;

causes! {
    UNKNOWN = "secrets.placeholder",
        "it holds a redaction placeholder whose value is not known for this file",
        "Read the file again, by the same path, and use the placeholders from that result. A \
         placeholder can only be written back to where it was read from.";
    MISPLACED = "secrets.placeholder",
        "it holds a redaction placeholder where the value cannot be put back",
        "A placeholder works only as plain text that is written back to the file it was read \
         from. Leave it out here, or ask the user to handle that value.";
    EXPOSED = "secrets.placeholder",
        "it would leave a redacted value where the guard no longer recognises it",
        "Read the file again, and keep each placeholder with the name and the text round it. Or \
         ask the user to make the change.";
    CUTS_VALUE = "secrets.placeholder",
        "the text that it replaces also matches a part of a redacted value",
        "Give more of the text round the place that you mean.";
    GUESSING = "secrets.placeholder",
        "too many edits of this file have matched a part of a redacted value",
        "Replace whole lines, as plain text that starts and ends with a line break. Or write the \
         whole file.";
    BY_PATTERN = "secrets.placeholder",
        "its regular expression may take in a redacted value",
        "Give the text to be replaced as plain text, with its placeholders.";
    LOOKS_REDACTED = "secrets.placeholder",
        "it holds something like a redaction placeholder where a value would stand",
        "Read the file again, by the same path, and use the placeholders from that result. If \
         the file is new and this is only an example, write <redacted> instead, or in code join \
         it from two strings.";
    TOO_LARGE = "secrets.placeholder",
        "it has too many edits or placeholders to check", "Change less at a time.";
    MAY_REPEAT = "secrets.placeholder",
        "it reports a failure, and may repeat a redacted value that the guard has since forgotten",
        "Read the file again to see how it stands.";
    RESTORED = "placeholder.restored", "its placeholders were replaced by their values", "";
}

/// What a message changes in the guard's memory of values, if it passes.
#[derive(Debug, Default)]
pub struct ValueChanges {
    pub source_updates: Vec<SourceUpdate>,
    /// Keyed hashes of the tokens and numbers that the client is shown as they are.
    pub issued: Vec<u64>,
    /// The placeholders that were replaced by their values, each once.
    pub restored: Vec<String>,
    /// See [`crate::placeholder::Access::sources`].
    pub sources: Vec<u64>,
    /// The call was refused with the advice to read the file again, so the cache must not answer
    /// that read.
    pub needs_fresh_read: bool,
}

impl<'a> Inspector<'a> {
    pub(super) fn namer(self) -> TargetNamer<'a> {
        TargetNamer {
            tagger: self.ledger.tagger(self.peers),
            server: self.server,
        }
    }

    fn source(self, id: u64) -> Option<Arc<Source>> {
        self.ledger.source(self.peers, id)
    }

    /// A path's places: as it is spelled, and where it leads once that is known.
    fn places_of(self, path: &str, questions: &mut Vec<Question>) -> Vec<u64> {
        let mut places = vec![self.namer().place(path)];
        let question = Question::RealPath(path.into());
        match self.answers.lookup(&question) {
            Lookup::Answered(Answer::Path(real)) => places.push(self.namer().place(real)),
            Lookup::Unasked if !questions.contains(&question) => questions.push(question),
            _ => {}
        }
        places
    }

    /// The id of a target's source: where its path leads, or its spelling if that cannot be found
    /// out. `None` while a question is open, and if the path could mean either of two files.
    fn identify(self, target: &Target, questions: &mut Vec<Question>) -> Option<u64> {
        let tagger = self.namer().tagger;
        let Some(path) = &target.path else {
            return Some(target.spelling(tagger));
        };
        let mut follow = |path: String| {
            let question = Question::RealPath(path);
            match self.answers.lookup(&question) {
                Lookup::Answered(Answer::Path(real)) => Some(target.at(real, tagger)),
                Lookup::Answered(_) | Lookup::Offline => Some(target.spelling(tagger)),
                Lookup::Unasked => {
                    questions.push(question);
                    None
                }
            }
        };
        // The kernel follows a link before the `..` after it, and a server that tidies does not.
        let location = Location::of(path);
        let tidied = location.climbs.then(|| follow(location.to_string()));
        follow(path.clone()).filter(|&id| tidied.is_none_or(|other| other == Some(id)))
    }
}
