//! Checks a chain a line at a time, in constant memory. It takes any signer's receipts.

use std::collections::HashSet;

use ed25519_dalek::{Signature, VerifyingKey};
use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::{Head, key_id};
use crate::json::{Document, Value};
use crate::model::Digest;

/// Why a receipt fails verification.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VerifyError {
    #[error("it is not JSON")]
    NotJson,
    #[error("it is not a receipt: {0}")]
    Malformed(&'static str),
    #[error("its signature fits none of the keys: it was edited, or signed with another key")]
    Signature,
    #[error("it is signed with a key that an earlier receipt retired")]
    RetiredKey,
    #[error(
        "it does not follow the receipt before it: one was removed, repeated, moved or replaced"
    )]
    Link,
    #[error(
        "it refers to an earlier receipt, but is not the first of a file: the start was removed"
    )]
    Start,
    #[error("it is not the receipt that the checkpoint names: the chain was rewritten")]
    Checkpoint,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    payload: Map<String, Json>,
    signature: Signed,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signed {
    alg: String,
    kid: String,
    sig: String,
}

/// Checks the signatures and links of a chain of receipts, one line at a time.
pub struct Verifier {
    keys: Vec<VerifyingKey>,
    last_key: Option<VerifyingKey>,
    retired: HashSet<VerifyingKey>,
    /// Heads that were recorded elsewhere, and have yet to be met.
    awaited: Vec<Head>,
    head: Option<Head>,
    first_sequence: u64,
    sealed: bool,
}

impl Verifier {
    pub fn new(keys: Vec<VerifyingKey>, checkpoints: Vec<Head>) -> Self {
        Self {
            keys,
            last_key: None,
            retired: HashSet::new(),
            awaited: checkpoints,
            head: None,
            first_sequence: 1,
            sealed: false,
        }
    }

    /// Checks the next line. After a flaw nothing has changed.
    pub fn check(&mut self, line: &[u8]) -> Result<(), VerifyError> {
        let (Envelope { payload, signature }, hash) = parse(line)?;
        let key = self.signer(&payload, &signature)?;
        let text = |name| payload.get(name).and_then(Json::as_str);
        // Another signer's fields of the same names may mean anything.
        let is_ours = signature.kid == key_id(&key);
        let event = text("event").filter(|_| is_ours);
        let count = match (self.head, payload.get("previousReceiptHash")) {
            (None, None) => 1,
            (None, Some(_)) if event == Some("file_rotation") => payload
                .get("sequence")
                .and_then(Json::as_u64)
                .ok_or(VerifyError::Start)?,
            (None, Some(_)) => return Err(VerifyError::Start),
            (Some(head), Some(previous)) if *previous == format!("sha256:{}", head.hash) => {
                head.count.saturating_add(1)
            }
            (Some(_), _) => return Err(VerifyError::Link),
        };
        if self
            .awaited
            .iter()
            .any(|awaited| awaited.count == count && awaited.hash != hash)
        {
            return Err(VerifyError::Checkpoint);
        }
        if self.head.is_none() {
            self.first_sequence = count;
        }
        if event == Some("key_rotation") {
            self.retired
                .extend(self.last_key.filter(|last| *last != key));
        }
        self.awaited.retain(|awaited| awaited.count != count);
        (self.head, self.last_key) = (Some(Head { count, hash }), Some(key));
        self.sealed = event == Some("checkpoint");
        Ok(())
    }

    /// The head that a signed checkpoint receipt vouches for, which is itself.
    pub fn read_checkpoint(&self, line: &[u8]) -> Result<Head, VerifyError> {
        let (Envelope { payload, signature }, hash) = parse(line)?;
        self.signer(&payload, &signature)?;
        let count = payload.get("sequence").and_then(Json::as_u64);
        Ok(Head {
            count: count.ok_or(VerifyError::Malformed("it has no sequence number"))?,
            hash,
        })
    }

    fn signer(
        &self,
        payload: &Map<String, Json>,
        signature: &Signed,
    ) -> Result<VerifyingKey, VerifyError> {
        let text = |name| payload.get(name).and_then(Json::as_str);
        if ["type", "issued_at"]
            .into_iter()
            .any(|name| text(name).is_none())
        {
            return Err(VerifyError::Malformed(
                "its payload lacks `type` or `issued_at`",
            ));
        }
        // These are outside the signature, so each must have exactly one right value.
        let mut bytes = [0; 64];
        let is_hex = hex::decode_to_slice(&signature.sig, &mut bytes).is_ok()
            && hex::encode(bytes) == signature.sig;
        if signature.alg != "EdDSA" || text("issuer_id") != Some(&signature.kid) || !is_hex {
            return Err(VerifyError::Malformed(
                "`alg`, `kid` or `sig` is not as the format says",
            ));
        }
        let message = canonical(payload)?;
        let signature = Signature::from_bytes(&bytes);
        let mut keys = self.last_key.iter().chain(&self.keys);
        match keys.find(|key| key.verify_strict(&message, &signature).is_ok()) {
            Some(key) if self.retired.contains(key) => Err(VerifyError::RetiredKey),
            found => found.copied().ok_or(VerifyError::Signature),
        }
    }

    pub fn head(&self) -> Option<Head> {
        self.head
    }

    /// More than 1 if the chain starts in a file that was not given.
    pub fn first_sequence(&self) -> u64 {
        self.first_sequence
    }

    /// Whether the last receipt is a checkpoint.
    pub fn is_sealed(&self) -> bool {
        self.sealed
    }

    /// The checkpoints that no receipt so far has matched.
    pub fn unmet(&self) -> &[Head] {
        &self.awaited
    }
}

/// The envelope and the hash by which the next one refers to it.
fn parse(line: &[u8]) -> Result<(Envelope, Digest), VerifyError> {
    let document = Document::parse(line).map_err(|_| VerifyError::NotJson)?;
    // The signature would cover one of the two, and a reader might take the other.
    if repeats_a_key(document.root()) {
        return Err(VerifyError::Malformed("it has a key twice"));
    }
    let whole: Json =
        serde_json::from_str(document.root().raw()).map_err(|_| VerifyError::NotJson)?;
    let hash = Digest::of(canonical(&whole)?);
    let shape = VerifyError::Malformed(
        "expected exactly `payload` and `signature` with `alg`, `kid` and `sig`",
    );
    let is_object = whole.get("signature").is_some_and(Json::is_object);
    Ok((
        serde_json::from_value(whole)
            .ok()
            .filter(|_| is_object)
            .ok_or(shape)?,
        hash,
    ))
}

fn canonical(value: &impl serde::Serialize) -> Result<Vec<u8>, VerifyError> {
    serde_json_canonicalizer::to_vec(value)
        .map_err(|_| VerifyError::Malformed("it has no canonical form"))
}

fn repeats_a_key(value: Value<'_>) -> bool {
    let mut seen = HashSet::new();
    value
        .members()
        .any(|(key, inner)| !seen.insert(key.decode()) || repeats_a_key(inner))
        || value.elements().any(repeats_a_key)
}
