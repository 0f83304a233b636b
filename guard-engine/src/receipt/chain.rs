//! Signs drafts into lines, each tied to the one before it.

use std::time::{Duration, UNIX_EPOCH};

use ed25519_dalek::VerifyingKey;
use serde::{Deserialize, Serialize};

use super::{Draft, Event, Outcome, VERSION};
use crate::model::{Decision, Digest, Mode, Side};

/// The last moment of the year 9999, after which RFC 3339 has no form.
const LAST_MS: u64 = 253_402_300_799_999;

/// How long a chain is, and the hash of its last receipt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub count: u64,
    pub hash: Digest,
}

type Sign = dyn Fn(&[u8]) -> [u8; 64] + Send + Sync;

/// Who signs receipts: a key, and the host's name.
pub struct Issuer {
    public_key: VerifyingKey,
    sign: Box<Sign>,
    id: String,
    host: String,
}

impl Issuer {
    /// `sign` makes a plain Ed25519 signature. The private key stays with the caller.
    pub fn new(
        public_key: VerifyingKey,
        host: &str,
        sign: impl Fn(&[u8]) -> [u8; 64] + Send + Sync + 'static,
    ) -> Self {
        Self {
            id: key_id(&public_key),
            public_key,
            sign: Box::new(sign),
            // No peer chooses it, and EC2's `ip-10-120-201-234` would pass for a telephone number.
            host: crate::sanitise::printable(host),
        }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn public_key(&self) -> VerifyingKey {
        self.public_key
    }
}

/// A Unix time, as a receipt has it.
pub fn issued_at(time_ms: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(time_ms.min(LAST_MS));
    humantime::format_rfc3339_millis(time).to_string()
}

pub fn key_id(key: &VerifyingKey) -> String {
    let digest = Digest::of(key).to_string();
    format!("guard-agent:{}", digest.get(..16).unwrap_or_default())
}

/// The fields are in the order of their names and hold no fraction, so serde writes RFC 8785.
#[derive(Serialize)]
struct Payload<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<Decision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments_digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    client: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    decision: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    direction: Option<&'static str>,
    event: Event,
    #[serde(skip_serializing_if = "Option::is_none")]
    evidence_digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<&'a str>,
    host: &'a str,
    issued_at: String,
    issuer_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    method: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mode: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    observed: &'a [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    package: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    package_version: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy_digest: Option<&'a str>,
    #[serde(
        rename = "previousReceiptHash",
        skip_serializing_if = "Option::is_none"
    )]
    previous: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt_id: Option<&'a str>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    rule_actions: &'a [Decision],
    rules: &'a [String],
    sequence: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<&'a str>,
    tool_name: &'a str,
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<&'a str>,
    version: u32,
}

/// Signs each draft as the next receipt of a chain. It holds the chain's head, or `None` at the
/// start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chain(pub Option<Head>);

impl Chain {
    /// Appends the signed receipt to `out`, as one line.
    pub fn sign(
        &mut self,
        issuer: &Issuer,
        draft: &Draft,
        out: &mut Vec<u8>,
    ) -> serde_json::Result<()> {
        let count = self.0.map_or(0, |head| head.count);
        let previous = self.0.map(|head| format!("sha256:{}", head.hash));
        let subject = &draft.subject;
        let message = draft.message.as_ref();
        let is_checkpoint = draft.event == Event::Checkpoint;
        let payload = Payload {
            action: message.map(|message| message.action),
            arguments_digest: message
                .and_then(|message| Some(format!("hmac-sha256:{}", message.arguments?))),
            client: subject.client.as_deref(),
            container: subject.container.as_deref(),
            count: is_checkpoint.then_some(count),
            decision: draft.outcome,
            detail: draft.detail.as_deref(),
            direction: message.map(|message| {
                if message.from == Side::Client {
                    "to_server"
                } else {
                    "to_client"
                }
            }),
            event: draft.event,
            evidence_digest: (draft.evidence.as_ref())
                .map(|line| format!("sha256:{}", Digest::of(line))),
            head: previous.as_deref().filter(|_| is_checkpoint),
            host: &issuer.host,
            issued_at: issued_at(draft.time_ms),
            issuer_id: &issuer.id,
            method: message.map(|message| &*message.method),
            mode: match message.is_some_and(|message| message.is_observed) {
                true => Some(Mode::Observe.as_str()),
                false => subject.mode.as_deref(),
            },
            observed: message.map_or(&[], |message| &message.observed),
            rule_actions: message.map_or(&[], |message| &message.rule_actions),
            package: subject.package.as_deref(),
            package_version: subject.package_version.as_deref(),
            pid: subject.pid,
            pod: subject.pod.as_deref(),
            namespace: subject.namespace.as_deref(),
            policy_digest: subject.policy_digest.as_deref(),
            previous: previous.as_deref(),
            receipt_id: message.map(|message| &*message.id),
            rules: &draft.rules,
            sequence: count + 1,
            server: subject.server.as_deref(),
            session: subject.session.as_deref(),
            tool_name: draft.tool_name(),
            r#type: "protectmcp:decision",
            user: subject.user.as_deref(),
            version: VERSION,
        };
        let payload = serde_json::to_string(&payload)?;
        let kid = &issuer.id;
        let sig = hex::encode((issuer.sign)(payload.as_bytes()));
        let line = format!(
            r#"{{"payload":{payload},"signature":{{"alg":"EdDSA","kid":"{kid}","sig":"{sig}"}}}}"#
        );
        self.0 = Some(Head {
            count: count + 1,
            hash: Digest::of(&line),
        });
        out.extend_from_slice(line.as_bytes());
        out.push(b'\n');
        Ok(())
    }
}
