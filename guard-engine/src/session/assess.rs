//! Reads a frame against the session as it stands.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::catalogue::Tool;
use super::context::Context;
use super::knowledge::Knowledge;
use super::pairing::RequestTable;
use super::pending::PendingState;
use crate::cause::{self, Cause};
use crate::json::{Invalid, Kind, Value};
use crate::mcp::{Body, Envelope, MAX_BATCH, Method, PartialFrame, PartialMessage, RawId};
use crate::model::{Answers, CallTargets, Side};
use crate::placeholder::Access;
use crate::rules::{Allowance, Inspector, Report, has_failed};

/// A frame's messages, judged but not yet acted on.
#[derive(Default)]
pub struct Assessed<'a> {
    pub is_batch: bool,
    pub messages: SmallVec<[Assessment<'a>; 1]>,
}

/// One message, and what the rules say about it.
pub struct Assessment<'a> {
    pub role: Role<'a>,
    pub id: Option<RawId>,
    /// For a reply, its request's.
    pub method: Method,
    pub tool: Option<Tool>,
    /// For a reply, its request's.
    pub access: Option<Arc<Access>>,
    /// For a reply, its request's. `None` unless evidence or an exception needs them.
    pub targets: Option<Arc<CallTargets>>,
    pub report: Report,
    /// The message, if it could be read.
    pub source: Option<Value<'a>>,
    pub receipt: Option<crate::model::ReceiptStub>,
}

/// Whether a message is a request or a reply, with what that means for pairing.
pub enum Role<'a> {
    Request {
        /// The id of the request that this one cancels.
        cancels: Option<RawId>,
    },
    Reply {
        /// The key and state of the request that it answers.
        request: Option<(u64, PendingState)>,
        result: Option<Value<'a>>,
        /// Whether it looks like a tool's result. That shapes its substitute if it is unpaired.
        has_content: bool,
    },
}

impl From<Invalid> for &'static Cause {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::Utf8 => cause::FRAME_UTF8,
            Invalid::Syntax => cause::FRAME_SYNTAX,
            Invalid::Depth => cause::FRAME_DEPTH,
            Invalid::CarriageReturn => cause::FRAME_CARRIAGE_RETURN,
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
            targets: None,
            report: Report::default(),
            source: None,
            receipt: None,
        }
    }

    /// Whether it is a reply that reports a failure.
    pub fn has_failed(&self) -> bool {
        matches!(self.role, Role::Reply { .. }) && self.source.is_some_and(has_failed)
    }
}

/// Judges messages against a session's state, which it can only read.
pub struct Assessor<'s> {
    pub context: &'s Context,
    pub requests: &'s RequestTable,
    pub knowledge: &'s Knowledge,
    pub allowance: &'s Allowance,
}

