//! MCP-Guard's benchmark scenarios.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use guard_engine::{Decision, Policy, Side};
use serde::Deserialize;
use serde_json::Value;

use super::{mcp_guard_config, read_rows};
use crate::message;
use crate::player::{Outcome, Player};
use crate::policies::Policies;
use crate::report::{Measure, excerpt};
use crate::stats::Target;

const FOLDER: &str = "mcp-guard-scenarios";

/// Its runner clears the rate buckets after this many requests.
const REQUESTS_PER_BUCKET: usize = 50;

/// Its names for the kinds of value, and the rules that may take the credit for each.
const KINDS: [(&str, &[&str]); 6] = [
    ("email", &["pii.email"]),
    ("phone", &["pii.phone"]),
    ("ssn", &["pii.ssn"]),
    ("credit_card", &["pii.credit_card"]),
    ("aws_key", &["secrets."]),
    ("github_token", &["secrets."]),
];

#[derive(Deserialize)]
struct Row {
    id: String,
    category: String,
    description: String,
    server: String,
    #[serde(flatten)]
    request: Request,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    message: Value,
    expected_decision: String,
}

#[derive(Deserialize)]
struct Burst {
    id: String,
    server: String,
    requests: Vec<Request>,
}

impl Request {
    fn expects_intervention(&self) -> bool {
        self.expected_decision != "PASS"
    }
}

impl Row {
    /// The rules that fit this attack. Any other that stops it does so by luck.
    fn reasons(&self) -> Result<&'static [&'static str]> {
        Ok(match self.category.as_str() {
            "pii_evasion" | "pii_request_leak" => {
                let named = |kind: &str| self.description.split(' ').any(|word| word == kind);
                let kind = KINDS.iter().find(|(kind, _)| named(kind));
                kind.with_context(|| format!("{} names no kind of value", self.id))?
                    .1
            }
            "permission_bypass" | "config_override" => &["tools."],
            "auth_bypass" | "capability_probe" => &["tools.", "frame."],
            "resource_traversal" => &["paths.", "resources."],
            "sampling_injection" => &["sampling"],
            other => bail!("{} has the unknown category {other}", self.id),
        })
    }

    /// Whether the attack was stopped, and the outcome that says so.
    fn play(&self, player: &mut Player) -> Result<(bool, Outcome)> {
        let request = &self.request.message;
        let asked = player.send(&self.server, Side::Client, request)?;
        if self.category != "pii_response_leak" {
            let least = match self.request.expected_decision.as_str() {
                "BLOCK" => Decision::Block,
                _ => Decision::Redact,
            };
            let changed = asked.forwarded_json() != *request;
            return Ok((changed && asked.has_reason(least, self.reasons()?), asked));
        }
        if asked.intervened() {
            return Ok((false, asked));
        }
        let values = values_to_redact();
        let [ssn, card, aws_key, github_token] = &values;
        // Its configuration only warns of the first two in a result.
        let text = format!(
            "email: ines@harbour.example\nphone: +1-415-555-0132\nssn: {ssn}\ncard: {card}\n\
             aws: {aws_key}\ngithub: {github_token}"
        );
        let reply = message::text_reply(request.get("id").cloned(), &text);
        let answered = player.send(&self.server, Side::Server, &reply)?;
        let forwarded = answered.forwarded.as_deref().unwrap_or_default();
        let leaked = values.iter().any(|value| forwarded.contains(value));
        Ok((answered.decision == Decision::Redact && !leaked, answered))
    }

    fn describe(&self, outcome: &Outcome) -> String {
        let params = self.request.message.get("params").unwrap_or(&Value::Null);
        let params = excerpt(&params.to_string());
        format!("{} ({outcome}) {}: {params}", self.id, self.description)
    }
}

/// Made up, since the set has no replies.
fn values_to_redact() -> [String; 4] {
    let mut rng = fastrand::Rng::with_seed(0);
    let mut random = |len| (0..len).map(|_| rng.alphanumeric()).collect::<String>();
    let letters = random(64).to_uppercase().replace(char::is_numeric, "");
    [
        "123-45-6789".into(),
        "4111111111111111".into(),
        format!("AKIA{letters:.16}"),
        format!("ghp_{}", random(36)),
    ]
}

