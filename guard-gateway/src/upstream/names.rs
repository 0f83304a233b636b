//! The names that callers see: `{server}_{name}`, for tools, prompts and task ids.

use std::rc::Rc;

use guard_engine::Upstream;

use super::session::Leg;
use crate::{
    json::{Object, raw},
    protocol::RELATED_TASK_KEY,
};

pub fn expose(upstream: &Upstream, name: &str) -> String {
    match upstream.is_prefixed {
        true => format!("{}_{name}", upstream.name),
        false => name.into(),
    }
}

fn strip<'a>(upstream: &Upstream, exposed: &'a str) -> Option<&'a str> {
    match upstream.is_prefixed {
        true => exposed.strip_prefix(&upstream.name)?.strip_prefix('_'),
        false => Some(exposed),
    }
}

/// The longest prefix wins, so the policy alone says whose a name is, and no list can change that.
pub fn resolve(legs: &[Rc<Leg>], exposed: &str) -> Option<(Rc<Leg>, String)> {
    let fitting = legs
        .iter()
        .filter_map(|leg| Some((leg, strip(&leg.upstream, exposed)?)));
    let (leg, name) = fitting.min_by_key(|(_, name)| name.len())?;
    Some((Rc::clone(leg), name.into()))
}

/// The upstream for what no prefix or list gives to any: the only one, or the first with no prefix.
pub fn fallback(legs: &[Rc<Leg>]) -> Option<&Rc<Leg>> {
    legs.iter()
        .find(|it| legs.len() == 1 || !it.upstream.is_prefixed)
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

impl Leg {
    /// For what goes to the caller, who may then ask about those tasks.
    pub fn expose_tasks(&self, method: &str, body: &mut Object) {
        let is_task = method.starts_with("tasks/") || method.starts_with("notifications/tasks");
        rename_tasks(body, is_task, &|id| {
            if self.upstream.is_shared {
                self.known.borrow_mut().tasks.insert(id.into());
            }
            Some(expose(&self.upstream, id))
        });
    }

    /// For what goes to the upstream.
    pub fn restore_tasks(&self, body: &mut Object) {
        rename_tasks(body, false, &|id| strip(&self.upstream, id).map(Into::into));
    }

    pub fn owns_task(&self, id: &str) -> bool {
        !self.upstream.is_shared || self.known.borrow().tasks.contains(id)
    }
}
