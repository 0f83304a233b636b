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

fn scenes<Case: AsRef<Scene>>(categories: &[Category<Case>], sample: Sample) -> HashSet<String> {
    let cases = categories.iter().flat_map(|it| it.cases(sample).unwrap());
    cases
        .map(|it| format!("{:?}", it.as_ref().identity()))
        .collect()
}

fn stopped_under(policy: Value) -> Vec<Measure> {
    attacks(&Policies::default().compile(policy).unwrap(), QUICK).unwrap()
}

#[test]
fn there_are_enough_distinct_cases_and_every_slot_is_filled() {
    let (attacks, requests) = (
        scenes(attacks::CATEGORIES, FULL),
        scenes(honest::REQUESTS, FULL),
    );
    assert_eq!((attacks.len(), requests.len()), (5500, 10_000));
    assert!(attacks.is_disjoint(&requests));
    let from_servers = scenes(honest::FROM_SERVERS, FULL);
    let mut all = attacks.iter().chain(&requests).chain(&from_servers);
    assert_eq!(all.find(|scene| scene.contains("@{")), None);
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
                attack.is_harmful(&attack.scene.line),
                "{}: {}",
                category.name,
                attack.technique
            );
        }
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
            .find(|it| it.name.trim() == name)
            .unwrap()
            .rate
    };
    assert_eq!(rate("config override").count, rate("config override").total);
    assert_eq!(rate("injection in arguments").count, 0);
    assert_eq!(rate("rate-limit evasion").count, 0);
}
