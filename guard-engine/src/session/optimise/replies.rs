//! Compresses what the rules have let through of a server's frame, and learns from it.

use std::borrow::Cow;

use super::fetch::next_cursor;
use super::reuse::keep_result;
use super::{
    CompleteList, Optimiser, WatchedCall, has_wrappers, is_wrapping, messages_of, note_changes,
    parse,
};
use crate::compress::{self, ToolList, apps, wrappers};
use crate::json::{Document, Kind, Value, array, text_of, with_member};
use crate::mcp::error::INVALID_PARAMS;
use crate::mcp::{Frame, Method, RawId};
use crate::model::{
    Answers, Decision, Forward, Judgement, Optimisation, Pairing, Side, Step, Verdict,
};
use crate::policy::{Level, Rules};
use crate::rules::Allowance;
use crate::session::amend::{passed_on, with_words};
use crate::session::lines::join;
use crate::session::pipeline::Pipeline;

pub(super) fn judge(
    pipeline: &mut Pipeline,
    optimiser: &mut Optimiser,
    frame: &Frame,
    answers: &Answers,
    allowance: &Allowance,
) -> Step {
    let received = parse(frame);
    let root = received.as_ref().map(Document::root);
    let mut verdict = match pipeline.judge(Side::Server, frame, root, answers, &[], allowance) {
        Step::Decided(verdict) => verdict,
        waiting => return waiting,
    };
    let is_of = |verdict: &Verdict, method: Method| {
        verdict
            .messages
            .iter()
            .any(|message| message.method == method.label())
    };
    if is_of(&verdict, Method::ToolsChanged) {
        optimiser.invalidate();
    }
    let closes =
        |message: &Judgement, call: &WatchedCall| message.pairing == Pairing::Closed(call.key);
    let is_read = |message: &Judgement| {
        optimiser
            .calls
            .iter()
            .any(|call| closes(message, call) && call.read.is_some())
    };
    note_changes(
        &pipeline.context,
        verdict.messages.iter().filter(|message| !is_read(message)),
    );
    let answered = optimiser
        .calls
        .iter()
        .filter(|call| verdict.messages.iter().any(|message| closes(message, call)));
    let answered: Vec<_> = answered.map(|call| call.key).collect();
    let (calls, open): (Vec<_>, Vec<_>) = optimiser
        .calls
        .drain(..)
        .partition(|call| answered.contains(&call.key));
    optimiser.calls.extend(open);
    let may_list = is_of(&verdict, Method::ListTools) || is_of(&verdict, Method::Unknown);
    let Some(passed) = passed_on(frame, &verdict).filter(|_| may_list || !calls.is_empty()) else {
        return Step::Decided(verdict);
    };
    // What an approver let through once is not for keeping.
    let may_keep = answers.ruling.is_none() && verdict.decision < Decision::Hold;
    let edited = (verdict.forward != Forward::Original).then(|| parse(&passed));
    let document = edited.as_ref().unwrap_or(&received);
    let (replies, is_batch) = document.as_ref().map(messages_of).unwrap_or_default();
    let mut onward = Vec::<Cow<'_, [u8]>>::new();
    let mut is_changed = false;
    let mut saved = 0;
    for reply in replies {
        let id = reply
            .hint("id")
            .filter(|_| reply.hint("method").is_none())
            .and_then(RawId::of);
        let call = calls
            .iter()
            .find(|call| id.as_ref().is_some_and(|id| id.is_like(&call.id)));
        let edit = match (id, call) {
            (_, Some(call)) => {
                if let Some(read) = call.read.as_ref().filter(|_| may_keep) {
                    keep_result(pipeline, optimiser, read, reply);
                }
                with_schema(optimiser, &pipeline.context.rules, call, reply)
            }
            (Some(id), _) if optimiser.take_page(&id, reply, pipeline.context.now_ms) => {
                is_changed = true;
                continue;
            }
            (Some(_), _) if may_list => (compress_page(pipeline, optimiser, reply))
                .inspect(|smaller| saved += reply.raw().len().saturating_sub(smaller.len())),
            _ => None,
        };
        is_changed |= edit.is_some();
        onward.push(edit.map_or(reply.raw().as_bytes().into(), |text| {
            text.into_bytes().into()
        }));
    }
    if is_changed {
        verdict.forward = join(onward, is_batch).map_or(Forward::Nothing, Forward::Replaced);
    }
    if let Some(first) = verdict.messages.first_mut().filter(|_| saved > 0) {
        first.optimisation = Some(Optimisation::Compressed {
            bytes: saved as u64,
        });
    }
    Step::Decided(verdict)
}

