//! Asks Cedar about each call, with the facts that the session has gathered.

mod convert;
mod entities;
mod extract;
mod memory;
mod recall;
mod select;
mod snapshot;
mod store;

use std::borrow::Cow;
use std::sync::Arc;

use cedar_policy_core::ast::{Context, Request, SlotEnv, Value as Cedar};
use cedar_policy_core::entities::Entities;
use cedar_policy_core::evaluator::Evaluator;
use cedar_policy_core::extensions::Extensions;
use smallvec::SmallVec;

pub use memory::Memory;

use crate::cause::{ASK_OWNER, Cause, FRAME_MALFORMED, causes};
use crate::json::Value;
use crate::mcp::{Body, Method};
use crate::model::{Decision, Hits, Side};
use crate::policy::cedar::{CedarRule, RuleSet};
use crate::rules::{Inspector, Report};
use convert::{Converter, Record};
use extract::Extraction;

causes! {
    NO_PERMIT = "cedar.no_permit", "no Cedar rule permits this call", ASK_OWNER;
    INPUT_VALUE = "cedar.input_value",
        "a rule reads a value that it cannot judge: a huge number, a fraction that is too fine, \
         or a null in a list",
        "Send a plain value there.";
    INPUT_SIZE = "cedar.input_size",
        "what the rules read of it is too large or too deeply nested", "Send less at a time.";
    FACT_LOST = "cedar.fact_lost",
        "a rule reads a fact that this session could not keep, for its size or its form",
        "Tell the user, who can restart the server.";
    FACT_UNDECLARED = "cedar.fact_undeclared",
        "a rule reads a fact that the policy does not declare for this server", ASK_OWNER;
    FACT_BATCH = "cedar.fact_batch",
        "its batch has too many calls to judge by what came before", "Send them one at a time.";
}

/// The most of a call's arguments that rules may read.
const MAX_INPUT_BYTES: usize = 16 << 20;

/// The most steps that a set's rules could take over what they read.
const MAX_WORK: usize = 1 << 28;

/// The stack that the evaluator wants left over, and what it takes for each level of a rule.
const STACK_RESERVE: usize = 160 << 10;
const STACK_PER_LEVEL: usize = if cfg!(debug_assertions) {
    64 << 10
} else {
    16 << 10
};

type Outcome<T> = Result<T, &'static Cause>;

struct Call<'a> {
    tool: Cow<'a, str>,
    arguments: Option<Value<'a>>,
    params: Value<'a>,
}

impl<'a> Call<'a> {
    fn read(params: Option<Value<'a>>) -> Outcome<Self> {
        let params = params.ok_or(FRAME_MALFORMED)?;
        let [name, arguments] = params.fields(["name", "arguments"])?;
        let tool = name
            .and_then(Value::as_str)
            .ok_or(FRAME_MALFORMED)?
            .decode();
        Ok(Self {
            tool,
            arguments,
            params,
        })
    }
}

pub fn check(inspector: Inspector<'_>, body: Body<'_>, report: &mut Report) {
    let rules = inspector.rules;
    let hits = &mut report.hits;
    let Body::Request {
        method: Method::CallTool,
        params,
    } = body
    else {
        return;
    };
    if rules.cedar.sets.is_empty() || inspector.from != Side::Client {
        return;
    }
    let call = match Call::read(params) {
        Ok(call) => call,
        Err(cause) => return hits.block(cause),
    };
    // A call from which a fact cannot be read is refused: letting it run would leave that fact
    // unknown for the rest of the session.
    let facts = rules
        .facts
        .all
        .iter()
        .filter(|fact| fact.is_learnt_from(&call.tool));
    let unreadable = facts.filter_map(|fact| Extraction::of_call(fact, call.arguments).err());
    for cause in unreadable {
        inspector.raise(hits, cause, Decision::Block);
    }
    for set in &rules.cedar.sets {
        let mistaken = set
            .mistakable_for(&call.tool)
            .iter()
            .map(|tool| tool.as_str());
        for tool in [&*call.tool].into_iter().chain(mistaken) {
            let evaluation = Evaluation {
                inspector,
                set,
                call: &call,
                tool,
            };
            // No exception covers these: it would skip every rule of the set.
            if let Err(cause) = evaluation.run(hits) {
                hits.block(cause);
            }
        }
    }
}

/// One set's rules, on a call taken as one to `tool`.
struct Evaluation<'a> {
    inspector: Inspector<'a>,
    set: &'a RuleSet,
    call: &'a Call<'a>,
    tool: &'a str,
}

