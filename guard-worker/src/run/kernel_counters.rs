//! Brings what the kernel has missed into the metrics and the receipts.

use std::{
    fs,
    os::fd::{AsRawFd, OwnedFd},
    rc::Rc,
    time::Duration,
};

use anyhow::Context;
use aya::maps::{Map, MapData, PerCpuArray, RingBuf};
use guard_common::Counter;
use guard_engine::receipt::Event;
use guard_host::receipts::note;
use tokio::time::sleep;

use crate::{metrics::raise, readiness::Readable, session::SharedState};

/// Bounds what the probes' calls cost.
const DELAY: Duration = Duration::from_secs(2);
/// Bounds the receipts of a loss that goes on.
const REST: Duration = Duration::from_secs(28);

/// A function to call before each scrape, and whenever a gap should be on record by now.
pub fn importer(
    map: OwnedFd,
    probe: OwnedFd,
    shared: Rc<SharedState>,
) -> anyhow::Result<Rc<dyn Fn()>> {
    let counters: PerCpuArray<_, u64> = Map::PerCpuArray(MapData::from_fd(map)?).try_into()?;
    let import = move || {
        let total = |counter: Counter| {
            counters
                .get(&counter.0, 0)
                .map(|cpus| cpus.iter().sum::<u64>())
        };
        let metrics = &shared.metrics;
        raise(
            &metrics.egress.repeated_programs,
            total(Counter::REPEATED_PROGRAMS)?,
        );
        for (metric, total, what) in [
            (
                &metrics.lost_bytes,
                total(Counter::LOST_BYTES)?,
                "bytes that the tap could not copy",
            ),
            (
                &metrics.missed_events,
                total(Counter::MISSED_EVENTS)?,
                "events that the probes could not report",
            ),
            (
                &metrics.egress.lost,
                total(Counter::LOST_EGRESS_EVENTS)?,
                "connections and programs that the probes could not report",
            ),
            (
                &metrics.skipped_probe_runs,
                skipped_runs(&probe)?,
                "probe runs that the kernel skipped",
            ),
        ] {
            if total > metric.get() {
                // A total, so that a new worker's repeat of it cannot be read as a further loss.
                let words = format!("{what}, since the agent started: {total}");
                shared.record(note(Event::Gap, shared.policy_subject()).saying(&words));
            }
            raise(metric, total);
        }
        anyhow::Ok(())
    };
    Ok(Rc::new(move || {
        if let Err(error) = import() {
            log::error!("cannot read the probes' counters: {error}");
        }
    }))
}

/// Imports the counters whenever the probes have written to `ring`, as they do on each loss.
pub fn follow(
    ring: OwnedFd,
    import: Rc<dyn Fn()>,
    shared: Rc<SharedState>,
) -> anyhow::Result<impl Future<Output = ()>> {
    let waker = Readable::new(ring.try_clone()?)?;
    let mut calls: RingBuf<_> = Map::RingBuf(MapData::from_fd(ring)?).try_into()?;
    let totals = move || {
        let metrics = &shared.metrics;
        let lost = &metrics.egress.lost;
        let skipped = &metrics.skipped_probe_runs;
        [&metrics.lost_bytes, &metrics.missed_events, lost, skipped].map(|counter| counter.get())
    };
    Ok(async move {
        while waker.wait().await.is_ok() {
            sleep(DELAY).await;
            waker.clear();
            while calls.next().is_some() {}
            let before = totals();
            import();
            if totals() != before {
                sleep(REST).await;
            }
        }
    })
}

/// A kernel that can preempt a probe skips that probe for whatever runs on the CPU meanwhile.
fn skipped_runs(probe: &OwnedFd) -> anyhow::Result<u64> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", probe.as_raw_fd()))?;
    let count = info
        .lines()
        .find_map(|line| line.strip_prefix("recursion_misses:"));
    Ok(count
        .context("the kernel gives no count of skipped runs")?
        .trim()
        .parse()?)
}
