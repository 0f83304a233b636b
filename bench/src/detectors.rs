//! The engine alone, on one core, under the default policy.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use guard_engine::{DEFAULT_POLICY, Policy};
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use crate::{
    Bench,
    corpus::{Corpus, Kind, LARGE_BYTES, text_result},
    exchange::{Exchange, session_under},
    peers::TOOLS,
    report::{Samples, Target, heading, row},
    worst,
};

const SMALL_CALLS: usize = 20_000;
const PASSES: usize = 5;
const WORST_BYTES: usize = 1 << 20;
/// The most that ten times the input may cost, in multiples. Caches account for what is over ten.
const LINEAR: f64 = 15.0;

pub fn on_real_text(bench: &Bench) -> Result<()> {
    heading("All default detectors, on one core");
    for (title, kind) in [("source code", Kind::Source), ("prose", Kind::Prose)] {
        let corpus = Corpus::load(bench, kind)?;
        let results = corpus
            .pieces(LARGE_BYTES)
            .map(|text| Exchange::giving(text_result(text)));
        let (bytes, took) = least_time(&results.collect::<Vec<_>>())?;
        row(
            &format!("64 KB results of {title}"),
            megabytes_a_second(bytes, took),
            "MB/s",
            Target::AtLeast(500.0),
        );
    }
    small_calls(bench)
}

/// Both verdicts of a call whose path the client has never sent before.
fn small_calls(bench: &Bench) -> Result<()> {
    let policy = Arc::new(Policy::parse("default.yaml", DEFAULT_POLICY.as_bytes())?);
    let prose = Corpus::load(bench, Kind::Prose)?;
    for (title, earlier) in [("a small call", 0), ("the same after 4 MB of results", 64)] {
        let mut session = session_under(&policy);
        Exchange::new("tools/list", json!({}), serde_json::from_str(TOOLS)?).judge(&mut session)?;
        for text in prose.pieces(LARGE_BYTES).take(earlier) {
            Exchange::giving(text_result(text)).judge(&mut session)?;
        }
        let mut samples = Samples::default();
        for (count, text) in prose.pieces(100).take(SMALL_CALLS).enumerate() {
            let arguments = json!({"path": format!("src/module_{count}.rs")});
            let (took, _) = Exchange::call(arguments, text_result(text)).judge(&mut session)?;
            samples.0.push(took.iter().sum());
        }
        for rank in [50, 99] {
            row(
                &format!("{title}, p{rank}"),
                samples.percentile(rank),
                "us",
                Target::None,
            );
        }
    }
    Ok(())
}

pub fn on_worst_input() -> Result<()> {
    heading("The same on input made to be slow: 1 MiB, and the time of 10 MiB against it");
    let only = std::env::var("GUARD_BENCH_ONLY").unwrap_or_default();
    for case in worst::cases().filter(|case| case.name.contains(&only)) {
        let (bytes, took) = least_time(&[case.exchange(WORST_BYTES)])?;
        row(
            &case.name,
            megabytes_a_second(bytes, took),
            "MB/s",
            Target::AtLeast(50.0),
        );
        let (_, tenfold) = least_time(&[case.exchange(10 * WORST_BYTES)])?;
        row(
            "  at ten times the size",
            tenfold.div_duration_f64(took),
            "x",
            Target::AtMost(LINEAR),
        );
    }
    Ok(())
}

/// The bytes of all the frames, and the sum of each exchange's best time. Each pass has a new
/// session, so nothing is remembered from the last.
fn least_time(exchanges: &[Exchange]) -> Result<(usize, Duration)> {
    let policy = Arc::new(Policy::parse("default.yaml", DEFAULT_POLICY.as_bytes())?);
    let mut best = vec![Duration::MAX; exchanges.len()];
    let start = Instant::now();
    for pass in 0..PASSES {
        let mut session = session_under(&policy);
        for (exchange, best) in exchanges.iter().zip(&mut best) {
            let start = processor_time();
            exchange.judge(&mut session)?;
            *best = (processor_time() - start).min(*best);
        }
        if pass > 0 && start.elapsed() > Duration::from_secs(1) {
            break;
        }
    }
    ensure!(!exchanges.is_empty(), "there is nothing to judge");
    let bytes = exchanges
        .iter()
        .map(|exchange| exchange.request.len() + exchange.reply.len());
    Ok((bytes.sum(), best.iter().sum()))
}

/// Unlike the time of day, it stands still while another process has the core.
fn processor_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}

fn megabytes_a_second(bytes: usize, took: Duration) -> f64 {
    bytes as f64 / 1e6 / took.as_secs_f64()
}
