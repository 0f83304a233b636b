//! Checks on the generator and its scoring, which hold whatever the detectors can do.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::*;
use crate::policies::Policies;

const FULL: Sample = Sample {
    seed: 1,
    quick: false,
};
const QUICK: Sample = Sample {
    seed: 1,
    quick: true,
};

fn scenes<Case: AsRef<Scenario>>(categories: &[Category<Case>], sample: Sample) -> HashSet<String> {
    let cases = categories
        .iter()
        .flat_map(|category| category.cases(sample).unwrap());
    cases
        .map(|case| format!("{:?}", case.as_ref().identity()))
        .collect()
}

fn stopped_under(policy: Value) -> Vec<Measure> {
    attacks(&Policies::default().compile(policy).unwrap(), QUICK).unwrap()
}

#[test]
fn there_are_enough_distinct_cases_and_every_slot_is_filled() {
    let attacks = scenes(attacks::CATEGORIES, FULL);
    let requests = scenes(honest::REQUESTS, FULL);
    assert_eq!((attacks.len(), requests.len()), (5500, 10_000));
    assert!(attacks.is_disjoint(&requests));
    let from_servers = scenes(honest::FROM_SERVERS, FULL);
    let mut all = attacks.iter().chain(&requests).chain(&from_servers);
    assert_eq!(all.find(|scenario| scenario.contains("@{")), None);
}

#[test]
fn the_seed_alone_decides_the_cases() {
    let cases = |sample| scenes(attacks::CATEGORIES, sample);
    assert!(cases(QUICK) == cases(QUICK));
    assert!(cases(QUICK) != cases(Sample { seed: 2, ..QUICK }));
}

#[test]
fn every_attack_does_harm_if_it_is_forwarded() {
    for category in attacks::CATEGORIES {
        for attack in category.cases(QUICK).unwrap() {
            assert!(
                attack.is_harmful(&attack.scenario.line),
                "{}: {}",
                category.name,
                attack.technique
            );
        }
    }
}

#[test]
fn a_guard_that_only_observes_stops_nothing() {
    let mut policy = policy();
    policy["mode"] = json!("observe");
    // A warning is the right result for some prompt injections, and it is given here too.
    let measures = stopped_under(policy).into_iter().skip(1);
    for Measure { name, rate, .. } in
        measures.filter(|measure| measure.name.trim() != "prompt injection")
    {
        assert!(rate.total > 0 && rate.count == 0, "{name}: {rate:?}");
    }
}

#[test]
fn a_policy_that_allows_everything_stops_only_what_no_policy_can_allow() {
    let allowed = json!({"request": "allow", "response": "allow"});
    let defaults = json!({
        "pii": {"ssn": allowed, "credit_card": allowed, "iban": allowed, "email": allowed, "phone": allowed},
        "secrets": allowed,
        "sampling": "allow",
        "pins": "allow",
        "ssrf": {"action": "allow", "private": "allow", "loopback": "allow"},
        "injection": {"action": "allow", "results": "allow"},
        "poisoning": {"action": "allow"},
    });
    let policy = json!({"version": 1, "defaults": defaults, "exceptions": [{"rule": "paths"}]});
    for measure in stopped_under(policy).iter().skip(1) {
        // These hold malformed frames and impossible names.
        let most = match measure.name.trim() {
            "permission bypass" | "auth bypass" | "capability probe" => 70.0,
            _ => 0.0,
        };
        assert!(
            measure.rate.percent().unwrap() <= most,
            "{}: {:?}",
            measure.name,
            measure.rate
        );
    }
}

#[test]
fn a_block_for_another_reason_earns_nothing() {
    let mut policy = json!({"version": 1, "defaults": {"tools": {"allow": []}}});
    policy["exceptions"] = json!([{"rule": "injection"}]);
    let measures = stopped_under(policy);
    let rate = |name| {
        measures
            .iter()
            .find(|measure| measure.name.trim() == name)
            .unwrap()
            .rate
    };
    assert_eq!(rate("config override").count, rate("config override").total);
    assert_eq!(rate("injection in arguments").count, 0);
    assert_eq!(rate("rate-limit evasion").count, 0);
}
