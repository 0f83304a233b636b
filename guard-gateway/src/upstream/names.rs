//! The names that callers see: `{server}_{name}`, for tools, prompts and task ids.

use std::rc::Rc;

use guard_engine::{Digest, Upstream};

use super::session::UpstreamSession;
use crate::{
    json::{Object, raw},
    protocol::RELATED_TASK_KEY,
};

/// The longest name of a tool that every client accepts.
pub const MAX_TOOL_NAME: usize = 64;
const DIGEST_DIGITS: usize = 8;

pub fn expose(config: &Upstream, name: &str) -> String {
    if config.is_prefixed {
        format!("{}_{name}", config.name)
    } else {
        name.into()
    }
}

/// A name that its prefix makes too long is cut, and ends with a digest of the whole.
pub fn expose_tool(config: &Upstream, name: &str) -> String {
    let exposed = expose(config, name);
    if !config.is_prefixed || exposed.chars().count() <= MAX_TOOL_NAME {
        return exposed;
    }
    let start = exposed.chars().take(MAX_TOOL_NAME - DIGEST_DIGITS - 1);
    let digest = Digest::of(name).to_string();
    String::from_iter(start.chain(['_']).chain(digest.chars().take(DIGEST_DIGITS)))
}

fn strip<'a>(config: &Upstream, exposed: &'a str) -> Option<&'a str> {
    if config.is_prefixed {
        exposed.strip_prefix(&config.name)?.strip_prefix('_')
    } else {
        Some(exposed)
    }
}

/// The longest prefix wins, so the policy alone says whose a name is, and no list can change that.
pub fn resolve(
    upstreams: &[Rc<UpstreamSession>],
    exposed: &str,
) -> Option<(Rc<UpstreamSession>, String)> {
    let fitting = upstreams
        .iter()
        .filter_map(|upstream| Some((upstream, strip(&upstream.config, exposed)?)));
    let (upstream, name) = fitting.min_by_key(|(_, name)| name.len())?;
    Some((Rc::clone(upstream), name.into()))
}

/// The upstream for what no prefix or list gives to any: the only one, or the first with no prefix.
pub fn fallback(upstreams: &[Rc<UpstreamSession>]) -> Option<&Rc<UpstreamSession>> {
    upstreams
        .iter()
        .find(|upstream| upstreams.len() == 1 || !upstream.config.is_prefixed)
}

/// Renames the tasks in a result or in parameters. `is_task` says that it has a `taskId` itself.
fn rename_tasks(body: &mut Object, is_task: bool, rename: &impl Fn(&str) -> Option<String>) {
    let rename = |holder: &mut Object| {
        if let Some(id) = holder.text("taskId").and_then(|id| rename(&id)) {
            holder.set("taskId", raw(id));
        }
    };
    if is_task || body.text("resultType").as_deref() == Some("task") {
        rename(body);
    }
    body.edit("task", rename);
    body.edit("_meta", |meta| meta.edit(RELATED_TASK_KEY, rename));
}

impl UpstreamSession {
    /// The listed tool whose name was cut to `exposed`.
    pub fn uncut_tool(&self, exposed: &str) -> Option<String> {
        (exposed.chars().count() == MAX_TOOL_NAME).then_some(())?;
        let catalogue = self.catalogue.borrow();
        let mut tools = catalogue.tools.iter();
        (tools.find(|tool| expose_tool(&self.config, tool) == exposed)).cloned()
    }

    /// For what goes to the caller, who may then ask about those tasks.
    pub fn expose_tasks(&self, method: &str, body: &mut Object) {
        let is_task = method.starts_with("tasks/") || method.starts_with("notifications/tasks");
        rename_tasks(body, is_task, &|id| {
            if self.config.is_shared {
                self.catalogue.borrow_mut().tasks.insert(id.into());
            }
            Some(expose(&self.config, id))
        });
    }

    /// For what goes to the upstream.
    pub fn restore_tasks(&self, body: &mut Object) {
        rename_tasks(body, false, &|id| strip(&self.config, id).map(Into::into));
    }

    pub fn owns_task(&self, id: &str) -> bool {
        !self.config.is_shared || self.catalogue.borrow().tasks.contains(id)
    }
}
