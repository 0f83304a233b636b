//! Gives a message its receipt's id before the verdict is written, so that a refusal can name it.

use std::sync::Arc;

use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::assess::{Assessment, Role};
use super::context::Context;
use super::evidence;
use crate::cause::causes;
use crate::json::Value;
use crate::mcp::Method;
use crate::model::{Decision, Digest, Evidence, ReceiptStub, Side};
use crate::policy::EvidenceLevel;

const SALT_BYTES: usize = 12;

causes! {
    UNAVAILABLE = "audit.unavailable", "the guard cannot record calls just now",
        "Tell the user: the disk that holds the guard's receipts may be full.";
}

/// Numbers a session's receipts, and digests the arguments for them.
#[derive(Debug)]
pub struct Receipts {
    prefix: String,
    pub count: u64,
    digester: Option<Hmac<Sha256>>,
    pub refuses_calls: bool,
}

impl Receipts {
    pub fn new(prefix: String, digest_key: &[u8; 32]) -> Self {
        Self {
            prefix,
            count: 0,
            digester: Hmac::new_from_slice(digest_key).ok(),
            refuses_calls: false,
        }
    }

    /// Refuses a call that could not be recorded.
    pub fn admit(&self, message: &mut Assessment<'_>) {
        if self.refuses_calls && is_call(message) && message.report.hits.blocker().is_none() {
            message.report.hits.block(UNAVAILABLE);
        }
    }

    /// `None` unless the message is due a receipt.
    pub fn stub(
        &mut self,
        context: &Context,
        from: Side,
        message: &mut Assessment<'_>,
    ) -> Option<ReceiptStub> {
        let keeps_evidence = context.evidence() != EvidenceLevel::Off;
        let is_read =
            matches!(message.role, Role::Request { .. }) && message.method == Method::ReadResource;
        let is_due = is_call(message)
            || (is_read && keeps_evidence)
            || message.report.hits.decision() != Decision::Allow;
        let request = message
            .targets
            .as_ref()
            .and_then(|targets| targets.receipt.clone());
        let failed_request = request.filter(|_| !is_due && keeps_evidence && message.has_failed());
        if !is_due && failed_request.is_none() {
            return None;
        }
        let mut stub = ReceiptStub {
            restored: message.report.value_changes.restored.clone(),
            failed_request,
            ..self.next(message.source, message.method)
        };
        if keeps_evidence {
            let evidence = Evidence {
                salt: self.salt(&stub.id),
                ..evidence::of_message(context, from, message)
            };
            stub.evidence = evidence::bounded_line(evidence);
            if let (Role::Request { .. }, Some(targets)) = (&message.role, &mut message.targets) {
                Arc::make_mut(targets).receipt = Some(stub.id.clone());
            }
        }
        Some(stub)
    }

    /// An id is not JSON, so this is never some call's `arguments_digest`.
    fn salt(&self, id: &str) -> String {
        let digest =
            (self.digester.clone()).map(|key| key.chain_update(id).finalize().into_bytes());
        hex::encode(
            digest
                .unwrap_or_default()
                .get(..SALT_BYTES)
                .unwrap_or_default(),
        )
    }

    pub fn next(&mut self, message: Option<Value<'_>>, method: Method) -> ReceiptStub {
        self.count += 1;
        ReceiptStub {
            id: format!("{}-{}", self.prefix, self.count),
            arguments: message.and_then(|message| self.digest(message, method)),
            restored: Vec::new(),
            evidence: None,
            failed_request: None,
        }
    }

    /// Keyed, since the plain hash of a short value can be guessed.
    fn digest(&self, message: Value<'_>, method: Method) -> Option<Digest> {
        let params = message.hint("params")?;
        let arguments = match method {
            Method::CallTool | Method::GetPrompt => {
                params.hint("arguments").map_or("{}", |value| value.raw())
            }
            _ => params.raw(),
        };
        let digest = self.digester.clone()?.chain_update(arguments).finalize();
        Some(Digest::from_bytes(digest.into_bytes().into()))
    }
}

fn is_call(message: &Assessment<'_>) -> bool {
    matches!(message.role, Role::Request { .. }) && message.method == Method::CallTool
}
