//! Brings what the kernel has counted into the metrics.

use std::{
    fs,
    os::fd::{AsRawFd, OwnedFd},
    rc::Rc,
};

use anyhow::Context;
use aya::maps::{Map, MapData, PerCpuArray};
use guard_common::Counter;

use crate::{metrics::raise, session::Shared};

/// A function to call before each scrape.
pub fn importer(map: OwnedFd, probe: OwnedFd, shared: Rc<Shared>) -> anyhow::Result<Rc<dyn Fn()>> {
    let counters: PerCpuArray<_, u64> = Map::PerCpuArray(MapData::from_fd(map)?).try_into()?;
    let import = move || {
        let total = |counter: Counter| {
            counters
                .get(&counter.0, 0)
                .map(|cpus| cpus.iter().sum::<u64>())
        };
        raise(&shared.metrics.lost_bytes, total(Counter::LOST_BYTES)?);
        raise(
            &shared.metrics.missed_events,
            total(Counter::MISSED_EVENTS)?,
        );
        raise(&shared.metrics.skipped_probe_runs, skipped_runs(&probe)?);
        anyhow::Ok(())
    };
    Ok(Rc::new(move || {
        if let Err(error) = import() {
            log::error!("cannot read the probes' counters: {error}");
        }
    }))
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
