//! Compresses what the rules have let through of a server's frame, and learns from it.

use std::borrow::Cow;

use super::fetch::next_cursor;
use super::{Economy, Known, Watched, has_wrappers, is_wrapping, messages_of, parse};
use crate::compress::{self, Listing, array, text_of, with_member, wrappers};
use crate::json::{Document, Kind, Value};
use crate::mcp::Method;
use crate::mcp::error::INVALID_PARAMS;
use crate::policy::{Level, Rules};
use crate::session::amend::{passed_on, with_words};
use crate::session::{Session, lines::join};
use crate::{
    Decision, Facts, Forward, Frame, Judgement, Pairing, RawId, Saving, Side, Step, Verdict,
};

impl Session {
    pub(super) fn judge_replies(
        &mut self,
        economy: &mut Economy,
        frame: &Frame,
        facts: &Facts,
    ) -> Step {
        let received = parse(frame);
        let whole = (frame, received.as_ref().map(Document::root));
        let mut verdict = match self.judge_as_it_is(Side::Server, whole, facts, &[]) {
            Step::Decided(verdict) => verdict,
            waiting => return waiting,
        };
        let is_of = |verdict: &Verdict, method: Method| {
            verdict
                .messages
                .iter()
                .any(|it| it.method == method.label())
        };
        if is_of(&verdict, Method::ToolsChanged) {
            economy.outdate();
        }
        let closes = |it: &Judgement, call: &Watched| it.pairing == Pairing::Closed(call.key);
        let is_read = |it: &Judgement| {
            economy
                .calls
                .iter()
                .any(|call| closes(it, call) && call.read.is_some())
        };
        self.note_changes(verdict.messages.iter().filter(|it| !is_read(it)));
        let answered = economy
            .calls
            .iter()
            .filter(|call| verdict.messages.iter().any(|it| closes(it, call)));
        let answered: Vec<_> = answered.map(|call| call.key).collect();
        let (calls, open): (Vec<_>, Vec<_>) = economy
            .calls
            .drain(..)
            .partition(|it| answered.contains(&it.key));
        economy.calls.extend(open);
        let may_list = is_of(&verdict, Method::ListTools) || is_of(&verdict, Method::Unknown);
        let Some(passed) = passed_on(frame, &verdict).filter(|_| may_list || !calls.is_empty())
        else {
            return Step::Decided(verdict);
        };
        // What an approver let through once is not for keeping.
        let may_keep = facts.ruling.is_none() && verdict.decision < Decision::Hold;
        let edited = (verdict.forward != Forward::Original).then(|| parse(&passed));
        let document = edited.as_ref().unwrap_or(&received);
        let (replies, is_batch) = document.as_ref().map(messages_of).unwrap_or_default();
        let (mut onward, mut is_changed, mut saved) = (Vec::<Cow<'_, [u8]>>::new(), false, 0);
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
                        self.keep_result(economy, read, reply);
                    }
                    with_schema(economy, &self.rules, call, reply)
                }
                (Some(id), _) if economy.take_page(&id, reply, self.now_ms) => {
                    is_changed = true;
                    continue;
                }
                (Some(_), _) if may_list => (self.compress_page(economy, reply))
                    .inspect(|smaller| saved += reply.raw().len().saturating_sub(smaller.len())),
                _ => None,
            };
            is_changed |= edit.is_some();
            onward.push(edit.map_or(reply.raw().as_bytes().into(), |it| it.into_bytes().into()));
        }
        if is_changed {
            verdict.forward = join(onward, is_batch).map_or(Forward::Nothing, Forward::Replaced);
        }
        if let Some(first) = verdict.messages.first_mut().filter(|_| saved > 0) {
            first.saving = Some(Saving::Compressed {
                bytes: saved as u64,
            });
        }
        Step::Decided(verdict)
    }

    /// For a page that the client asked for itself.
    fn compress_page(&self, economy: &mut Economy, reply: Value<'_>) -> Option<String> {
        let result = reply.hint("result")?;
        let tools = result.hint("tools").filter(|it| it.kind() == Kind::Array)?;
        let level = self.rules.compression.level();
        let is_first = economy.paging.pages == 0 && !economy.is_paging_partial;
        let before = if economy.is_paging_partial {
            usize::MAX
        } else {
            economy.paging.tools().len()
        };
        let fits = economy.paging.add_page(tools);
        let is_last = next_cursor(result).is_none();
        let smaller = match level {
            Level::Off => None,
            _ if has_wrappers(&economy.paging) => None,
            // The wrappers name every tool, so they come with the last page.
            Level::Light | Level::Normal if fits && is_last => {
                Some(whole_list(&economy.paging, &self.rules))
            }
            Level::Light | Level::Normal if fits => Some("[]".into()),
            _ => Some(page(tools.elements(), before, is_first, &self.rules)),
        };
        economy.has_wrapped |= is_wrapping(level) || level == Level::Lazy;
        if is_last {
            let listing = std::mem::take(&mut economy.paging);
            let is_whole = fits && !std::mem::take(&mut economy.is_paging_partial);
            economy.known =
                is_whole.then(|| Known::new(listing, result, economy.list_version, self.now_ms));
        }
        let result = with_member(result, "tools", &smaller?);
        Some(with_member(reply, "result", &result))
    }
}

/// The array that stands for a whole list.
pub fn whole_list(listing: &Listing, rules: &Rules) -> String {
    let level = rules.compression.level();
    let is_wrapped = is_wrapping(level) && !has_wrappers(listing);
    let kept = listing
        .tools()
        .iter()
        .filter(|it| !is_wrapped || rules.compression.keeps(&it.name) || it.has_header());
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
    economy: &Economy,
    rules: &Rules,
    call: &Watched,
    reply: Value<'_>,
) -> Option<String> {
    let is_invalid = reply
        .hint("error")
        .and_then(|it| it.hint("code"))
        .is_some_and(|it| it.raw().parse() == Ok(INVALID_PARAMS));
    // Under `extreme` the model has seen every constraint.
    let has_seen = matches!(rules.compression.level(), Level::Off | Level::Extreme)
        || rules.compression.keeps(&call.tool);
    if has_seen || !(call.is_doubtful || is_invalid) {
        return None;
    }
    let tool = economy.listing()?.get(&call.tool)?;
    let hint = format!(
        "The input schema is {}",
        tool.read(|it| Some(it.hint("inputSchema")?.raw().to_owned()))?
    );
    with_words(reply, &hint)
}
