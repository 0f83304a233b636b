//! Which upstream a request is for, and the requests that the gateway answers itself.

use std::rc::Rc;

use guard_engine::{Era, mcp::error::INVALID_PARAMS};

use super::{
    capabilities::introduce,
    forward::forward,
    lists::merge_lists,
    resources::{forward_by_uri, owner_of},
    session::Session,
    subscriptions::{listen, subscribe, unsubscribe},
    tools::owner_of_tool,
};
use crate::{
    downstream::Recipient,
    json::{Object, raw},
    protocol::{Replied, failure, severity, success, unknown_method},
    task,
    upstream::{UpstreamSession, lists::LISTS, names, watches},
};

pub async fn route(
    session: &Rc<Session>,
    method: &str,
    mut request: Object,
    recipient: Recipient,
) -> Replied {
    let upstreams = session.upstreams();
    let mut params = request.object("params");
    let shakes_hands = session.downstream.era == Era::Handshake;
    if !shakes_hands && matches!(method, "tasks/list" | "tasks/result") {
        return Err(unknown_method());
    }
    if let Some(list) = LISTS.into_iter().find(|list| list.method == method) {
        return merge_lists(session, list, request).await;
    }
    let upstream = match method {
        "initialize" if shakes_hands => return Ok(success(introduce(session).await)),
        "server/discover" if !shakes_hands => return Ok(success(introduce(session).await)),
        "ping" if shakes_hands => return Ok(success(Object::default())),
        "logging/setLevel" if shakes_hands => return set_level(session, &params).await,
        "resources/subscribe" if shakes_hands => return subscribe(session, &params).await,
        "resources/unsubscribe" if shakes_hands => return unsubscribe(session, &params).await,
        "subscriptions/listen" if !shakes_hands => {
            return listen(session, &request, recipient).await;
        }
        "initialize"
        | "server/discover"
        | "ping"
        | "logging/setLevel"
        | "resources/subscribe"
        | "resources/unsubscribe"
        | "subscriptions/listen" => return Err(unknown_method()),
        "tools/call" => owner_of_tool(session, &mut params).await?,
        "prompts/get" => unprefix(&upstreams, &mut params, "name", "prompt")?,
        "resources/read" | "resources/directory/read" | "skills/get" => {
            return forward_by_uri(session, request, recipient).await;
        }
        "completion/complete" => {
            let mut reference = params.object("ref");
            if reference.text("type").as_deref() == Some("ref/prompt") {
                let upstream = unprefix(&upstreams, &mut reference, "name", "prompt")?;
                params.set("ref", reference);
                upstream
            } else {
                owner_of(session, &reference).await?
            }
        }
        "tasks/get" | "tasks/result" | "tasks/cancel" | "tasks/update" => {
            let upstream = unprefix(&upstreams, &mut params, "taskId", "task")?;
            let is_own = params
                .text("taskId")
                .is_some_and(|id| upstream.owns_task(&id));
            is_own
                .then_some(upstream)
                .ok_or_else(|| failure(INVALID_PARAMS, "Unknown task"))?
        }
        _ => {
            // A lax server could take it for a method whose checks above it has missed.
            let is_plain = method.bytes().all(|byte| byte.is_ascii_graphic());
            let is_routed = method.to_ascii_lowercase().starts_with("tasks/");
            let upstream = names::fallback(&upstreams)
                .filter(|_| is_plain && !is_routed)
                .ok_or_else(unknown_method)?;
            return forward(session, upstream, request, recipient).await;
        }
    };
    upstream.restore_tasks(&mut params);
    request.set_object("params", params);
    forward(session, &upstream, request, recipient).await
}

async fn set_level(session: &Rc<Session>, params: &Object) -> Replied {
    let level = params
        .text("level")
        .filter(|level| severity(level).is_some());
    let level = level.ok_or_else(|| failure(INVALID_PARAMS, "Unknown log level"))?;
    session.downstream.log_level.replace(Some(level));
    task::all(
        session
            .connections()
            .await
            .into_iter()
            .map(|(upstream, connection)| async move {
                watches::pass_level_on(&upstream, &connection).await
            }),
    )
    .await;
    Ok(success(Object::default()))
}

/// Gives `holder` the upstream's own name for a thing. The name need not be in any list.
fn unprefix(
    upstreams: &[Rc<UpstreamSession>],
    holder: &mut Object,
    key: &str,
    kind: &str,
) -> Replied<Rc<UpstreamSession>> {
    let found = holder
        .text(key)
        .and_then(|name| names::resolve(upstreams, &name));
    let unknown = || {
        failure(
            INVALID_PARAMS,
            &format!("Unknown {kind}: `{key}` must start with an upstream's name and `_`"),
        )
    };
    let (upstream, name) = found.ok_or_else(unknown)?;
    holder.set(key, raw(name));
    Ok(upstream)
}
