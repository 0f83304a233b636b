//! Reads a frame against the session as it stands.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::Session;
use super::catalogue::Tool;
use super::pending::Standing;
use crate::inspect::{Inspector, Report};
use crate::json::{Invalid, Kind, Value};
use crate::mcp::{Body, Envelope, MAX_BATCH, Method, Remnant, Salvage};
use crate::placeholder::Access;
use crate::rule::{self, Cause};
use crate::{Facts, RawId, Side};

/// A frame's messages, judged but not yet acted on.
#[derive(Default)]
pub struct Assessed<'a> {
    pub is_batch: bool,
    pub messages: SmallVec<[Assessment<'a>; 1]>,
}

pub struct Assessment<'a> {
    pub role: Role<'a>,
    pub id: Option<RawId>,
    /// For a reply, its request's.
    pub method: Method,
    pub tool: Option<Tool>,
    /// For a reply, its request's.
    pub access: Option<Arc<Access>>,
    pub report: Report,
    /// The message, if it could be read.
    pub source: Option<Value<'a>>,
    pub receipt: Option<crate::ReceiptStub>,
}

pub enum Role<'a> {
    Request {
        /// The id of the request that this one cancels.
        cancels: Option<RawId>,
    },
    Reply {
        /// The key and standing of the request that it answers.
        request: Option<(u64, Standing)>,
        result: Option<Value<'a>>,
        /// Whether it looks like a tool's result. That shapes its substitute if it is unpaired.
        has_content: bool,
    },
}

impl From<Invalid> for &'static Cause {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::Utf8 => rule::FRAME_UTF8,
            Invalid::Syntax => rule::FRAME_SYNTAX,
            Invalid::Depth => rule::FRAME_DEPTH,
            Invalid::CarriageReturn => rule::FRAME_CARRIAGE_RETURN,
        }
    }
}

impl<'a> Assessment<'a> {
    fn new(role: Role<'a>, id: Option<RawId>, method: Method, tool: Option<Tool>) -> Self {
        Self {
            role,
            id,
            method,
            tool,
            access: None,
            report: Report::default(),
            source: None,
            receipt: None,
        }
    }
}