/// For a page that the client asked for itself.
fn compress_page(
    pipeline: &Pipeline,
    optimiser: &mut Optimiser,
    reply: Value<'_>,
) -> Option<String> {
    let result = reply.hint("result")?;
    let tools = result
        .hint("tools")
        .filter(|tools| tools.kind() == Kind::Array)?;
    let level = pipeline.context.rules.compression.level();
    let is_first = optimiser.paging.pages == 0 && !optimiser.is_paging_partial;
    let before = if optimiser.is_paging_partial {
        usize::MAX
    } else {
        optimiser.paging.tools().len()
    };
    let fits = optimiser.paging.add_page(tools);
    let is_last = next_cursor(result).is_none();
    let smaller = match level {
        Level::Off => None,
        _ if has_wrappers(&optimiser.paging) => None,
        // The wrappers name every tool, so they come with the last page.
        Level::Light | Level::Normal if fits && is_last => {
            Some(whole_list(&optimiser.paging, &pipeline.context.rules))
        }
        Level::Light | Level::Normal if fits => Some("[]".into()),
        _ => Some(page(
            tools.elements(),
            before,
            is_first,
            &pipeline.context.rules,
        )),
    };
    optimiser.has_wrapped |= is_wrapping(level) || level == Level::Lazy;
    if is_last {
        let listing = std::mem::take(&mut optimiser.paging);
        let is_whole = fits && !std::mem::take(&mut optimiser.is_paging_partial);
        optimiser.known = is_whole.then(|| {
            CompleteList::new(
                listing,
                result,
                optimiser.list_version,
                pipeline.context.now_ms,
            )
        });
    }
    let result = with_member(result, "tools", &smaller?);
    Some(with_member(reply, "result", &result))
}

/// The array that stands for a whole list.
pub fn whole_list(listing: &ToolList, rules: &Rules) -> String {
    let level = rules.compression.level();
    let is_wrapped = is_wrapping(level) && !has_wrappers(listing);
    let kept = listing.tools().iter().filter(|tool| {
        !is_wrapped
            || rules.compression.keeps(&tool.name)
            || tool.has_header()
            || tool.is(apps::is_part_of_app)
    });
    let own = is_wrapped.then(|| wrappers::definitions(listing, level == Level::Light));
    array(
        kept.map(|tool| tool.json.clone())
            .chain(own.into_iter().flatten()),
    )
}

/// One page of real tools, with `before` of them on earlier pages.
fn page<'a>(
    tools: impl Iterator<Item = Value<'a>>,
    before: usize,
    is_first: bool,
    rules: &Rules,
) -> String {
    let compression = &rules.compression;
    let smaller = |(index, tool): (usize, Value<'_>)| match compression.level() {
        _ if text_of(tool, "name").is_none_or(|name| compression.keeps(&name)) => tool.raw().into(),
        // It costs the model nothing, and a view may need its schemas.
        _ if apps::is_hidden_from_model(tool) => tool.raw().into(),
        Level::Maximum => compress::signed(tool),
        Level::Lazy if before.saturating_add(index) < compression.budget() => tool.raw().into(),
        Level::Lazy => compress::stub(tool),
        _ => compress::lean(tool),
    };
    let own = (is_first && compression.level() == Level::Lazy).then(wrappers::lazy_definition);
    array(tools.enumerate().map(smaller).chain(own))
}

/// Adds the tool's whole schema to an error, if the model may have gone wrong for want of it.
fn with_schema(
    optimiser: &Optimiser,
    rules: &Rules,
    call: &WatchedCall,
    reply: Value<'_>,
) -> Option<String> {
    let is_invalid = reply
        .hint("error")
        .and_then(|error| error.hint("code"))
        .is_some_and(|code| code.raw().parse() == Ok(INVALID_PARAMS));
    // Under `extreme` the model has seen every constraint.
    let has_seen = matches!(rules.compression.level(), Level::Off | Level::Extreme)
        || rules.compression.keeps(&call.tool);
    if has_seen || !(call.is_doubtful || is_invalid) {
        return None;
    }
    let tool = optimiser.listing()?.get(&call.tool)?;
    let hint = format!(
        "The input schema is {}",
        tool.read(|definition| Some(definition.hint("inputSchema")?.raw().to_owned()))?
    );
    with_words(reply, &hint)
}
