//! Finds what a server asks of its client, and the user's answers, in each revision's form.

use crate::json::{Ambiguous, Kind, Value};
use crate::mcp::Method;

type Outcome = Result<(), Ambiguous>;

/// Shows `visit` the method and params of each request that a server has put inside a message.
///
/// From 2026-07-28 they come inside a result, or inside a task in a result or notification. In
/// 2025-11-25 an error can carry elicitations.
pub fn embedded<'a>(
    holder: Value<'a>,
    visit: &mut impl FnMut(Method, Option<Value<'a>>) -> Outcome,
) -> Outcome {
    let [requests, task, tasks, result] =
        holder.fields(["inputRequests", "task", "tasks", "result"])?;
    for (_, request) in requests.into_iter().flat_map(Value::members) {
        let [method, params] = request.fields(["method", "params"])?;
        if let Some(name) = method.and_then(Value::as_str) {
            visit(Method::parse(&name.decode()), params)?;
        }
    }
    in_error(holder, visit)?;
    let tasks = tasks.into_iter().flat_map(Value::elements);
    let mut inner = task.into_iter().chain(result).chain(tasks);
    inner.try_for_each(|inner| embedded(inner, visit))
}

/// The same for the `error` of a message or a task.
pub fn in_error<'a>(
    holder: Value<'a>,
    visit: &mut impl FnMut(Method, Option<Value<'a>>) -> Outcome,
) -> Outcome {
    let mut path = ["error", "data", "elicitations"].into_iter();
    let list = path.try_fold(Some(holder), |value, key| {
        value.map_or(Ok(None), |value| value.field(key))
    })?;
    let mut elicitations = list.into_iter().flat_map(Value::elements);
    elicitations.try_for_each(|params| visit(Method::Elicit, Some(params)))
}

/// The filled-in forms among a request's `inputResponses`.
pub fn answers(params: Value<'_>) -> Result<Vec<Value<'_>>, Ambiguous> {
    let responses = params.field("inputResponses")?;
    let responses = responses.into_iter().flat_map(Value::members);
    responses
        .filter_map(|(_, response)| answer(response).transpose())
        .collect()
}

/// The filled-in form in a client's result. One with a `role` alone is a model's turn.
pub fn answer(result: Value<'_>) -> Result<Option<Value<'_>>, Ambiguous> {
    let [action, role, content] = result.fields(["action", "role", "content"])?;
    let is_form = action.is_some() || role.is_none();
    Ok(content.filter(|content| is_form && content.kind() == Kind::Object))
}
