//! The times of a user's recent calls. Keeping each one makes a limit exact in every window.

use std::collections::{HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::Ledger;
use crate::Peers;
use crate::policy::Rate;
use crate::rule::Cause;

/// Past this, made-up tool names share a count, so that they cannot push a real one out.
const MAX_BUCKETS_PER_USER: usize = 8192;

/// One limit that a request counts against.
#[derive(Debug)]
pub struct Charge {
    pub bucket: u64,
    pub rate: Rate,
    pub cause: &'static Cause,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Buckets {
    /// For each bucket, when each call leaves its window.
    expiries: HashMap<u64, VecDeque<u64>>,
    swept_ms: u64,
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
            buckets.charge(charges, now_ms).map(drop)
        })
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

    fn refund(&mut self, charged: Vec<u64>) {
        for bucket in charged {
            self.expiries.get_mut(&bucket).and_then(VecDeque::pop_back);
        }
    }

    /// Returns the buckets that were charged.
    fn charge(&mut self, charges: &[Charge], now_ms: u64) -> Result<Vec<u64>, Cause> {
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
                    expiries.push_back(now_ms.saturating_add(charge.rate.window_ms));
                    charged.push(bucket);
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
