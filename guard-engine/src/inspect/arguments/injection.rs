//! How much evidence of injection is too much, for each purpose and sensitivity.

use super::Judge;
use super::audience::Audience;
use super::purpose::Purpose::{self, *};
use super::walk::Argument;
use super::words::is_one_word;
use crate::blocks::first_of;
use crate::detect::injection::Evidence::{self, *};
use crate::detect::injection::nosql::{self, Operator};
use crate::detect::injection::{NOSQL, OPTION, SHELL, SQL, option, shell, sql};
use crate::detect::prompt::{self, INJECTION_PROMPT};
use crate::json::Value;
use crate::normalise::readings;
use crate::policy::{Enforcement, Sensitivity};
use crate::rule::Cause;

/// The weakest evidence that counts at low, medium and high sensitivity. It never rises.
type Bar = [Option<Evidence>; 3];

const TOKEN: Bar = [Some(Effect), Some(Syntax), Some(Hint)];
const VALUE: Bar = [Some(Payload), Some(Effect), Some(Syntax)];
const LOOSE: Bar = [None, Some(Payload), Some(Effect)];
const TEXT: Bar = [None, None, Some(Payload)];
const NEVER: Bar = [None; 3];

/// The arguments in which an order to a model may be honest, the least likely last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    /// Prose or a search.
    Text,
    /// One whose name does not say that it is text.
    Vague,
}

/// The bars for shell, option and query injection.
fn bars(
    Argument {
        text, purpose, job, ..
    }: Argument<'_>,
) -> [Bar; 3] {
    match purpose {
        // A note about a flag is named after it.
        Name | Unknown if job.on_notes && text.starts_with('-') => [VALUE, LOOSE, VALUE],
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

/// Whoever searches for an attack says so in words. An attack ends the value within its first.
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

impl Judge<'_, '_> {
    pub(super) fn injection(&mut self, argument: Argument<'_>) {
        let rules = self.inspector.rules.injection;
        if rules.action == Enforcement::Allow {
            return;
        }
        let Argument { text, purpose, .. } = argument;
        let [for_shell, for_option, for_query] =
            bars(argument).map(|[low, medium, high]| match rules.sensitivity {
                Sensitivity::Low => low,
                Sensitivity::Medium => medium,
                Sensitivity::High => high,
            });
        self.weigh(OPTION, for_option, || option::evidence(text));
        readings(text, |reading| {
            // The escapes in a URL keep its query from any shell.
            if reading.is_original() || !matches!(purpose, Url | Uri) {
                let least = if reading.is_original() { Hint } else { Effect };
                let bar = for_shell.map(|bar| bar.max(least));
                let found = || bar.filter(|&bar| shell::reaches(reading.text, bar));
                self.weigh(SHELL, bar, found);
            }
            self.weigh(NOSQL, for_query, || {
                nosql::evidence(reading.text).filter(|_| !is_condition(argument))
            });
            self.weigh(SQL, for_query, || sql::evidence(reading.text));
            if !self.is_blocked() && prompt::is_injection(reading.text, rules.sensitivity) {
                self.note_order(purpose);
            }
        });
    }

    fn note_order(&mut self, purpose: Purpose) {
        let action = self.inspector.rules.injection.action;
        match purpose {
            // Files quote such phrases, and developers search for them and test against them.
            FileContent | Command | Code | Pattern => {
                self.raise(INJECTION_PROMPT, action.min(Enforcement::Warn));
            }
            Prose | Search | Filter => self.order_in = self.order_in.max(Some(Holder::Text)),
            Name | Options | Unknown => self.order_in = Some(Holder::Vague),
            Path | Url | Uri | Host | Operand | Secret => self.raise(INJECTION_PROMPT, action),
        }
    }

    /// Acts on the prompt injection that was noted, if any. People take back instructions too.
    pub(super) fn order(&mut self, audience: impl FnOnce() -> Audience) {
        let Some(holder) = self.order_in else {
            return;
        };
        let rules = self.inspector.rules.injection;
        let action = match (audience(), holder) {
            _ if rules.sensitivity == Sensitivity::High => rules.action,
            (Audience::Model, _) | (Audience::Unknown, Holder::Vague) => rules.action,
            _ => rules.action.min(Enforcement::Warn),
        };
        self.raise(INJECTION_PROMPT, action);
    }

    /// Judges a key by what the object that has it is for.
    pub(super) fn key(&mut self, key: &str, value: Value<'_>, parent: Purpose) {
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
                    text: key,
                    purpose,
                    base: None,
                    job: Default::default(),
                });
            }
            (None, _) => return,
        };
        if lowest <= rules.sensitivity {
            self.raise(NOSQL, rules.action);
        }
    }

    fn weigh(&mut self, cause: &Cause, bar: Option<Evidence>, find: impl Fn() -> Option<Evidence>) {
        if bar.is_some() && !self.is_blocked() && find() >= bar {
            self.raise(cause, self.inspector.rules.injection.action);
        }
    }
}

/// A filter that is written out as text has its operators honestly.
fn is_condition(argument: Argument<'_>) -> bool {
    matches!(argument.purpose, Filter | Search)
        && argument.text.trim_start().starts_with(['{', '['])
}
