//! Carries out the plans for a client's frame, round the rules' own verdict.

use std::borrow::Cow;

use bytes::Bytes;

use super::fetch::{Fetch, State};
use super::plan::{Plan, Planner};
use super::reuse::reuse_results;
use super::{Optimiser, messages_of, parse};
use crate::compress::ToolList;
use crate::json::{Document, Kind, Value};
use crate::mcp::{Frame, MAX_BRIEF_FRAME_BYTES, Method, RawId, reply};
use crate::model::{
    Answers, Decision, Deferral, Forward, Held, Judgement, Optimisation, Pairing, Side, Step,
    Verdict,
};
use crate::rules::Allowance;
use crate::session::holding;
use crate::session::lines::join;
use crate::session::pending::PendingState;
use crate::session::pipeline::Pipeline;

pub(super) fn judge(
    pipeline: &mut Pipeline,
    optimiser: &mut Optimiser,
    frame: &Frame,
    answers: &Answers,
    allowance: &Allowance,
) -> Step {
    // A hit is judged along with its request, when it is too late to give up.
    if optimiser.cache.longest > MAX_BRIEF_FRAME_BYTES && !allowance.spend_all() {
        return Step::Waiting(Vec::new());
    }
    let document = parse(frame);
    let (sources, is_batch) = document.as_ref().map(messages_of).unwrap_or_default();
    let plan = |(index, source): (usize, &Value<'_>)| {
        let rules = &*pipeline.context.rules;
        let now_ms = pipeline.context.now_ms;
        let serial = pipeline.requests.last_key + index as u64;
        Planner {
            optimiser,
            rules,
            answers,
            now_ms,
            serial,
        }
        .plan(*source)
    };
    let plans: Vec<_> = sources.iter().enumerate().map(plan).collect();
    let is_changed = plans.iter().any(|plan| !matches!(plan, Plan::Keep));
    let mut onward = Vec::<Cow<'_, [u8]>>::new();
    let mut objections = Vec::new();
    for (plan, source) in plans.iter().zip(&sources).filter(|_| is_changed) {
        match plan {
            Plan::Keep => onward.push(source.raw().as_bytes().into()),
            Plan::Unwrap(call, objection) => {
                objections.extend(objection.clone().map(|cause| (onward.len(), cause)));
                onward.push(call.as_bytes().into());
            }
            Plan::Defer { request, .. } => onward.push(request.into()),
            Plan::Answer { .. } => {}
        }
    }
    let judged = if is_changed {
        Frame::Line(join(onward, is_batch).unwrap_or_default())
    } else {
        frame.clone()
    };
    let edited = is_changed.then(|| parse(&judged));
    let parsed = edited.as_ref().unwrap_or(&document).as_ref();
    let root = parsed.map(Document::root);
    let mut verdict =
        match pipeline.judge(Side::Client, &judged, root, answers, &objections, allowance) {
            Step::Decided(verdict) => verdict,
            waiting => return waiting,
        };
    if is_changed && verdict.forward == Forward::Original {
        let line = judged.bytes().filter(|line| !line.is_empty());
        verdict.forward = line.cloned().map_or(Forward::Nothing, Forward::Replaced);
    }
    reuse_results(pipeline, optimiser, parsed, &mut verdict);
    let mut earlier = optimiser.take_fetch(answers.awaited);
    let mut index = 0;
    for (plan, source) in plans.into_iter().zip(sources) {
        match plan {
            Plan::Answer { line, tool, saved } => {
                optimiser.has_wrapped = true;
                add_reply(&mut verdict, line, is_batch);
                record_answer(pipeline, &mut verdict, source, tool, saved);
                continue;
            }
            Plan::Defer { id, method, .. } => {
                let line = holding::own_line(source, is_batch);
                defer(
                    pipeline,
                    optimiser,
                    &mut verdict,
                    index,
                    (line, id, method),
                    earlier.take(),
                );
            }
            Plan::Keep
                if verdict
                    .messages
                    .get(index)
                    .is_some_and(|message| message.method == Method::ListTools.label()) =>
            {
                optimiser.begin_page(source);
            }
            Plan::Keep | Plan::Unwrap(..) => {}
        }
        index += 1;
    }
    Step::Decided(verdict)
}