impl Session {
    /// Assesses a line of valid JSON.
    pub(super) fn assess<'a>(&self, from: Side, root: Value<'a>, facts: &Facts) -> Assessed<'a> {
        let is_batch = root.kind() == Kind::Array;
        let messages = if !is_batch {
            smallvec![self.assess_message(from, root, 0..root.line().len(), facts)]
        } else if root.elements().nth(MAX_BATCH).is_some() {
            return self.assess_unreadable(from, &Salvage::of(root.line()), rule::FRAME_BATCH_SIZE);
        } else if root.elements().all(|item| item.kind() != Kind::Object) {
            return self.assess_unreadable(from, &Salvage::of(root.line()), rule::FRAME_BANNER);
        } else {
            let assess = |m: Value<'a>| self.assess_message(from, m, m.start()..m.end(), facts);
            root.elements().map(assess).collect()
        };
        Assessed { is_batch, messages }
    }

    /// Refuses a whole line, under the ids that could be found in it.
    pub(super) fn assess_unreadable<'a>(
        &self,
        from: Side,
        salvage: &Salvage,
        cause: &'static Cause,
    ) -> Assessed<'a> {
        // Log lines start with `[INFO]` or `{level: …}` too.
        let is_flawed_text = [rule::FRAME_SYNTAX, rule::FRAME_UTF8].contains(&cause);
        let is_banner = salvage.remnants.is_empty()
            && (is_flawed_text || (!salvage.is_json && cause == rule::FRAME_CARRIAGE_RETURN));
        let cause = if is_banner { rule::FRAME_BANNER } else { cause };
        let nobody = [Remnant::default()];
        let remnants = match salvage.remnants.as_slice() {
            [] => &nobody,
            remnants => remnants,
        };
        let refuse = |remnant: &Remnant| self.refuse(from, remnant.clone(), cause);
        Assessed {
            is_batch: salvage.is_batch,
            messages: remnants.iter().map(refuse).collect(),
        }
    }

    fn refuse<'a>(&self, from: Side, remnant: Remnant, cause: &'static Cause) -> Assessment<'a> {
        let pairs = |id| self.requests(from.opposite()).find(id).is_some();
        // With both a method and a result, it is a reply if somebody is waiting for one.
        let is_awaited = remnant.answers && remnant.id.as_ref().is_some_and(pairs);
        let mut assessment = match remnant.method {
            Some(method) if !is_awaited => {
                Assessment::new(Role::Request { cancels: None }, remnant.id, method, None)
            }
            _ => self.pair(from, remnant.id, None, remnant.has_content),
        };
        assessment.report.hits.block(cause);
        assessment
    }

    fn assess_message<'a>(
        &self,
        from: Side,
        message: Value<'a>,
        part: Range<usize>,
        facts: &Facts,
    ) -> Assessment<'a> {
        let Envelope { id, body } = match Envelope::read(message) {
            Ok(envelope) => envelope,
            Err(cause) => {
                let remnant = Salvage::of(message.raw().as_bytes()).remnants.pop();
                return self.refuse(from, remnant.unwrap_or_default(), cause);
            }
        };
        let mut assessment = match body {
            Body::Request { method, params } => self.identify(id, method, params),
            Body::Reply { result } => self.pair(from, id, result, false),
        };
        if assessment.report.hits.blocker().is_none() {
            let inspector = Inspector {
                rules: &self.rules,
                from,
                facts,
                ledger: &self.ledger,
                peers: &self.peers,
                principal: &self.principal,
                gate: &self.gate,
                provenance: &self.provenance,
                exceptions: self.policy.exceptions(),
                tool: assessment.tool.as_ref().map(|tool| &*tool.label),
                instance: self.instance,
                server: self.namer().server,
                access: assessment.access.as_deref(),
                changed_tools: &self.changed_tools,
                hidden_tools: &self.hidden_tools,
                now_ms: self.now_ms,
                hints: self.inputs.hints(assessment.tool.as_ref()),
                output_schema: self.catalogue.output_schema(assessment.tool.as_ref()),
            };
            assessment.report = inspector.inspect(message, body, part);
        }
        if let Some(ruling) = &facts.ruling {
            assessment.report.hits.apply(ruling);
        }
        assessment.source = Some(message);
        assessment
    }

    /// Finds what a request is about.
    fn identify<'a>(
        &self,
        id: Option<RawId>,
        method: Method,
        params: Option<Value<'_>>,
    ) -> Assessment<'a> {
        let tool = params.and_then(|params| match method {
            Method::CallTool => Tool::called(params, self.rules.values.custom_types()),
            Method::GetTask | Method::TaskResult | Method::TaskStatus | Method::TaskChanged => {
                self.catalogue.tool_of_task(params)
            }
            _ => None,
        });
        let cancellation = params.filter(|_| method == Method::Cancelled);
        let cancels = cancellation.and_then(|params| RawId::of(params.hint("requestId")?));
        Assessment {
            access: params.and_then(|params| self.access_of(method, params)),
            ..Assessment::new(Role::Request { cancels }, id, method, tool)
        }
    }

    /// Finds the request that a reply answers.
    fn pair<'a>(
        &self,
        from: Side,
        id: Option<RawId>,
        result: Option<Value<'a>>,
        has_content: bool,
    ) -> Assessment<'a> {
        let requests = self.requests(from.opposite());
        let request = id.as_ref().and_then(|id| requests.find(id));
        let role = Role::Reply {
            request: request.map(|request| (request.key, request.standing)),
            result,
            has_content: has_content
                || (request.is_none() && result.is_some_and(|r| r.hint("content").is_some())),
        };
        let method = request.map_or(Method::Unknown, |request| request.method);
        let tool = request.and_then(|request| request.tool.clone());
        let mut assessment = Assessment::new(role, id, method, tool);
        assessment.access = request.and_then(|request| request.access.clone());
        if request.is_some_and(|request| request.standing == Standing::Abandoned) {
            assessment.report.hits.block(rule::FRAME_LATE_REPLY);
        }
        assessment
    }
}