impl Evaluation<'_> {
    fn run(&self, hits: &mut Hits) -> Outcome<()> {
        let mut rules = self.set.rules_for(self.tool);
        if self.tool != self.call.tool {
            rules.retain(|rule| rule.decision != Decision::Allow);
        }
        let recalled = recall::recall(self.inspector, self.set, &rules, self.call)?;
        let (context, input_bytes) = self.context(&rules)?;
        let given = input_bytes + recalled.bytes + self.set.listed_values;
        let work = rules
            .iter()
            .map(|rule| rule.uses.passes.saturating_mul(given + rule.bytes));
        if work.fold(0, usize::saturating_add) > MAX_WORK {
            return Err(INPUT_SIZE);
        }
        let as_agent = rules.iter().any(|rule| rule.uses.agent);
        let entities = if rules.iter().any(|rule| rule.uses.entities) {
            entities::of_call(self.inspector, self.tool, as_agent).ok_or(INPUT_VALUE)?
        } else {
            Entities::new()
        };
        let depth = rules.iter().map(|rule| rule.uses.depth).max().unwrap_or(0);
        let stack = STACK_RESERVE + depth * STACK_PER_LEVEL;
        // The call has to be right whether the calls in flight all fail or all succeed.
        for facts in [recalled.settled].into_iter().chain(recalled.foreseen) {
            let mut context = context.clone();
            context.insert("facts".into(), Cedar::record_arc(Arc::new(facts), None));
            let context = Context::Value(Arc::new(context));
            stacker::maybe_grow(stack, stack, || {
                self.evaluate(&rules, &context, &entities, hits)
            })?;
        }
        Ok(())
    }

    /// The context without its facts, and the size of what the call brings to it.
    fn context(&self, rules: &[&CedarRule]) -> Outcome<(Record, usize)> {
        let mut converter = Converter::new(MAX_INPUT_BYTES, None);
        let reads: SmallVec<[_; 24]> = rules.iter().map(|rule| &rule.uses.input).collect();
        let input = self
            .call
            .arguments
            .map(|arguments| converter.members(arguments, &reads, false, 0));
        let input = input.transpose()?.unwrap_or_default();
        let bare = rules.iter().flat_map(|rule| &rule.uses.bare_arguments);
        let mut context: Record = bare
            .filter_map(|name| Some((name.clone(), input.get(name)?.clone())))
            .collect();
        context.insert("input".into(), Cedar::record_arc(Arc::new(input), None));
        context.insert("lists".into(), self.set.lists.clone());
        context.insert("tier".into(), entities::UNKNOWN.into());
        if let Some(request) = &self.inspector.principal.request
            && rules.iter().any(|rule| rule.uses.request)
        {
            converter.charge(request.len())?;
            context.insert("request".into(), request.as_str().into());
        }
        Ok((context, converter.bytes))
    }

    /// Cedar's own authoriser skips a rule that fails, so each is evaluated here.
    fn evaluate(
        &self,
        rules: &[&CedarRule],
        context: &Context,
        entities: &Entities,
        hits: &mut Hits,
    ) -> Outcome<()> {
        let evaluator = |as_agent| {
            let [principal, action, tool] =
                entities::scope(&self.inspector.peers.user, as_agent, self.tool)?;
            let request = Request::new_unchecked(principal, action, tool, Some(context.clone()));
            Some(Evaluator::new(
                request,
                entities,
                Extensions::all_available(),
            ))
        };
        let of_user = evaluator(false);
        let of_agent = rules
            .iter()
            .any(|rule| rule.uses.agent)
            .then(|| evaluator(true))
            .flatten();
        let slots = SlotEnv::new();
        let yes = Cedar::from(true);
        let no = Cedar::from(false);
        let mut is_permitted = self.tool != self.call.tool;
        let mut is_refused = false;
        for rule in rules {
            let evaluator = if rule.uses.agent { &of_agent } else { &of_user };
            let (cause, decision) = match evaluator
                .as_ref()
                .ok_or(INPUT_VALUE)?
                .interpret(&rule.condition, &slots)
            {
                Ok(value) if value == no => continue,
                Ok(value) if value == yes => (&rule.cause, rule.decision),
                _ => (&rule.failure, Decision::Block),
            };
            is_permitted |= decision == Decision::Allow;
            is_refused |= self.inspector.raise(hits, cause, decision) == Decision::Block;
        }
        if !is_permitted && !is_refused {
            self.inspector.raise(hits, NO_PERMIT, Decision::Block);
        }
        Ok(())
    }
}
