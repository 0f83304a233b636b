//! Gives a message its receipt's id before the verdict is written, so that a refusal can name it.

use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::assess::{Assessment, Role};
use crate::cause::causes;
use crate::json::Value;
use crate::mcp::Method;
use crate::model::{Decision, Digest, ReceiptStub};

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

    pub fn stub(&mut self, message: &Assessment<'_>) -> Option<ReceiptStub> {
        if !is_call(message) && message.report.hits.decision() == Decision::Allow {
            return None;
        }
        Some(ReceiptStub {
            restored: message.report.value_changes.restored.clone(),
            ..self.next(message.source, message.method)
        })
    }

    pub fn next(&mut self, message: Option<Value<'_>>, method: Method) -> ReceiptStub {
        self.count += 1;
        ReceiptStub {
            id: format!("{}-{}", self.prefix, self.count),
            arguments: message.and_then(|message| self.digest(message, method)),
            restored: Vec::new(),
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
