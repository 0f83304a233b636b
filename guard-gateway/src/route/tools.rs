//! Whose a tool is.

use std::rc::Rc;

use guard_engine::{Mode, mcp::error::INVALID_PARAMS, printable, receipt::Event};
use guard_host::receipts::note;

use super::session::Session;
use crate::{
    json::{Object, raw},
    protocol::{Replied, failure},
    task,
    upstream::{UpstreamSession, lists::learn_tools, names},
};

/// An upstream that lists it has tools that its list does not show.
const INVOKE_WRAPPER: &str = "mcp__invoke_tool";

type Found = (Rc<UpstreamSession>, String);

/// Gives `params` the upstream's own name for the tool. A call that no engine will see gets its
/// receipt here.
pub async fn owner_of_tool(session: &Session, params: &mut Object) -> Replied<Rc<UpstreamSession>> {
    let found = match params.text("name") {
        Some(name) => find(&session.upstreams(), &name).await,
        None => Err(unknown()),
    };
    let owner = found.map(|(upstream, name)| {
        params.set("name", raw(name));
        upstream
    });
    let (rule, server) = match &owner {
        Ok(upstream) if upstream.is_denied => ("launch.deny", Some(upstream.config.name.clone())),
        Ok(_) => return owner,
        Err(_) => ("gateway.unknown_tool", None),
    };
    let mut subject = session.pool.shared.policy_subject();
    (subject.user, subject.server) = (Some(printable(&session.downstream.caller.user)), server);
    // It is refused in observe mode too.
    subject.mode = Some(Mode::Enforce.as_str().into());
    let draft = note(Event::Message, subject).denied().under_rule(rule);
    session.pool.shared.record(match params.text("name") {
        Some(name) => draft.about_tool(&name),
        None => draft,
    });
    owner
}

pub async fn learn_all_tools(upstreams: &[Rc<UpstreamSession>]) {
    let upstreams = upstreams.iter().cloned();
    task::all(upstreams.map(async |upstream| learn_tools(&upstream).await)).await;
}

fn unknown() -> Object {
    let text = "Unknown tool: `name` must start with an upstream's name and `_`";
    failure(INVALID_PARAMS, text)
}

async fn find(upstreams: &[Rc<UpstreamSession>], exposed: &str) -> Replied<Found> {
    let Some((upstream, name)) = names::resolve(upstreams, exposed) else {
        learn_all_tools(upstreams).await;
        return of_a_view(upstreams, exposed, true)?.ok_or_else(unknown);
    };
    if upstream.config.is_prefixed {
        if exposed.chars().count() == names::MAX_TOOL_NAME && !upstream.is_denied {
            // The list is of no use before the upstream has started.
            let _ = upstream.connection().await;
            learn_tools(&upstream).await;
        }
        let name = upstream.uncut_tool(exposed).unwrap_or(name);
        return Ok((upstream, name));
    }
    // Any name fits the upstream with no prefix. It keeps all that it lists, and all while it is down.
    let has_views = |other: &Rc<UpstreamSession>| {
        other.config.is_prefixed && other.catalogue.borrow().has_views
    };
    if upstreams.iter().any(has_views) {
        learn_all_tools(upstreams).await;
        let catalogue = upstream.catalogue.borrow();
        if catalogue.has_all_tools
            && !catalogue.tools.contains(exposed)
            && let Some(found) = of_a_view(upstreams, exposed, false)?
        {
            return Ok(found);
        }
    }
    Ok((upstream, name))
}

/// A view is written for its own server, so it calls tools with no prefix, and nothing in the call
/// says which view it is from. With `may_be_unlisted`, the tool may be one that compression hides.
fn of_a_view(
    upstreams: &[Rc<UpstreamSession>],
    name: &str,
    may_be_unlisted: bool,
) -> Replied<Option<Found>> {
    let listing = |tool: &str| {
        Vec::from_iter(upstreams.iter().filter(|upstream| {
            let catalogue = upstream.catalogue.borrow();
            catalogue.has_views
                && catalogue.tools.contains(tool)
                && !catalogue.model_only_tools.contains(name)
        }))
    };
    let mut owners = listing(name);
    if owners.is_empty() && may_be_unlisted {
        owners = listing(INVOKE_WRAPPER);
    }
    match owners.as_slice() {
        [] => Ok(None),
        [owner] => Ok(Some((Rc::clone(owner), name.into()))),
        several => {
            let names = Vec::from_iter(several.iter().map(|owner| owner.config.name.as_str()));
            let text = format!(
                "Ambiguous tool: it could be one of {}. Start `name` with the upstream's name and `_`",
                names.join(" or ")
            );
            Err(failure(INVALID_PARAMS, &text))
        }
    }
}
