//! One conversation between a client and a server.
//!
//! [`Session`] is the public face. `pipeline` takes a frame through the rules, and `optimise` wraps
//! that in compression and the cache. The state is in parts that each have their own file.

mod amend;
mod assess;
mod catalogue;
mod confined;
mod context;
mod display;
mod evidence;
mod holding;
mod inputs;
mod knowledge;
mod lines;
mod optimise;
mod pairing;
mod pending;
mod pipeline;
mod placeholders;
mod questions;
mod receipts;
mod settle;
mod snapshot;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bytes::Bytes;

pub use confined::{EgressRefusal, mentions_denial};
pub use context::Environment;
pub use pending::{MAX_ID_BYTES, MAX_PENDING};

use crate::ledger::Ledger;
use crate::mcp::{Frame, Method, RawId};
use crate::model::{Answers, Mode, Peers, Pending, Side, Step};
use crate::policy::Policy;
use crate::rules::Allowance;
use crate::rules::provenance::DeferredWork;
use context::Context;
use optimise::Optimiser;
use pipeline::Pipeline;
use receipts::Receipts;

/// The most tools that [`Session::tools_in_flight`] names.
const MAX_TOOLS_IN_FLIGHT: usize = 16;

/// Judges the frames of one connection between an MCP client and a server, in both directions.
///
/// Give it every frame in the order of arrival: it pairs replies with requests, and later verdicts
/// rest on what earlier messages showed.
#[derive(Debug)]
pub struct Session {
    pipeline: Pipeline,
    /// Made when compression or the cache is first on.
    optimiser: Option<Box<Optimiser>>,
}

impl Session {
    /// A session that has seen no frame. Sessions share state through clones of one `ledger`.
    pub fn new(policy: Arc<Policy>, peers: Peers, ledger: Ledger) -> Self {
        Self {
            pipeline: Pipeline::new(Context::new(policy, peers, ledger)),
            optimiser: None,
        }
    }

    /// Decides on one frame. `now_ms` is Unix time in milliseconds, from a clock that never jumps.
    pub fn judge(&mut self, from: Side, frame: &Frame, now_ms: u64, answers: &Answers) -> Step {
        if let Some(work) = self.pipeline.knowledge.provenance.overdue_work() {
            work.run();
        }
        self.judge_within(&Allowance::unlimited(), from, frame, now_ms, answers)
    }

    /// Like [`Self::judge`], for a thread that other sessions share. `None`, with nothing changed, if
    /// the frame could take long however short it is: it has to be compared with much remembered
    /// text, writes to a remembered file, or would wait for the client's history. The frame must
    /// have at most [`MAX_BRIEF_FRAME_BYTES`](crate::MAX_BRIEF_FRAME_BYTES).
    pub fn judge_briefly(
        &mut self,
        from: Side,
        frame: &Frame,
        now_ms: u64,
        answers: &Answers,
    ) -> Option<Step> {
        if self.pipeline.knowledge.provenance.overdue_work().is_some() {
            return None;
        }
        let allowance = Allowance::brief();
        let step = self.judge_within(&allowance, from, frame, now_ms, answers);
        (!allowance.has_run_out()).then_some(step)
    }

    fn judge_within(
        &mut self,
        allowance: &Allowance,
        from: Side,
        frame: &Frame,
        now_ms: u64,
        answers: &Answers,
    ) -> Step {
        let pipeline = &mut self.pipeline;
        pipeline.context.now_ms = now_ms;
        let is_optimised = optimise::applies(&pipeline.context, self.optimiser.is_some());
        let mut step = if is_optimised {
            let optimiser = self.optimiser.get_or_insert_default();
            optimiser.judge(pipeline, from, frame, answers, allowance)
        } else {
            pipeline.judge(from, frame, None, answers, &[], allowance)
        };
        if let Step::Decided(verdict) = &mut step {
            let Pipeline {
                context, confined, ..
            } = pipeline;
            verdict.original = frame.bytes().cloned();
            if !is_optimised {
                optimise::note_changes(context, &verdict.messages);
            }
            if from == Side::Server {
                confined.explain_failure(context, frame, verdict);
            }
        }
        step
    }

    /// Does the work on earlier frames that their verdicts did not need, if it is quick, and
    /// otherwise returns it. A driver that has it done once a frame is forwarded spares a later one
    /// that time. No verdict depends on whether it does.
    #[must_use]
    pub fn run_deferred(&self) -> Option<DeferredWork> {
        self.pipeline.knowledge.provenance.run_deferred()
    }