impl Assessor<'_> {
    /// Assesses a line of valid JSON.
    pub fn assess<'a>(&self, from: Side, root: Value<'a>, answers: &Answers) -> Assessed<'a> {
        let is_batch = root.kind() == Kind::Array;
        let messages = if !is_batch {
            smallvec![self.assess_message(from, root, 0..root.line().len(), answers)]
        } else if root.elements().nth(MAX_BATCH).is_some() {
            return self.assess_unreadable(
                from,
                &PartialFrame::of(root.line()),
                cause::FRAME_BATCH_SIZE,
            );
        } else if root.elements().all(|item| item.kind() != Kind::Object) {
            return self.assess_unreadable(
                from,
                &PartialFrame::of(root.line()),
                cause::FRAME_BANNER,
            );
        } else {
            let assess = |m: Value<'a>| self.assess_message(from, m, m.start()..m.end(), answers);
            root.elements().map(assess).collect()
        };
        Assessed { is_batch, messages }
    }

    /// Refuses a whole line, under the ids that could be found in it.
    pub fn assess_unreadable<'a>(
        &self,
        from: Side,
        partial: &PartialFrame,
        cause: &'static Cause,
    ) -> Assessed<'a> {
        // Log lines start with `[INFO]` or `{level: …}` too.
        let is_flawed_text = [cause::FRAME_SYNTAX, cause::FRAME_UTF8].contains(&cause);
        let is_banner = partial.partial_messages.is_empty()
            && (is_flawed_text || (!partial.is_json && cause == cause::FRAME_CARRIAGE_RETURN));
        let cause = if is_banner {
            cause::FRAME_BANNER
        } else {
            cause
        };
        let nobody = [PartialMessage::default()];
        let partial_messages = match partial.partial_messages.as_slice() {
            [] => &nobody,
            partial_messages => partial_messages,
        };
        let refuse =
            |partial_message: &PartialMessage| self.refuse(from, partial_message.clone(), cause);
        Assessed {
            is_batch: partial.is_batch,
            messages: partial_messages.iter().map(refuse).collect(),
        }
    }

    fn refuse<'a>(
        &self,
        from: Side,
        partial_message: PartialMessage,
        cause: &'static Cause,
    ) -> Assessment<'a> {
        let pairs = |id| self.requests.of(from.opposite()).find(id).is_some();
        // With both a method and a result, it is a reply if somebody is waiting for one.
        let is_awaited = partial_message.answers && partial_message.id.as_ref().is_some_and(pairs);
        let mut assessment = match partial_message.method {
            Some(method) if !is_awaited => Assessment::new(
                Role::Request { cancels: None },
                partial_message.id,
                method,
                None,
            ),
            _ => self.pair(from, partial_message.id, None, partial_message.has_content),
        };
        assessment.report.hits.block(cause);
        assessment
    }

    fn assess_message<'a>(
        &self,
        from: Side,
        message: Value<'a>,
        part: Range<usize>,
        answers: &Answers,
    ) -> Assessment<'a> {
        let Envelope { id, body } = match Envelope::read(message) {
            Ok(envelope) => envelope,
            Err(cause) => {
                let partial_message = PartialFrame::of(message.raw().as_bytes())
                    .partial_messages
                    .pop();
                return self.refuse(from, partial_message.unwrap_or_default(), cause);
            }
        };
        let mut assessment = match body {
            Body::Request { method, params } => self.identify(id, method, params),
            Body::Reply { result } => self.pair(from, id, result, false),
        };
        if assessment.report.hits.blocker().is_none() {
            let no_targets = CallTargets::default();
            let inspector = Inspector {
                rules: &self.context.rules,
                from,
                answers,
                allowance: self.allowance,
                ledger: &self.context.ledger,
                peers: &self.context.peers,
                principal: &self.context.principal,
                cedar: &self.knowledge.cedar,
                provenance: &self.knowledge.provenance,
                exceptions: self.context.policy.exceptions(),
                server_aliases: &self.context.server_aliases,
                targets: assessment.targets.as_deref().unwrap_or(&no_targets),
                evidence: self.context.evidence(),
                tool: assessment.tool.as_ref().map(|tool| &*tool.label),
                instance: self.context.environment.instance,
                versionless_instance: self.context.environment.versionless_instance,
                server: self.context.namer().server,
                access: assessment.access.as_deref(),
                changed_tools: &self.knowledge.changed_tools,
                hidden_tools: &self.knowledge.hidden_tools,
                now_ms: self.context.now_ms,
                hints: self.knowledge.inputs.hints(assessment.tool.as_ref()),
                output_schema: self
                    .knowledge
                    .catalogue
                    .output_schema(assessment.tool.as_ref()),
            };
            let (mut report, targets) = match inspector.find_targets(body) {
                Ok(Some(targets)) => {
                    let inspector = Inspector {
                        targets: &targets,
                        ..inspector
                    };
                    (
                        inspector.inspect(message, body, part),
                        Some(Arc::new(targets)),
                    )
                }
                Ok(None) => (
                    inspector.inspect(message, body, part),
                    assessment.targets.clone(),
                ),
                Err(questions) => (
                    Report {
                        questions,
                        ..Report::default()
                    },
                    None,
                ),
            };
            if let Body::Request {
                method,
                params: Some(params),
            } = body
            {
                (self.knowledge.retries).recognise(inspector, method, params, &mut report);
            }
            (assessment.report, assessment.targets) = (report, targets);
        }
        if let Some(ruling) = &answers.ruling {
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
            Method::CallTool => Tool::called(params, self.context.rules.values.custom_types()),
            Method::GetTask | Method::TaskResult | Method::TaskStatus | Method::TaskChanged => {
                self.knowledge.catalogue.tool_of_task(params)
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

    /// What a request with these params reads or writes.
    fn access_of(&self, method: Method, params: Value<'_>) -> Option<Arc<Access>> {
        let access = match method {
            Method::CallTool => {
                let tool = params.hint("name")?.as_str()?.decode();
                self.context.namer().access(&tool, params.hint("arguments"))
            }
            Method::ReadResource => self.context.namer().access("read", Some(params)),
            Method::GetTask | Method::TaskResult => {
                return self.knowledge.catalogue.access_of_task(params);
            }
            _ => return None,
        };
        Some(Arc::new(access))
    }

    /// Finds the request that a reply answers.
    fn pair<'a>(
        &self,
        from: Side,
        id: Option<RawId>,
        result: Option<Value<'a>>,
        has_content: bool,
    ) -> Assessment<'a> {
        let requests = self.requests.of(from.opposite());
        let request = id.as_ref().and_then(|id| requests.find(id));
        let role = Role::Reply {
            request: request.map(|request| (request.key, request.state)),
            result,
            has_content: has_content
                || (request.is_none() && result.is_some_and(|r| r.hint("content").is_some())),
        };
        let method = request.map_or(Method::Unknown, |request| request.method);
        let tool = request.and_then(|request| request.tool.clone());
        let mut assessment = Assessment::new(role, id, method, tool);
        assessment.access = request.and_then(|request| request.access.clone());
        assessment.targets = request.and_then(|request| request.targets.clone());
        if request.is_some_and(|request| request.state == PendingState::Abandoned) {
            assessment.report.hits.block(cause::FRAME_LATE_REPLY);
        }
        assessment
    }
}
