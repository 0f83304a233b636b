//! How much evidence of injection is too much, for each purpose and sensitivity.

use super::ArgumentCheck;
use super::audience::Audience;
use super::walk::Argument;
use crate::cause::Cause;
use crate::detect::Sensitivity;
use crate::detect::injection::Evidence::{self, *};
use crate::detect::injection::nosql::{self, Operator};
use crate::detect::injection::{NOSQL, OPTION, SHELL, SQL, option, shell, sql};
use crate::detect::prompt::{self, INJECTION_PROMPT};
use crate::detect::purpose::Purpose::{self, *};
use crate::json::Value;
use crate::normalise::readings;
use crate::normalise::words::is_one_word;
use crate::policy::{Enforcement, Trigger};
use crate::simd::first_of;

/// The weakest evidence that counts at low, medium and high sensitivity, in that order.
type Thresholds = [Option<Evidence>; 3];

const TOKEN: Thresholds = [Some(Effect), Some(Syntax), Some(Hint)];
const VALUE: Thresholds = [Some(Payload), Some(Effect), Some(Syntax)];
const LOOSE: Thresholds = [None, Some(Payload), Some(Effect)];
const TEXT: Thresholds = [None, None, Some(Payload)];
const NEVER: Thresholds = [None; 3];

/// A kind of argument in which an instruction to a model may be honest, the least likely last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TextArgument {
    /// Prose or a search.
    Text,
    /// One whose name does not say that it is text.
    Vague,
}

/// A prompt injection that waits for the call's audience to be known.
pub(super) struct NotedInjection {
    holder: TextArgument,
    offset: Option<usize>,
    value: Option<String>,
}

/// The thresholds for shell, option and query injection.
fn thresholds(
    Argument {
        text,
        purpose,
        traits,
        ..
    }: Argument<'_>,
) -> [Thresholds; 3] {
    match purpose {
        // A note about a flag is named after it.
        Name | Unknown if traits.on_notes && text.starts_with('-') => [VALUE, LOOSE, VALUE],
        Path | Host | Operand => [TOKEN, TOKEN, VALUE],
        Url | Uri => [VALUE, TOKEN, VALUE],
        Name => [VALUE; 3],
        Unknown if is_document(text) => [TEXT, NEVER, TEXT],
        Unknown | Search if sql::is_statement(text) => [LOOSE, NEVER, NEVER],
        Unknown if is_sentence(text) || has_table(text) => [LOOSE, LOOSE, LOOSE],
        Unknown => [VALUE; 3],
        Secret => [LOOSE, NEVER, [Some(Payload); 3]],
        Options => [LOOSE, LOOSE, LOOSE],
        Search | Filter if breaks_out_at_once(text) => [LOOSE; 3],
        Search | Pattern => [TEXT, LOOSE, TEXT],
        Filter | Prose => [TEXT, NEVER, TEXT],
        Command | Code | FileContent => [NEVER; 3],
    }
}

/// Source code and prose turn up under names that say nothing.
pub fn is_document(text: &str) -> bool {
    let lines = text.lines().filter(|line| line.contains(' '));
    lines
        .filter(|line| !line.trim().is_empty())
        .nth(2)
        .is_some()
}

/// Whether a text has the rule under a Markdown table's header. `| id |` is then a column.
fn has_table(text: &str) -> bool {
    let is_rule = |line: &str| {
        line.contains('|') && line.contains('-') && line.chars().all(|c| "|-: ".contains(c))
    };
    text.lines().skip(1).any(is_rule)
}

fn is_sentence(text: &str) -> bool {
    let is_word = |word: &&str| word.chars().all(char::is_alphabetic);
    text.split_whitespace().take_while(is_word).nth(3).is_some()
}

/// Whether the text breaks out within its first word, as an attack does. A search about attacks
/// starts with plain words.
fn breaks_out_at_once(text: &str) -> bool {
    let first_break = first_of(text.as_bytes(), b"'\";|&$`");
    let Some(before) = first_break.and_then(|at| text.get(..at)) else {
        return text
            .trim_start()
            .starts_with(|c: char| c == '-' || c.is_ascii_digit());
    };
    let is_quotation =
        before.is_empty() && text.len() > 2 && text.starts_with('"') && text.ends_with('"');
    is_one_word(before) && !is_quotation && !before.contains(['=', '<', '>'])
}

