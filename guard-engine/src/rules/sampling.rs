//! The sampling guard, in every form that a revision gives the request.

use std::ops::Range;

use super::rate_limit::Scope;
use super::{Inspector, Report, cut, input_requests};
use crate::cause::{ASK_OWNER, causes};
use crate::json::{Ambiguous, Value, lax_eq};
use crate::mcp::{Body, Method};
use crate::model::{Decision, Side};
use crate::policy::{Permission, Trigger};

causes! {
    HELD = "sampling.hold", "a server's use of the client's model needs approval", ASK_OWNER;
    BLOCKED = "sampling.block", "the policy does not let this server use the client's model", ASK_OWNER;
    MAX_TOKENS = "sampling.max_tokens",
        "it asks the client's model for more tokens than the policy allows, or sets no limit",
        "Ask again with a smaller maxTokens.";
    CAPABILITY = "sampling.capability", "it offers sampling, which the policy blocks", ASK_OWNER;
}

const CAPABILITIES_IN_META: &str = "io.modelcontextprotocol/clientCapabilities";

pub fn check(
    inspector: Inspector<'_>,
    message: Value<'_>,
    body: Body<'_>,
    part: Range<usize>,
    report: &mut Report,
) {
    let (method, contents) = match body {
        Body::Request { method, params } => (Some(method), params),
        Body::Reply { result } => (None, result),
    };
    let checked = match (method, contents) {
        (Some(Method::CreateMessage), params) => check_request(inspector, params, report),
        (_, Some(contents)) if inspector.from == Side::Server => {
            input_requests::embedded(contents, &mut |method, params| match method {
                Method::CreateMessage => check_request(inspector, params, report),
                _ => Ok(()),
            })
        }
        _ => Ok(()),
    };
    if let Err(ambiguous) = checked {
        report.hits.block(ambiguous.into());
    }
    let hides =
        inspector.from == Side::Client && inspector.rules.sampling.action == Permission::Block;
    if hides
        && method.is_some()
        && contents.is_some_and(|params| !offers(params, method).is_empty())
        && report.hits.blocker().is_none()
        && inspector.acts_on(BLOCKED, Trigger::default())
        && inspector.raise(&mut report.hits, CAPABILITY, Decision::Redact) == Decision::Redact
    {
        let find = |message: Value<'_>| message.hint("params").map(|params| offers(params, method));
        cut::cut(report, message, part, |message| {
            find(message).unwrap_or_default()
        });
    }
}

fn check_request(
    inspector: Inspector<'_>,
    params: Option<Value<'_>>,
    report: &mut Report,
) -> Result<(), Ambiguous> {
    let sampling = &inspector.rules.sampling;
    let (cause, decision) = match sampling.action {
        Permission::Allow => (BLOCKED, Decision::Allow),
        Permission::Hold => (HELD, Decision::Hold),
        Permission::Block
            if sampling.also_holds && !inspector.acts_on(BLOCKED, Trigger::default()) =>
        {
            (HELD, Decision::Hold)
        }
        Permission::Block => (BLOCKED, Decision::Block),
    };
    inspector.raise(&mut report.hits, cause, decision);
    if let Some(most) = sampling.max_tokens {
        let asked = params.map_or(Ok(None), |params| params.field("maxTokens"))?;
        let asked = asked.and_then(|tokens| tokens.raw().parse::<f64>().ok());
        // Some models take zero or less to mean no limit.
        if !asked.is_some_and(|tokens| (1.0..=most as f64).contains(&tokens)) {
            inspector.raise(&mut report.hits, MAX_TOKENS, Decision::Block);
        }
    }
    inspector.charge(report, Scope::Sampling, sampling.rate.0.iter().copied());
    Ok(())
}

/// The spans of the members by which a request tells the server that the client can sample.
fn offers(params: Value<'_>, method: Option<Method>) -> Vec<Range<usize>> {
    let declared = (method == Some(Method::Initialize))
        .then(|| params.hint("capabilities"))
        .flatten();
    let per_request = params
        .hint("_meta")
        .and_then(|meta| meta.hint(CAPABILITIES_IN_META));
    let holders = declared
        .into_iter()
        .chain(per_request)
        .flat_map(|capabilities| {
            [
                Some(capabilities),
                capabilities
                    .hint("tasks")
                    .and_then(|tasks| tasks.hint("requests")),
            ]
        });
    let cut_from = |object: Value<'_>| {
        let members = object.members();
        cut::spans(
            object,
            members.map(|(key, value)| {
                (
                    key.span().start..value.end(),
                    lax_eq(&key.decode(), "sampling"),
                )
            }),
        )
    };
    holders.flatten().flat_map(cut_from).collect()
}
