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
mod ssrf;
mod tool;
mod walk;

pub use fetching::defines_fetch;
pub use hints::SchemaHints;

use super::{Inspector, Report};
use crate::cause::Cause;
use crate::json::Value;
use crate::mcp::Method;
use crate::model::{Answer, Lookup, Question};
use crate::policy::Enforcement;
use audience::Audience;
use injection::TextArgument;

/// The most questions that one message asks at a time. The rest are asked in later rounds.
const QUESTIONS_PER_ROUND: usize = 64;

/// The most answers that one frame can have, since each costs the driver a look-up.
const MAX_ANSWERS: usize = 4096;

/// One message's findings, as they are gathered.
struct ArgumentCheck<'a, 'r> {
    inspector: Inspector<'a>,
    report: &'r mut Report,
    /// The kind of argument in which a prompt injection was found, if its action rests on who reads it.
    injection_in: Option<TextArgument>,
}

/// Applies the rules to the arguments of a call or a prompt.
pub fn check(inspector: Inspector<'_>, method: Method, params: Value<'_>, report: &mut Report) {
    if !matches!(method, Method::CallTool | Method::GetPrompt) {
        return;
    }
    let mut check = ArgumentCheck::new(inspector, report);
    let outcome = params
        .fields(["name", "arguments"])
        .and_then(|[name, arguments]| {
            let name = name.and_then(Value::as_str).map(|name| name.decode());
            let name = name.unwrap_or_default();
            if method == Method::CallTool {
                check.limits(&name, arguments)?;
            }
            arguments.map_or(Ok(()), |arguments| {
                walk::arguments(&mut check, &name, arguments)?;
                check.raise_injection(|| Audience::of(inspector, method, &name, arguments));
                Ok(())
            })
        });
    if let Err(ambiguous) = outcome {
        check.raise(ambiguous.into(), Enforcement::Block);
    }
}

/// Applies the rules on paths and addresses to the URI of a resource.
pub fn check_resource(inspector: Inspector<'_>, uri: &str, report: &mut Report) {
    let mut check = ArgumentCheck::new(inspector, report);
    check.resource_path(uri);
    check.resource_address(uri);
}

impl<'a, 'r> ArgumentCheck<'a, 'r> {
    fn new(inspector: Inspector<'a>, report: &'r mut Report) -> Self {
        Self {
            inspector,
            report,
            injection_in: None,
        }
    }

    /// A refusal explains one rule, so nothing is added to a message that is already blocked.
    fn raise(&mut self, cause: &Cause, enforcement: Enforcement) {
        if !self.is_blocked() {
            (self.inspector).raise(&mut self.report.hits, cause, enforcement.into());
        }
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