    /// The name and version that the server gives itself, safe to print. No rule reads them.
    pub fn server_info(&self) -> Option<&str> {
        self.pipeline.knowledge.server_info.as_deref()
    }

    /// Whether verdicts go unenforced, because of the policy's mode or the [`Environment`].
    pub fn is_observing(&self) -> bool {
        self.pipeline.context.is_observing()
    }

    /// The mode to give [`Verdict::delivery`](crate::Verdict::delivery) for this session's verdicts.
    pub fn mode(&self) -> Mode {
        if self.is_observing() {
            Mode::Observe
        } else {
            Mode::Enforce
        }
    }

    /// The tools whose calls await their results, oldest first, each once.
    pub fn tools_in_flight(&self) -> Vec<Arc<str>> {
        let mut tools: Vec<Arc<str>> = Vec::new();
        for tool in self.pipeline.requests.client.running_tools() {
            if tools.len() < MAX_TOOLS_IN_FLIGHT && !tools.contains(&tool.label) {
                tools.push(Arc::clone(&tool.label));
            }
        }
        tools
    }

    /// Changes the policy from the next frame on. Pending requests stay.
    pub fn set_policy(&mut self, policy: Arc<Policy>) {
        self.pipeline.context.policy = policy;
        self.choose_rules();
    }

    /// Changes the server's name in the policy, and so its rules.
    pub fn set_server(&mut self, server: String) {
        self.pipeline.context.set_server(server);
        self.choose_rules();
    }

    /// Says what the server would be called if the policy did not name it, which exceptions go by
    /// too, and where its relative paths start.
    pub fn describe_server(&mut self, unlisted_name: String, working_folder: Option<String>) {
        self.pipeline.context.unlisted_name = Some(unlisted_name);
        self.pipeline.context.working_folder = working_folder;
        self.choose_rules();
    }

    /// Names the user's groups, for roles and Cedar.
    pub fn set_groups(&mut self, groups: Vec<String>) {
        self.pipeline.context.principal.groups = groups;
        self.choose_rules();
    }

    /// Gives the user's prompt, which only a replay can know.
    pub fn set_prompt(&mut self, request: String) {
        self.pipeline.context.principal.request = Some(request);
    }

    /// Says where the session runs. It is cheap enough to call before every frame.
    pub fn set_environment(&mut self, environment: Environment) {
        self.pipeline.confined.has_files = environment.are_files_confined;
        self.pipeline.context.set_environment(environment);
    }

    fn choose_rules(&mut self) {
        if self.pipeline.context.choose_rules()
            && let Some(optimiser) = &mut self.optimiser
        {
            optimiser.invalidate();
        }
    }

    /// Has each message that is due a receipt get a stub, with an id that starts with `prefix`.
    pub fn keep_receipts(&mut self, prefix: String, digest_key: &[u8; 32]) {
        self.pipeline.context.keeps_receipts = true;
        self.pipeline.receipts = Some(Receipts::new(prefix, digest_key));
    }

    /// Has calls refused, or not, because their receipts cannot be stored.
    pub fn refuse_calls(&mut self, refuse: bool) {
        if let Some(receipts) = &mut self.pipeline.receipts {
            receipts.refuses_calls = refuse;
        }
    }

    /// Reports a connection that the kernel refused the server. If a call that is now under way
    /// fails, its result will say why.
    pub fn note_refused_connection(&mut self, why: EgressRefusal) {
        let last_key = self.pipeline.requests.last_key;
        self.pipeline.confined.note_refusal(why, last_key);
    }

    /// The kernel has refused the server a file, which may be why a pending call fails.
    pub fn note_refused_file(&mut self) {
        self.pipeline.confined.file_refusal = Some(self.pipeline.requests.last_key);
    }

    /// Forgets a request that was allowed, but that the driver did not forward after all.
    pub fn withdraw(&mut self, pending: &Pending) {
        self.pipeline.requests.close(pending.from, pending.key);
    }

    /// After a restart: notes a request that was pending before, from its [`Pending`]'s method and
    /// id. `None` if the id is not a JSON string or number, or the side has no room left.
    pub fn restore_pending(&mut self, from: Side, method: &str, raw_id: &[u8]) -> Option<Pending> {
        let id = RawId::parse(raw_id)?;
        self.pipeline
            .requests
            .restore(from, Method::parse(method), id)
    }

    /// Gives up on every pending request of a side, and returns a line that answers each.
    /// They are no longer pending, and a real reply to one of them is dropped.
    pub fn abandon_pending(&mut self, from: Side) -> Vec<Bytes> {
        self.pipeline.requests.abandon(from)
    }
}