impl ArgumentCheck<'_, '_> {
    pub(super) fn injection(&mut self, argument: Argument<'_>) {
        let rules = self.inspector.rules.injection;
        if rules.action == Enforcement::Allow {
            return;
        }
        let Argument { text, purpose, .. } = argument;
        let [for_shell, for_option, for_query] =
            thresholds(argument).map(|[low, medium, high]| match rules.sensitivity {
                Sensitivity::Low => low,
                Sensitivity::Medium => medium,
                Sensitivity::High => high,
            });
        self.weigh(OPTION, for_option, || option::evidence(text));
        readings(text, |reading| {
            // The escapes in a URL keep its query from any shell.
            if reading.is_original() || !matches!(purpose, Url | Uri) {
                let least = if reading.is_original() { Hint } else { Effect };
                let threshold = for_shell.map(|threshold| threshold.max(least));
                let found =
                    || threshold.filter(|&threshold| shell::reaches(reading.text, threshold));
                self.weigh(SHELL, threshold, found);
            }
            self.weigh(NOSQL, for_query, || {
                nosql::evidence(reading.text).filter(|_| !is_condition(argument))
            });
            self.weigh(SQL, for_query, || sql::evidence(reading.text));
            if !self.is_done() && prompt::is_injection(reading.survey, rules.sensitivity) {
                self.note_injection(purpose);
            }
        });
    }

    fn note_injection(&mut self, purpose: Purpose) {
        let action = self.inspector.rules.injection.action;
        match purpose {
            // Files quote such phrases, and developers search for them and test against them.
            FileContent | Command | Code | Pattern => {
                self.raise(INJECTION_PROMPT, action.min(Enforcement::Warn));
            }
            Prose | Search | Filter => self.defer_injection(TextArgument::Text),
            Name | Options | Unknown => self.defer_injection(TextArgument::Vague),
            Path | Url | Uri | Host | Operand | Secret => self.raise(INJECTION_PROMPT, action),
        }
    }

    fn defer_injection(&mut self, holder: TextArgument) {
        if self
            .injection
            .as_ref()
            .is_none_or(|noted| noted.holder < holder)
            && !self.inspector.is_excepted(INJECTION_PROMPT, self.trigger)
        {
            self.injection = Some(NotedInjection {
                holder,
                offset: self.trigger.offset,
                value: self.trigger.value.map(str::to_owned),
            });
        }
    }

    /// Acts on the prompt injection that was noted, if any. Text for people gets off more lightly,
    /// since they write "ignore my earlier instructions" too.
    pub(super) fn raise_injection(&mut self, audience: impl FnOnce() -> Audience) {
        let Some(noted) = self.injection.take() else {
            return;
        };
        let rules = self.inspector.rules.injection;
        let action = match (audience(), noted.holder) {
            _ if rules.sensitivity == Sensitivity::High => rules.action,
            (Audience::Model, _) | (Audience::Unknown, TextArgument::Vague) => rules.action,
            _ => rules.action.min(Enforcement::Warn),
        };
        let trigger = Trigger {
            value: noted.value.as_deref(),
            ..Trigger::at(noted.offset)
        };
        self.on_value(trigger, |check| check.raise(INJECTION_PROMPT, action));
    }

    /// Judges a key by what the object that has it is for.
    pub(super) fn key_injection(&mut self, key: &str, value: Value<'_>, parent: Purpose) {
        let rules = self.inspector.rules.injection;
        let is_hostile = || {
            let script = value.as_str().or_else(|| value.hint("body")?.as_str());
            script.is_some_and(|script| nosql::is_hostile_script(&script.decode()))
        };
        let lowest = match (nosql::operator(key), parent) {
            (_, FileContent | Code | Command) => return,
            (Some(Operator::Script), Filter | Search | Prose | Pattern | Options)
                if !is_hostile() =>
            {
                Sensitivity::High
            }
            (Some(Operator::Script), _) => Sensitivity::Low,
            (Some(Operator::Comparison), Filter | Search | Prose | Pattern | Options) => return,
            (Some(Operator::Comparison), Unknown) => Sensitivity::Medium,
            (Some(Operator::Comparison), _) => Sensitivity::Low,
            // Servers paste keys into SQL as the names of columns.
            (None, _) if key.contains([' ', ';', '\'', '`', '(']) => {
                let purpose = if parent.is_text() { parent } else { Unknown };
                return self.injection(Argument {
                    key,
                    text: key,
                    offset: self.trigger.offset.unwrap_or_default(),
                    depth: 0,
                    is_structure: false,
                    purpose,
                    base: None,
                    traits: Default::default(),
                });
            }
            (None, _) => return,
        };
        if lowest <= rules.sensitivity {
            self.raise(NOSQL, rules.action);
        }
    }

    fn weigh(
        &mut self,
        cause: &Cause,
        threshold: Option<Evidence>,
        find: impl Fn() -> Option<Evidence>,
    ) {
        if threshold.is_some() && !self.is_done() && find() >= threshold {
            self.raise(cause, self.inspector.rules.injection.action);
        }
    }
}

/// A filter that is written out as text has its operators honestly.
fn is_condition(argument: Argument<'_>) -> bool {
    matches!(argument.purpose, Filter | Search)
        && argument.text.trim_start().starts_with(['{', '['])
}