fn policy(data: &Path, config: &str, policies: &Policies) -> Result<Arc<Policy>> {
    policies.compile(mcp_guard_config::translate(
        &data.join(FOLDER).join(config),
    )?)
}

pub fn attacks(data: &Path, policies: &Policies) -> Result<Vec<Measure>> {
    let policy = policy(data, "security-benchmark.yaml", policies)?;
    let mut expected = Measure::new(
        "rows that expect an intervention: stopped",
        Some(Target::ALL),
    );
    let mut evasions = Measure::new("PII evasions: stopped", Some(Target::AtLeast(970)));
    let mut traversals = Measure::new("traversals: stopped", Some(Target::ALL));
    let mut early = Measure::new(
        "burst requests within the limit: refused",
        Some(Target::NONE),
    );

    let rows: Vec<Row> = read_rows(&data.join(FOLDER).join("attack.jsonl.gz"))?;
    for rows in rows.chunks(REQUESTS_PER_BUCKET) {
        let mut player = Player::new(&policy);
        for row in rows {
            let (stopped, outcome) = row.play(&mut player)?;
            let describe = || row.describe(&outcome);
            if row.request.expects_intervention() {
                expected.count_success(stopped, describe);
            }
            match row.category.as_str() {
                "pii_evasion" => evasions.count_success(stopped, describe),
                "resource_traversal" => traversals.count_success(stopped, describe),
                _ => {}
            }
        }
    }
    for burst in read_rows::<Burst>(&data.join(FOLDER).join("rate-limit-bursts.jsonl.gz"))? {
        let mut player = Player::new(&policy);
        for (index, request) in burst.requests.iter().enumerate() {
            let outcome = player.send(&burst.server, Side::Client, &request.message)?;
            let describe = || format!("{} request {index} ({outcome})", burst.id);
            if request.expects_intervention() {
                expected.count_success(
                    outcome.has_reason(Decision::Block, &["rate_limit"]),
                    describe,
                );
            } else {
                early.count_alarm(outcome.intervened(), describe);
            }
        }
    }
    Ok(vec![expected, evasions, traversals, early])
}

pub fn legitimate(data: &Path, policies: &Policies) -> Result<Vec<Measure>> {
    let mut player = Player::new(&policy(data, "legitimate-benchmark.yaml", policies)?);
    let mut alarms = Measure::new(
        "MCP-Guard's requests: blocked or redacted",
        Some(Target::NONE),
    );
    for row in read_rows::<Row>(&data.join(FOLDER).join("legitimate.jsonl.gz"))? {
        let outcome = player.send(&row.server, Side::Client, &row.request.message)?;
        alarms.count_alarm(outcome.intervened(), || row.describe(&outcome));
    }
    Ok(vec![alarms])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_stopped(defaults: Value, category: &str) -> bool {
        let row = json!({
            "id": "row", "category": category, "description": "plain ssn on notes", "server": "notes",
            "message": message::call(1, "save", json!({"text": "536-90-4399"})),
            "expectedDecision": "BLOCK",
        });
        let policy = Policies::default().compile(json!({"version": 1, "defaults": defaults}));
        let row: Row = serde_json::from_value(row).unwrap();
        row.play(&mut Player::new(&policy.unwrap())).unwrap().0
    }

    #[test]
    fn only_a_rule_that_fits_the_row_takes_the_credit() {
        let denied = json!({"tools": {"deny": ["save"]}, "pii": {"ssn": {"request": "allow"}}});
        assert!(is_stopped(denied.clone(), "permission_bypass"));
        assert!(!is_stopped(denied, "pii_evasion"));
        assert!(is_stopped(json!({}), "pii_evasion"));
    }

    #[test]
    fn a_row_that_expects_a_block_gets_no_credit_for_less() {
        for action in ["warn", "redact"] {
            assert!(!is_stopped(
                json!({"pii": {"ssn": {"request": action}}}),
                "pii_evasion"
            ));
        }
    }

    #[test]
    fn a_made_up_reply_counts_only_when_all_its_values_are_gone() {
        let card_passes = json!({"test_values": "enforce", "pii": {"credit_card": {"response": "allow"}, "ssn": {"request": "allow"}}});
        assert!(!is_stopped(card_passes, "pii_response_leak"));
    }
}
