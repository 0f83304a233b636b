//! Plays conversations through the engine, and signs a receipt for each decision.

use std::sync::Arc;

use anyhow::{Context, Result};
use ed25519_dalek::{Signer, SigningKey};
use guard_engine::receipt::{Chain, Issuer, Verifier};
use guard_engine::{Decision, Policy, Side};
use serde_json::json;

use super::Call;
use crate::message;
use crate::player::Player;

const SERVER: &str = "retail";

/// The receipts prove nothing to anyone else, so the key need be no secret.
const KEY: [u8; 32] = [7; 32];

/// Plays the shop's conversations under one policy, into one chain of receipts.
pub struct Replay {
    policy: Arc<Policy>,
    issuer: Issuer,
    chain: Chain,
    pub receipts: Vec<u8>,
    pub calls: usize,
}

impl Replay {
    pub fn new(policy: &Arc<Policy>) -> Self {
        let key = SigningKey::from_bytes(&KEY);
        Self {
            policy: Arc::clone(policy),
            issuer: Issuer::new(key.verifying_key(), "eval", move |bytes| {
                key.sign(bytes).to_bytes()
            }),
            chain: Chain::default(),
            receipts: Vec::new(),
            calls: 0,
        }
    }

    /// For each call, the rules that refused it or its result. A recording goes on after a refusal.
    pub fn play(&mut self, calls: &[Call]) -> Result<Vec<Vec<String>>> {
        let mut player = Player::new(&self.policy);
        player.keep_receipts(format!("call-{}", self.calls));
        self.calls += calls.len();
        let mut refusals = Vec::new();
        for (id, call) in (1..).zip(calls) {
            let request = message::call(id, &call.name, call.arguments.clone());
            let mut outcomes = vec![player.send(SERVER, Side::Client, &request)?];
            if let Some(text) = &call.result {
                let result =
                    json!({"content": [{"type": "text", "text": text}], "isError": call.error});
                outcomes.push(player.send(SERVER, Side::Server, &message::reply(id, result))?);
            }
            let rules = outcomes
                .iter()
                .flat_map(|outcome| outcome.rules_from(Decision::Hold));
            refusals.push(rules.map(str::to_owned).collect());
        }
        for draft in player.take_receipts() {
            self.chain.sign(&self.issuer, &draft, &mut self.receipts)?;
        }
        Ok(refusals)
    }

    pub fn public_key(&self) -> String {
        self.issuer
            .public_key()
            .as_bytes()
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }

    /// How many receipts there are, if all verify.
    pub fn verify(&self) -> Result<usize> {
        let mut verifier = Verifier::new(vec![self.issuer.public_key()], Vec::new());
        let lines = || {
            self.receipts
                .split(|&byte| byte == b'\n')
                .filter(|line| !line.is_empty())
        };
        for (number, line) in (1..).zip(lines()) {
            verifier
                .check(line)
                .with_context(|| format!("receipt {number}"))?;
        }
        Ok(lines().count())
    }
}
