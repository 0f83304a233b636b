//! The rules on what a client asks a server to act on: arguments, and the URIs of resources.
//!
//! `walk` works out what each value is for, and the files named after a rule judge it by that.

mod audience;
mod command;
mod fetching;
mod hints;
mod injection;
mod limits;
mod only_domains;
mod paths;
mod requests;
mod ssrf;
mod targets;
mod tool;
mod walk;

pub use fetching::defines_fetch;
pub use hints::SchemaHints;
pub use requests::check;
pub use targets::targets_of;

use super::{Inspector, Report};
use crate::cause::Cause;
use crate::detect::network::Host;
use crate::detect::purpose::Purpose;
use crate::json::Value;
use crate::model::{Answer, Lookup, Question};
use crate::policy::{Enforcement, EvidenceLevel, Trigger};
use injection::NotedInjection;
use walk::{Argument, ArgumentVisitor};

/// The most questions that one message asks at a time. The rest are asked in later rounds.
const QUESTIONS_PER_ROUND: usize = 64;

/// The most answers that one frame can have, since each costs the driver a look-up.
const MAX_ANSWERS: usize = 4096;

/// One message's findings, as they are gathered.
struct ArgumentCheck<'a, 'r> {
    inspector: Inspector<'a>,
    report: &'r mut Report,
    /// The value that is being judged.
    trigger: Trigger<'a>,
    /// A prompt injection whose action rests on who reads it.
    injection: Option<NotedInjection>,
    seeks_injection: bool,
}

/// Applies the rules on paths and addresses to the URI of a resource.
pub fn check_resource(
    inspector: Inspector<'_>,
    uri: &str,
    trigger: Trigger<'_>,
    report: &mut Report,
) {
    ArgumentCheck::new(inspector, report).on_value(trigger, |check| {
        check.resource_path(uri);
        check.resource_address(uri);
    });
}

impl ArgumentVisitor for ArgumentCheck<'_, '_> {
    fn hints(&self) -> Option<&SchemaHints> {
        self.inspector.hints
    }

    fn skips(&self, _: Purpose) -> bool {
        self.is_done()
    }

    fn key(&mut self, key: &str, offset: usize, value: Value<'_>, parent: Purpose) {
        let trigger = Trigger {
            value: Some(key),
            ..Trigger::at(Some(offset))
        };
        if self.seeks_injection {
            self.on_value(trigger, |check| check.key_injection(key, value, parent));
        }
    }

    fn string(&mut self, argument: Argument<'_>) {
        let Argument {
            key,
            text,
            purpose,
            traits,
            ..
        } = argument;
        // Further in, a URL is mostly part of some record.
        if (argument.depth <= 1 || traits.fetches)
            && fetching::is_loaded(traits, key, purpose, text)
        {
            self.report.fetches_url = true;
        }
        let may_inject =
            self.seeks_injection && !self.hints().is_some_and(|hints| hints.lists(key, text));
        let trigger = Trigger {
            value: Some(text),
            ..Trigger::at(Some(argument.offset))
        };
        self.on_value(trigger, |check| {
            check.addresses(argument);
            if may_inject {
                check.injection(argument);
            }
            check.paths(argument);
        });
    }
}

impl<'a, 'r> ArgumentCheck<'a, 'r> {
    fn new(inspector: Inspector<'a>, report: &'r mut Report) -> Self {
        Self {
            inspector,
            report,
            trigger: Trigger::default(),
            injection: None,
            seeks_injection: true,
        }
    }

    /// Has `judge` raise its findings for this value.
    fn on_value(&mut self, trigger: Trigger<'_>, judge: impl FnOnce(&mut ArgumentCheck<'_, '_>)) {
        let mut check = ArgumentCheck {
            trigger,
            injection: self.injection.take(),
            ..ArgumentCheck::new(self.inspector, self.report)
        };
        judge(&mut check);
        self.injection = check.injection;
    }

    /// The same check, for one path or host that the value names.
    fn about<'s>(
        &'s mut self,
        path: Option<&'s str>,
        host: Option<&'s Host>,
    ) -> ArgumentCheck<'s, 's> {
        ArgumentCheck {
            inspector: self.inspector,
            report: self.report,
            trigger: Trigger {
                path,
                host,
                ..self.trigger
            },
            injection: None,
            seeks_injection: self.seeks_injection,
        }
    }

    /// A refusal explains one rule, so none is added to a message that is already blocked.
    fn raise(&mut self, cause: &Cause, enforcement: Enforcement) {
        let (is_blocked, hits) = (self.is_blocked(), &mut self.report.hits);
        if !is_blocked {
            (self.inspector).raise_at(hits, cause, enforcement.into(), self.trigger);
        } else {
            (self.inspector).note_preempted(hits, cause, enforcement.into(), self.trigger);
        }
    }

    /// The same under the rules of later layers, if the finding is theirs.
    fn raise_as(&mut self, added: Option<Inspector<'a>>, cause: &Cause, enforcement: Enforcement) {
        let own = self.inspector;
        self.inspector = added.unwrap_or(own);
        self.raise(cause, enforcement);
        self.inspector = own;
    }

    /// Evidence has what the rules find after a refusal too, so that one exception can cover all.
    fn is_done(&self) -> bool {
        self.inspector.evidence == EvidenceLevel::Off && self.is_blocked()
    }

    fn is_blocked(&self) -> bool {
        self.report.hits.blocker().is_some()
    }

    /// What is known. If nothing is yet, the question is put and the message is judged again.
    fn ask(&mut self, question: Question) -> Lookup<'a> {
        let answers = self.inspector.answers;
        let questions = &mut self.report.questions;
        let lookup = answers.lookup(&question);
        if matches!(lookup, Lookup::Unasked) {
            if answers.answer_count() >= MAX_ANSWERS {
                return Lookup::Answered(&Answer::Failed);
            }
            if questions.len() < QUESTIONS_PER_ROUND && !questions.contains(&question) {
                questions.push(question);
            }
        }
        lookup
    }
}
