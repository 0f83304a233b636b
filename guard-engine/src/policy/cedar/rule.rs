//! Parses a Cedar file into rules that are ready to evaluate.

use std::collections::BTreeSet;
use std::sync::Arc;

use cedar_policy_core::ast::{self, Effect, Expr};
use cedar_policy_core::parser::{Loc, err::ParseErrors, parse_policyset};
use miette::Diagnostic;
use serde_json::json;
use smol_str::SmolStr;

use super::reads::Uses;
use super::scope;
use crate::cause::{ASK_OWNER, Cause};
use crate::model::Decision;
use crate::policy::error::Fault;
use crate::policy::yaml::unknown;
use crate::sanitise::printable;

/// Enough to parse the deepest file that `bounds` lets through. Only what is used is ever mapped.
const PARSER_STACK_BYTES: usize = 64 << 20;

const MAX_REASON_CHARS: usize = 1024;

const ADVICE: &str = "Meet that condition first if you can. Otherwise tell the user, and do not \
                      look for a way round it.";

/// A Cedar file's path and text, for placing errors.
#[derive(Debug)]
pub(super) struct File {
    path: String,
    pub text: String,
}

impl File {
    pub fn new(path: &str, text: &str) -> Self {
        let path = path.to_owned();
        let text = text.to_owned();
        Self { path, text }
    }

    pub fn fault(&self, offset: usize, cause: impl Into<String>) -> Fault {
        let before = self.text.get(..offset).unwrap_or(&self.text);
        Fault::after(before, cause).in_named_file(&self.path)
    }
}

/// One Cedar `permit` or `forbid`, ready to evaluate.
#[derive(Debug)]
pub struct CedarRule {
    /// What it does to a call that it matches. `Allow` for a `permit`.
    pub decision: Decision,
    /// The scope and the clauses together. It is only for the tools that the rule can apply to.
    pub condition: Expr,
    pub cause: Cause,
    /// The same id, for when it cannot be evaluated.
    pub failure: Cause,
    pub uses: Uses,
    /// The length of its text.
    pub bytes: usize,
    /// It is false, without an error, for any other tool.
    pub(super) tools: Option<BTreeSet<SmolStr>>,
    file: Arc<File>,
}

pub(super) fn parse(file: &Arc<File>) -> Result<Vec<Arc<CedarRule>>, Fault> {
    stacker::grow(PARSER_STACK_BYTES, || {
        let set = parse_policyset(&file.text).map_err(|error| explain(file, &error))?;
        if let Some(at) = set.templates().map(|template| start(template.loc())).min() {
            return Err(file.fault(
                at,
                "a template is never linked: name the principal and the tool",
            ));
        }
        let mut policies: Vec<_> = set.policies().collect();
        policies.sort_by_key(|policy| start(policy.loc()));
        let compile = |(index, policy)| CedarRule::compile(file, index, policy).map(Arc::new);
        policies.into_iter().enumerate().map(compile).collect()
    })
}

fn start(place: Option<&Loc>) -> usize {
    place.map_or(0, Loc::start)
}

fn explain(file: &File, error: &ParseErrors) -> Fault {
    let label = error.labels().and_then(|mut labels| labels.next());
    let expected = label
        .as_ref()
        .and_then(|label| label.label())
        .map(str::to_owned);
    let parts = [
        Some(error.to_string()),
        expected,
        error.help().map(|help| help.to_string()),
    ];
    let parts: Vec<_> = parts.iter().flatten().map(|part| printable(part)).collect();
    file.fault(label.map_or(0, |label| label.offset()), parts.join(": "))
}

impl CedarRule {
    fn compile(file: &Arc<File>, index: usize, policy: &ast::Policy) -> Result<Self, Fault> {
        let at = start(policy.loc());
        let annotation = |name: &str| {
            let found = policy.annotations().find(|(key, _)| key.as_ref() == name);
            found.map(|(_, annotation)| annotation.val.trim())
        };
        let decision = match (policy.effect(), annotation("action")) {
            (Effect::Permit, None) => Decision::Allow,
            (Effect::Permit, Some(_)) => {
                return Err(file.fault(at, "`@action` belongs on a `forbid`"));
            }
            (Effect::Forbid, None | Some("block")) => Decision::Block,
            (Effect::Forbid, Some("hold")) => Decision::Hold,
            (Effect::Forbid, Some("warn")) => Decision::Warn,
            (Effect::Forbid, Some(other)) => {
                return Err(file.fault(at, unknown("`@action`", other, &["warn", "hold", "block"])));
            }
        };
        let id = match annotation("id").filter(|id| !id.is_empty()) {
            Some(id) => printable(id),
            None => {
                let name = file.path.rsplit('/').next().unwrap_or_default();
                format!(
                    "{}.{}",
                    printable(name.trim_end_matches(".cedar")),
                    index + 1
                )
            }
        };
        let reason = annotation("reason").filter(|reason| !reason.is_empty());
        let reason = reason.unwrap_or("a Cedar rule forbids this call");
        let words: Vec<_> = reason.split_whitespace().map(printable).collect();
        let reason: String = words.join(" ").chars().take(MAX_REASON_CHARS).collect();
        let cause = |reason: String, advice: &'static str| Cause {
            id: format!("cedar.{id}").into(),
            reason: reason.into(),
            advice: advice.into(),
        };
        let reason = reason.strip_suffix('.').unwrap_or(&reason);
        let failure = format!(
            "the rule could not be evaluated, because a value that it reads is missing or of \
             another type ({reason})"
        );
        let condition = policy.condition();
        let uses = Uses::of(&condition, at).map_err(|(at, cause)| file.fault(at, cause))?;
        let tools = scope::tools(&condition);
        Ok(Self {
            decision,
            cause: cause(reason.to_owned(), ADVICE),
            failure: cause(failure, ASK_OWNER),
            bytes: policy.loc().map_or(0, |place| place.end() - place.start()),
            condition: scope::simplified(&condition, tools.as_ref()),
            tools,
            uses,
            file: Arc::clone(file),
        })
    }

    pub(super) fn fault(&self, offset: usize, cause: String) -> Fault {
        self.file.fault(offset, cause)
    }

    pub(super) fn explain(&self) -> serde_json::Value {
        let tools = self.tools.as_ref();
        let tools = tools.map(|tools| Vec::from_iter(tools.iter().map(SmolStr::as_str)));
        json!({"id": self.cause.id, "action": self.decision, "tools": tools})
    }
}
