//! Seeded texts, on which a fast loop is compared with a plain one.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{RngSeed, TestRunner};

/// Checks texts that are made of up to `most` of these pieces. A failing one is shrunk and shown.
pub fn for_texts_of(pieces: &[&str], most: usize, check: impl Fn(&str)) {
    let pieces: Vec<_> = pieces.iter().map(|&piece| piece.to_owned()).collect();
    let texts = prop::collection::vec(select(pieces), 0..most).prop_map(|pieces| pieces.concat());
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let outcome = runner.run(&texts, |text| {
        check(&text);
        Ok(())
    });
    outcome.unwrap();
}