/// A call to one of the guard's own tools reaches no server, but is on record like any other.
fn record_answer(
    pipeline: &mut Pipeline,
    verdict: &mut Verdict,
    source: Value<'_>,
    tool: Option<&'static str>,
    saved: usize,
) {
    let method = if tool.is_some() {
        Method::CallTool
    } else {
        Method::ListTools
    };
    let receipts = pipeline.receipts.as_mut().filter(|_| tool.is_some());
    verdict.messages.push(Judgement {
        method: method.label(),
        tool: tool.map(Into::into),
        decision: Decision::Allow,
        rules: Vec::new(),
        pairing: Pairing::None,
        evicted: Vec::new(),
        receipt: receipts.map(|receipts| receipts.next(Some(source), method)),
        optimisation: (saved > 0).then_some(Optimisation::Compressed {
            bytes: saved as u64,
        }),
    });
}

/// Has a client's request wait for the guard's own, which is the verdict's message at `index`.
fn defer(
    pipeline: &mut Pipeline,
    optimiser: &mut Optimiser,
    verdict: &mut Verdict,
    index: usize,
    (line, id, method): (Bytes, RawId, Method),
    earlier: Option<Fetch>,
) {
    let own = verdict
        .messages
        .get(index)
        .and_then(|message| match &message.pairing {
            Pairing::Opened(pending) if message.decision < Decision::Hold => Some(pending.clone()),
            _ => None,
        });
    let waiting = own.as_ref().and_then(|_| {
        pipeline
            .requests
            .open(Side::Client, id.clone(), method, None, PendingState::Held)
    });
    let (listing, version) = earlier
        .map_or((ToolList::default(), optimiser.list_version), |fetch| {
            (fetch.listing, fetch.version)
        });
    if let Some(own) = own.clone() {
        optimiser.start_fetch(Fetch {
            id: own.id,
            key: own.key,
            listing,
            version,
            state: State::Asked,
        });
    }
    let (Some(own), Some((pending, evicted))) = (own, waiting) else {
        // Nothing that the guard asks for itself is put before an approver or answered to the client.
        verdict.held.retain(|held| held.index != index);
        let error =
            super::fetch::error("the list of tools could not be asked for, and nothing has run");
        let is_batch = line.starts_with(b"[");
        verdict.reply = verdict.reply.take().filter(|_| is_batch);
        return add_reply(verdict, reply::error(&id, &error), is_batch);
    };
    verdict
        .messages
        .get_mut(index)
        .into_iter()
        .for_each(|message| message.evicted.extend(&evicted));
    verdict.held.push(Held {
        line,
        index,
        key: Some(pending.key),
        deferral: Some(Deferral {
            pending,
            awaits: own.key,
        }),
        progress_token: None,
    });
}

impl Optimiser {
    /// The client itself is asking the server for a page.
    fn begin_page(&mut self, request: Value<'_>) {
        let cursor = request
            .hint("params")
            .and_then(|params| params.hint("cursor"));
        if cursor.is_none_or(|cursor| cursor.kind() == Kind::Null) {
            (self.paging, self.is_paging_partial) = (ToolList::default(), false);
        } else if self.paging.pages == 0 {
            self.is_paging_partial = true;
        }
    }
}

pub fn add_reply(verdict: &mut Verdict, message: Vec<u8>, is_batch: bool) {
    let earlier = verdict.reply.take();
    let earlier = earlier.as_ref().map(|line| match line.trim_ascii() {
        [b'[', members @ .., b']'] => members.into(),
        message => message.into(),
    });
    verdict.reply = join(
        earlier.into_iter().chain([message.into()]).collect(),
        is_batch,
    );
}
