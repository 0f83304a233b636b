//! The times of a user's recent calls. Keeping each one makes a limit exact in every window.

use std::collections::{HashMap, VecDeque};
use std::sync::MutexGuard;

use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::cause::Cause;
use crate::model::Peers;
use crate::policy::Rate;

/// Past this, made-up tool names share a count, so that they cannot push a real one out.
const MAX_BUCKETS_PER_USER: usize = 8192;

/// One limit that a request counts against.
#[derive(Debug)]
pub struct Charge {
    pub bucket: u64,
    pub rate: Rate,
    pub cause: &'static Cause,
}

/// One user's recent calls, for each rate limit.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Buckets {
    /// For each bucket, when each call leaves its window.
    expiries: HashMap<u64, VecDeque<u64>>,
    swept_ms: u64,
}

/// Calls that have counted against one user's rate limits. A driver logs them, so that the limits
/// survive a crash.
#[derive(Debug, Serialize, Deserialize)]
pub struct RateCounts {
    user: String,
    /// Each one's bucket, and when it leaves the window. Those of one bucket are in order.
    calls: Vec<(u64, u64)>,
}

impl RateCounts {
    pub fn calls(&self) -> usize {
        self.calls.len()
    }

    /// The same on a clock that is this much ahead.
    pub fn shifted(mut self, ahead_ms: i64) -> Self {
        let times = self.calls.iter_mut().map(|(_, expiry)| expiry);
        times.for_each(|time| *time = time.saturating_add_signed(ahead_ms));
        self
    }
}

impl Ledger {
    /// Counts a request against all of its limits, or against none and says why and for how long.
    pub(crate) fn charge(
        &self,
        peers: &Peers,
        charges: &[Charge],
        now_ms: u64,
    ) -> Result<(), Cause> {
        self.rates.with(&peers.user, |buckets| {
            let calls = buckets.charge(charges, now_ms)?;
            if let Some(new) = &mut *self.lock_new_counts() {
                let user = peers.user.clone();
                new.push(RateCounts { user, calls });
            }
            Ok(())
        })
    }

    /// Every call that is still in its window. From now on, [`Self::new_counts`] gives later ones.
    pub fn all_counts(&self, now_ms: u64) -> Vec<RateCounts> {
        let users = self.rates.lock();
        *self.lock_new_counts() = Some(Vec::new());
        let counted = users.entries.iter().map(|(user, (_, buckets))| {
            let calls = (buckets.expiries.iter())
                .flat_map(|(bucket, expiries)| expiries.iter().map(|expiry| (*bucket, *expiry)));
            RateCounts {
                user: user.clone(),
                calls: calls.filter(|(_, expiry)| *expiry > now_ms).collect(),
            }
        });
        counted
            .filter(|counted| !counted.calls.is_empty())
            .collect()
    }

    /// The calls that have been counted since the last call of this or of [`Self::all_counts`].
    pub fn new_counts(&self) -> Vec<RateCounts> {
        let mut new = self.lock_new_counts();
        new.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Takes in what another ledger has counted, in the order in which that gave it out.
    pub fn add_counts(&self, counted: RateCounts, now_ms: u64) {
        self.rates.with(&counted.user, |buckets| {
            for (bucket, expiry) in counted.calls.into_iter().filter(|call| call.1 > now_ms) {
                buckets
                    .expiries
                    .entry(bucket)
                    .or_default()
                    .push_back(expiry);
            }
        });
    }

    fn lock_new_counts(&self) -> MutexGuard<'_, Option<Vec<RateCounts>>> {
        crate::sync::lock(&self.new_counts)
    }

    /// What [`Self::charge`] would say, with nothing counted.
    pub(crate) fn check_charge(
        &self,
        peers: &Peers,
        charges: &[Charge],
        now_ms: u64,
    ) -> Result<(), Cause> {
        self.rates.with(&peers.user, |buckets| {
            let charged = buckets.charge(charges, now_ms)?;
            buckets.refund(charged);
            Ok(())
        })
    }
}

impl Buckets {
    /// Moves every time to a clock that is this much ahead.
    pub fn shift(&mut self, ahead_ms: i64) {
        let times = self.expiries.values_mut().flatten();
        times.for_each(|time| *time = time.saturating_add_signed(ahead_ms));
    }

    fn refund(&mut self, charged: Vec<(u64, u64)>) {
        for (bucket, _) in charged {
            self.expiries.get_mut(&bucket).and_then(VecDeque::pop_back);
        }
    }

    /// Returns each bucket that it has counted in, and until when.
    fn charge(&mut self, charges: &[Charge], now_ms: u64) -> Result<Vec<(u64, u64)>, Cause> {
        let mut charged = Vec::with_capacity(charges.len());
        let mut longest_wait = None;
        for charge in charges {
            let bucket = self.place(charge, now_ms);
            let expiries = self.expiries.entry(bucket).or_default();
            while expiries.pop_front_if(|expiry| *expiry <= now_ms).is_some() {}
            match expiries.front() {
                Some(oldest) if expiries.len() >= charge.rate.count as usize => {
                    longest_wait = longest_wait
                        .filter(|(wait, _)| *wait >= oldest - now_ms)
                        .or(Some((oldest - now_ms, charge.cause)));
                }
                _ => {
                    let expiry = now_ms.saturating_add(charge.rate.window_ms);
                    expiries.push_back(expiry);
                    charged.push((bucket, expiry));
                }
            }
        }
        let Some((wait_ms, cause)) = longest_wait else {
            return Ok(charged);
        };
        self.refund(charged);
        let seconds = wait_ms.div_ceil(1000);
        let advice = format!(
            "Retry in {seconds} second{}.",
            if seconds == 1 { "" } else { "s" }
        );
        Err(Cause {
            advice: advice.into(),
            ..cause.clone()
        })
    }

    fn place(&mut self, charge: &Charge, now_ms: u64) -> u64 {
        const SWEEP_INTERVAL_MS: u64 = 1000;
        if now_ms.abs_diff(self.swept_ms) >= SWEEP_INTERVAL_MS {
            self.swept_ms = now_ms;
            self.expiries
                .retain(|_, expiries| expiries.back().is_some_and(|last| *last > now_ms));
        }
        if self.expiries.len() < MAX_BUCKETS_PER_USER || self.expiries.contains_key(&charge.bucket)
        {
            return charge.bucket;
        }
        charge.rate.window_ms << 20 ^ u64::from(charge.rate.count)
    }
}
